"""Loaders of sounds with their classes or their transcripts."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Self, Unpack

from blocks.core.checks import require_callable
from blocks.core.errors import DataError
from blocks.core.options import UnseededKeywords, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import FilePath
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
from blocks.factories.images import labels_in, listed_files
from blocks.formats.class_folders import read_class_folders
from blocks.io.files import AUDIO_EXTENSIONS, VIDEO_EXTENSIONS, get_files
from blocks.kinds.audio.block import AudioBlock
from blocks.kinds.labels import CategoryBlock
from blocks.kinds.text.pretrained import TokenizerLike
from blocks.kinds.text.target import TextTargetBlock
from blocks.sources.columns import find_column
from blocks.sources.getters import ColReader
from blocks.sources.huggingface import as_table
from blocks.sources.source import Getter
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.splitters.given import FolderNames
from blocks.sources.stored import AnyTable


@strict
class AudioDataLoaders(DataLoaders):
    """Loaders of sounds and their labels.

    Every factory needs `rate` or `like`, and takes the other arguments of `AudioBlock`. Splits that the data marks
    are followed. Otherwise `valid_pct` (0.2), `test_pct` and `seed` draw them, or a `splitter` does.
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
        rate: int | None = None,
        duration: float | None = None,
        channels: int = 1,
        like: object = None,
        crop: bool | None = None,
        max_duration: float | None = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        test: FolderNames = "test",
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From one folder per class, in `path` itself or in its `train`, `valid` and `test` folders.

        A video counts as its sound track, unless a sound file of the same name lies beside it.
        """
        sounds = AudioBlock(rate, duration, channels, like, crop=crop, max_duration=max_duration)
        classes = CategoryBlock(vocab)
        declare = partial(DataBlock, (sounds, classes), item_tfms=item_tfms, batch_tfms=batch_tfms)
        # Transforms that cannot work are refused before any file is touched.
        declare()
        found = read_class_folders(
            path,
            _sounds_in,
            "sound",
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
    def from_path_func(
        cls,
        path: FilePath,
        fnames: Sequence[FilePath],
        label_func: Getter,
        valid_pct: float | None = None,
        seed: int | None = None,
        *,
        rate: int | None = None,
        duration: float | None = None,
        channels: int = 1,
        like: object = None,
        crop: bool | None = None,
        max_duration: float | None = None,
        y_block: BlockLike | None = None,
        item_tfms: Transforms | None = None,
        batch_tfms: Transforms | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> partial[Self]:
        """From the files `fnames`, each labelled with `label_func(file)`."""
        block = DataBlock(
            (
                AudioBlock(rate, duration, channels, like, crop=crop, max_duration=max_duration),
                y_block or CategoryBlock,
            ),
            get_y=require_callable("label_func", label_func),
            splitter=factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed),
            item_tfms=item_tfms,
            batch_tfms=batch_tfms,
        )
        return partial(cls.from_dblock, block, listed_files(path, fnames), path=path, seed=seed, **options)

    @classmethod
    @takes_loader_options
    @factory
    def from_df(
        cls,
        df: AnyTable,
        fn_col: ColumnKey,
        label_col: ColumnKeys | None = None,
        text_col: ColumnKey | None = None,
        tokenizer: "TokenizerLike | None" = None,
        *,
        rate: int | None = None,
        duration: float | None = None,
        channels: int = 1,
        like: object = None,
        crop: bool | None = None,
        max_duration: float | None = None,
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
        """From a table whose column `fn_col` names the file `path/folder/name + suff`, or holds the sounds.

        `label_col`, `label_delim`, `y_block` and `vocab` give the target, as in `ImageDataLoaders.from_df`. Or
        `text_col` holds transcripts, for `tokenizer`, which is by default that of `like`. To set Whisper's language,
        pass a tokenizer that was made with it.
        """
        sounds = AudioBlock(rate, duration, channels, like, crop=crop, max_duration=max_duration)
        df = as_table(df)
        names = find_column(df, fn_col, "fn_col")
        if text_col is None:
            if tokenizer is not None:
                raise DataError("`tokenizer` is for transcripts. Name their column with `text_col`.")
            try:
                target, get_y = labels_in(df, names, label_col, label_delim, y_block, vocab, valid_col)
            except DataError as error:
                if label_col is None:
                    error.problem = error.problem.followed_by("For transcripts, name theirs with `text_col`.")
                raise
        elif any(each is not None for each in (label_col, label_delim, y_block, vocab)):
            raise DataError(
                "`text_col` makes the target a transcript, so leave out `label_col`, `label_delim`, `y_block` and "
                "`vocab`. For both a transcript and a class, use a DataBlock."
            )
        else:
            target = TextTargetBlock(_tokenizer_of(like) if tokenizer is None else tokenizer)
            get_y = ColReader([find_column(df, text_col, "text_col")])
        marks = None if valid_col is None else find_column(df, valid_col, "valid_col")
        block = DataBlock(
            (sounds, target),
            get_x=file_reader(df, names, path, folder, suff, "sounds"),
            get_y=get_y,
            splitter=factory_splitter(
                splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed, valid_col=marks
            ),
            item_tfms=item_tfms,
            batch_tfms=batch_tfms,
        )
        return partial(cls.from_dblock, block, df, path=path, seed=seed, **options)

    from_table = table_factory(from_df)


def _sounds_in(folder: Path, recurse: bool = True) -> list[Path]:
    """Phones save sounds as MP4 too. A video beside a sound file of its name is passed over, as its source."""
    files = get_files(folder, (*AUDIO_EXTENSIONS, *VIDEO_EXTENSIONS), recurse)
    sounds = {file for file in files if file.suffix.lower() not in VIDEO_EXTENSIONS}
    extracted = {file.with_suffix("") for file in sounds}
    return [file for file in files if file in sounds or file.with_suffix("") not in extracted]


def _tokenizer_of(like: object) -> "TokenizerLike":
    own: TokenizerLike | None = (
        like if isinstance(like, str | os.PathLike) else getattr(like, "tokenizer", None)
    )
    if own is None:
        raise DataError(
            'Transcripts need the model\'s `tokenizer`, such as tokenizer="openai/whisper-tiny". A name or a '
            "processor in `like` also gives it."
        )
    return own
