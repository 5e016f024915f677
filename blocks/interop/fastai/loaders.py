"""What fastai asks of `DataLoaders`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from blocks.api.normalize import Normalize
from blocks.api.transform import Function
from blocks.core.checks import require_choice
from blocks.core.errors import DataError, excerpt
from blocks.core.spec import IMAGE
from blocks.core.strict import strict_as
from blocks.core.types import as_l, one_or_many
from blocks.interop.extras import require_extra
from blocks.interop.fastai.split import FastaiSplit
from blocks.kinds.vision.transforms.functions import Torchvision
from blocks.pipeline.pipeline import Pipeline

# Noise or sharpening takes some pixels a little beyond 0 to 1.
_PLAIN_PIXELS = (-0.5, 2.0)


@strict_as("DataLoaders")
class FastaiLoaders(ABC):
    """The part of `DataLoaders` that only fastai uses."""

    _saved_as: tuple[Path, ...] = ()

    @property
    def after_batch(self) -> Any:
        """Its `fs` holds fastai's `Normalize` for each of ours, so that a learner adds none of its own."""
        require_extra("fastai", "fastai")
        from fastai.data import transforms

        twins = (transforms.Normalize.from_stats(*each, cuda=False) for each in _statistics(self._pipeline))
        return SimpleNamespace(fs=as_l(twins))

    @property
    def loss_func(self) -> Any:
        """The loss that a learner takes unless it is given one."""
        return self.train_ds.loss_func

    @property
    def cont_names(self) -> Any:
        """The continuous columns of a `TabularBlock`, in the batch's order."""
        return self._pipeline.attribute("cont_names", "TabularBlock")

    def add_tfms(self, tfms: Any, event: str) -> None:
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
        if not has_functions or pipeline.specs[0][0].kind != IMAGE:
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
    def train(self) -> Any: ...

    @property
    @abstractmethod
    def train_ds(self) -> FastaiSplit: ...

    @property
    @abstractmethod
    def _pipeline(self) -> Pipeline: ...

    @abstractmethod
    def _add_batch_tfms(self, transforms: Any) -> None: ...


def _statistics(pipeline: Pipeline) -> Iterator[tuple[Any, Any]]:
    """The mean and std of each transform that normalises."""
    for transform in pipeline.transforms:
        if isinstance(transform, Normalize):
            yield transform.mean, transform.std
        elif isinstance(transform, Torchvision) and transform._name == "Normalize":
            yield transform.function.mean, transform.function.std


def _translated(transform: Any) -> Any:
    """Ours for fastai's `Normalize`, which would pass over plain tensors in silence."""
    if (type(transform).__module__, type(transform).__name__) != ("fastai.data.transforms", "Normalize"):
        return transform
    if transform.mean is None:
        return Normalize()
    # Through its shortest spelling, float32's 0.485 is again the number that the model's authors state.
    mean, std = (each.numpy(force=True).astype(str).astype(float) for each in (transform.mean, transform.std))
    return Normalize(mean, std)
