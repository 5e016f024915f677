"""A loader's position as a few JSON values, and the checks on taking one back."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from xxhash import xxh3_64

from blocks.api.encoder import Column
from blocks.core.checks import bad_value
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.machine import rank_and_world
from blocks.core.types import Ints, is_list, run_in_turn
from blocks.loader.plan import EarlierRun, Plan
from blocks.pipeline.dataset import Dataset, in_parts
from blocks.sources.source import bytes_of, sampled_bytes


@dataclass
class Place:
    """A step of an epoch. A pass moves only the place that it began with, so a stale one moves nothing."""

    epoch: int
    step: int = 0
    """The number of batches that have been handed out."""
    world: int = 1
    bs: int = 1
    """The number of ranks and the batch size for which `step` was counted."""
    earlier: tuple[EarlierRun, ...] = ()
    """The steps before those, which had other sizes."""

    def under(self, world: int, bs: int) -> Self:
        """The same point of the epoch, for these ranks and batches to go on from."""
        if self.step and (self.world, self.bs) != (world, bs):
            earlier = (*self.earlier, EarlierRun(self.world, self.bs, self.step))
            return replace(self, step=0, world=world, bs=bs, earlier=earlier)
        return replace(self, world=world, bs=bs)


class Position:
    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._place = Place(0)
        self._seed_of_pass: int | None = None
        """Set once a pass has begun at this place, so that the next pass must start another epoch."""

    @property
    def seed(self) -> int:
        """The seed of the coming pass."""
        if self._seed is not None:
            return self._seed
        # Ranks are often seeded apart, yet they must agree on the order without talking.
        return torch.initial_seed() if rank_and_world()[1] == 1 else 0

    @property
    def coming(self) -> Place:
        """Where the next pass starts."""
        return replace(self._place) if self._seed_of_pass is None else Place(self._place.epoch + 1)

    @property
    def reached(self) -> tuple[int, Place]:
        """The seed and the place of the latest pass, if it is unfinished, else of the coming one."""
        return self.seed if self._seed_of_pass is None else self._seed_of_pass, self._place

    def begin(self, world: int, bs: int) -> Place:
        """The place of a new pass, which is to keep its `step` up to date."""
        self._place, self._seed_of_pass = self.coming.under(world, bs), self.seed
        return self._place

    def finish(self, place: Place) -> None:
        if place is self._place:
            self._move_to(Place(place.epoch + 1))

    def set_epoch(self, epoch: int) -> None:
        # Lightning announces the epoch after it has restored a step within it.
        if epoch != self._place.epoch or self._seed_of_pass is not None:
            self._move_to(Place(epoch))

    def restore(self, seed: int, place: Place) -> None:
        self._seed = seed
        self._move_to(place)

    def _move_to(self, place: Place) -> None:
        self._place, self._seed_of_pass = place, None


@dataclass(frozen=True)
class Identity:
    """Saved states hold it, so any change to what is hashed here needs a new version of their format."""

    rows: int
    data: str
    bs: int
    order: str

    @classmethod
    def of(cls, dataset: Dataset, plan: Plan) -> Self:
        data = xxh3_64()
        for part in _contents(dataset):
            data.update(part)
        return cls(len(dataset), data.hexdigest(), plan.bs, _order_of(plan))


def _order_of(plan: Plan) -> str:
    # One epoch stands for shuffle, weights, bucket and repeats, and for the generator behind them.
    order = xxh3_64(seed=plan.drop_last)
    for part in in_parts(plan.batches(0, 0).indices):
        order.update(part.astype(np.int64).tobytes())
    return order.hexdigest()


def _contents(dataset: Dataset) -> Iterator[bytes]:
    """What can be known of a split without opening a file or running the user's code."""
    table, samples = dataset.table, dataset.samples
    rows = table.rows_of(samples)
    for part in in_parts(rows):
        yield table.rows.positions[part].astype(np.int64).tobytes()
    # Numbers that are streamed from a table in memory count as they would if they were loaded.
    unread = [
        column.needs_workers and (is_lazy or not table.rows.is_at_hand)
        for column, is_lazy in zip(table.columns, dataset.pipeline.lazy, strict=False)
    ]
    for encoder, column, is_unread in zip(dataset.pipeline.encoders, table.columns, unread, strict=False):
        yield from bytes_of(list(encoder.vocabulary or ()))
        if dataset.packing is None and not is_unread:
            yield from sampled_bytes(
                partial(_gathered, column), rows if column.segments is None else samples, 1
            )
    if dataset.packing is not None:
        yield from sampled_bytes(dataset.augmenting(False).joined, np.arange(len(dataset)), 1)
    elif any(unread):
        yield from table.rows.take(rows).fingerprint()


def _gathered(column: Column, rows: Ints) -> object:
    return column.unchecked(rows, run_in_turn)


VERSION = 2
_LEAST = {"version": 1, "seed": 0, "epoch": 0, "step": 0, "world": 1, "rows": 0, "bs": 1}
_KEYS_OF_VERSION_1 = {*_LEAST, *(each.name for each in fields(Identity))}


def write_state(identity: Identity, seed: int, place: Place, world: int) -> dict[str, Any]:
    # The group may have ended since the pass, or not have been made yet.
    place = place.under(place.world if place.step and place.bs == identity.bs else world, identity.bs)
    reached = {"seed": seed, "epoch": place.epoch, "step": place.step, "world": place.world}
    return {"version": VERSION, **reached, **asdict(identity), "earlier": list(map(list, place.earlier))}


def read_state(state: Any, identity: Identity, plan: Plan, given_seed: int | None) -> tuple[int, Place]:
    """The seed and the place in `state`, once it is known to fit this loader."""
    _require_form(state)
    earlier = tuple(map(EarlierRun._make, state.get("earlier", ())))
    place = Place(state["epoch"], state["step"], state["world"], state["bs"], earlier)
    if place.bs != plan.bs and state["rows"] == identity.rows:
        identity = replace(identity, order=_order_of(replace(plan, bs=place.bs)))
    if mismatch := _mismatch(state, identity, given_seed):
        raise DataError(
            f"The state does not fit this loader: {mismatch} To go on without it, start its epoch again with "
            f"set_epoch({place.epoch})."
        )
    for number, run in enumerate((*earlier, EarlierRun(place.world, place.bs, place.step))):
        if run.steps and run.steps > (most := replace(plan, bs=run.bs).steps(run.world, earlier[:number])):
            raise _damaged(f"its step is {run.steps}, but an epoch has {most}")
    return state["seed"], place


def _require_form(state: object) -> None:
    if not isinstance(state, Mapping):
        hint = "For JSON text, pass json.loads(text)." if isinstance(state, str | bytes) else ""
        raise bad_value("state_dict", state, "the dict that a loader's state_dict() gave", hint)
    if type(state.get("version")) is int and state["version"] > VERSION:
        raise DataError(
            f"The state has format version {state['version']}, so a newer release of blocks wrote it. This one "
            f"reads up to version {VERSION}. Upgrade blocks."
        )
    keys = _KEYS_OF_VERSION_1 | (set() if state.get("version") == 1 else {"earlier"})
    if missing := keys - set(state):
        raise _damaged(f"it lacks {listing(sorted(missing))}")
    for key in sorted(keys):
        value = state[key]
        if key == "earlier":
            is_sound = is_list(value) and all(map(_is_run, value))
        else:
            is_sound = _is_whole(value, _LEAST[key]) if key in _LEAST else isinstance(value, str)
        if not is_sound:
            raise _damaged(f"its {key!r} is {excerpt(value)}")
    if unknown := set(state) - keys:
        raise _damaged(f"it has the unknown keys {listing(sorted(unknown, key=str))}")


def _is_run(run: object) -> bool:
    return is_list(run) and len(run) == len(EarlierRun._fields) and all(_is_whole(each, 1) for each in run)


def _is_whole(value: object, least: int) -> bool:
    return type(value) is int and value >= least


def _mismatch(state: Mapping[str, object], identity: Identity, given_seed: int | None) -> str | None:
    same_split = (
        "Build the loaders from the same source and split, and give each loader its own state. If blocks 0.1 "
        "saved it, its default split ignored marked splits and copies: splitter=RandomSplitter(valid_pct, seed) "
        "gives that split."
    )
    if given_seed not in (None, state["seed"]):
        return f"it was saved with seed={state['seed']}, not seed={given_seed}. Pass the seed of that run."
    if state["rows"] != identity.rows:
        return f"it is from other data, of {state['rows']} rows and not {identity.rows}. {same_split}"
    if state["data"] != identity.data:
        return f"it is from other data, with as many rows but other items, labels or values. {same_split}"
    if state["order"] != identity.order:
        return "its rows came in another order. Use the same `shuffle`, `drop_last`, `weights`, `bucket` and `repeats`."
    return None


def _damaged(fault: str) -> DataError:
    return DataError(
        f"The state is damaged, or is not a loader's: {fault}. Pass what state_dict() gave, unchanged."
    )
