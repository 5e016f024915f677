"""Everything that a saved file may name. A tag is for good, wherever its class moves and whatever it is called."""

from typing import Any

from blocks.core.spec import Spec
from blocks.fields.array import ArrayEncoder
from blocks.fields.block import Block, TransformBlock
from blocks.fields.boxes import BoxEncoder, BoxLabelEncoder
from blocks.fields.category import CategoryEncoder
from blocks.fields.image import ImageEncoder
from blocks.fields.mask import MaskEncoder, MaskReading
from blocks.fields.mask_ids import MaskDecoder
from blocks.fields.multi_category import MultiCategoryEncoder
from blocks.fields.own import OwnEncoder
from blocks.fields.pictures import Opening
from blocks.fields.points import PointEncoder
from blocks.fields.regression import RegressionEncoder
from blocks.fields.tabular.encoder import Categorical, Continuous, TabularEncoder
from blocks.fields.tabular.reading import WholeRow
from blocks.fields.tags import TagEncoder
from blocks.fields.text import TextEncoder
from blocks.fields.tokens.reading import Reader
from blocks.fields.tokens.tokenization import Tokenization
from blocks.imaging.decode import ImageDecoder
from blocks.rendering.staging import Framing
from blocks.sources.files import get_files, get_image_files, get_text_files
from blocks.sources.folders import FolderLabel
from blocks.sources.getters import (
    AttrGetter,
    Chained,
    ColReader,
    ItemGetter,
    RegexLabeller,
    _OnAttribute,
    parent_label,
)
from blocks.sources.word_rows import WordRows
from blocks.transforms.colour import Brightness, Contrast, Hue, Saturation
from blocks.transforms.crops import RandomResizedCrop, RandomResizedCropGPU
from blocks.transforms.erasing import RandomErasing
from blocks.transforms.functions import TrainOnly
from blocks.transforms.geometry import Dihedral, Flip, Rotate, Stretch, Warp, Zoom
from blocks.transforms.item import CropPad, DihedralItem, FlipItem, RandomCrop, Resize
from blocks.transforms.mix import BatchMix
from blocks.transforms.normalize import Normalize

CLASSES: dict[str, Any] = {
    "array": ArrayEncoder,
    "boxes": BoxEncoder,
    "box labels": BoxLabelEncoder,
    "category": CategoryEncoder,
    "image": ImageEncoder,
    "image opening": Opening,
    "image decoder": ImageDecoder,
    "image framing": Framing,
    "mask": MaskEncoder,
    "mask reading": MaskReading,
    "mask decoder": MaskDecoder,
    "multi-category": MultiCategoryEncoder,
    "points": PointEncoder,
    "regression": RegressionEncoder,
    "table": TabularEncoder,
    "table categorical": Categorical,
    "table continuous": Continuous,
    "table row": WholeRow,
    "tags": TagEncoder,
    "text": TextEncoder,
    "text reader": Reader,
    "tokenization": Tokenization,
    "own block": OwnEncoder,
    "spec": Spec,
    "Block": Block,
    "TransformBlock": TransformBlock,
    # Getters
    "AttrGetter": AttrGetter,
    "ColReader": ColReader,
    "ItemGetter": ItemGetter,
    "RegexLabeller": RegexLabeller,
    "using_attr": _OnAttribute,
    "chained": Chained,
    "folder label": FolderLabel,
    "word rows": WordRows,
    # Transforms
    "BatchMix": BatchMix,
    "Brightness": Brightness,
    "Contrast": Contrast,
    "CropPad": CropPad,
    "Dihedral": Dihedral,
    "DihedralItem": DihedralItem,
    "Flip": Flip,
    "FlipItem": FlipItem,
    "Hue": Hue,
    "Normalize": Normalize,
    "RandomCrop": RandomCrop,
    "RandomErasing": RandomErasing,
    "RandomResizedCrop": RandomResizedCrop,
    "RandomResizedCropGPU": RandomResizedCropGPU,
    "Resize": Resize,
    "Rotate": Rotate,
    "Saturation": Saturation,
    "stretch": Stretch,
    "TrainOnly": TrainOnly,
    "Warp": Warp,
    "Zoom": Zoom,
}
"""Dataclasses. Their fields are stored by name, so those names are part of the format too."""

FUNCTIONS: dict[str, Any] = {
    "get_files": get_files,
    "get_image_files": get_image_files,
    "get_text_files": get_text_files,
    "parent_label": parent_label,
}

TAGS: dict[Any, str] = {known: tag for tag, known in (CLASSES | FUNCTIONS).items()}
