"""fastai 1's spelling of the image factories."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self, Unpack

from numpy.typing import ArrayLike

from blocks.api.normalize import Normalize
from blocks.api.transform import TrainOnly
from blocks.core.checks import bad_value
from blocks.core.errors import DataError
from blocks.core.options import UnseededKeywords, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import FilePath, Size, is_list, one_or_many
from blocks.factories.base import (
    BlockLike,
    Classes,
    ColumnKey,
    ColumnKeys,
    Transforms,
)
from blocks.factories.images import ImageDataLoaders
from blocks.kinds.vision.transforms.presets import aug_transforms
from blocks.sources.splitters import Splitter
from blocks.sources.splitters.given import FolderNames

_OLD_NAMES = {"suff": "suffix", "delimiter": "sep", "csv_fname": "csv_labels", "vocab": "classes"}
_ARGUMENT = re.compile(rf"(?<![\w(/])({'|'.join(_OLD_NAMES)})(?=[=`])")


@strict
def get_transforms(
    do_flip: bool = True,
    flip_vert: bool = False,
    max_rotate: float | None = 10.0,
    max_zoom: float = 1.1,
    max_lighting: float | None = 0.2,
    max_warp: float | None = 0.2,
    p_affine: float = 0.75,
    p_lighting: float = 0.75,
    xtra_tfms: Transforms | None = None,
) -> tuple[list[Transforms], list[Transforms]]:
    """The usual augmentations as `ds_tfms`: a list for training, and an empty one for validation."""
    training = aug_transforms(
        do_flip=do_flip,
        flip_vert=flip_vert,
        max_rotate=max_rotate or 0,
        max_zoom=max_zoom,
        max_lighting=max_lighting or 0,
        max_warp=max_warp or 0,
        p_affine=p_affine,
        p_lighting=p_lighting,
        xtra_tfms=xtra_tfms,
    )
    return list(training), []


@strict
class ImageDataBunch(ImageDataLoaders):
    """`ImageDataLoaders` with fastai 1's names, for `from_folder` and `from_csv`.

    `size` is required. `ds_tfms` is a list of transforms, or a pair of lists for training and validation as
    `get_transforms` gives, of which the second may hold only what the first does. `classes`, `csv_labels`,
    `suffix` and `sep` stand for `vocab`, `csv_fname`, `suff` and `delimiter`. The rest of fastai 1's
    interface, such as `ImageList` and `train_dl`, is not provided.
    """

    # These two order their arguments as fastai 1 does, so they cannot stand in for those that they override.
    @classmethod
    @takes_loader_options
    def from_folder(  # type: ignore[override]
        cls,
        path: FilePath,
        train: FolderNames = "train",
        valid: FolderNames = "valid",
        test: FolderNames = "test",
        valid_pct: float | None = None,
        seed: int | None = None,
        classes: Classes | None = None,
        *,
        size: int | Size | None = None,
        ds_tfms: Transforms | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> Self:
        """As `ImageDataLoaders.from_folder`; `classes` is the vocabulary."""
        item_tfms, batch_tfms = _transforms(size, ds_tfms)
        with _old_names():
            return super().from_folder(
                path,
                train,
                valid,
                valid_pct,
                seed,
                classes,
                item_tfms,
                batch_tfms,
                test=test,
                size=size,
                splitter=splitter,
                test_pct=test_pct,
                **options,
            )

    @classmethod
    @takes_loader_options
    def from_csv(  # type: ignore[override]
        cls,
        path: FilePath,
        folder: FilePath | None = None,
        label_delim: str | None = None,
        csv_labels: FilePath = "labels.csv",
        valid_pct: float | None = None,
        seed: int | None = None,
        fn_col: ColumnKey | None = None,
        label_col: ColumnKeys | None = None,
        suffix: str = "",
        sep: str | None = None,
        header: int | str | None = "infer",
        *,
        quoting: int = csv.QUOTE_MINIMAL,
        encoding: str = "utf-8-sig",
        decimal: str | None = None,
        classes: Classes | None = None,
        y_block: BlockLike | None = None,
        valid_col: ColumnKey | None = None,
        size: int | Size | None = None,
        ds_tfms: Transforms | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[UnseededKeywords],
    ) -> Self:
        """As `ImageDataLoaders.from_csv`. `sep` separates the columns, and `label_delim` a row's labels."""
        item_tfms, batch_tfms = _transforms(size, ds_tfms)
        with _old_names():
            return super().from_csv(
                path,
                csv_labels,
                header,
                sep,
                quoting,
                encoding=encoding,
                decimal=decimal,
                vocab=classes,
                valid_pct=valid_pct,
                seed=seed,
                fn_col=fn_col,
                folder=folder,
                suff=suffix,
                label_col=label_col,
                label_delim=label_delim,
                y_block=y_block,
                valid_col=valid_col,
                item_tfms=item_tfms,
                batch_tfms=batch_tfms,
                size=size,
                splitter=splitter,
                test_pct=test_pct,
                **options,
            )

    def normalize(self, stats: Sequence[ArrayLike] | None = None) -> Self:
        """Normalise every batch with `stats`, a pair of means and stds, or with the training set's own."""
        if stats is not None and not (is_list(stats) and len(stats) == 2):
            raise bad_value("stats", stats, "a pair (means, stds), such as imagenet_stats")
        if any(isinstance(each, Normalize) for each in self._pipeline.batch_tfms):
            raise DataError(
                "The batches are already normalised. Call normalize() once, or build a new bunch."
            )
        self._add_batch_tfms([Normalize(*one_or_many(stats))])
        return self


@contextmanager
def _old_names() -> Iterator[None]:
    """Make the fix in an error name the arguments that these factories have."""
    try:
        yield
    except DataError as error:
        error.problem = error.problem.reworded(
            lambda text: _ARGUMENT.sub(lambda name: _OLD_NAMES[name[1]], text)
        )
        raise


def _transforms(
    size: int | Size | None, ds_tfms: Transforms | None
) -> tuple[list[Transforms], list[Transforms]]:
    """The item and the batch transforms among `ds_tfms`."""
    if size is None:
        raise DataError(
            "ImageDataBunch needs a size: photos may all differ, and a batch stacks images of one height and "
            "width. Pass size=224, or size=(height, width)."
        )
    given = one_or_many(get_transforms() if ds_tfms is get_transforms else ds_tfms)
    training = validation = given
    if len(given) == 2 and all(each is None or is_list(each) for each in given):
        training, validation = map(one_or_many, given)
    if alone := [each for each in validation if each not in training]:
        raise bad_value(
            "ds_tfms", alone, "without transforms for validation alone", "Add them to both lists."
        )
    stages: tuple[list[Transforms], list[Transforms]] = ([], [])
    for each in training:
        stage = stages[getattr(each, "_stage", None) != "item"]
        stage.append(each if each in validation else TrainOnly(each))
    return stages
