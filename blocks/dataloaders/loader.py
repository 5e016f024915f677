"""The public loader: it follows the epoch plan, and is the only owner of a position."""

import os
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import DataLoader

from blocks.api.display import require_layout
from blocks.core.checks import require_flag, require_whole
from blocks.core.errors import DataError, Skipped
from blocks.core.machine import Group
from blocks.core.options import IN_MEMORY, LoaderKeywords, LoaderOptions
from blocks.core.spec import IMAGE
from blocks.core.strict import strict, strict_as
from blocks.core.threads import interruptible
from blocks.core.types import Batch, FilePath, Ints
from blocks.core.vocab import Vocab
from blocks.dataloaders.split import Split
from blocks.interop.fastai import FastaiLoader, follows_predict, refuse_dict_batches, refuse_text_learners
from blocks.interop.fastai_results import Gathering, shaped_as_targets
from blocks.interop.lightning import LightningLoader
from blocks.interop.torch_loader import Arrange, torch_loader
from blocks.io.shelf import current_shelf
from blocks.kinds.vision.detections import coco_ids, coco_results, compacted
from blocks.loader.epoch import (
    Epoch,
    LastPass,
    SkipLog,
    SkippedRows,
    backend_for,
    dict_layout,
    has_whole_batch,
    load,
)
from blocks.loader.plan import EarlierRun, keep_open_chunks, plan_for
from blocks.loader.ranks import agreed, default_device, made_up_to
from blocks.loader.state import Identity, Position, read_state, write_state
from blocks.pipeline.binding import BuildLog
from blocks.pipeline.dataset import Dataset, Role
from blocks.pipeline.pipeline import Pipeline
from blocks.report.predictions import decode_predictions
from blocks.report.show import decode_blocks, show_samples
from blocks.sources.source import Source


class KnowsBatches(ABC):
    """Where batches arrive, and how to read them."""

    _options: LoaderOptions

    @property
    def device(self) -> torch.device:
        """Where the batches arrive."""
        return default_device() if self._options.device is None else torch.device(self._options.device)

    @property
    def n_inp(self) -> int:
        """How many members of a batch are inputs. A dict has no such number."""
        refuse_dict_batches(self._pipeline)
        return self._pipeline.input_members

    @property
    def vocab(self) -> Vocab:
        """The classes of the first categorical target. Without one, there is no such attribute."""
        refuse_text_learners()
        return self._pipeline.vocab

    @strict_as("DataLoaders.decode_batch")
    def decode_batch(self, b: object, max_n: int | None = None) -> list[tuple[Any, ...]]:
        """One tuple per sample of the batch `b`, with a readable value for each block.

        The values are PIL images, labels, texts, rows of a table and the like. `max_n` limits their number.
        """
        most = None if max_n is None else require_whole("max_n", max_n)
        batch = shaped_as_targets(self._pipeline, b, are_outputs=follows_predict())
        return list(zip(*self._decoded(batch, most), strict=True))

    def _decoded(self, batch: object, most: int | None) -> list[list[Any]]:
        pipeline = self._pipeline
        try:
            if isinstance(batch, Mapping) and (layout := dict_layout(pipeline)):
                batch = shaped_as_targets(pipeline, layout.members(batch, pipeline.n_inp))
            return decode_blocks(pipeline, batch, most)
        except Exception as error:
            if has_whole_batch(pipeline):
                error.add_note(
                    "A batch can be decoded only if WholeBatch has kept its form. show_batch(), with no batch, "
                    "shows one as it is before that."
                )
            raise

    @property
    @abstractmethod
    def _pipeline(self) -> Pipeline: ...


@strict
class Loader(KnowsBatches, FastaiLoader, LightningLoader):
    """The batches of one split, such as `dls.train`. `len` counts them, and `dataset` is the `Split`.

    Each pass is a new epoch, also after a `break`. A training loader has a new order and new draws in each;
    validation and test loaders keep the order of their items.

    Workers start with the first batch of a pass, keep a few batches ready, and end with the pass, however it ends.
    Ctrl-C stops a pass at any moment, and the loader can be used again. A worker process that is killed raises a
    `RuntimeError` that names the signal.
    """

    def __init__(self, dataset: Dataset, options: LoaderOptions, skipped: SkipLog) -> None:
        # A clash of keys is refused now, and not with the first batch.
        dict_layout(dataset.pipeline)
        self.dataset = Split(dataset)
        self._options = options
        self._skipped = SkippedRows(skipped)
        self._plan = plan_for(dataset, options)
        self._position = Position(options.seed)
        self._last_pass = LastPass()

    def __len__(self) -> int:
        return self._plan.steps(self._share()[1])

    def __iter__(self) -> Iterator[Any]:
        return interruptible(self._pass())

    def _pass(self) -> Generator[object, None, None]:
        rank, world = self._share()
        place = self._position.begin(world, self.bs)
        is_whole = not (place.step or place.earlier)
        if any(self._recuts(run.world) for run in place.earlier):
            raise DataError(
                'With on_error="skip", ranks cut their validation batches anew, so this state does not tell which '
                f"rows were given. Start the pass again with set_epoch({place.epoch})."
            )
        self._skipped.begin_pass()
        group = self._options.shard if isinstance(self._options.shard, Group) else None
        with agreed(self._terms(), group) if world > 1 else nullcontext():
            # Two epochs' indices need not be in memory at once.
            self._last_pass.epoch = None
            epoch = self._epoch(place.epoch, place.earlier)
            self._last_pass.begin(epoch, (rank, world))
            gathering = self._gathering = Gathering(world) if world > 1 else None
            with closing(self._rest(epoch, place.step, world)) as batches:
                for step, members in batches:
                    batch = epoch.deliver(step, members)
                    place.step = step + 1
                    if gathering is not None:
                        gathering.begin_step(members)
                    yield batch
        self._position.finish(place)
        if is_whole:
            self._skipped.end_whole_pass()

    def __getitem__(self, index: object) -> NoReturn:
        raise DataError(
            "This is a loader of batches, not a data set, so it has no [i]. Its samples are in `.dataset`, and "
            "`.to_torch()` gives a torch DataLoader. The Hugging Face Trainer that takes loaders is "
            "blocks.interop.huggingface.Trainer."
        )

    def __repr__(self) -> str:
        return f"Loader({self.dataset!r}, bs={self.bs})"

    @property
    def bs(self) -> int:
        """The batch size."""
        return self._plan.bs

    @property
    def items(self) -> Any:
        """The source's items in this split, in order.

        Outside training they are those of the last pass: this rank's share, less any that were skipped. So read
        them after the pass to pair them with predictions; `dataset.items` keeps every row.

        The items of a table are a DataFrame that iterates by row. A frame that you derive from it is a plain one.
        """
        return self.dataset._items_of(self._rows)

    @property
    def indices(self) -> list[int]:
        """The position in the source of each of `items`."""
        positions: list[int] = self._rows.positions.tolist()
        return positions

    @property
    def skipped(self) -> list[Skipped]:
        """What `on_error="skip"` has left out so far: each has an `index`, an `item` and a `reason`."""
        return self._skipped.log.entries

    @property
    def epoch(self) -> int:
        """The epoch of the next pass, from 0."""
        return self._position.coming.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch.

        New loaders start at epoch 0, and would repeat the order and the draws of the first epochs. To go on from
        other loaders, as with larger images, call `new.set_epoch(old.epoch)`. Lightning and Accelerate set the
        epoch themselves.
        """
        self._position.set_epoch(require_whole("epoch", epoch, least=0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out, as a few JSON values, the same on every rank."""
        return write_state(self._identity, *self._position.reached, self._share()[1])

    def load_state_dict(self, state_dict: Mapping[str, object]) -> None:
        """Make the next pass give the rest of the epoch that `state_dict` was taken in, and later ones follow on.

        The state may come from another number of ranks or another batch size.
        """
        self._position.restore(*read_state(state_dict, self._identity, self._plan, self._options.seed))

    def to_torch(self) -> DataLoader[object]:
        """A `torch.utils.data.DataLoader` of the same batches, on the CPU, which goes on from this position.

        It has this loader's batch size, order, weights, buckets and transforms, and counts epochs by itself. All of
        that lies in its `dataset`, `batch_sampler` and `collate_fn`, so it survives a framework that builds a new
        loader from those three. It differs from this loader in these ways:

        - It is unsharded, because Accelerate and Lightning shard it themselves, and it has no `state_dict`.
        - Batch transforms run on the CPU, and remote files are not fetched ahead of their batch.
        - Threads share each batch when it is asked for, and do not work ahead. Build with `worker_type="process"`
          for loading that overlaps the training step. What processes skip is warned of, but is not in
          `dls.skipped`.
        - A validation batch whose rows are all skipped is an error.

        Accelerate deals whole batches to its processes, and repeats rows to fill the last step. With `drop_last` it
        drops that step, unless it is the only one. Its `gather_for_metrics` removes the repeats by counting rows,
        so it is exact only if no row is skipped during the pass. It sets the epoch from 0 and repeats one that was
        broken off; `set_epoch` on the prepared loader chooses another.
        """
        return self._to_torch()

    def one_batch(self) -> Any:
        """The first batch of the coming epoch. The loader's position does not move."""
        epoch = self._epoch(self.epoch)
        return epoch.deliver(*self._first_step(epoch))

    def show_batch(
        self,
        b: object = None,
        max_n: int = 9,
        *,
        nrows: int | None = None,
        ncols: int | None = None,
        figsize: tuple[float, float] | None = None,
        unique: bool = False,
        show: bool = True,
    ) -> Any:
        """Show some samples: pictures in a grid, anything else as a table. The loader's position does not move.

        Args:
            b: The batch. By default it is a new one, as it is before any `WholeBatch`.
            max_n: The most samples to show.
            nrows: The number of rows of the grid.
            ncols: The number of its columns.
            figsize: The figure's width and height in inches.
            unique: Whether to show one item under different draws.
            show: With False nothing is displayed, and the matplotlib figure or the table is returned, as in
                `dls.show_batch(show=False).savefig("batch.png")`.
        """
        require_whole("max_n", max_n)
        layout = require_layout(nrows, ncols, figsize)
        if require_flag("unique", unique) and b is not None:
            raise DataError("unique=True makes a batch of its own, so it cannot show `b`. Drop one.")
        if b is None:
            epoch = self._epoch(self.epoch)
            b = self._first_step(epoch.repeating_first(max_n) if unique and len(self.dataset) else epoch)[1]
        decoded = self._decoded(b, max_n)
        shown = show_samples(self._pipeline, decoded, show=require_flag("show", show), **layout)
        return None if show else shown

    def decode_preds(self, preds: object, *, logits: bool | None = None) -> list[Any]:
        """A readable prediction for each of `items`, from a model's outputs for one whole pass over this loader.

        Classes become labels, tags become one per original word, and masks, boxes and points go back to the
        original image's pixels. A training loader that shuffles or is shared among ranks refuses, because its pass
        does not follow its `items`: use `dls.test_dl(dls.train.items)`.

        Args:
            preds: One tensor, or a list with the output for each batch.
            logits: True for a model's raw output, and False for probabilities. It is required where there is one
                score for each answer: two classes, several labels, or a mask of one channel.
        """
        if logits is not None:
            require_flag("logits", logits)
        return self._decoded_preds(preds, logits, as_spans=False)

    def decode_spans(self, preds: object) -> list[Any]:
        """For each text, its entities as `(label, start, end, text)`, where `start` and `end` count characters.

        `preds` is as for `decode_preds`, from a model that tags.
        """
        return self._decoded_preds(preds, None, as_spans=True)

    def _decoded_preds(self, preds: object, logits: bool | None, *, as_spans: bool) -> list[Any]:
        dataset = self._dataset
        if dataset.packing is not None:
            raise DataError(
                "Each of these samples is made of several rows, so its predictions belong to no one item. Predict "
                "with `dls.test_dl(items)`."
            )
        if dataset.role is Role.TRAIN and not self._trains_in_order():
            raise DataError(
                "A pass over this training loader is shuffled, shared among ranks or has stand-ins for bad rows, "
                "so its predictions would not pair with `items`. Predict with dls.test_dl(dls.train.items), "
                "which gives every row in order."
            )
        if self._last_share()[1] > 1 and len(dataset.rows) < len(dataset):
            raise DataError(
                "The windows of one text go to different ranks, so no rank has all the predictions for it. "
                "Predict with `dls.test_dl(items)`, which is not sharded, or pass shard=False."
            )
        epoch = self._last_pass.epoch
        if epoch is None or epoch.dataset.pipeline is not dataset.pipeline:
            epoch = self._epoch(self.epoch)
        batches = [kept for indices in epoch.kept_batches() if len(kept := self._kept(indices))]
        return decode_predictions(
            preds, epoch.dataset, batches, epoch.seed, epoch.number, self._options.workers, logits, as_spans
        )

    def to_coco(
        self, preds: object, *, logits: bool | None = None, annotations: FilePath | None = None
    ) -> list[dict[str, Any]]:
        """The list that pycocotools' `loadRes` takes, in the annotations' own image and category ids.

        `preds` is as for `decode_preds`, or a generator with the output for each batch, which saves memory.
        `annotations` is a COCO file that lists these images, for loaders that were saved or built on other images.
        """
        ids = coco_ids(list(self.items), self._pipeline.reading.getters, annotations)
        found = compacted(preds, None if logits is None else require_flag("logits", logits))
        return coco_results(self.decode_preds(found), ids)

    @property
    def _dataset(self) -> Dataset:
        return self.dataset._dataset

    @property
    def _pipeline(self) -> Pipeline:
        return self._dataset.pipeline

    @property
    def _rows(self) -> Source:
        dataset = self._dataset
        if dataset.role is Role.TRAIN:
            return dataset.rows
        rank, world = self._last_share()
        if world > 1 and dataset.packing is None:
            dataset = replace(dataset, samples=dataset.samples[self._plan.share(rank, world)])
        rows = dataset.rows
        return rows.take(np.flatnonzero(self._skipped.kept(rows.positions)))

    def _kept(self, indices: Ints) -> Ints:
        dataset = self._dataset
        if dataset.role is Role.TRAIN:
            return indices
        rows = dataset.table.rows_of(dataset.samples[indices])
        kept: Ints = indices[self._skipped.kept(dataset.table.rows.positions[rows])]
        return kept

    def _share(self) -> tuple[int, int]:
        return self._options.share

    def _last_share(self) -> tuple[int, int]:
        """A framework may have run every row on this rank."""
        return self._last_pass.share or self._share()

    def _trains_in_order(self) -> bool:
        is_shuffled = self._plan.shuffles and len(self._dataset) > 1
        is_whole = self._last_share()[1] == 1 and self._skipped.kept(self._dataset.rows.positions).all()
        return bool(is_whole and not is_shuffled)

    @cached_property
    def _identity(self) -> Identity:
        return Identity.of(self._dataset, self._plan)

    def _terms(self) -> Mapping[str, object]:
        """What ranks must have in common to share a pass."""
        state = self.state_dict()
        return state if self._plan.shuffles else state | {"seed": None, "epoch": None}

    def _recuts(self, world: int) -> bool:
        """Whether a rank may have to cut a batch in two, to take as many steps as the others."""
        return world > 1 and self._options.on_error == "skip" and self._dataset.role is not Role.TRAIN

    def _rest(self, epoch: Epoch, start: int, world: int) -> Generator[tuple[int, Batch], None, None]:
        count = len(epoch.batches)
        if not self._recuts(world):
            yield from self._load(epoch, range(start, count))
            return
        # Where a batch is cut depends on the ones before it, so a resumed pass has to load those too.
        with closing(self._load(epoch, range(count))) as batches:
            yield from islice(made_up_to(count, batches), start, None)

    def _to_torch(self, arrange: Arrange | None = None, devices: int = 1) -> DataLoader[object]:
        """A batch holds `bs` rows for each of `devices`."""
        plan, position = replace(self._plan, bs=self.bs * devices), deepcopy(self._position)
        return torch_loader(
            self._dataset, plan, position, self._last_pass, self._options, self._skipped.add, arrange
        )

    def _epoch(self, number: int, earlier: Sequence[EarlierRun] = ()) -> Epoch:
        seed = self._position.seed
        batches = self._plan.batches(seed, number, *self._share(), earlier)
        return Epoch(self._dataset, batches, seed, number, backend_for(self.device, self._options))

    def _load(self, epoch: Epoch, steps: range) -> Generator[tuple[int, Batch], None, None]:
        if self._options.worker_type == "process" or not self._options.workers:
            keep_open_chunks(self._dataset, self._plan)
        return load(epoch, steps, self._options, self.device, self._skipped.add)

    def _first_step(self, epoch: Epoch) -> tuple[int, Batch]:
        for step in range(len(epoch.batches)):
            if loaded := list(self._load(epoch, range(step, step + 1))):
                return loaded[0]
        raise DataError("This split has no rows, so there is no batch. Check `valid_pct` or the splitter.")


def loaders_of(
    datasets: Sequence[Dataset],
    options: LoaderOptions,
    given: LoaderKeywords,
    build_log: BuildLog,
    log: SkipLog,
) -> list[Loader]:
    """The end of a build: its loaders are made, and the user hears what it has found."""
    loaders = [Loader(dataset, options, log) for dataset in datasets]
    build_log.warnings += _idle_options(given, datasets[0])
    build_log.tell(log.add)
    return loaders


def _idle_options(given: LoaderKeywords, dataset: Dataset) -> Iterator[str]:
    """Options that these columns have no use for. They are not refused, as no value of theirs changes a batch."""
    if given.get("worker_type") == "process" and not dataset.needs_workers:
        yield (
            'worker_type="process" starts no process here: every column was encoded while building, so a '
            "batch is only gathered from memory. Leave `worker_type` out."
        )
    cache = given.get("cache", "auto")
    specs = dataset.pipeline.specs[: len(dataset.table.columns)]
    if (
        not isinstance(cache, bool)
        and cache not in IN_MEMORY
        and not ((shelf := current_shelf()) and shelf.is_used)
        and all(each[0].kind != IMAGE for each in specs)
    ):
        yield (
            f"Nothing is kept in the cache folder {os.fspath(cache)}: it holds decoded images, and no block "
            "is an ImageBlock. Leave `cache` out."
        )
