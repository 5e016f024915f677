"""What fastai's Learner expects of loaders. fastai itself is never changed."""

from blocks.interop.fastai.loader import FastaiLoader
from blocks.interop.fastai.loaders import FastaiLoaders, takes_fastai_keywords, vocab_for_caller
from blocks.interop.fastai.results import shaped_as_targets

__all__ = ["FastaiLoader", "FastaiLoaders", "shaped_as_targets", "takes_fastai_keywords", "vocab_for_caller"]
