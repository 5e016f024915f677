"""What fastai asks of `DataLoaders`."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from blocks.core.checks import require_choice
from blocks.core.errors import DataError
from blocks.core.lists import as_l, one_or_many
from blocks.core.strict import strict
from blocks.core.vocab import Vocab
from blocks.dataset import Dataset
from blocks.fastai_dataset import PREDICT_INSTEAD
from blocks.fields.text import TAGS
from blocks.pipeline import Pipeline
from blocks.transforms.normalize import Normalize
from blocks.transforms.vision import Torchvision

Method = TypeVar("Method", bound=Callable[..., Any])


@strict
class FastaiLoaders(ABC):
    """The part of `DataLoaders` that only fastai uses."""

    @property
    def after_batch(self) -> Any:
        """Its `fs` holds fastai's `Normalize` for each of ours, so that a learner adds none of its own."""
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
        self._add_batch_tfms(ours)

    @property
    @abstractmethod
    def train_ds(self) -> Dataset: ...

    @property
    @abstractmethod
    def _pipeline(self) -> Pipeline: ...

    @abstractmethod
    def _add_batch_tfms(self, transforms: Any) -> None: ...


def takes_fastai_keywords(test_dl: Method) -> Method:
    """Let `test_dl` take the keywords that fastai passes, at the values it passes, without showing them."""

    @functools.wraps(test_dl)
    def adapted(self: Any, *args: Any, **keywords: Any) -> Any:
        if keywords.get("process") is True:
            del keywords["process"]
        if keywords.get("rm_type_tfms", False) is not None:
            return test_dl(self, *args, **keywords)
        # This is the call of Learner.predict.
        del keywords["rm_type_tfms"]
        loader = test_dl(self, *args, **keywords)
        if obstacle := _obstacle_to_predict(loader.dataset):
            raise DataError(f"Learner.predict cannot decode {obstacle}. {PREDICT_INSTEAD}")
        return loader

    return cast(Method, adapted)


def vocab_for_caller(vocab: Vocab | None) -> Vocab | None:
    """`dls.vocab`. Two callers in fastai misread it, and ask for nothing else by which they could be known."""
    caller = sys._getframe(2).f_globals.get("__name__")
    if caller == "fastai.text.learner":
        raise DataError(
            "fastai's text learners need its own tokens and batches. Here a text input is a dict with "
            "input_ids and attention_mask: use Learner(dls, model), where model(x) gives logits, such as a "
            "module that returns transformer(**x).logits."
        )
    # get_c takes its length, even where the learner was given `n_out`.
    return Vocab([]) if vocab is None and caller == "fastai.data.transforms" else vocab


def _obstacle_to_predict(dataset: Dataset) -> str | None:
    pipeline = dataset._pipeline
    if pipeline.input_members != pipeline.n_inp:
        return "an input of several tensors, such as a table's"
    if any(target.specs[0].kind == TAGS for target in pipeline.targets):
        return "one tag per word"
    return "a text that is split into windows" if len(dataset) > len(dataset._rows) else None


def _statistics(pipeline: Pipeline) -> Iterator[tuple[Any, Any]]:
    """The mean and std of each transform that normalises."""
    for transform in (*pipeline.item_tfms, *pipeline.batch_tfms):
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
