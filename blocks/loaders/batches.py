"""What one loader and a group of them both know of their batches."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from blocks.core.checks import require_whole
from blocks.core.options import LoaderOptions
from blocks.core.strict import strict_as
from blocks.core.types import Batch
from blocks.core.vocab import Vocab
from blocks.interop.fastai import refuse_text_learners, shaped_as_targets
from blocks.loader.ranks import default_device
from blocks.pipeline.pipeline import Pipeline
from blocks.report.show import decode_blocks


class KnowsBatches(ABC):
    """Where batches arrive, and how to read them."""

    _options: LoaderOptions

    @property
    def device(self) -> torch.device:
        """Where the batches arrive."""
        return default_device() if self._options.device is None else torch.device(self._options.device)

    @property
    def n_inp(self) -> int:
        """How many members of a batch are inputs."""
        return self._pipeline.input_members

    @property
    def vocab(self) -> Vocab:
        """The classes of the first categorical target. Without one, there is no such attribute."""
        refuse_text_learners()
        return self._pipeline.vocab

    @strict_as("DataLoaders.decode_batch")
    def decode_batch(self, b: Batch, max_n: int | None = None) -> list[tuple[Any, ...]]:
        """One tuple per sample of the batch `b`, with a readable value for each block."""
        most = None if max_n is None else require_whole("max_n", max_n)
        batch = shaped_as_targets(self._pipeline, b)
        return list(zip(*decode_blocks(self._pipeline, batch, most), strict=True))

    @property
    @abstractmethod
    def _pipeline(self) -> Pipeline: ...
