"""What a kind of data implements, whether it is built in or a user's. docs/extending.md shows how."""

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, RowError
from blocks.api.renderer import Renderer, RenderOptions
from blocks.api.transform import Transform
from blocks.core.spec import Spec

__all__ = [
    "Block",
    "Cells",
    "Column",
    "Drawing",
    "Encoder",
    "RenderOptions",
    "Renderer",
    "RowError",
    "Spec",
    "Transform",
]
