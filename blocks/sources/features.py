"""From Arrow's columns to pandas', with the meaning that Hugging Face's metadata gives their cells."""

import io
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from blocks.core.errors import DataError, counted

if TYPE_CHECKING:
    import pyarrow as pa
    from pandas import Series

Converter: TypeAlias = Callable[["pa.ChunkedArray"], "Series"]
_CellConverter: TypeAlias = Callable[[Any], object]

JSON = {"_type": "Json"}
"""Text that spells any JSON value."""
NPY = {"_type": "Npy"}
"""The bytes of a `.npy` file."""
CLASS_TEXT = {"_type": "ClassText"}
"""Text that names a class, mostly by a whole number."""
NULLABLE = {"_type": "Nullable"}
"""Whole numbers or flags that a split lacks, which must not turn the other splits' into floats."""


class NamedLabels(list[str | None]):
    """One row of a sequence of `ClassLabel`: names, with `None` for a missing one.

    `vocab` is every name of the feature, in the feature's order.
    """

    __slots__ = ("vocab",)

    def __init__(self, labels: Iterable[str | None], vocab: tuple[str, ...]) -> None:
        super().__init__(labels)
        self.vocab = vocab

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (list(self), self.vocab)


class NamedLabel(str):
    """The name of a `ClassLabel` that lies within a cell. `vocab` is every name of the feature, in order."""

    vocab: tuple[str, ...]


def declared_names(values: Iterable[object]) -> tuple[str, ...] | None:
    """The names of the `ClassLabel` that these labels, or lists of them, come from, if they do."""
    first = next((value for value in values if value is not None), None)
    return first.vocab if isinstance(first, NamedLabel | NamedLabels) else None


def class_label(names: Iterable[str]) -> dict[str, object]:
    return {"_type": "ClassLabel", "names": list(names)}


def features_of(schema: "pa.Schema") -> dict[str, object]:
    """Those that change what a cell gives. `datasets` leaves them in each file that it writes."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        return meaningful({name: features[name] for name in schema.names if name in features})
    except (KeyError, TypeError, ValueError):
        return {}


def meaningful(features: Mapping[str, object]) -> dict[str, object]:
    return {name: plain for name, feature in features.items() if (plain := _plain(feature))}


def _plain(feature: object) -> object:
    """One spelling for those of all versions of `datasets`, without the parts that Arrow's types tell."""
    if isinstance(feature, list) and feature:
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict):
        return None
    if not isinstance(kind := feature.get("_type"), str):
        fields = meaningful(feature)
        return fields and {"_type": "Struct", "fields": fields}
    if kind == "ClassLabel":
        return class_label(feature["names"])
    if kind in ("Image", "Json"):
        return {"_type": kind}
    inner = _plain(feature.get("feature"))
    # Before version 4, a sequence of records was stored as a record of lists.
    if kind == "Sequence" and isinstance(inner, dict) and inner.get("_type") == "Struct":
        fields = {name: {"_type": "List", "feature": each} for name, each in inner["fields"].items()}
        return {"_type": "Struct", "fields": fields}
    return inner and {"_type": "List", "feature": inner}


def plain_type(kind: "pa.DataType") -> "pa.DataType":
    """One type for the ways in which writers store the same cells."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        return (
            pa.dictionary(pa.int32(), plain_type(kind.value_type), True)
            if kind.ordered
            else plain_type(kind.value_type)
        )
    if kind in (pa.string(), pa.string_view()) or getattr(kind, "extension_name", "") == "arrow.json":
        return pa.large_string()
    if kind in (pa.binary(), pa.binary_view()):
        return pa.large_binary()
    # Arrow cannot pick rows from the views in which polars keeps its texts, at any depth.
    if "_view" in str(kind) and _is_list(kind):
        return pa.large_list(plain_type(kind.value_type))
    if "_view" in str(kind) and pa.types.is_struct(kind):
        return pa.struct([(field.name, plain_type(field.type)) for field in kind])
    return kind


def as_type(column: "pa.ChunkedArray", kind: "pa.DataType") -> "pa.ChunkedArray":
    import pyarrow as pa

    if column.type == kind:
        return column
    if pa.types.is_dictionary(column.type) and not pa.types.is_dictionary(kind):
        column = column.cast(pa.dictionary(column.type.index_type, kind))
    return column.cast(kind)


def is_file_record(kind: "pa.DataType") -> bool:
    """Whether cells are `{"bytes", "path"}`, as Hugging Face stores an image, a sound or a video."""
    import pyarrow as pa

    return bool(pa.types.is_struct(kind)) and {field.name for field in kind} == {"bytes", "path"}


def converter(name: str, kind: "pa.DataType", feature: Any) -> Converter | None:
    """`None` for numbers, texts and bytes that stand for themselves."""
    import pandas as pd
    import pyarrow as pa

    meaning = feature and feature["_type"]
    if meaning == "ClassLabel" and pa.types.is_integer(kind):
        classes = pd.CategoricalDtype(feature["names"], ordered=True)
        return lambda column: _classes(name, column, classes)
    if meaning == "ClassText":
        return _class_texts
    if meaning == "Nullable":
        return lambda column: pd.Series(
            pd.array(column.to_pylist(), "boolean" if kind == pa.bool_() else "Int64")
        )
    if isinstance(kind, pa.FixedShapeTensorType):
        return lambda column: _objects(column.combine_chunks().to_numpy_ndarray())
    convert = _file if is_file_record(kind) else _cell_converter(name, feature)
    if convert is not None:
        return lambda column: _objects(None if cell is None else convert(cell) for cell in column.to_pylist())
    if _is_list(kind) and _is_list(kind.value_type):
        # pandas holds nested lists as arrays of arrays, which NumPy cannot stack.
        return lambda column: _objects(column.to_pylist())
    is_plain = kind in (pa.large_string(), pa.large_binary(), pa.bool_(), pa.null()) or is_number(kind)
    return None if is_plain else to_series


def cells_to_hash(name: str, column: "pa.ChunkedArray", feature: Any) -> "Series":
    """Saved states hold a hash of these, in which only a column's own classes and images are converted."""
    inner = feature and feature.get("feature", feature)
    is_converted = feature and (inner["_type"] == "ClassLabel" or feature["_type"] == "Image")
    if is_file_record(column.type) and not is_converted:
        return to_series(column)
    return (converter(name, column.type, feature if is_converted else None) or to_series)(column)


def is_number(kind: "pa.DataType") -> bool:
    import pyarrow as pa

    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def to_series(column: "pa.ChunkedArray") -> "Series":
    series: Series = column.to_pandas(use_threads=False, deduplicate_objects=False)
    return series


def _is_list(kind: "pa.DataType") -> bool:
    import pyarrow as pa

    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _objects(cells: Iterable[object]) -> "Series":
    import pandas as pd

    return pd.Series(np.fromiter(cells, object), dtype=object, copy=False)


def _classes(name: str, column: "pa.ChunkedArray", classes: Any) -> "Series":
    import pandas as pd

    codes = column.cast("int64").fill_null(-1).to_numpy()
    if (highest := codes.max(initial=-1)) >= len(classes.categories):
        raise _no_such_class(name, highest, len(classes.categories))
    return pd.Series(pd.Categorical.from_codes(np.maximum(codes, -1), dtype=classes))


def _no_such_class(name: str, code: int, count: int) -> DataError:
    return DataError(
        f"The column {name!r} holds the class {code}, but the table's metadata names only "
        f"{counted(count, 'class', 'classes')}. Write the table again with all their names."
    )


def _class_texts(column: "pa.ChunkedArray") -> "Series":
    import pyarrow.compute as pc

    texts = pc.utf8_trim_whitespace(column)
    are_whole = pc.all(pc.match_substring_regex(texts, r"^(0|-?[1-9][0-9]{0,17})$")).as_py()
    return to_series(texts.cast("int64") if are_whole else texts)


def _cell_converter(name: str, feature: Any) -> _CellConverter | None:
    """What gives a cell the names of the classes in it, and its images, at any depth."""
    meaning = feature and feature["_type"]
    if meaning == "ClassLabel":
        labels, vocab = [NamedLabel(each) for each in feature["names"]], tuple(feature["names"])
        for label in labels:
            label.vocab = vocab

        def named(code: object) -> object:
            if isinstance(code, int) and code >= len(labels):
                raise _no_such_class(name, code, len(labels))
            return code if not isinstance(code, int) else None if code < 0 else labels[code]

        return named
    if meaning == "Struct":
        parts = {
            key: part for key, each in feature["fields"].items() if (part := _cell_converter(name, each))
        }
        return lambda cell: cell and cell | {key: part(cell[key]) for key, part in parts.items()}
    if meaning == "List" and (convert := _cell_converter(name, feature["feature"])):
        if feature["feature"]["_type"] == "ClassLabel":
            names = tuple(feature["feature"]["names"])
            return lambda codes: _labels(codes, convert, names)
        return lambda cell: cell and list(map(convert, cell))
    simple: dict[object, _CellConverter] = {"Image": _file, "Json": _json, "Npy": _array}
    return simple.get(meaning)


def _labels(codes: list[object] | None, named: _CellConverter, vocab: tuple[str, ...]) -> NamedLabels | None:
    if codes is None:
        return None
    labels = NamedLabels((None if label is None else str(label) for label in map(named, codes)), vocab)
    is_unlabelled = labels and labels.count(None) == len(labels)
    return None if is_unlabelled else labels


def _file(cell: object) -> object:
    if not isinstance(cell, dict):
        return cell
    if cell["bytes"] or not (path := cell["path"]):
        return cell["bytes"]
    return path if "://" in path else Path(path)


def _json(cell: str | None) -> object:
    return None if cell is None else json.loads(cell)


def _array(cell: bytes) -> object:
    return np.load(io.BytesIO(cell), allow_pickle=False)
