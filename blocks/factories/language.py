"""Loaders for language models: pre-training, chats and preferences."""

import re
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Self, Unpack

import torch

from blocks.core.errors import DataError, excerpt, listing
from blocks.core.options import LoaderKeywords, takes_loader_options
from blocks.core.strict import strict
from blocks.core.types import FilePath
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.base import ColumnKey, ColumnKeys, TableLike, factory
from blocks.factories.columns import find_columns
from blocks.factories.text import TableKeywords, table_of_texts, takes_table_options
from blocks.io.files import get_files, require_folder, what_is_in
from blocks.kinds.text.chat import ChatBlock, TrainOn, Variables
from blocks.kinds.text.conversations import ChatColumns
from blocks.kinds.text.corpus import CorpusBlock
from blocks.kinds.text.isolation import check_packing
from blocks.kinds.text.language import LabelsBlock
from blocks.kinds.text.pretrained import SpecialTokens, TokenizerLike, require_trained
from blocks.sources.columns import find_column
from blocks.sources.containers import is_blank
from blocks.sources.getters import ColReader
from blocks.sources.names import split_named
from blocks.sources.splitters import Splitter, factory_splitter
from blocks.sources.splitters.default import SplitChoice
from blocks.sources.stored import AnyTable, loaded

_MESSAGES = ("messages", "conversations", "conversation")
_ANSWERS = ("completion", "output", "response", "answer")


@strict
class LMDataLoaders(DataLoaders):
    """Batches `(x, y)` for pre-training, as `model(**x, labels=y)`. The labels are not shifted.

    Documents are joined by the end token and cut into rows of `seq_len` tokens, in a new order in each epoch. What
    does not fill a last row is left out, unless the whole split is shorter than one row. The documents of a row see
    each other. A tokenizer's beginning token stands before each document, and a blank document adds nothing. A
    document and its copies are in one split, so a single document leaves validation empty.

    `mlm=0.15` chooses that share of the ordinary tokens for a masked model: anew in each epoch, and the same ones
    always in validation. Of those, 80% become the mask token, 10% become a random token, and 10% stay. A masked
    model's tokenizer needs `mlm`; to train a causal model with it, pass `mlm=0`.

    `tokenizer` and `special_tokens` are as for `TextBlock`. With `cache`, a corpus is tokenised once for all runs and
    ranks, whatever the `seq_len`.
    """

    @classmethod
    @takes_table_options
    @factory
    def from_table(
        cls,
        source: TableLike,
        text_col: ColumnKey = "text",
        tokenizer: TokenizerLike | None = None,
        seq_len: int = 1024,
        mlm: float | None = None,
        *,
        special_tokens: SpecialTokens | None = None,
        valid_pct: float | None = None,
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[TableKeywords],
    ) -> partial[Self]:
        """From whatever `read_table` takes, with a document in each row."""
        corpus = CorpusBlock(tokenizer, seq_len, mlm, special_tokens=special_tokens)
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=options.get("seed"), valid_col=valid_col
        )
        table, others = table_of_texts(source, (text_col, valid_col), options)
        get_x = ColReader(find_column(table, text_col, "text_col"))
        return partial(
            cls.from_dblock, DataBlock((corpus, LabelsBlock), get_x=get_x, splitter=split), table, **others
        )

    @classmethod
    @takes_loader_options
    @factory
    def from_folder(
        cls,
        path: FilePath,
        tokenizer: TokenizerLike | None = None,
        seq_len: int = 1024,
        mlm: float | None = None,
        *,
        extensions: str | Collection[str] = ".txt",
        encoding: str = "utf-8",
        special_tokens: SpecialTokens | None = None,
        valid_pct: float | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[LoaderKeywords],
    ) -> partial[Self]:
        """From text files, each a document. Folders or files named `train`, `valid` and `test` are the splits."""
        corpus = CorpusBlock(tokenizer, seq_len, mlm, special_tokens=special_tokens, encoding=encoding)
        choice = SplitChoice(splitter, valid_pct, test_pct, options.get("seed"))
        folder = require_folder("path", path)
        if not (files := get_files(folder, extensions)):
            raise DataError(f"{excerpt(folder)} has no file that `extensions` names. {what_is_in(folder)}")
        named = _splits_named(files, folder, may_pool=splitter is not None)
        split = choice.splitter(files, named, lambda row: True)
        return partial(
            cls.from_dblock, DataBlock((corpus, LabelsBlock), splitter=split), files, path, **options
        )


@strict
class ChatDataLoaders(DataLoaders):
    """Batches `(x, y)` for `model(**x, labels=y)`: the tokens of a chat template, with loss on the answers.

    `y` is not shifted. Conversations in which the user says the same stay in one split, with those that continue
    them. `test_dl` takes texts, conversations, or rows like those of training, whose last answer it leaves out.

    A row is refused if it has no answer, an unknown role, an image, or a prompt that already starts with the template's
    marks; or if the template rejects it, leaves out a message or rewrites an answer. A whole dialogue in one text, as
    in Anthropic's `hh-rlhf`, has to be parted into messages first. A conversation has at most 10 million characters.
    """

    @classmethod
    @takes_table_options
    @factory
    def from_table(
        cls,
        source: TableLike,
        tokenizer: TokenizerLike | None = None,
        messages_col: ColumnKey | None = None,
        prompt_col: ColumnKeys | None = None,
        answer_col: ColumnKey | None = None,
        max_len: int | None = None,
        train_on: TrainOn = "assistant",
        pack: bool = False,
        chat_template: str | None = None,
        *,
        truncate: bool = False,
        pad_to: int | None = None,
        template_kwargs: Variables | None = None,
        special_tokens: SpecialTokens | None = None,
        valid_pct: float | None = None,
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[TableKeywords],
    ) -> partial[Self]:
        """From whatever `read_table` takes, with its keywords for how a file is written.

        Columns named `system`, `tools` and `history` add a system message, the tools' JSON schemas, and earlier pairs
        of a prompt and an answer. A template that does not mention tools ignores them, as in `transformers`. A table
        with a column of images is refused unless the columns of text are named. So is one whose `label` or `kto_tag`
        is false for some answers, as in a set for KTO.

        Args:
            tokenizer: The model's name, its folder or its tokenizer.
            messages_col: The column of whole conversations. By default `messages` or ShareGPT's `conversations`;
                failing those, `prompt` with `completion`, or Alpaca's columns. A message with `"weight": 0` gets no
                loss. ShareGPT's `function_call` becomes `tool_calls` if the template knows those, and otherwise its
                JSON is the answer.
            prompt_col: The prompts, as texts or lists of messages, which get no loss. Several columns are joined by a
                blank line, as Alpaca's `instruction` and `input` are. If the tokenizer has no chat template, the prompt
                and the answer are joined as they are, and the end token follows.
            answer_col: Their answers.
            max_len: A longer conversation is refused. By default it is the model's limit.
            train_on: Which tokens carry loss: every answer of the "assistant", the "last" one, or "all". Data with
                reasoning needs "last" if the template drops that from earlier answers, as Qwen 3's does.
            pack: Fills each row with whole conversations, up to `max_len` tokens. Packs are made anew in each epoch,
                and always as many. `show_batch` draws a bar between their conversations. `bucket`, `weights` and
                `decode_preds` do not apply to packs.
            chat_template: The text of a Jinja template, in place of the tokenizer's. It needs no `{% generation %}`
                marks. One that writes no token after its last answer, as GLM's do, is refused.
            truncate: Ends a longer conversation after its last answer that fits.
            pad_to: Pads each batch to a multiple of this.
            template_kwargs: Variables for the template, such as `{"enable_thinking": False}`.
            special_tokens: As for `TextBlock`.
        """
        require_trained(tokenizer)
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=options.get("seed"), valid_col=valid_col
        )
        wanted = messages_col, prompt_col, answer_col, valid_col
        table, others = table_of_texts(source, wanted, options)
        columns = chat_columns(table, messages_col, prompt_col, answer_col)
        if messages_col is None and answer_col is None:
            _refuse_bad_answers(table, columns)
        chat = ChatBlock(
            columns,
            tokenizer,
            max_len=max_len,
            train_on=train_on,
            pack=pack,
            truncate=truncate,
            pad_to=pad_to,
            chat_template=chat_template,
            template_kwargs=template_kwargs,
            special_tokens=special_tokens,
            may_be_plain=prompt_col is not None or columns.prompt == _named(table, "prompt"),
        )
        return partial(cls.from_dblock, DataBlock((chat, LabelsBlock), splitter=split), table, **others)

    def check_packing(self, model: torch.nn.Module) -> None:
        """Run a packed row and its samples apart through `model`, and raise `DataError` if a sample sees another.

        It compares logits, since a leak hardly moves the loss of an untrained model. Which models fail depends on the
        version of `transformers`: in 5.27, BLOOM and MPT do, while OPT and Falcon pass. Packing has been tested with
        sdpa and eager attention on the CPU. For any other, rely on this check.
        """
        check_packing(self.train._dataset.table.columns[0], model, self.bs)


@strict
class PreferenceDataLoaders(DataLoaders):
    """Batches `(x, y)` of `2 * bs` rows: the chosen answers, then the rejected ones in the same order."""

    @classmethod
    @takes_table_options
    @factory
    def from_table(
        cls,
        source: TableLike,
        tokenizer: TokenizerLike | None = None,
        prompt_col: ColumnKeys | None = None,
        chosen_col: ColumnKey = "chosen",
        rejected_col: ColumnKey = "rejected",
        max_len: int | None = None,
        *,
        chat_template: str | None = None,
        pad_to: int | None = None,
        template_kwargs: Variables | None = None,
        special_tokens: SpecialTokens | None = None,
        valid_pct: float | None = None,
        valid_col: ColumnKey | None = None,
        splitter: Splitter | None = None,
        test_pct: float = 0.0,
        **options: Unpack[TableKeywords],
    ) -> partial[Self]:
        """From whatever `read_table` takes. An answer is a text, a message, or a whole conversation that ends in it.

        `chosen_col` holds the better answer to the prompt in `prompt_col`, and `rejected_col` the worse one. Only
        those two answers carry loss, and they are not packed. The other arguments are as for `ChatDataLoaders`.
        """
        require_trained(tokenizer)
        split = factory_splitter(
            splitter, valid_pct=valid_pct, test_pct=test_pct, seed=options.get("seed"), valid_col=valid_col
        )
        wanted = prompt_col, chosen_col, rejected_col, valid_col
        table, others = table_of_texts(source, wanted, options)
        answers = (
            find_column(table, chosen_col, "chosen_col"),
            find_column(table, rejected_col, "rejected_col"),
        )
        prompt = _prompt(table, prompt_col) or _named(table, *_MESSAGES, "input")
        chat = ChatBlock(
            _with_context(table, prompt, answers),
            tokenizer,
            max_len=max_len,
            pad_to=pad_to,
            chat_template=chat_template,
            template_kwargs=template_kwargs,
            special_tokens=special_tokens,
            may_be_plain=prompt_col is not None or prompt == _named(table, "prompt"),
        )
        return partial(cls.from_dblock, DataBlock((chat, LabelsBlock), splitter=split), table, **others)


def _splits_named(files: Sequence[Path], folder: Path, *, may_pool: bool) -> list[str | None]:
    """Each file's split, if the files are named after them. Among many books, `night_train.txt` is just one."""
    named = [
        split_named(re.sub(r"(?<![a-z])dev(?![a-z])", "valid", file.name.lower()))
        if file.parent == folder
        else None
        for file in files
    ]
    others = [file.name for file, split in zip(files, named, strict=True) if split is None]
    if "train" not in named or not others:
        return named if "train" in named else []
    if not may_pool and len(set(named) - {None}) > 1 and 2 * len(others) <= len(files):
        raise DataError(
            f"{excerpt(folder)} has files that are named after splits, and beside them {listing(others)}. Move or "
            "rename those. To split at random whatever the names say, pass splitter=RandomSplitter()."
        )
    return []


def chat_columns(
    table: AnyTable,
    messages_col: ColumnKey | None = None,
    prompt_col: ColumnKeys | None = None,
    answer_col: ColumnKey | None = None,
) -> ChatColumns:
    is_in_parts = prompt_col is not None or answer_col is not None
    if messages_col is not None and is_in_parts:
        raise DataError(
            "`messages_col` holds whole conversations. Leave out `prompt_col` and `answer_col`, or it."
        )
    if messages_col is not None:
        return _with_context(table, (find_column(table, messages_col, "messages_col"),), ())
    if not is_in_parts and (pictures := _named(table, "image", "images")):
        raise DataError(
            f"The table has the column {excerpt(pictures[0])}, but these batches hold text only. To train on the "
            "texts alone, name them: `messages_col`, or `prompt_col` and `answer_col`."
        )
    if not is_in_parts and (messages := _named(table, *_MESSAGES)):
        return _with_context(table, messages, ())
    prompt = _prompt(table, prompt_col)
    answer = (
        _named(table, *_ANSWERS) if answer_col is None else (find_column(table, answer_col, "answer_col"),)
    )
    if not (prompt and answer):
        raise DataError(
            f"The table has the columns {listing(table.columns)}, and their names do not say where its "
            "conversations are. Name them: `messages_col`, or `prompt_col` and `answer_col`."
        )
    return _with_context(table, prompt, answer)


def _refuse_bad_answers(table: AnyTable, columns: ChatColumns) -> None:
    """Sets for KTO have the columns of those for fine-tuning, and one more that says if the answer is good."""
    for name in _named(table, "label") + _named(table, "kto_tag"):
        cells = loaded(table, [name])[name].dropna().astype(str).unique()
        marks = {str(cell).strip().lower().removesuffix(".0") for cell in cells if not is_blank(cell)}
        if marks & {"false", "0"} and marks <= {"false", "0", "true", "1"}:
            argument = "answer_col" if columns.answers else "messages_col"
            raise DataError(
                f"The column {excerpt(name)} is false in some rows, which in a set for KTO marks a bad answer, but "
                "every answer would be learnt. Pass only the rows where it is true. If it means something else, "
                f"pass {argument}={(columns.answers or columns.prompt)[0]!r} to learn them all."
            )


def _prompt(table: AnyTable, prompt_col: ColumnKeys | None) -> tuple[Hashable, ...]:
    if prompt_col is not None:
        return tuple(find_columns(table, prompt_col, "prompt_col"))
    first = _named(table, "prompt", "instruction", "question")
    given = _named(table, "input") + _named(table, "context") if first else ()
    if given and first == _named(table, "prompt"):
        raise DataError(
            f"The table has {listing(given)} beside {excerpt(first[0])}, which may or may not hold that text "
            f"already. Pass prompt_col={[*first, *given]} to join them, or prompt_col={first[0]!r}."
        )
    return first + given


def _with_context(
    table: AnyTable, prompt: tuple[Hashable, ...], answers: tuple[Hashable, ...]
) -> ChatColumns:
    if len({*prompt, *answers}) < len(prompt) + len(answers):
        raise DataError(
            f"A prompt and each answer need columns of their own, not {listing(prompt + answers)}."
        )
    system, tools, history = (
        next((name for name in _named(table, *names) if name not in prompt + answers), None)
        for names in (("system", "system_prompt", "system_message"), ("tools",), ("history",))
    )
    return ChatColumns(prompt, answers, system, tools, history)


def _named(table: AnyTable, *names: str) -> tuple[Hashable, ...]:
    """The column that has the first of these names, if any has one."""
    columns = {str(column).strip().casefold(): column for column in table.columns}
    return tuple(columns[name] for name in names if name in columns)[:1]
