"""From a row in any of the usual layouts to messages as chat templates take them."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from blocks.core.errors import DataError, excerpt, listing
from blocks.core.tags import saved_as
from blocks.kinds.text.reader import parts_of, structure_in, text_in
from blocks.kinds.text.store import RowFault
from blocks.sources.columns import find_column, folded
from blocks.sources.containers import is_blank, is_frame, is_missing, is_series
from blocks.sources.stored import StoredTable

Message: TypeAlias = dict[str, object]

ASSISTANT = "assistant"
REASONING = ("reasoning_content", "thinking", "reasoning")
_CALL = "function_call"
_SYSTEM = ("system", "developer")
_TEXT_PARTS = ("text", "input_text", "output_text")
_LISTED_RECORDS = re.compile(r"\[\s*\{")
_ROLES = {
    **{role: role for role in (*_SYSTEM, "user", ASSISTANT, "tool", "function", "ipython")},
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", _CALL), ASSISTANT),
    **dict.fromkeys(("observation", "function_response"), "tool"),
    "human": "user",
}


class Conversation(NamedTuple):
    messages: list[Message]
    answers: list[int]
    """The places of the assistant's messages that may be learnt."""
    tools: list[object] | None = None

    @property
    def turns(self) -> list[str]:
        """All that the user says."""
        return [str(each["content"]).strip() for each in self.messages if each["role"] == "user"]

    @property
    def prompt(self) -> str:
        return "\n".join(self.turns)


@saved_as("chat columns")
@dataclass(frozen=True)
class ChatColumns:
    """Where a table has the parts of its conversations. As a getter it gives those that a row or a table has."""

    prompt: tuple[Hashable, ...]
    """The whole conversation, or else what comes before `answers`: messages, or texts to join by a blank line."""
    answers: tuple[Hashable, ...] = ()
    """One, or the chosen and the rejected one."""
    system: Hashable = None
    tools: Hashable = None
    history: Hashable = None
    """Earlier pairs of a prompt and its answer."""

    @property
    def names(self) -> list[Hashable]:
        named = (*self.prompt, *self.answers, self.system, self.tools, self.history)
        return [name for name in named if name is not None]

    def __call__(self, row: object) -> object:
        if not is_series(row):
            return row
        return {name: cell for name, cell in row.items() if folded(name) in map(folded, self.names)}

    def _whole_column(self, items: object) -> object:
        if not (is_frame(items) or isinstance(items, StoredTable)):
            return None
        if "role" in items.columns:
            raise DataError(
                "These are the messages of one conversation. Put it in a list: test_dl([messages])."
            )
        find_column(items, (*self.prompt, *self.answers)[0], "prompt_col" if self.answers else "messages_col")
        present = set(map(folded, items.columns))
        names = [find_column(items, name, "columns") for name in self.names if folded(name) in present]
        return items.values(list(map(str, names))) if isinstance(items, StoredTable) else items[names]

    def conversations(self, value: object, *, as_calls: bool = False) -> list[Conversation]:
        """One for each answer that a row has, or else one. A bare text is a user's message.

        With `as_calls`, ShareGPT's `function_call` becomes `tool_calls`; otherwise its JSON is the answer.
        """
        if not isinstance(value, Mapping):
            return [_conversation(_turns(value, "user", as_calls), [], None)]
        if not value.keys() <= set(self.names):
            # New rows may spell a column otherwise, as `Input` for `input`.
            spelt = {folded(name): name for name in self.names}
            value = {spelt.get(folded(name), name): cell for name, cell in value.items()} | dict(value)
        prompt, tools = self._prompt(value, as_calls), _tools(value.get(self.tools))
        answers = [_turns(value[name], ASSISTANT, as_calls) for name in self.answers if name in value]
        if not answers:
            return [_conversation(self._opened(prompt, value), [], tools)]
        prompt = _before(answers, prompt)
        whole = [each for each in answers if len(each) > 1 and each[0]["role"] in (*_SYSTEM, "user")]
        if whole and not (prompt and prompt[-1]["role"] == ASSISTANT):
            # An answer comes with the whole conversation, of which any column of prompts is a copy.
            if any(each[:-1] != whole[0][:-1] for each in whole):
                raise DataError("the chosen and the rejected conversation differ before their last message")
            system = [
                each for each in prompt[:1] if each["role"] in _SYSTEM and whole[0][0]["role"] == "user"
            ]
            prompt, answers = (
                system + whole[0][:-1],
                [each[-1:] if each in whole else each for each in answers],
            )
        elif not prompt:
            raise DataError("the prompt is missing")
        return [_conversation(self._opened(prompt, value), each, tools) for each in answers]

    def _prompt(self, row: Mapping[Hashable, object], as_calls: bool) -> list[Message]:
        cells = [row[name] for name in self.prompt if name in row and not is_blank(row[name])]
        if not self.answers:
            messages = structure_in(cells[0]) if cells else []
            if isinstance(messages, str):
                raise DataError(f"a text, not a list of messages: {excerpt(messages)}")
            return _turns(messages, "user", as_calls)
        if len(cells) > 1:
            cells = ["\n\n".join(map(text_in, cells))]
        return _turns(cells[0], "user", as_calls) if cells else []

    def _opened(self, messages: list[Message], row: Mapping[Hashable, object]) -> list[Message]:
        """With the row's system message and history before them."""
        opening: list[Message] = []
        if not is_blank(system := row.get(self.system)) and not any(m["role"] == "system" for m in messages):
            opening.append({"role": "system", "content": text_in(system)})
        for pair in parts_of(structure_in(row.get(self.history))) or ():
            if len(texts := parts_of(pair) or []) != 2:
                raise DataError(f"its history holds {excerpt(pair)}, not a prompt and an answer")
            opening += [*_turns(texts[0], "user", False), *_turns(texts[1], ASSISTANT, False)]
        return opening + messages


def _before(answers: list[list[Message]], prompt: list[Message]) -> list[Message]:
    """A column of messages may end in one of the answers, which would else come twice."""

    def said(messages: list[Message]) -> list[object]:
        return [[each.get(key) for key in ("role", "content", "tool_calls")] for each in messages]

    repeated = (len(each) for each in answers if each and said(prompt[-len(each) :]) == said(each))
    return prompt[: len(prompt) - next(repeated, 0)]


def _conversation(prompt: list[Message], answer: list[Message], tools: list[object] | None) -> Conversation:
    """Where the answer is given apart, the assistant's messages in the prompt are only its context."""
    if not (messages := prompt + answer):
        raise DataError("the conversation is empty")
    places = range(len(prompt) if answer else 0, len(messages))
    learnt = [at for at in places if messages[at]["role"] == ASSISTANT and messages[at].get("weight") != 0]
    return Conversation(messages, learnt, tools)


def _turns(cell: object, role: str, as_calls: bool) -> list[Message]:
    """The messages of a cell. A text is one message of `role`."""
    if isinstance(cell, str) and _LISTED_RECORDS.match(cell) and ("role" in cell or "from" in cell):
        parsed = parts_of(structure_in(cell)) or []
        cell = parsed if any(map(_is_message, parsed)) else cell
    if isinstance(cell, Mapping):
        cell = _records(cell)
    if (parts := parts_of(cell)) is None:
        return [{"role": role, "content": "" if is_missing(cell) else text_in(cell, may_be_blank=True)}]
    return [_message(part, as_calls) for part in parts]


def _is_message(record: object) -> bool:
    """An answer in JSON may have a "role" or a "from" of another kind."""
    return isinstance(record, Mapping) and any(
        name in record and (str(record[name]).strip().lower() in _ROLES or isinstance(record.get(text), str))
        for name, text in (("role", "content"), ("from", "value"))
    )


def _records(cell: Mapping[str, object]) -> list[object]:
    """One message; or several, which Hugging Face may hold as a record of lists."""
    if parts_of(cell.get("role", cell.get("from"))) is None:
        return [cell]
    lists = (parts_of(each) or [] for each in cell.values())
    return [dict(zip(cell, each, strict=True)) for each in zip(*lists, strict=False)]


def _message(given: object, as_calls: bool) -> Message:
    if not isinstance(given, Mapping):
        raise DataError(f"a message is a record with a role and a content, not {excerpt(given)}")
    message = {
        key: each if type(each) is str else _plain(each) for key, each in given.items() if each is not None
    }
    name = message.pop("from", None) or message.get("role")
    content = message.pop("value", message.get("content"))
    if name is None:
        raise DataError(f"a record with no role, where a message or a text is needed: {excerpt(given)}")
    if (role := _ROLES.get(str(name).strip().lower())) is None:
        fix = f"Rename them to one of {listing(['system', 'user', ASSISTANT, 'tool'])}."
        raise RowFault(excerpt(name), "have a message of an unknown role", fix)
    if content is None and role != ASSISTANT:
        raise DataError(f"a message has no content: {excerpt(given)}")
    if isinstance(content, list):
        if not all(map(_is_text_part, content)):
            raise DataError(
                "a message holds more than text, such as an image, or records not written as JSON"
            )
        content = "".join(text_in(part.get("text"), may_be_blank=True) for part in content)
    message.update(role=role, content="" if content is None else text_in(content, may_be_blank=True))
    if not message.get("tool_calls"):
        message.pop("tool_calls", None)
        # OpenAI's older form, which no template reads.
        if call := message.pop(_CALL, None):
            message["tool_calls"] = [{"type": "function", "function": structure_in(call)}]
    if name == _CALL and as_calls:
        calls = structure_in(content)
        calls = calls if isinstance(calls, list) else [calls]
        if not all(isinstance(call, dict) and "name" in call for call in calls):
            raise DataError(f"a function_call that is not JSON with a name: {excerpt(content)}")
        message.update(content="", tool_calls=[{"type": "function", "function": call} for call in calls])
    return message


def _is_text_part(part: object) -> bool:
    """A tool's records may have a "text" among their fields."""
    return isinstance(part, dict) and (part.get("type") in _TEXT_PARTS or part.keys() == {"text"})


def _tools(cell: object) -> list[object] | None:
    if is_blank(cell):
        return None
    listed = _plain(structure_in(cell))
    tools: list[object] = list(map(structure_in, listed)) if isinstance(listed, list) else [None]
    if not all(isinstance(tool, dict) for tool in tools):
        raise DataError(f"its tools are not a list of JSON schemas: {excerpt(cell)}")
    return tools or None


def _plain(value: object, *, is_arrow: bool = False) -> object:
    """In JSON's types. Within Arrow's arrays, a record has a null for each key of any other row."""
    if isinstance(value, Mapping):
        kept = ((key, each) for key, each in value.items() if each is not None or not is_arrow)
        return {key: _plain(each, is_arrow=is_arrow) for key, each in kept}
    if (parts := parts_of(value)) is not None:
        return [_plain(each, is_arrow=is_arrow or hasattr(value, "dtype")) for each in parts]
    return value.item() if hasattr(value, "item") else value
