"""Loaders for image classification and regression, from folders, tables and lists."""

import csv
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias, Unpack

from blocks.core.checks import bad_value, require_callable
from blocks.core.errors import DataError
from blocks.core.options import UnseededKeywords, takes_loader_options
from blocks.core.strict import forwards, strict
from blocks.core.types import FilePath, Size
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import (
    BlockLike,
    Classes,
    ColumnKey,
    ColumnKeys,
    SplitKeywords,
    Transforms,
    decimal_for,
    factory,
    table_factory,
)
from blocks.factories.columns import choose_columns, file_reader, is_printed_list
from blocks.factories.targets import block_for_array
from blocks.formats.class_folders import read_class_folders
from blocks.formats.csv import find_column, locate_csv, read_csv
from blocks.io.files import as_folder, get_image_files, require_path
from blocks.io.places import Place, exists, is_file
from blocks.kinds.labels import CategoryBlock, MultiCategoryBlock
from blocks.kinds.labels.levels import is_several
from blocks.kinds.vision.image import ImageBlock
from blocks.sources.getters import ColReader, ItemGetter, RegexLabeller, using_attr
from blocks.sources.huggingface import as_table
from blocks.sources.source import Getter, Source, Zipped
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.splitters.given import FolderNames
from blocks.sources.stored import AnyTable, sample_of

ImageBlockLike: TypeAlias = ImageBlock | type[ImageBlock]


class SizeKeywords(SplitKeywords, total=False):
    valid_pct: float | None
    size: int | Size | None
    like: object
    item_tfms: Transforms | None
    batch_tfms: Transforms | None
    img_cls: ImageBlockLike | None


class ImageKeywords(SizeKeywords, total=False):
    y_block: BlockLike | None


class ImageTableKeywords(ImageKeywords, total=False):
    folder: FilePath | None
    suff: str
    label_delim: str | None
    vocab: Classes | None


@strict
class ImageDataLoaders(DataLoaders):
    """Loaders of images and their labels.

    Splits that the data marks are followed. Otherwise `valid_pct` (0.2), `test_pct` and the loader option
    `seed` draw them, or a `splitter` does. Every factory also takes these arguments, and needs one that fixes
    the size:

    - `size` is an int or `(height, width)`, and stands for `Resize(size)`.
    - `like` is a pretrained model whose preprocessing is taken over, as in `ImageBlock`.
    - `item_tfms` and `batch_tfms` are the transforms of each image and of each batch.
    - `img_cls` is an `ImageBlock` with other options, such as `ImageBlock(mode="L")`.

    `fnames` are used as they are given, or relative to `path` if the first twenty are found only there.

    torchvision's transforms work in either list, with these differences:

    - In `batch_tfms` the fast ones are the flips, `RandomResizedCrop`, and policies and colours at the start
      of the list. Subclasses, a resize that is nearest or not antialiased, and a `RandomCrop` with a `fill`
      or a reflection are never fast.
    - `RandomCrop` pads an image that is too small. In `item_tfms`, `RandomSolarize` reads a threshold of up
      to 1 as a share of white. Images are tensors throughout, so `ToPILImage` does nothing.
    - A plain `fill` pads only the image. A mask is padded with its `ignore_index` or 0, unless `fill` is a
      dict that names a value for it.
    - In validation, `ScaleJitter` resizes at a scale of 1, `RandomShortestSize` to its largest size, and
      `RandomResize` to the geometric mean of its two sizes.
    - `RandomIoUCrop` needs a resize after it. `SanitizeBoundingBoxes` is needed only to drop small boxes.
    - A recipe from timm's `create_transform` works too, unless it has `auto_augment`.

    For albumentations, the filters in `bbox_params` hold if you give them, and `ToTensorV2` does nothing.
    Images of more than 8 bits arrive as floats from 0 to 1, so their `Normalize` needs `max_pixel_value=1`. A
    saved pipeline needs the `Compose` again if validation keeps one of its steps. With a target image, list
    the geometry and the colour changes separately.
    """

    @classmethod
    @takes_loader_options
    @factory
    def from_folder(
        cls,
        path: FilePath,
        train: FolderNames = "train",
        valid: FolderNames = "valid",
        valid_pct: float | None = None,
        seed: int | None = None,
        vocab: Classes | None = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        img_cls: ImageBlockLike | None = None,
        *,
        test: FolderNames = "test",
        size: int | Size | None = None,
        like: object = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From one folder per class, in `path` itself or in its `train`, `valid` and `test` folders.

        An image's class is the first folder under its split. The splits may also lie inside the classes, as
        in `cat/train`. Images that are in no class folder are left out, with a warning.

        Args:
            path: A folder, an archive or a URL.
            train: The name of the training folder, or a list of names. "training" is found too, in any letter
                case.
            valid: The same for validation; "val", "validation" and "dev" are found too. Without such a
                folder, or with `None`, a random 20% is held out.
            valid_pct: With this or a `splitter`, the training and validation folders are pooled and split
                anew.
            vocab: The classes in their order. It also settles whether a folder such as `unsup` or `test` is a
                class.
            test: The name of the test folder, which needs no class folders and is never pooled. `None` leaves
                it out.
            test_pct: A share to hold out for testing. Beside a validation folder, it is a share of the
                training folder.
        """
        declare = _declarer(img_cls, size, like, item_tfms, batch_tfms)
        y_block = CategoryBlock(vocab)
        found = read_class_folders(
            path,
            get_image_files,
            "image",
            train=train,
            valid=valid,
            test=test,
            valid_pct=valid_pct,
            test_pct=test_pct,
            seed=seed,
            splitter=splitter,
            vocab=y_block.vocab,
        )
        block = declare(y_block, get_y=found.label, splitter=found.splitter)
        return partial(cls.from_dblock, block, found.files, path=path, seed=seed, **options)

    @classmethod
    @takes_loader_options
    @factory
    def from_path_func(
        cls,
        path: FilePath,
        fnames: Sequence[FilePath],
        label_func: Getter,
        valid_pct: float | None = None,
        seed: int | None = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        img_cls: ImageBlockLike | None = None,
        *,
        y_block: BlockLike | None = None,
        size: int | Size | None = None,
        like: object = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From the files `fnames`, each labelled with `label_func(file)`."""
        declare = _declarer(img_cls, size, like, item_tfms, batch_tfms)
        block = declare(
            y_block or CategoryBlock,
            get_y=require_callable("label_func", label_func),
            splitter=factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed),
        )
        return partial(cls.from_dblock, block, listed_files(path, fnames), path=path, seed=seed, **options)

    @classmethod
    @forwards(from_path_func)
    @factory
    def from_name_func(
        cls,
        path: FilePath,
        fnames: Sequence[FilePath],
        label_func: Callable[[str], object],
        **options: Unpack[ImageKeywords],
    ) -> partial[Self]:
        """From the files `fnames`, each labelled with `label_func(file.name)`."""
        get_y = using_attr(require_callable("label_func", label_func), "name")
        return partial(cls.from_path_func, path, fnames, get_y, **options)

    @classmethod
    @forwards(from_path_func)
    @factory
    def from_path_re(
        cls,
        path: FilePath,
        fnames: Sequence[FilePath],
        pat: str | re.Pattern[str],
        **options: Unpack[ImageKeywords],
    ) -> partial[Self]:
        """From the files `fnames`, each labelled with the first group of `pat` in its path."""
        return partial(cls.from_path_func, path, fnames, RegexLabeller(pat), **options)

    @classmethod
    @forwards(from_path_func)
    @factory
    def from_name_re(
        cls,
        path: FilePath,
        fnames: Sequence[FilePath],
        pat: str | re.Pattern[str],
        **options: Unpack[ImageKeywords],
    ) -> partial[Self]:
        """From the files `fnames`, each labelled with the first group of `pat` in its name."""
        return partial(cls.from_name_func, path, fnames, RegexLabeller(pat), **options)

    @classmethod
    @takes_loader_options
    @factory
    def from_lists(
        cls,
        path: FilePath,
        fnames: Sequence[FilePath],
        labels: Iterable[object],
        valid_pct: float | None = None,
        seed: int | None = None,
        y_block: BlockLike | None = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        img_cls: ImageBlockLike | None = None,
        *,
        size: int | Size | None = None,
        like: object = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From the files `fnames` and one of `labels` for each.

        Without `y_block`, lists mean several classes per image, floats regression, and all else one class.
        """
        declare = _declarer(img_cls, size, like, item_tfms, batch_tfms)
        labels = _listed("labels", labels)
        block = declare(
            y_block or _label_block(labels, floats=True),
            get_x=ItemGetter(0),
            get_y=ItemGetter(1),
            splitter=factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed),
        )
        return partial(
            cls.from_dblock,
            block,
            Zipped(listed_files(path, fnames), labels),
            path=path,
            seed=seed,
            **options,
        )

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        df: AnyTable,
        path: FilePath = ".",
        valid_pct: float | None = None,
        seed: int | None = None,
        fn_col: ColumnKey | None = None,
        folder: FilePath | None = None,
        suff: str = "",
        label_col: ColumnKeys | None = None,
        label_delim: str | None = None,
        y_block: BlockLike | None = None,
        valid_col: ColumnKey | None = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        img_cls: ImageBlockLike | None = None,
        *,
        vocab: Classes | None = None,
        size: int | Size | None = None,
        like: object = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From a DataFrame or a Hugging Face data set.

        A column that is not given follows from the table's names and contents.

        Args:
            fn_col: The column that names the file `path/folder/name + suff`, or holds the images themselves.
                A name may be an absolute path, and may use backslashes.
            label_col: The column with one class for each image. A list of 0/1 columns, or a column of lists,
                gives several classes, as float32 multi-hot `[B, C]`.
            label_delim: What separates several classes in one cell.
            y_block: Another kind of target, such as `RegressionBlock`.
            valid_col: A column of train/valid/test, or of flags where True means validation.
            vocab: The classes, in their order.
        """
        declare = _declarer(img_cls, size, like, item_tfms, batch_tfms)
        df = as_table(df)
        [names], targets = choose_columns(
            df,
            None if fn_col is None else [fn_col],
            label_col,
            "images",
            taken=[valid_col],
            any_target=y_block is not None or label_delim is not None,
            exists=_finder(path, folder, suff),
        )
        if valid_col is not None:
            valid_col = find_column(df, valid_col, "valid_col")
        block = declare(
            _target_block(df, targets, label_delim, y_block, vocab),
            get_x=file_reader(df, names, path, folder, suff, "images"),
            get_y=ColReader(targets, label_delim=label_delim),
            splitter=factory_splitter(
                splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed, valid_col=valid_col
            ),
        )
        return partial(cls.from_dblock, block, df, path=path, seed=seed, **options)

    from_table = table_factory(from_df)

    @classmethod
    @forwards(from_df)
    @factory
    def from_csv(
        cls,
        path: FilePath,
        csv_fname: FilePath = "labels.csv",
        header: int | str | None = "infer",
        delimiter: str | None = None,
        quoting: int = csv.QUOTE_MINIMAL,
        *,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        fn_col: ColumnKey | None = None,
        label_col: ColumnKeys | None = None,
        valid_col: ColumnKey | None = None,
        **options: Unpack[ImageTableKeywords],
    ) -> partial[Self]:
        """As `from_df`, from the table `path/csv_fname`, or `path` itself."""
        # A missing size is refused before the file is read.
        _declarer(
            options.get("img_cls"),
            options.get("size"),
            options.get("like"),
            options.get("item_tfms"),
            options.get("batch_tfms"),
        )
        path, file = locate_csv(path, csv_fname)
        df = read_csv(
            file,
            delimiter=delimiter,
            header=header,
            encoding=encoding,
            quoting=quoting,
            decimal=decimal_for(decimal, options),
            wanted=(fn_col, label_col, valid_col),
            is_item=_finder(path, options.get("folder"), options.get("suff", "")),
        )
        return partial(
            cls.from_df, df, path, fn_col=fn_col, label_col=label_col, valid_col=valid_col, **options
        )


def _declarer(
    img_cls: ImageBlockLike | None,
    size: int | Size | None,
    like: object,
    item_tfms: Transforms | None,
    batch_tfms: Transforms | None,
) -> Callable[..., DataBlock]:
    """A maker of the `DataBlock`, given its target, getters and splitter.

    The rest is checked here, so that a missing size is refused before any file is touched.
    """
    block = image_block(img_cls, size, like)

    def declare(
        y_block: BlockLike,
        get_x: Getter | None = None,
        get_y: Getter | None = None,
        splitter: Splitter | None = None,
    ) -> DataBlock:
        return DataBlock(
            (block, y_block),
            get_x=get_x,
            get_y=get_y,
            splitter=splitter,
            item_tfms=item_tfms,
            batch_tfms=batch_tfms,
        )

    declare(CategoryBlock)
    return declare


def image_block(img_cls: ImageBlockLike | None, size: int | Size | None, like: object) -> ImageBlock:
    block = ImageBlock() if img_cls is None or img_cls is ImageBlock else img_cls
    if not isinstance(block, ImageBlock):
        raise bad_value("img_cls", img_cls, "an ImageBlock", 'For grey images, pass ImageBlock(mode="L").')
    if size is not None:
        if block.size is not None:
            raise DataError("`size` and `img_cls` both give a size. Keep one.")
        block = replace(block, size=size)
    if like is not None:
        if block.like is not None:
            raise DataError("`like` and `img_cls` both name a model. Keep one.")
        block = replace(block, like=like)
    return block


def labels_in(
    table: AnyTable,
    files: Any,
    label_col: ColumnKeys | None,
    label_delim: str | None,
    y_block: BlockLike | None,
    vocab: Classes | None,
    valid_col: ColumnKey | None,
) -> tuple[BlockLike, ColReader]:
    """The block and the getter for the labels of any table whose column `files` is known to be the input."""
    any_target = y_block is not None or label_delim is not None
    _, targets = choose_columns(table, [files], label_col, "images", taken=[valid_col], any_target=any_target)
    return _target_block(table, targets, label_delim, y_block, vocab), ColReader(
        targets, label_delim=label_delim
    )


def _target_block(
    table: AnyTable,
    targets: list[Hashable],
    label_delim: str | None,
    y_block: BlockLike | None,
    vocab: Classes | None,
) -> BlockLike:
    if y_block is None:
        is_multi = len(targets) > 1 or label_delim is not None
        labels = sample_of(table, targets[:1]).iloc[:, 0]
        y_block = MultiCategoryBlock if is_multi else _label_block(labels, floats=False)
    return _with_vocab(y_block, vocab)


def _with_vocab(block: BlockLike, vocab: Classes | None) -> BlockLike:
    """A target block, given a factory's `vocab`."""
    if vocab is None:
        return block
    block = block() if isinstance(block, type) and block in (CategoryBlock, MultiCategoryBlock) else block
    if not isinstance(block, CategoryBlock | MultiCategoryBlock) or block.vocab is not None:
        raise DataError("`y_block` has no classes, or lists its own. Leave out `vocab`.")
    return replace(block, vocab=vocab)


def _label_block(labels: Iterable[object], *, floats: bool) -> BlockLike:
    """Several classes if a label is a list; with `floats`, regression for floats; else one class."""
    is_array = getattr(labels, "ndim", 1) > 1
    if not is_array and any(map(_is_list_of_labels, labels)):
        return MultiCategoryBlock
    return block_for_array(labels) if floats else CategoryBlock


def _is_list_of_labels(label: object) -> bool:
    if isinstance(label, str):
        return is_printed_list(label)
    return is_several(label) and isinstance(label, Sized) and len(label) != 1


def _finder(path: FilePath, folder: FilePath | None, suff: str) -> Callable[[str], bool]:
    """Tells whether a cell names a file."""
    home = require_path("path", path) / require_path("folder", folder or "")
    return lambda cell: is_file(home / f"{cell}{suff}".replace("\\", "/"))


def _listed(name: str, values: object) -> Any:
    if isinstance(values, str | bytes | os.PathLike) or callable(values):
        raise bad_value(
            name, values, "a list with one entry per image", "get_image_files(path) lists a folder."
        )
    return Source.of(values).data


def listed_files(path: FilePath, fnames: Iterable[FilePath]) -> object:
    """`fnames` as they are, unless they are only found when read as relative to `path`."""
    files, folder = _listed("fnames", fnames), as_folder(require_path("path", path))
    sample = [file for row in range(min(len(files), 20)) if isinstance(file := files[row], str | os.PathLike)]
    if any(map(exists, sample)) or not any(exists(folder / file) for file in sample):
        return files
    keeps_text = not isinstance(folder, Place)
    return [str(folder / file) if isinstance(file, str) and keeps_text else folder / file for file in files]
