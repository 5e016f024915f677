"""The keywords that one factory passes on to another, as type checkers and editors see them.

Their defaults are written once, in the factory that uses them, and `forwards` shows them in the others.
"""

from collections.abc import Iterable
from typing import Any, Literal

from blocks.core.options import LoaderKeywords
from blocks.core.types import FilePath, Size
from blocks.sources.splitters import Splitter


class _SplitKeywords(LoaderKeywords, total=False):
    splitter: Splitter | None
    test_pct: float


class _SizeKeywords(_SplitKeywords, total=False):
    size: int | Size | None
    item_tfms: Any
    batch_tfms: Any


class ImageKeywords(_SizeKeywords, total=False):
    valid_pct: float | None
    img_cls: Any
    y_block: Any


class ImageTableKeywords(ImageKeywords, total=False):
    folder: FilePath | None
    suff: str
    label_delim: str | None
    vocab: Any


class DetectionKeywords(_SizeKeywords, total=False):
    valid_pct: float | None
    vocab: Any
    clip: bool
    exif: bool
    img_cls: Any
    upright: bool
    unannotated: Literal["empty", "skip"] | None
    encoding: str | None
    max_depth: int


class TabularKeywords(_SplitKeywords, total=False):
    valid_pct: float | None
    valid_idx: Any
    procs: Any
    y_block: Any
    na_values: Any
    max_vocab: int


class _TokenKeywords(_SplitKeywords, total=False):
    stride: int | None
    pad_to: int | None


class TagKeywords(_TokenKeywords, total=False):
    subwords: Literal["first", "all"]


class TextKeywords(_TokenKeywords, total=False):
    valid_pct: float | None
    tokenizer: Any
    max_len: int | None
    label_delim: str | None
    y_block: Any
    vocab: Iterable[Any] | None
