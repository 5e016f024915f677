"""What fastai's learners ask of a data set."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, Self

import numpy as np

from blocks.core.checks import require_choice
from blocks.core.errors import DataError
from blocks.core.spec import CATEGORY, MASK, MULTI_CATEGORY, POINTS, TAGS
from blocks.core.strict import strict_as
from blocks.core.types import run_in_turn
from blocks.core.vocab import NA, Vocab
from blocks.interop.extras import require_extra
from blocks.interop.fastai.refusals import PREDICT_INSTEAD
from blocks.kinds.labels.block import REGRESSION
from blocks.pipeline.dataset import Dataset, Role
from blocks.pipeline.pipeline import Pipeline


class _NotForPredict(DataError, AttributeError):
    """An AttributeError too, so that tools which list an object's attributes pass over it."""


@strict_as("Split")
class FastaiSplit:
    """The part of a split that only fastai uses."""

    _dataset: Dataset

    @property
    def loss_func(self) -> Any:
        """fastai's usual loss for the target, or `None` if there are several targets or it has none."""
        require_extra("fastai", "fastai")
        from fastai import losses

        if len(self._pipeline.targets) != 1:
            return None
        target: Any = self._pipeline.targets[0]
        kind = target.specs[0].kind
        if kind == CATEGORY:
            # Flattening would break the rows of class weights that BatchMix makes.
            return losses.CrossEntropyLossFlat(flatten=not self._pipeline.mixes)
        if kind == MASK:
            ignored = {} if target.ignore_index is None else {"ignore_index": target.ignore_index}
            return losses.CrossEntropyLossFlat(axis=1, **ignored)
        if kind == POINTS and self._lacks_points():
            # Squared error would be NaN. fastai then asks for a loss.
            return None
        loss = {
            TAGS: losses.CrossEntropyLossFlat,
            MULTI_CATEGORY: losses.BCEWithLogitsLossFlat,
            REGRESSION: losses.MSELossFlat,
            POINTS: losses.MSELossFlat,
        }.get(kind)
        return loss and loss()

    @property
    def cat_names(self) -> Any:
        """The categorical columns of a `TabularBlock`, in the batch's order."""
        return self._pipeline.attribute("cat_names", "TabularBlock")

    @property
    def classes(self) -> dict[Any, Vocab]:
        """The levels of each of `cat_names`, from which `tabular_learner` sizes its embeddings."""
        if not hasattr(self, "cat_names"):
            raise AttributeError(
                "The names of the classes are in `dls.vocab`. `classes` holds only the levels of a TabularBlock."
            )
        own = {each.name: each.levels for each in self._pipeline.attribute("cats", "TabularBlock")}
        return {name: own.get(name, Vocab([NA, False, True])) for name in self.cat_names}

    @property
    def conts(self) -> NoReturn:
        """The first thing that the `predict` of a `tabular_learner` asks for."""
        raise _NotForPredict(f"A tabular learner's predict needs fastai's own tables. {PREDICT_INSTEAD}")

    @contextmanager
    def set_split_idx(self, i: int) -> Iterator[Self]:
        """Within this context, draw as in training (0) or not at all (1). `Learner.tta` does this."""
        before = self._dataset
        if before.role is Role.TRAIN:
            raise DataError("The passes over a training loader do not line up. Write learn.tta(ds_idx=0).")
        self._dataset = before.augmenting(require_choice("i", i, (0, 1)) == 0)
        try:
            yield self
        finally:
            self._dataset = before

    def _lacks_points(self) -> bool:
        table = self._dataset.table
        if len(table.columns) == self._pipeline.n_inp:
            return False
        return bool(table.columns[-1].gather(np.arange(len(table.rows)), run_in_turn)[0].isnan().any())

    @property
    def _pipeline(self) -> Pipeline:
        return self._dataset.pipeline
