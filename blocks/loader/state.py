"""A loader's position as a few JSON values, and the checks on taking one back."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any, Self

import torch
from xxhash import xxh3_64

from blocks.api.encoder import Column
from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.machine import rank_and_world
from blocks.core.types import Ints, run_in_turn
from blocks.loader.order import Plan
from blocks.pipeline.dataset import Dataset
from blocks.sources.source import bytes_of, sampled_bytes


@dataclass
class Place:
    """A step of an epoch. A pass moves only the place that it began with, so a stale one moves nothing."""

    epoch: int
    step: int = 0
    """The number of batches that have been handed out."""
    world: int | None = None
    """The number of ranks for which `step` was counted."""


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

    def begin(self, world: int) -> Place:
        """The place of a new pass, which is to keep its `step` up to date."""
        place = self.coming
        require_world(place, world)
        self._place, self._seed_of_pass = replace(place, world=world), self.seed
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


def require_world(place: Place, world: int) -> None:
    if place.world not in (None, world):
        raise DataError(
            f"The state was saved with the rows shared among {counted(place.world or 1, 'rank')}, but now they "
            f"go to {world}, so its step means other rows. Resume with as many ranks, after init_process_group; "
            f"or leave the state out and start its epoch again with set_epoch({place.epoch})."
        )


@dataclass(frozen=True)
class Identity:
    """Saved states hold it, so any change to what is hashed here needs a new version of their format."""

    rows: int
    data: str
    bs: int
    order: str

    @classmethod
    def of(cls, dataset: Dataset, plan: Plan) -> Self:
        # One epoch stands for shuffle, weights and bucket, and for the generator behind them.
        order = xxh3_64(plan.batches(0, 0).indices.tobytes(), seed=plan.drop_last)
        data = xxh3_64()
        for part in _contents(dataset):
            data.update(part)
        return cls(len(dataset), data.hexdigest(), plan.bs, order.hexdigest())


def _contents(dataset: Dataset) -> Iterator[bytes]:
    """What can be known of a split without opening a file or running the user's code."""
    table, samples = dataset.table, dataset.samples
    rows = table.rows_of(samples)
    yield table.rows.positions[rows].tobytes()
    for encoder, column in zip(dataset.pipeline.encoders, table.columns, strict=False):
        yield from bytes_of(list(encoder.vocabulary or ()))
        if not column.needs_workers:
            yield from sampled_bytes(
                partial(_gathered, column), rows if column.segments is None else samples, 1
            )
    if dataset.needs_workers:
        yield from table.rows.take(rows).fingerprint()


def _gathered(column: Column, rows: Ints) -> object:
    return column.unchecked(rows, run_in_turn)


VERSION = 1
_LEAST = {"version": 1, "seed": 0, "epoch": 0, "step": 0, "world": 1, "rows": 0, "bs": 1}
_KEYS = {*_LEAST, *(each.name for each in fields(Identity))}


def write_state(identity: Identity, seed: int, place: Place, world: int) -> dict[str, Any]:
    reached = {"seed": seed, "epoch": place.epoch, "step": place.step, "world": place.world or world}
    return {"version": VERSION, **reached, **asdict(identity)}


def read_state(
    state: Any, identity: Identity, plan: Plan, given_seed: int | None, world: int
) -> tuple[int, Place]:
    """The seed and the place in `state`, once it is known to fit this loader."""
    _require_form(state)
    place = Place(state["epoch"], state["step"], state["world"])
    if mismatch := _mismatch(state, identity, given_seed):
        raise DataError(
            f"The state does not fit this loader: {mismatch} To go on without it, start its epoch again with "
            f"set_epoch({place.epoch})."
        )
    require_world(place, world)
    if place.step > plan.steps(world):
        raise _damaged(f"its step is {place.step}, but an epoch has {plan.steps(world)}")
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
    if missing := _KEYS - set(state):
        raise _damaged(f"it lacks {listing(sorted(missing))}")
    if unknown := set(state) - _KEYS:
        raise _damaged(f"it has the unknown keys {listing(sorted(unknown, key=str))}")
    for key, value in state.items():
        if not (type(value) is int and value >= _LEAST[key] if key in _LEAST else isinstance(value, str)):
            raise _damaged(f"its {key!r} is {excerpt(value)}")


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
    if state["bs"] != identity.bs:
        return f"it was saved with a batch size of {state['bs']}, not {identity.bs}. Use bs={state['bs']}."
    if state["order"] != identity.order:
        return "its rows came in another order. Use the same `shuffle`, `drop_last`, `weights` and `bucket`."
    return None


def _damaged(fault: str) -> DataError:
    return DataError(
        f"The state is damaged, or is not a loader's: {fault}. Pass what state_dict() gave, unchanged."
    )
