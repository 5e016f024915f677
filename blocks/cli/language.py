"""Chats, preferences, SQuAD and corpora, for `blocks check`."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from blocks.cli.arguments import Arguments, column, count
from blocks.cli.formats import Candidate, Format
from blocks.cli.passed_over import left_out
from blocks.cli.plan import Call, Plan, files_by_split
from blocks.factories.language import ChatDataLoaders, LMDataLoaders, PreferenceDataLoaders
from blocks.factories.text_pairs import QADataLoaders
from blocks.formats.tables import format_of
from blocks.io.files import get_files, get_text_files

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_BYTES_LOOKED_AT = 1 << 20
_SQUAD = re.compile(rb'"paragraphs"\s*:\s*\[.*"qas"\s*:\s*\[', re.DOTALL)
_READING = ("delimiter", "header", "encoding", "quoting", "sheet")
_ROLES = re.compile(r"""['"](role|from)['"]""")
_CHAT_COLUMNS = {
    "--messages-col": {"type": column, "metavar": "COL", "help": "whole conversations"},
    "--prompt-col": {"type": column, "metavar": "COL", "nargs": "+", "help": "prompts"},
    "--answer-col": {"type": column, "metavar": "COL", "help": "the answers to the prompts"},
}
_PREFERENCE_COLUMNS = {
    "--chosen-col": {"type": column, "metavar": "COL", "help": "the better of two answers"},
    "--rejected-col": {"type": column, "metavar": "COL", "help": "the worse of two answers"},
}
_CORPUS_OPTIONS = {
    "--seq-len": {"type": count, "metavar": "N", "help": "the tokens in a row of a corpus"},
    "--mlm": {"type": float, "metavar": "SHARE", "help": "of a corpus's tokens, to mask"},
}


class _AnyTokenizer:
    """Stands in where none is named. It has a token for each word, and in the printed code it asks for a name."""

    model_max_length, name_or_path, eos_token = 0, "", "</s>"
    init_kwargs: ClassVar[dict[str, object]] = {}
    chat_template = (
        "{% for m in messages %}{{ m.role }} {{ m.reasoning_content }} {{ m.content }}"
        "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}</s>{% endfor %}"
        "{% if add_generation_prompt %}assistant{% endif %}"
    )

    @property
    def backend_tokenizer(self) -> "Tokenizer":
        from tokenizers import Tokenizer, models, pre_tokenizers

        backend = Tokenizer(models.WordLevel({"[UNK]": 0}, unk_token="[UNK]"))
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        backend.add_special_tokens([self.eos_token])
        return backend

    def __repr__(self) -> str:
        return '"<the name of your model>"'


def _plan(
    kind: str, function: Callable[..., object], sources: Sequence[object], given: Arguments, *names: str
) -> Plan:
    tokenizer = given.take("tokenizer")
    if function.__name__ == "from_table":
        names += _READING
    facts = (
        {}
        if tokenizer
        else {"Tokens": "words and marks, since no --tokenizer is named; a model has somewhat more"}
    )
    call = Call(function, *sources, tokenizer=tokenizer or _AnyTokenizer(), **given.keywords(*names))
    return Plan(kind, call, facts)


def _plan_chats(path: Path, given: Arguments) -> Plan:
    names = "messages_col", "prompt_col", "answer_col", "max_len", "valid_col"
    return _plan("chats", ChatDataLoaders.from_table, [path], given, *names)


def _plan_preferences(path: Path, given: Arguments) -> Plan:
    names = "prompt_col", "chosen_col", "rejected_col", "max_len", "valid_col"
    return _plan("preferences between two answers", PreferenceDataLoaders.from_table, [path], given, *names)


def _plan_questions(path: Path, given: Arguments) -> Plan:
    if not (files := _squad_files(path)):
        return _plan(
            "questions on passages", QADataLoaders.from_table, [path], given, "max_len", "stride", "valid_col"
        )
    splits = files_by_split(files)
    read = [splits[name] for name in ("train", "valid") if name in splits]
    plan = _plan("questions in SQuAD's format", QADataLoaders.from_squad, read, given, "max_len", "stride")
    return replace(plan, facts=plan.facts | left_out(files, read))


def _plan_corpus(path: Path, given: Arguments) -> Plan:
    is_folder = path.is_dir() and get_text_files(path)
    function, names = (
        (LMDataLoaders.from_folder, ["encoding"])
        if is_folder
        else (LMDataLoaders.from_table, ["text_col", "valid_col"])
    )
    return _plan("documents for pre-training", function, [path], given, "seq_len", "mlm", *names)


def _squad_files(path: Path) -> list[Path]:
    found = []
    for file in get_files(path, ".json", recurse=False) if path.is_dir() else [path]:
        with suppress(OSError):
            if file.suffix.lower() == ".json":
                with file.open("rb") as opened:
                    found += [file] * bool(_SQUAD.search(opened.read(_BYTES_LOOKED_AT)))
    return found


def _has(candidate: Candidate, *names: str) -> bool:
    return {*names} <= {
        str(name).casefold() for name in candidate.columns
    } and "label_col" not in candidate.given


def _are_preferences(candidate: Candidate) -> bool:
    given = candidate.given
    return "chosen_col" in given or ("answer_col" not in given and _has(candidate, "chosen", "rejected"))


def _are_chats(candidate: Candidate) -> bool:
    if any(name in candidate.given for name in ("messages_col", "prompt_col", "answer_col")):
        return True
    layouts = ("prompt", "completion"), ("instruction", "output"), ("instruction", "response")
    if any(_has(candidate, *names) for names in layouts):
        return True
    table = candidate.table
    names = [name for name in ("messages", "conversations", "conversation") if name in candidate.columns]
    return table is not None and any(
        _ROLES.search(str(cell)) for name in names for cell in table[name].head()
    )


def _are_questions(candidate: Candidate) -> bool:
    return bool(_squad_files(candidate.path)) or _has(candidate, "question", "context", "answers")


def _is_corpus(candidate: Candidate) -> bool:
    is_bare = _has(candidate, "text") and {*candidate.columns} <= {"text", "id", "url", "timestamp", "meta"}
    # A CSV file of texts alone is more often the test set of a classifier.
    is_bare = is_bare and all(format_of(file.name) != "csv" for file in candidate.files)
    return is_bare or "seq_len" in candidate.given or "mlm" in candidate.given


FORMATS = [
    Format("squad", _plan_questions, _are_questions),
    Format("preferences", _plan_preferences, _are_preferences, _PREFERENCE_COLUMNS),
    Format("chats", _plan_chats, _are_chats, _CHAT_COLUMNS),
    Format("corpus", _plan_corpus, _is_corpus, _CORPUS_OPTIONS),
]
