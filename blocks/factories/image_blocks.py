"""The blocks that an image factory's arguments stand for."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from blocks.core.checks import bad_value
from blocks.core.errors import DataError
from blocks.core.types import FilePath, Size
from blocks.datablock import DataBlock
from blocks.factories.columns import is_picture, is_printed_list
from blocks.fields.block import Block
from blocks.fields.guess import block_for_array
from blocks.fields.image import ImageBlock
from blocks.fields.labels import CategoryBlock, MultiCategoryBlock
from blocks.fields.levels import is_several
from blocks.sources.files import require_path
from blocks.sources.getters import ColReader

if TYPE_CHECKING:
    from pandas import Series


def image_declaration(
    img_cls: Any, size: int | Size | None, item_tfms: Any, batch_tfms: Any
) -> Callable[..., DataBlock]:
    """A maker of the `DataBlock`, given its target, getters and splitter.

    The rest is checked here, so that a missing size is refused before any file is touched.
    """
    block = image_block(img_cls, size)

    def declare(y_block: Any, **reading: Any) -> DataBlock:
        return DataBlock((block, y_block), item_tfms=item_tfms, batch_tfms=batch_tfms, **reading)

    declare(CategoryBlock)
    return declare


def image_block(img_cls: Any, size: int | Size | None) -> ImageBlock:
    block = ImageBlock() if img_cls is None or img_cls is ImageBlock else img_cls
    if not isinstance(block, ImageBlock):
        raise bad_value("img_cls", img_cls, "an ImageBlock", 'For grey images, pass ImageBlock(mode="L").')
    if size is not None:
        if block.size is not None:
            raise DataError("`size` and `img_cls` both give a size. Keep one.")
        block = replace(block, size=size)
    return block


def image_reader(column: "Series[Any]", path: FilePath, folder: FilePath | None, suff: str) -> ColReader:
    """The getter for a column of file names, or of the pictures themselves."""
    home = require_path("path", path) / require_path("folder", folder or "")
    if column.dtype != object or not any(map(is_picture, column)):
        return ColReader(column.name, pref=home, suff=suff)
    if folder or suff:
        raise DataError(
            f"The column {column.name!r} holds images, not file names. Leave out `folder` and `suff`."
        )
    return ColReader(column.name)


def with_vocab(block: Any, vocab: Any) -> Any:
    """A target block, given a factory's `vocab`."""
    if vocab is None:
        return block
    block = block() if block in (CategoryBlock, MultiCategoryBlock) else block
    if not isinstance(block, CategoryBlock | MultiCategoryBlock) or block.vocab is not None:
        raise DataError("`y_block` has no classes, or lists its own. Leave out `vocab`.")
    return replace(block, vocab=vocab)


def label_block(labels: Any, *, floats: bool) -> Block | type[Block]:
    """Several classes if a label is a list; with `floats`, regression for floats; else one class."""
    is_array = getattr(labels, "ndim", 1) > 1
    if not is_array and any(map(_is_list_of_labels, labels)):
        return MultiCategoryBlock
    return block_for_array(labels) if floats else CategoryBlock


def _is_list_of_labels(label: Any) -> bool:
    if isinstance(label, str):
        return is_printed_list(label)
    return is_several(label) and len(label) != 1
