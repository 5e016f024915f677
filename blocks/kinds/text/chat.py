"""Conversations as the tokens of a chat template, with loss on the answers; alone, packed, or in pairs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import ClassVar, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.findings import BlockData, BlockReport
from blocks.api.segments import Joined, Packing
from blocks.core.checks import bad_value, require_choice, require_flag, require_whole
from blocks.core.draws import Draws
from blocks.core.errors import DataError, excerpt
from blocks.core.spec import TEXT, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Ints, Member, is_list
from blocks.kinds.text.columns import IGNORED, Layout, Padder
from blocks.kinds.text.conversations import ASSISTANT, ChatColumns, Conversation
from blocks.kinds.text.encoder import warn_of_cuts
from blocks.kinds.text.language import LanguageColumn, LanguageEncoder, laid_out, sizes_of
from blocks.kinds.text.packing import Packs
from blocks.kinds.text.pretrained import (
    SpecialTokens,
    TokenizerLike,
    load_tokenization,
    require_special_tokens,
    require_trained,
)
from blocks.kinds.text.ragged import Ragged, runs
from blocks.kinds.text.reader import MOST_CHARACTERS
from blocks.kinds.text.store import Arrays, RowFault, Tokeniser, Tokens, column_names
from blocks.kinds.text.templates import ChatTemplate, Written
from blocks.kinds.text.tokenization import Ends

TrainOn: TypeAlias = Literal["assistant", "last", "all"]
Variables: TypeAlias = Mapping[str, str | int | float | bool]

_UNREADABLE = "are not conversations that can be read"
# Even a context of a million tokens holds fewer.
_MOST_CHARACTERS = 20 * MOST_CHARACTERS


@declaration
class ChatBlock(Block):
    """The inputs of `ChatDataLoaders` and `PreferenceDataLoaders`, which describe its arguments."""

    columns: ChatColumns
    tokenizer: TokenizerLike | None
    _: KW_ONLY
    max_len: int | None = None
    train_on: TrainOn = "assistant"
    pack: bool = False
    truncate: bool = False
    pad_to: int | None = None
    chat_template: str | None = None
    template_kwargs: Variables | None = None
    special_tokens: SpecialTokens | None = None
    may_be_plain: bool = field(default=False, repr=False)
    """Whether a prompt and its answer are simply joined if there is no template."""

    loads_lazily: ClassVar[bool] = False
    reads_text: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require_trained(self.tokenizer)
        require_choice("train_on", self.train_on, ("assistant", "last", "all"))
        for name in ("max_len", "pad_to"):
            if getattr(self, name) is not None:
                settle(self, **{name: require_whole(name, getattr(self, name))})
        settle(
            self,
            pack=require_flag("pack", self.pack),
            truncate=require_flag("truncate", self.truncate),
            special_tokens=require_special_tokens(self.special_tokens),
        )
        if not (
            self.chat_template is None or (isinstance(self.chat_template, str) and "{" in self.chat_template)
        ):
            hint = "For a file, pass Path(file).read_text(); for another model's, its tokenizer's `chat_template`."
            raise bad_value("chat_template", self.chat_template, "the text of a Jinja template", hint)
        given = {} if self.template_kwargs is None else self.template_kwargs
        if not isinstance(given, Mapping) or not all(
            isinstance(each, str | int | float) for each in given.values()
        ):
            raise bad_value(
                "template_kwargs", given, 'a dict of plain values, such as {"enable_thinking": False}'
            )

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(TEXT, "int64", (None,)),)

    def default_getter(self) -> Callable[[object], object]:
        return self.columns

    def turns_of(self, value: Sequence[object]) -> list[str]:
        """What the user says decides which rows belong together, whatever the answers are."""
        try:
            record = dict(zip(self.columns.names, value, strict=True))
            return self.columns.conversations(record | {self.columns.tools: None})[0].turns
        except DataError:
            return []

    def make_encoder(self, cells: Cells) -> "ChatEncoder":
        assert self.tokenizer is not None
        known = load_tokenization(self.tokenizer, self.special_tokens)
        if self.chat_template is not None:
            known = replace(known, chat_templates=(("default", self.chat_template),))
        for name in ("max_len", "pad_to"):
            known.require_within_limit(name, getattr(self, name))
        if (max_len := self.max_len or known.limit) is None and self.pack:
            raise DataError("pack=True needs `max_len`, the width of a pack: this tokenizer has no limit.")
        is_plain = self.may_be_plain and "default" not in dict(known.chat_templates)
        variables = tuple((self.template_kwargs or {}).items())
        ends = known.ends() if is_plain else Ends()
        options = max_len, self.train_on, self.pack, self.truncate, self.pad_to or 1
        return ChatEncoder(known, self.columns, ends, variables, *options)


class ChatColumn(LanguageColumn):
    """With preferences, row `i` has the samples `2 * i` and `2 * i + 1`."""

    encoder: "ChatEncoder"

    def __init__(self, tokens: Tokens, encoder: "ChatEncoder", *, is_labelled: bool, packs: bool) -> None:
        # With padding on the left, a model that counts positions itself would be trained on shifted ones.
        super().__init__(tokens, encoder, encoder.pad_to, pads_left=not is_labelled)
        self.in_pairs, self.packs = is_labelled and encoder.rows_per_sample == 2, packs

    @property
    def lengths(self) -> Ints:  # type: ignore[override]
        lengths: Ints = self.tokens.lengths.reshape(-1, 2).max(1) if self.in_pairs else self.tokens.lengths
        return lengths

    def padder(self, samples: Ints, *, left: bool | None = None) -> Padder:
        return super().padder(
            np.append(2 * samples, 2 * samples + 1) if self.in_pairs else samples, left=left
        )

    def labels(self, rows: Ints) -> Tensor:
        padder = self.padder(rows)
        labels = padder.take(self.tokens.ids, IGNORED)
        np.copyto(labels.numpy(), IGNORED, where=~padder.unpadded(self.tokens.arrays["loss"]))
        return labels

    def pack(self, rows: Ints) -> Packing | None:
        width = self.encoder.max_len
        return Packs(rows, self.tokens.lengths[rows], width) if self.packs and width else None

    def gather_joined(self, joined: Joined, draws: Draws, is_training: bool) -> tuple[Member, ...]:
        ids = self.joined_ids(joined, self.pad_id)
        width = ids.shape[1]
        positions = laid_out(joined, np.arange(width), joined.starts, np.arange(width))
        # `transformers` keeps samples apart by their positions only with no mask and no cache.
        return (
            {
                "input_ids": torch.from_numpy(ids),
                "position_ids": torch.from_numpy(positions),
                "use_cache": False,
            },
        )

    def joined_labels(self, joined: Joined, draws: Draws) -> Tensor:
        labels = self.joined_ids(joined, IGNORED)
        loss = laid_out(
            joined, self.tokens.arrays["loss"], self.starts_of(joined), np.zeros(labels.shape[1], bool)
        )
        np.copyto(labels, IGNORED, where=~loss)
        # A sample's first label would be predicted from the sample before it.
        owners, sizes = np.repeat(np.arange(len(labels)), joined.counts), sizes_of(joined)
        labels[owners, np.cumsum(joined.lengths) - joined.lengths - (np.cumsum(sizes) - sizes)[owners]] = (
            IGNORED
        )
        return torch.from_numpy(labels)


@saved_as("chat")
@dataclass(frozen=True)
class ChatEncoder(LanguageEncoder):
    """A fitted `ChatBlock`. Without labels, a row is a prompt for `generate`."""

    columns: ChatColumns
    ends: Ends
    """What goes around a prompt and its answer that are simply joined. A template writes its own."""
    variables: tuple[tuple[str, str | int | float | bool], ...]
    max_len: int | None
    train_on: TrainOn
    packs: bool
    truncates: bool
    pad_to: int

    @property
    def stacks(self) -> tuple[str, ...]:
        return ("chosen", "rejected") if self.rows_per_sample == 2 else ()

    @property
    def rows_per_sample(self) -> int:
        return max(1, len(self.columns.answers))

    @cached_property
    def template(self) -> ChatTemplate | None:
        has_one = "default" in dict(self.tokenization.chat_templates)
        return ChatTemplate(self.tokenization, dict(self.variables)) if has_one else None

    def __getstate__(self) -> dict[str, object]:
        return {name: each for name, each in vars(self).items() if name != "template"}

    def encode(self, cells: Cells) -> ChatColumn:
        is_labelled, records = bool(cells.later), record_maker(cells)
        if is_labelled and self.template is not None:
            # A fault of the template itself is not one of any row.
            _ = self.template.frame
        write = self._answered if is_labelled else self._prompt
        today = date.today() if "strftime_now" in str(self.tokenization.chat_templates) else None
        tokens = Tokeniser(
            (replace(self, packs=False, pad_to=1), is_labelled, today),
            lambda cell: write(records(cell)),
            lambda texts: sum(len(each.text) for each in texts),
            partial(self._chunk, is_labelled=is_labelled),
            _UNREADABLE,
        ).tokens(cells)
        # New rows keep their order, and so are not packed.
        column = ChatColumn(tokens, self, is_labelled=is_labelled, packs=self.packs and bool(cells.splits))
        if is_labelled:
            self._require_whole_answers(cells, column)
        else:
            self.require_room(cells, column.lengths)
        return column

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.text.checks import inspect_chats

        return inspect_chats(subject)

    def samples_in(self, inputs: dict[str, Tensor]) -> Iterator[list[slice]]:
        if "position_ids" not in inputs:
            yield from super().samples_in(inputs)
            return
        for ids, positions in zip(inputs["input_ids"].numpy(), inputs["position_ids"].numpy(), strict=True):
            samples = [
                slice(*bounds) for bounds in pairwise([*np.flatnonzero(positions == 0).tolist(), len(ids)])
            ]
            yield [own for own in samples if (ids[own] != self.tokenization.pad_id).any()]

    def generated(self, ids: list[int]) -> str:
        known = self.tokenization
        filler, closing = ("", "") if self.template is None else self.template.frame
        closers = (
            number
            for number, token in known.added.items()
            if token.content.strip() and token.content in closing
        )
        stops = {known.named_id("eos_token"), *closers, *self.ends.after}
        text = known.decode(
            ids[: next((at for at, each in enumerate(ids) if each in stops), None)], specials=False
        )
        return (text.partition(closing.strip())[0] if closing else text).removeprefix(filler)

    def _answered(self, value: object) -> list[Written]:
        conversations = self._conversations(value)
        if len(conversations) != self.rows_per_sample:
            raise DataError("it needs a chosen and a rejected answer")
        return [self._written(self._with_answers(each), opens=False) for each in conversations]

    def _with_answers(self, conversation: Conversation) -> Conversation:
        answers = conversation.answers[-1:] if self.train_on == "last" else conversation.answers
        said = (conversation.messages[place] for place in answers)
        if not answers or not all(str(each["content"]).strip() or "tool_calls" in each for each in said):
            detail = "an answer is empty" if answers else "no message of the assistant's is to be learnt"
            raise RowFault(detail, "have no answer", "Add the answers.")
        return conversation._replace(answers=[] if self.train_on == "all" else answers)

    def _prompt(self, value: object) -> list[Written]:
        """Up to its last answer, which the model is to give anew."""
        messages, _, tools = self._conversations(value)[0]
        while messages and messages[-1]["role"] == ASSISTANT:
            messages = messages[:-1]
        if not any(str(each["content"]).strip() for each in messages):
            raise DataError("the prompt is missing")
        return [self._written(Conversation(messages, [], tools), opens=True)]

    def _conversations(self, value: object) -> list[Conversation]:
        return self.columns.conversations(
            value, as_calls=self.template is not None and self.template.writes_calls
        )

    def _written(self, conversation: Conversation, *, opens: bool) -> Written:
        if self.template is not None:
            written = self.template.write(conversation, opens=opens)
        elif (
            not self.ends
            or [each["role"] for each in conversation.messages] != ["user", ASSISTANT][: 2 - opens]
        ):
            raise RowFault(
                excerpt(conversation.messages[0]["content"]),
                "need a chat template, and the tokenizer has none",
                "Pass an instruction-tuned model's tokenizer, or a `chat_template`. To join two columns of text "
                "plainly, name them as `prompt_col` and `answer_col`.",
            )
        else:
            texts = [
                self.ends.without(str(each["content"]), self.tokenization) for each in conversation.messages
            ]
            text = "".join(texts)
            written = Written(text, [(len(texts[0]), len(text))] * len(conversation.answers))
        if len(written.text) > _MOST_CHARACTERS:
            limit = f"are longer than the limit of {_MOST_CHARACTERS:,} characters"
            raise RowFault(f"{len(written.text):,} characters", limit, "Shorten them.")
        return written

    def _chunk(self, rows: list[list[Written]], *, is_labelled: bool) -> Arrays:
        written = list(chain.from_iterable(rows))
        # The template has written any beginning token, so the tokenizer must add none.
        texts, answers = self.tokenization.located(
            [each.text for each in written], [each.answers for each in written]
        )
        ends = self.ends if is_labelled else replace(self.ends, after=())
        layout = Layout.cut(ends.template, [texts.lengths], None, left=False)
        samples = Ragged(layout.arrange([texts.values]).astype(self.tokenization.id_type), layout.lengths)
        loss = np.full(len(samples.values), self.train_on == "all")
        kept = samples.lengths.copy()
        for sample, own in enumerate(answers):
            first, stops = int(samples.starts[sample]), []
            for start, stop in own:
                stops.append(stop + len(ends))
                loss[first + len(ends.before) + start : first + stops[-1]] = True
            if self.truncates and self.max_len and kept[sample] > self.max_len and is_labelled:
                fitting = [stop for stop in stops if stop <= self.max_len] if stops else [self.max_len]
                kept[sample] = fitting[-1] if fitting else kept[sample]
        arrays = {"ids": samples.values, "loss": loss}
        if not self.truncates:
            return arrays | {"lengths": kept}
        cut = {name: runs(each, samples.starts, kept) for name, each in arrays.items()}
        return cut | {"lengths": kept, "lost": samples.lengths - kept}

    def _require_whole_answers(self, cells: Cells, column: ChatColumn) -> None:
        if self.max_len is None:
            return
        tokens, max_len, limit = column.tokens, self.max_len, self.tokenization.limit
        bound = f"the model's limit of {limit}" if max_len == limit else f"max_len={max_len}"
        if len(long := tokens.where("lengths", lambda lengths: lengths > max_len)):
            lengths = column.lengths
            longest = int(tokens.lengths[long].max())
            fixes = [f"raise `max_len` to {longest}"] if limit is None or longest <= limit else []
            if not self.truncates and self.rows_per_sample == 1:
                fixes.append("pass truncate=True to end each conversation after its last answer that fits")
            cells.refuse(
                np.unique(long // self.rows_per_sample),
                f"are longer than {bound} tokens{', even to the end of their first answer' * self.truncates}, "
                f"and the longest has {longest}",
                f"An answer is never cut: {', or '.join(fixes or ['shorten them'])}.",
                lambda row: f"{lengths[row]} tokens",
            )
        if self.truncates and len(rows := tokens.where("lost", lambda lost: lost > 0)):
            warn_of_cuts(cells, rows, tokens.arrays["lost"], bound, "")


def record_maker(cells: Cells) -> Callable[[object], object]:
    """What gives the cells of a table's row their names."""
    names = column_names(cells.values)
    return lambda cell: dict(zip(names, cell, strict=True)) if names and is_list(cell) else cell
