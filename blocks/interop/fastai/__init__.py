"""What fastai's Learner expects of loaders. fastai itself is never changed."""

from blocks.interop.fastai.gathering import Gathering
from blocks.interop.fastai.loader import FastaiLoader
from blocks.interop.fastai.loaders import FastaiLoaders
from blocks.interop.fastai.refusals import refuse_text_learners, takes_fastai_keywords
from blocks.interop.fastai.results import shaped_as_targets
from blocks.interop.fastai.split import FastaiSplit

__all__ = [
    "FastaiLoader",
    "FastaiLoaders",
    "FastaiSplit",
    "Gathering",
    "refuse_text_learners",
    "shaped_as_targets",
    "takes_fastai_keywords",
]
