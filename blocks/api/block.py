"""The base class of every block, and the block for a user's own function."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.api.per_value import fit_encoder
from blocks.api.renderer import RenderOptions
from blocks.core.checks import require_callable, require_flag
from blocks.core.spec import ARRAY, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Member, one_or_many
from blocks.sources.source import Getter

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PER_VALUE_METHODS = ("fit", "encode", "augment", "length", "decode", "draw")


@saved_as("Block")
@declaration
class Block:
    """A frozen declaration of one column. Extend it for a kind of data of your own.

    The simplest block overrides `encode`, and any of the other methods that work value by value. A block that
    works on its whole column, as the built-in ones do, overrides `make_encoder` in their place.
    """

    pad_value: ClassVar[float | Mapping[str, float] | None] = None
    """What pads samples to the largest in their batch. Without one, shapes must agree.

    A dict, such as `{"ids": 0, "labels": -100}`, has a value for each key. Bools are padded with False unless it is 1.
    """
    cacheable: ClassVar[bool] = False
    """Whether the results of `encode` are kept for later epochs, unless the loaders have `cache=False`.

    A result is used only while the value, and any file that it names, are unchanged. Results are kept in memory and
    never in a cache folder, since your code may change between runs. An `encode` that is found to be random is
    refused: draw in `augment`, which runs after the cache.
    """
    allow_nan = False
    """Whether `encode` may give NaN or infinity, for a model that masks them."""
    loads_lazily: ClassVar[bool] = True
    """Whether values that are not paths may be large, and so are read with their batch, not while building."""
    reads_text: ClassVar[bool] = False
    """Whether a string is the value itself, and not the name of a file."""
    has_classes: ClassVar[bool] = False
    """Whether each value is one of a few classes."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A dataclass would take an inherited method for the default of a field such as `length: int`.
        for name in inspect.get_annotations(cls).keys() & {*PER_VALUE_METHODS} - vars(cls).keys():
            setattr(cls, name, field())

    def fit(self, values: list[Any]) -> Self:
        """A copy that has learnt from the values of the training rows.

        What it has set is saved, as are those dataclass fields that are numbers, strings or tuples of them. Fitted
        state may hold numbers, strings, bytes, paths, NumPy arrays and tensors, and tuples, lists, sets and dicts
        of those. `save` refuses anything else, such as a fitted scikit-learn object: keep its arrays.
        """
        return self

    def encode(self, value: Any) -> object:
        """From a getter's value to a number, an array or a tensor, or to a dict or other mapping of those.

        Raise `DataError` for a bad value. It runs once on every row while building, which fixes dtype and shape and
        reports bad rows together; with `verify=False` it runs on about 16. It runs again, on several workers at
        once, whenever a sample is loaded and is not in the cache.

        A single array becomes float32 if any row's is floating, and int64 otherwise. In a dict each array keeps its
        dtype, except that float64 becomes float32, and unsigned integers of over 8 bits become int64. A tuple of
        unlike arrays is refused, and so is a value that would overflow. float32 keeps about seven digits, so give
        time stamps and ids as integers.
        """
        return value

    def augment(self, sample: Any, rng: np.random.Generator) -> object:
        """In training, change an encoded sample: a NumPy array or a dict of them, which is its own copy.

        Draw from `rng` alone. It follows from the loader's seed, the epoch and the row, so it draws the same with
        any workers and after resuming.
        """
        return sample

    def length(self, value: Any) -> int:
        """What `bucket=True` sorts by."""
        raise NotImplementedError

    def decode(self, sample: Member) -> object:
        """From one sample of a batch, with its padding, to something that a person can read.

        `show_batch`, `decode_batch` and `decode_preds` use it.
        """
        return sample

    def draw(self, decoded: Any, axes: "Axes") -> None:
        """Draw what `decode` gave, for `show_batch`. Without this it is written as text."""
        raise NotImplementedError

    def _overrides(self, method: str) -> bool:
        """Whether a subclass has this method. A field of its name, such as `length: int`, is no method."""
        own = getattr(type(self), method)
        is_field = method in vars(self) or method in self.__dataclass_fields__
        return own is not getattr(Block, method) and callable(own) and not is_field

    def declared_specs(self) -> tuple[Spec, ...]:
        """What is known of the block's members before any data is seen."""
        return (Spec(ARRAY, pad=None if isinstance(self.pad_value, Mapping) else self.pad_value),)

    def among(self, blocks: Sequence["Block"], position: int) -> Self:
        """This block as it acts at `position` among `blocks`. It refuses company that cannot work."""
        return self

    def for_random_values(self) -> "Block | None":
        """The block that takes this one's place where a data set draws its values anew, if there can be one."""
        return self if self.loads_lazily else None

    def default_getter(self) -> Getter | None:
        """The getter of a block that names its own columns."""
        return None

    def render_options(self, is_input: bool) -> RenderOptions | None:
        """For a block whose members a `Renderer` makes: which one, and what it is to know."""
        return None

    def make_encoder(self, cells: Cells) -> Encoder:
        """Fit the block on the rows `cells.train` of its whole column, and give the `Encoder`.

        With `loads_lazily = False`, all values are read while building.
        """
        return fit_encoder(self, cells)


@saved_as("TransformBlock")
@declaration
class TransformBlock(Block):
    """Whatever `type_tfms`, a function or a list of them, makes of each value: a number, an array or a tensor.

    The column is float32 if any of its values is floating, and int64 otherwise. NaN and infinity are refused
    unless `allow_nan`.
    """

    type_tfms: Getter | Sequence[Getter] | None = None
    _: KW_ONLY
    allow_nan: bool = False

    def __post_init__(self) -> None:
        require_flag("allow_nan", self.allow_nan)
        settle(
            self, type_tfms=tuple(require_callable("type_tfms", each) for each in one_or_many(self.type_tfms))
        )

    def encode(self, value: object) -> object:
        """`value` after each of `type_tfms` in turn."""
        for function in one_or_many(self.type_tfms):
            value = function(value)
        return value
