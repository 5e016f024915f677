"""The parts of fastai that cannot work with these loaders, and are told so before they fail obscurely."""

import functools
import sys
import traceback
from collections.abc import Callable
from itertools import islice
from typing import Any, TypeVar, cast

from blocks.core.errors import DataError
from blocks.core.spec import TAGS
from blocks.pipeline.dataset import Dataset

Method = TypeVar("Method", bound=Callable[..., Any])

_FRAMES_TO_PREDICT = 5

PREDICT_INSTEAD = (
    "Decode the predictions for a test loader instead:\n"
    "  dl = learn.dls.test_dl(items)\n"
    "  dl.decode_preds(learn.get_preds(dl=dl)[0], logits=False)"
)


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
        if obstacle := _obstacle_to_predict(loader._dataset):
            raise DataError(f"Learner.predict cannot decode {obstacle}. {PREDICT_INSTEAD}")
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


def is_for_predict() -> bool:
    """Whether `Learner.predict` is the caller, so that a batch holds a model's outputs in place of targets."""
    callers = islice(traceback.walk_stack(sys._getframe(1)), _FRAMES_TO_PREDICT)
    return any(frame.f_code.co_qualname == "Learner.predict" for frame, _ in callers)


def _obstacle_to_predict(dataset: Dataset) -> str | None:
    pipeline = dataset.pipeline
    if pipeline.input_members != pipeline.n_inp:
        return "an input of several tensors, such as a table's"
    if any(target.specs[0].kind == TAGS for target in pipeline.targets):
        return "one tag per word"
    return "a text that is split into windows" if len(dataset) > len(dataset.rows) else None
