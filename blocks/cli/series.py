"""The plans for a table of ratings and for one of time series."""

from pathlib import Path

from blocks.cli.arguments import TABLE_OPTIONS, Arguments, UsageError, column, count
from blocks.cli.formats import Candidate, Format
from blocks.cli.plan import DRAWN, Call, Plan
from blocks.core.errors import excerpt, listing
from blocks.factories.tabular import CollabDataLoaders, SeriesDataLoaders
from blocks.kinds.tabular.columns import Kind, kind_of
from blocks.kinds.tabular.ratings import named_roles

# A time, a title and a row number may stand beside the three.
_MOST_RATING_COLUMNS = 6


def _are_ratings(candidate: Candidate) -> bool:
    roles = named_roles(list(candidate.columns)).values()
    asks_for_others = any(name in candidate.given for name in ("text_col", "image_col", "label_col"))
    if "user_col" in candidate.given or "item_col" in candidate.given:
        return True
    if asks_for_others or not all(roles) or (table := candidate.table) is None:
        return False
    others = [name for name in table.columns if not any(name in names for names in roles)]
    has_texts = any(kind_of(table[name], ()) is Kind.LEVELS and name != "split" for name in others)
    return len(table.columns) <= _MOST_RATING_COLUMNS and not has_texts


def _plan_ratings(path: Path, given: Arguments) -> Plan:
    [rating, *others] = given.take("label_col", [None])
    if others:
        raise UsageError("Ratings are in one column. Give --label-col only that.")
    names = {"user_name": given.take("user_col"), "item_name": given.take("item_col"), "rating_name": rating}
    keywords = {name: key for name, key in names.items() if key is not None} | given.keywords(
        "valid_col", *TABLE_OPTIONS
    )
    candidate = Candidate(path, given)
    is_split = "valid_col" in given or "time_col" in given or "split" in candidate.columns
    factory = CollabDataLoaders.from_csv if candidate.is_other_text else CollabDataLoaders.from_table
    return Plan("ratings", Call(factory, path, **keywords), {} if is_split else {"valid": DRAWN})


def _plan_series(path: Path, given: Arguments) -> Plan:
    candidate = Candidate(path, given)
    table = candidate.read_table()
    kinds = {name: kind_of(table[name], tuple(given.take("na_values", ()))) for name in table.columns}
    dates = [name for name, kind in kinds.items() if kind is Kind.DATES]
    time, ids = given.take("time_col", dates[0] if len(dates) == 1 else None), given.take("id_col", [])
    numbers = [name for name, kind in kinds.items() if kind in (Kind.INTEGERS, Kind.FRACTIONS)]
    numbers = [name for name in numbers if name not in (time, *ids)]
    targets = given.take("label_col", numbers if len(numbers) == 1 else None)
    if time is None or targets is None or "lookback" not in given:
        raise UsageError(
            f"For a series, give --lookback, and name its --time-col and its --label-col among {listing(kinds)}."
        )
    keywords = {"time_col": time, "y_names": targets[0] if len(targets) == 1 else targets}
    keywords |= {"id_col": ids[0] if len(ids) == 1 else ids} if ids else {}
    keywords |= given.keywords("lookback", "horizon", "freq", "na_values", "valid_col", *TABLE_OPTIONS)
    facts = {"Times": excerpt(time), "Target": listing(targets, 4)}
    factory = SeriesDataLoaders.from_csv if candidate.is_other_text else SeriesDataLoaders.from_table
    return Plan("time series", Call(factory, path, **keywords), facts)


def _freq(text: str) -> str | float:
    return float(text) if text.replace(".", "", 1).isdecimal() else text


FORMATS = [
    Format(
        "series",
        _plan_series,
        lambda candidate: "lookback" in candidate.given,
        {
            "--lookback": {"type": count, "metavar": "N", "help": "read a table as windows of N past steps"},
            "--horizon": {"type": count, "metavar": "N", "help": "the steps to forecast (default: 1)"},
            "--id-col": {"type": column, "metavar": "COL", "nargs": "+", "help": "what tells series apart"},
            "--freq": {"type": _freq, "metavar": "STEP", "help": "a series' step, such as D or 15min"},
        },
    ),
    Format(
        "ratings",
        _plan_ratings,
        _are_ratings,
        {
            "--user-col": {"type": column, "metavar": "COL", "help": "who gave each rating"},
            "--item-col": {"type": column, "metavar": "COL", "help": "what each rating is of"},
        },
    ),
]
