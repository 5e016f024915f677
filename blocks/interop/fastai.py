"""What the `Learner` of fastai expects of splits and loaders. fastai itself is never changed.

`Learner`, `vision_learner`, `unet_learner`, `tabular_learner` and `collab_learner` take the loaders. `fit`,
`fine_tune`, `lr_find`, `validate`, `get_preds`, `summary`, `show_results`, `predict`, `tta`, `export`, `MixUp`,
`CutMix`, `ClassificationInterpretation` and `SegmentationInterpretation` work, with these limits:

- `get_preds(ds_idx=0)` gives every training row in order, prepared as for validation.
- `predict` takes an item like the training items, or a bare input if those were table rows or tuples. It gives
  masks and points in the pixels of the resized image. It refuses tags, texts in several windows, and a table's
  features outside a `tabular_learner`, whose row has `show()` and its DataFrame as `items`. `test_dl` and
  `decode_preds` serve for every target.
- With one score for each answer, `predict` and `show_results` need a loss that decodes, such as
  `BCEWithLogitsLossFlat`.
- `tta` refuses `item_tfms=` and `batch_tfms=`. Build loaders that have them, and pass `dl=`.
- `plot_top_losses` needs one image with classes or a mask.
- `text_classifier_learner` and `language_model_learner` are refused. Use `Learner(dls, model)` with a model that
  takes the dict and returns logits.
- `show_batch`, `show_results` and `summary` take none of matplotlib's keywords, such as `vmin=` and `cmap=`.
- An export holds the loaders in the format of `dls.save`, so later releases open it. Functions and classes of a
  script or a notebook are pickled whole, so import them from a module of yours if the export is to last.

**Unlike the loaders of fastai**, these forward no attributes, so `dl.n` is `len(dl.dataset)`. `dls.c` and `dls.bs`
cannot be assigned: pass `n_out=` to the learner, or build new loaders. A sample of a data set is made of tensors,
transformed as for validation. A given `vocab` always keeps its order, and class 0 of a `BBoxLblBlock` is always `#na#`.

**The loss** is inferred from a single target. Classes and tags get `CrossEntropyLossFlat`; masks get it with
`axis=1` and their `ignore_index`; several labels get `BCEWithLogitsLossFlat`; numbers and points get `MSELossFlat`,
unless a point is missing. For anything else, pass `loss_func=`.

**A pretrained learner** adds its model's statistics to the loaders, and to test loaders that were made before it.
It adds nothing if the images have `like=`, or the transforms hold a `Normalize` of this library, of torchvision or
of albumentations.
If a function of yours takes the pixels far outside 0 to 1, pass the learner `normalize=False`.

**With several ranks**, make the process group and wrap `learn.model` in `DistributedDataParallel`, in place of
`learn.distrib_ctx()`. `fit` and `validate` run each rank's share, and report the validation loss and metrics of all
rows. `get_preds`, `tta` and `Interpretation` give every row once, in order, on each rank. A metric that collects
values without `learn.to_detach`, such as `Dice`, covers one rank's share, as it does with fastai's own loaders.
"""

import functools
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self, TypeVar, cast

import numpy as np
from torch import Tensor

from blocks.api.display import require_layout
from blocks.api.normalize import Normalize
from blocks.api.transform import Function
from blocks.core.checks import require_choice, require_flag, require_whole
from blocks.core.errors import DataError, excerpt
from blocks.core.extras import require_extra
from blocks.core.machine import rank_and_world
from blocks.core.options import LoaderOptions
from blocks.core.spec import CATEGORY, IMAGE, MASK, MULTI_CATEGORY, POINTS, TAGS
from blocks.core.strict import strict_as
from blocks.core.types import Array, Batch, as_l, is_list, one_or_many, run_in_turn
from blocks.core.vocab import Vocab
from blocks.interop.fastai_results import DecodedRows, Gathering, as_fastai_samples, show_beside_targets
from blocks.kinds.labels.block import REGRESSION
from blocks.kinds.tabular.ratings import PairEncoder
from blocks.kinds.vision.rendering.renderer import ImageOptions
from blocks.loader.epoch import LastPass, SkippedRows, has_whole_batch
from blocks.loader.state import Position
from blocks.pipeline.dataset import Dataset, Role
from blocks.pipeline.pipeline import Pipeline

Method = TypeVar("Method", bound=Callable[..., object])

# It holds the position of the loader that `Learner.predict` has asked for on this thread.
_PREDICTING = threading.local()

_TUPLES_INSTEAD = (
    "fastai's Learner needs batches that are tuples. For it, give the blocks without names, as in "
    "DataBlock(blocks=(ImageBlock, CategoryBlock))."
)
_PREDICT_INSTEAD = (
    "Decode the predictions for a test loader instead:\n"
    "  dl = learn.dls.test_dl(items)\n"
    "  dl.decode_preds(learn.get_preds(dl=dl)[0], logits=False)"
)


def takes_fastai_keywords(test_dl: Method) -> Method:
    """Let `test_dl` take the keywords that fastai passes, at the values it passes, without showing them."""

    @functools.wraps(test_dl)
    def adapted(self: "FastaiFitted", *args: object, **keywords: object) -> object:
        if keywords.get("process") is True:
            del keywords["process"]
        if keywords.get("rm_type_tfms", False) is not None:
            return test_dl(self, *args, **keywords)
        # This is the call of Learner.predict.
        del keywords["rm_type_tfms"]
        if isinstance(self._pipeline.encoders[0], PairEncoder) and args and is_list(args[0]):
            # The model of a collab_learner gives `[B]`. fastai makes a scalar of that for one row, and then indexes it.
            args = ([*args[0]] * 2, *args[1:])
        loader = cast(FastaiLoader, test_dl(self, *args, **keywords))
        if obstacle := _obstacle_to_predict(loader._dataset):
            raise DataError(f"Learner.predict cannot decode {obstacle}. {_PREDICT_INSTEAD}")
        _PREDICTING.position = loader._position
        return loader

    return cast(Method, adapted)


def refuse_text_learners() -> None:
    """For the `vocab` property to call. A text learner would take the classes for its tokens.

    It asks for nothing that other learners do not, so it can only be known as the property's reader.
    """
    if sys._getframe(2).f_globals.get("__name__") == "fastai.text.learner":
        raise DataError(
            "fastai's text learners need its own tokens and batches. Here a text input is a dict with "
            "input_ids and attention_mask: use Learner(dls, model), where model(x) gives logits, such as a "
            "module that returns transformer(**x).logits."
        )


def refuse_dict_batches(pipeline: Pipeline) -> None:
    """For the `n_inp` property to call: a learner reads it to cut each batch in two."""
    if pipeline.keys:
        raise DataError(f"A batch is a dict, so it has no first `n_inp` members. {_TUPLES_INSTEAD}")


def follows_predict() -> bool:
    """Whether `Learner.predict` has just run its loader, so that it now decodes outputs in place of targets."""
    position = vars(_PREDICTING).pop("position", None)
    return position is not None and position.reached[1].epoch > 0


def _obstacle_to_predict(dataset: Dataset) -> str | None:
    pipeline = dataset.pipeline
    if pipeline.input_members != pipeline.n_inp:
        return "an input of several tensors, such as a table's"
    if any(target.specs[0].kind == TAGS for target in pipeline.targets):
        return "one tag per word"
    return "a text that is split into windows" if len(dataset) > len(dataset.rows) else None


@strict_as("Split")
class FastaiSplit:
    """The part of a split that only fastai uses."""

    _dataset: Dataset

    @property
    def loss_func(self) -> object:
        """fastai's usual loss for the target, or `None` if there are several targets or it has none."""
        require_extra("fastai", "fastai")
        if self._pipeline.keys:
            raise DataError(f"A batch is a dict, so no loss can be inferred. {_TUPLES_INSTEAD}")
        from fastai import losses

        if len(self._pipeline.targets) != 1:
            return None
        target = self._pipeline.targets[0]
        kind = target.specs[0].kind
        if kind == CATEGORY:
            # Flattening would break the rows of class weights that BatchMix makes.
            return losses.CrossEntropyLossFlat(flatten=not self._pipeline.mixes)
        if kind == MASK:
            index = getattr(target, "ignore_index", None)
            ignored = {} if index is None else {"ignore_index": index}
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
    def cat_names(self) -> list[Hashable]:
        """The categorical columns of a `TabularBlock`, in the batch's order."""
        return list(self._pipeline.attribute("cat_names", "TabularBlock"))

    @property
    def classes(self) -> dict[Hashable, Vocab]:
        """The levels of each of `cat_names`, from which `tabular_learner` sizes its embeddings."""
        if not hasattr(self, "cat_names"):
            raise AttributeError(
                "The names of the classes are in `dls.vocab`. `classes` holds only the levels of a TabularBlock."
            )
        return dict(self._pipeline.attribute("classes", "TabularBlock"))

    @property
    def conts(self) -> Array:
        """The `predict` of a `tabular_learner` sets this to its own float32 copy. Ours are float32 already."""
        return np.empty(0, np.float32)

    @conts.setter
    def conts(self, values: Array) -> None:
        if len(values):
            raise DataError(
                "The encoded values cannot be replaced. Change the table, and build the loader again."
            )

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


@strict_as("Loader")
class FastaiLoader(ABC):
    """The part of a loader that only fastai uses."""

    _options: LoaderOptions
    _skipped: SkippedRows
    _last_pass: LastPass
    _position: Position
    _gathering: Gathering | None = None
    """That of the latest pass, if it is sharded."""

    @property
    def get_idxs(self) -> Callable[[], list[int]]:
        """Only a training or sharded loader has this. `get_preds` then asks `new` for all its rows in order."""
        if self._dataset.role is Role.AUGMENTED or (
            self._dataset.role is Role.PLAIN and self._share()[1] == 1
        ):
            raise AttributeError("Only a training or sharded loader has `get_idxs`. See `indices`.")
        return lambda: list(range(len(self._dataset)))

    def new(
        self,
        *,
        shuffle: bool = False,
        shuffled: bool = False,
        drop_last: bool = False,
        get_idxs: Callable[[], list[int]] | None = None,
        after_item: None = None,
        after_batch: None = None,
    ) -> Self:
        """A loader of every row of this one, prepared as for validation, on every rank.

        The rows keep their order unless `shuffle`. The other keywords are fastai's, at the values it passes.
        """
        require_choice("shuffled", shuffled, (False,))
        require_choice("drop_last", drop_last, (False,))
        if get_idxs is not None and not (
            callable(get_idxs) and get_idxs() == list(range(len(self._dataset)))
        ):
            raise DataError("`get_idxs` cannot choose rows here. Pass those that you want to dls.test_dl().")
        if after_item is not None or after_batch is not None:
            raise DataError(
                "A loader's transforms cannot be swapped, as tta(item_tfms=..., batch_tfms=...) would do. Build "
                "loaders that have them, and the same Normalize:\n"
                "  other = block.new(item_tfms, batch_tfms).dataloaders(source)\n"
                "  learn.tta(dl=other.valid)"
            )
        dataset = self._dataset.augmenting(False)
        if require_flag("shuffle", shuffle):
            # `show_results` gathers the ranks' batches, which must have one shape.
            seed = self._options.seed if rank_and_world()[1] == 1 else self._options.seed or 0
            rows = np.random.default_rng(seed).permutation(np.unique(dataset.table.rows_of(dataset.samples)))
            dataset = replace(dataset, samples=dataset.table.samples_of(rows))
        loader: Callable[..., Self] = type(self)
        made = loader(dataset, replace(self._options, shard=False), self._skipped.log)
        if self._dataset.role is not Role.TRAIN:
            # `get_preds` runs the new loader, and its results are paired with this one's items.
            made._skipped = self._skipped
        if not shuffle:
            made._last_pass.parent = self._last_pass
        return made

    def to_detach(self, b: object, cpu: bool = True, gather: bool = True) -> object:
        """The tensors in `b`, detached. In a sharded pass they are joined with those of the other ranks.

        Without this, fastai gathers from every rank even where each has all the rows.
        """
        from fastai import torch_core

        own = torch_core.to_detach(b, cpu, gather=False)
        if not gather or (gathering := self._gathering) is None:
            return own

        def joined(value: object) -> object:
            if not isinstance(value, Tensor):
                return value
            return gathering.gathered(value) if cpu else gathering.gathered(value).to(value)

        # `apply` would round a mean to float32, and ranks that round apart might stop early apart.
        return joined(own) if getattr(own, "ndim", None) == 0 else torch_core.apply(joined, own)

    def show_results(
        self,
        b: Batch,
        out: object,
        max_n: int = 9,
        *,
        nrows: int | None = None,
        ncols: int | None = None,
        figsize: tuple[float, float] | None = None,
        show: bool = True,
    ) -> object:
        """Show the batch `b` with the decoded predictions `out` beside its targets, as `show_batch` would."""
        layout = require_layout(nrows, ncols, figsize)
        most, show = require_whole("max_n", max_n), require_flag("show", show)
        shown = show_beside_targets(self._dataset.pipeline, b, out, most, show=show, **layout)
        return None if show else shown

    def _pre_show_batch(self, b: Batch, max_n: int = 9) -> tuple[object, ...]:
        """`plot_top_losses` calls this by name."""
        return as_fastai_samples(self._dataset.pipeline, b, max_n)

    @abstractmethod
    def one_batch(self) -> Batch: ...

    @property
    @abstractmethod
    def _dataset(self) -> Dataset: ...

    @abstractmethod
    def _share(self) -> tuple[int, int]: ...


@strict_as("DataLoaders")
class FastaiFitted(ABC):
    """The part of loaders, saved ones too, that only fastai uses."""

    def decode(self, b: Batch) -> DecodedRows:
        """A table's batch `b` as rows, which is what the `predict` of a `tabular_learner` gives."""
        return DecodedRows.of(self._pipeline, b)

    @property
    @abstractmethod
    def _pipeline(self) -> Pipeline: ...


# Noise or sharpening takes some pixels a little beyond 0 to 1.
_PLAIN_PIXELS = (-0.5, 2.0)


@strict_as("DataLoaders")
class FastaiLoaders(ABC):
    """The part of `DataLoaders` that only fastai uses."""

    _saved_as: tuple[Path, ...] = ()

    @property
    def after_batch(self) -> SimpleNamespace:
        """Its `fs` holds fastai's `Normalize` for each of ours, so that a learner adds none of its own."""
        require_extra("fastai", "fastai")
        from fastai.data import transforms

        twins = (transforms.Normalize.from_stats(*each, cuda=False) for each in _statistics(self._pipeline))
        return SimpleNamespace(fs=as_l(twins))

    @property
    def loss_func(self) -> object:
        """The loss that a learner takes unless it is given one."""
        return self.train_ds.loss_func

    @property
    def cont_names(self) -> list[Hashable]:
        """The continuous columns of a `TabularBlock`, in the batch's order."""
        return list(self._pipeline.attribute("cont_names", "TabularBlock"))

    @property
    def cat_names(self) -> list[Hashable]:
        """The categorical columns of a table, or the user's and the item's, in the batch's order."""
        return self.train_ds.cat_names

    @property
    def classes(self) -> dict[Hashable, Vocab]:
        """For each of `cat_names`, the level or id that each number stands for."""
        return self.train_ds.classes

    def add_tfms(self, tfms: object, event: str) -> None:
        """Append batch transforms to every loader, as a pretrained learner does with its `Normalize`.

        `event` is "after_batch".
        """
        require_choice("event", event, ("after_batch",))
        ours = list(map(_translated, one_or_many(tfms)))
        if any(isinstance(each, Normalize) for each in ours) and any(_statistics(self._pipeline)):
            raise DataError("The batches are already normalised, so a second Normalize would distort them.")
        if any(isinstance(each, Normalize) and each.mean is not None for each in ours):
            self._refuse_scaled_images()
        if ours and (stale := [file for file in self._saved_as if file.is_file()]):
            raise DataError(
                f"These loaders were saved as {excerpt(stale[0])}, and a learner now adds a transform, such as its "
                "model's normalisation, that inference from that file would lack. Delete the file, and call "
                "dls.save after the learner is made."
            )
        self._add_batch_tfms(ours)

    def _refuse_scaled_images(self) -> None:
        """A function of the user's own that normalises can be known only by its result."""
        pipeline = self._pipeline
        has_functions = any(isinstance(each, Function) for each in pipeline.transforms)
        if (
            pipeline.keys
            or not (has_functions or has_whole_batch(pipeline))
            or pipeline.specs[0][0].kind != IMAGE
        ):
            return
        images = self.train.new().one_batch()[0]
        low, high = float(images.min()), float(images.max())
        if low < _PLAIN_PIXELS[0] or high > _PLAIN_PIXELS[1]:
            raise DataError(
                f"A function among the transforms gives pixels from {low:.3g} to {high:.3g}, so a Normalize for "
                "pixels from 0 to 1 would distort them. Pass normalize=False to the learner, or drop the function."
            )

    @property
    @abstractmethod
    def train(self) -> FastaiLoader: ...

    @property
    @abstractmethod
    def train_ds(self) -> FastaiSplit: ...

    @property
    @abstractmethod
    def _pipeline(self) -> Pipeline: ...

    @abstractmethod
    def _add_batch_tfms(self, transforms: object) -> None: ...


def _statistics(pipeline: Pipeline) -> Iterator[tuple[object, object]]:
    """The mean and std of each transform that normalises, and of each block's `like`."""
    for options in pipeline.render_options:
        if isinstance(options, ImageOptions) and options.like:
            yield options.like.mean, options.like.std
    for transform in pipeline.transforms:
        if normalize := transform._statistics:
            yield normalize.mean, normalize.std


def _translated(transform: Any) -> object:
    """Ours for fastai's `Normalize`, which would pass over plain tensors in silence."""
    if (type(transform).__module__, type(transform).__name__) != ("fastai.data.transforms", "Normalize"):
        return transform
    if transform.mean is None:
        return Normalize()
    # Through its shortest spelling, float32's 0.485 is again the number that the model's authors state.
    mean, std = (each.numpy(force=True).astype(str).astype(float) for each in (transform.mean, transform.std))
    return Normalize(mean, std)
