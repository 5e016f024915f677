"""A loader's position as a few JSON values, and the checks on taking one back."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.plan import Plan
from blocks.loading.identity import Identity
from blocks.loading.position import Place, require_world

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


def _require_form(state: Any) -> None:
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


def _mismatch(state: Mapping[str, Any], identity: Identity, given_seed: int | None) -> str | None:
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
