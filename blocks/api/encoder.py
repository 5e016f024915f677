"""`Encoder`, a fitted block with no data, and `Column`, the data that it has encoded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from blocks.api.cells import Cells
from blocks.api.segments import Joined, Packing, Segments
from blocks.core.draws import Draws
from blocks.core.errors import DataError, listing
from blocks.core.spec import Spec
from blocks.core.types import Floats, Ints, Member, Run
from blocks.core.vocab import Vocab
from blocks.io.blob import Blob
from blocks.sources.containers import is_frame, is_series

if TYPE_CHECKING:
    from blocks.api.display import Drawing
    from blocks.api.findings import BlockData, BlockReport


class Column(ABC):
    """One block's checked values for a set of rows. It is read from several threads, and pickled."""

    needs_workers: bool = False
    """Whether `gather` reads files or runs the user's code. It raises `RowError` for a bad row."""
    segments: Segments | None = None
    """Where samples are not whole rows, as with the windows of a text. `gather` and `lengths` then go by sample."""
    lengths: Ints | None = None
    """What `bucket=True` sorts by."""
    classes: Ints | None = None
    """Each row's one class, for `weights="balanced"`."""
    is_random: bool = False
    """Whether training calls `gather_random` in place of `gather`."""
    is_remote: bool = False
    """Whether the loader is to ask for each row's `remote_blob`, and fetch it ahead of its batch."""

    @abstractmethod
    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        """New CPU tensors for these rows: a tensor, or a dict of them, for each spec.

        A column that reads files sets `needs_workers`, and does that work in `run(task, len(rows))`, which calls
        `task(0)`, `task(1)` and so on from the workers. For a bad row it raises `RowError(row) from error`.
        """

    def gather_random(self, rows: Ints, draws: Draws, run: Run) -> tuple[Member, ...]:
        """As `gather`, for training. All that is random comes from `draws`, which has a stream for each row."""
        return self.gather(rows, run)

    def pack(self, rows: Ints) -> Packing | None:
        """For the rows of one split, if a sample is made of several. Every column then has `gather_joined`."""
        return None

    def gather_joined(self, joined: Joined, draws: Draws, is_training: bool) -> tuple[Member, ...]:
        """As `gather`. `draws` has a stream for each sample, which outside training is the same in every epoch."""
        raise DataError("This block cannot stand beside one that joins several rows into each sample.")

    def remote_blob(self, row: int) -> Blob | None:
        """What `gather` will read whole over a network. The row is a sample if there are `segments`."""
        return None

    def unchecked(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        """The values that a loader's state describes: as `gather` without workers, but never raising `RowError`."""
        return self.gather(rows, run)


class RowError(Exception):
    """Carries the error that one row raised while a batch was loaded: `raise RowError(row) from error`.

    The data set unwraps it, so that the user gets the error itself, with the item's name.
    """

    def __init__(self, row: int) -> None:
        super().__init__(row)
        self.row = row


@dataclass(frozen=True)
class Placement:
    """Where in the original images a loader's samples lie."""

    sizes: Ints
    """`[N, 2]`: the height and width of each upright original."""
    matrices: Floats
    """`[N, 3, 3]`: from `(y, x, 1)` in the pixels of the batch to the same in the original."""
    size: tuple[int, int]
    """The height and width of the batch."""


@dataclass(frozen=True)
class Predicted:
    """What a model's predictions were made for."""

    samples: Ints
    """The samples of `columns`, in the order of the predictions."""
    columns: Sequence[Column]
    """The columns of the inputs, and of the targets if the rows are labelled."""
    encoders: Sequence["Encoder"]
    placement: Callable[[], Placement]
    logits: bool | None = None
    """Whether the user says that the scores are logits, and not probabilities."""
    batch_sizes: Sequence[int] = ()
    """How many of `samples` each batch held."""


class Encoder(ABC):
    """A fitted block.

    Each is a frozen dataclass of plain values, arrays, tuples, `Vocab` objects and other such dataclasses, so that
    it can be saved as JSON; `load` is given the class of one of your own. It holds nothing that grows with the
    number of rows. Only `specs` and `encode` are required.
    """

    @property
    @abstractmethod
    def specs(self) -> tuple[Spec, ...]:
        """One spec for each member that the block adds to a batch."""

    @property
    def keys(self) -> tuple[str, ...]:
        """The names of the block's tensors, if it has several: the keys of its dict, or one for each member."""
        return ()

    @property
    def stacks(self) -> tuple[str, ...]:
        """Their names, if a labelled batch is several stacks of `bs` rows, such as "chosen" and "rejected"."""
        return ()

    @property
    def shows_inputs(self) -> bool:
        """Whether this target, decoded, holds its inputs too, so that a table need not repeat them."""
        return False

    @property
    def vocabulary(self) -> Vocab | None:
        """The block's entry in `dls.vocabs`."""
        return None

    @property
    def outputs(self) -> int | None:
        """How many numbers a model predicts for this target: `dls.c`."""
        return None if self.vocabulary is None else len(self.vocabulary)

    def refuse_lone_item(self, items: object) -> None:  # noqa: B027  Most kinds can tell from the rows alone.
        """Refuse what `test_dl` was given for this block if it is one value, whose parts would pass as rows."""

    @abstractmethod
    def encode(self, cells: Cells) -> Column:
        """Check and encode all rows: those that were fitted on, or new ones for a `test_dl`."""

    def survey(self, subject: "BlockData") -> "BlockReport":
        """What `check` finds in this block's rows. Most programs never check, so that code is imported here."""
        from blocks.api.array_checks import inspect

        return inspect(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> Sequence[object]:
        """One readable thing per sample, from this block's members of a batch, which are on the CPU.

        `earlier` holds the members of each block before this one.
        """
        return list(members[0])

    def drawings(self, value: Any) -> Sequence["Drawing"]:
        """How `show_batch` draws one decoded sample. With none, it is written as text."""
        return ()

    def decode_preds(self, preds: object, predicted: Predicted) -> Sequence[object]:
        """One readable thing per item, from a model's output for this target: a tensor, or one per batch."""
        raise DataError(f"Predictions for a target of kind {self.specs[0].kind!r} have no decoded form.")

    def decode_spans(self, preds: object, predicted: Predicted) -> Sequence[object]:
        """As `decode_preds`, but each item's entities with their characters."""
        raise DataError("decode_spans needs a TagBlock as the target. For any other, use decode_preds.")


class FeatureColumn(Column):
    """An input that was made from some columns of a table."""

    names: tuple[Hashable, ...]


def column_names(values: object) -> list[Hashable]:
    """The columns of a table that a block's values were read from, as far as they tell."""
    return list(values.columns) if is_frame(values) else [values.name] if is_series(values) else []


def refuse_target_among_features(cells: Cells) -> None:
    features = {name for each in cells.earlier if isinstance(each, FeatureColumn) for name in each.names}
    leaked = [name for name in column_names(cells.values) if name in features]
    if cells.is_target and leaked:
        raise DataError(
            f"The target {listing(leaked)} is also among the features, so a model would only learn to copy "
            "it. Name the features without it in `cat_names` and `cont_names`."
        )


@dataclass(frozen=True)
class Encoded:
    """One block's values, before and after."""

    cells: Cells
    encoder: Encoder
    column: Column
