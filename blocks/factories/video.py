"""Loaders of video clips with their classes."""

from functools import partial
from pathlib import Path
from typing import Self, Unpack

from blocks.core.options import UnseededKeywords, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import FilePath, Size
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import (
    BlockLike,
    Classes,
    ColumnKey,
    ColumnKeys,
    Transforms,
    factory,
    table_factory,
)
from blocks.factories.columns import file_reader
from blocks.factories.images import labels_in
from blocks.formats.class_folders import read_class_folders
from blocks.io.files import IMAGE_EXTENSIONS, VIDEO_EXTENSIONS, get_files
from blocks.kinds.labels import CategoryBlock
from blocks.kinds.video.block import VideoBlock
from blocks.kinds.video.column import MAX_DURATION, MAX_PIXELS
from blocks.sources.columns import find_column
from blocks.sources.huggingface import as_table
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.splitters.given import FolderNames
from blocks.sources.stored import AnyTable


@strict
class VideoDataLoaders(DataLoaders):
    """Loaders of clips and their labels.

    Every factory needs `size`, or `item_tfms` that fix the size, and takes the other arguments of `VideoBlock`.
    Splits that the data marks are followed. Otherwise `valid_pct` (0.2), `test_pct` and `seed` draw them, or a
    `splitter` does.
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
        *,
        size: int | Size | None = None,
        frames: int = 16,
        fps: float | None = None,
        folder_fps: float | None = None,
        max_pixels: int = MAX_PIXELS,
        max_duration: float = MAX_DURATION,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        test: FolderNames = "test",
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From one folder per class, which holds video files or a folder of frames for each video.

        The class folders lie in `path` itself, or in its `train`, `valid` and `test` folders.
        """
        clips = VideoBlock(
            size, frames, fps, folder_fps=folder_fps, max_pixels=max_pixels, max_duration=max_duration
        )
        classes = CategoryBlock(vocab)
        declare = partial(DataBlock, (clips, classes), item_tfms=item_tfms, batch_tfms=batch_tfms)
        # A missing size is refused before any file is touched.
        declare()
        found = read_class_folders(
            path,
            _videos_in,
            "video",
            train=train,
            valid=valid,
            test=test,
            valid_pct=valid_pct,
            test_pct=test_pct,
            seed=seed,
            splitter=splitter,
            vocab=classes.vocab,
        )
        block = declare(get_y=found.label, splitter=found.splitter)
        return partial(cls.from_dblock, block, found.files, path=path, seed=seed, **options)

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        df: AnyTable,
        fn_col: ColumnKey,
        label_col: ColumnKeys | None = None,
        *,
        size: int | Size | None = None,
        frames: int = 16,
        fps: float | None = None,
        folder_fps: float | None = None,
        max_pixels: int = MAX_PIXELS,
        max_duration: float = MAX_DURATION,
        path: FilePath = ".",
        folder: FilePath | None = None,
        suff: str = "",
        label_delim: str | None = None,
        y_block: BlockLike | None = None,
        vocab: Classes | None = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        valid_col: ColumnKey | None = None,
        valid_pct: float | None = None,
        seed: int | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From a table whose column `fn_col` names the file or folder `path/folder/name + suff`, or holds the videos.

        `label_col`, `label_delim`, `y_block` and `vocab` give the target, as in `ImageDataLoaders.from_df`.
        """
        clips = VideoBlock(
            size, frames, fps, folder_fps=folder_fps, max_pixels=max_pixels, max_duration=max_duration
        )
        df = as_table(df)
        names = find_column(df, fn_col, "fn_col")
        target, get_y = labels_in(df, names, label_col, label_delim, y_block, vocab, valid_col)
        marks = None if valid_col is None else find_column(df, valid_col, "valid_col")
        block = DataBlock(
            (clips, target),
            get_x=file_reader(df, names, path, folder, suff, "videos"),
            get_y=get_y,
            splitter=factory_splitter(
                splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed, valid_col=marks
            ),
            item_tfms=item_tfms,
            batch_tfms=batch_tfms,
        )
        return partial(cls.from_dblock, block, df, path=path, seed=seed, **options)

    from_table = table_factory(from_df)


def _videos_in(folder: Path, recurse: bool = True) -> list[Path]:
    """Video files and folders of frames. Pictures that lie beside a video, or are named for it, are passed over."""
    files = get_files(folder, (*VIDEO_EXTENSIONS, *IMAGE_EXTENSIONS), recurse)
    videos = {file for file in files if file.name.lower().endswith(VIDEO_EXTENSIONS)}
    taken = {folder, *(file.parent for file in videos), *(file.with_suffix("") for file in videos)}
    found = dict.fromkeys(file if file in videos else file.parent for file in files)
    return [each for each in found if each in videos or each not in taken]
