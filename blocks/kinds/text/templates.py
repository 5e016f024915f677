"""A conversation as its chat template writes it, and the characters of each answer in that text.

A template is a program, and need not mark its answers. So the conversation is written twice: as it is, and with a
placeholder for each answer. What the two have in common is not an answer.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import dropwhile
from typing import NamedTuple

from blocks.core.errors import DataError, excerpt
from blocks.core.extras import require_extra
from blocks.kinds.text.conversations import ASSISTANT, REASONING, Conversation, Message
from blocks.kinds.text.store import RowFault
from blocks.kinds.text.tokenization import Tokenization

_PLACEHOLDER = "q7Placeholder7q"
_ARGUMENTS = json.dumps({_PLACEHOLDER: 1})
_MOST_FORMS = 1024
_ANSWER: Message = {"role": ASSISTANT, "content": _PLACEHOLDER}
_PROMPT: Message = {"role": "user", "content": "Hello"}
_OTHER_TEMPLATE = "Pass a `chat_template` that writes them as they are."
_REWRITTEN = (
    "have an answer that the chat template rewrites, so that its tokens cannot be told",
    f'{_OTHER_TEMPLATE} If it does so to earlier answers only, train_on="last" will do.',
)


class Written(NamedTuple):
    text: str
    answers: list[tuple[int, int]]
    """Where each starts and ends, with the token that ends its turn."""


class Frame(NamedTuple):
    """What a template writes around a last answer."""

    filler: str
    """What stands between the opening that `generate` is given and a plain answer, such as empty reasoning."""
    closing: str
    """What ends the turn."""


@dataclass(frozen=True)
class ChatTemplate:
    tokenization: Tokenization
    variables: Mapping[str, object]

    @cached_property
    def sources(self) -> dict[str, str]:
        return dict(self.tokenization.chat_templates)

    @cached_property
    def writes_calls(self) -> bool:
        return any("tool_calls" in source for source in self.sources.values())

    @cached_property
    def frame(self) -> Frame:
        try:
            opening = self.render([_PROMPT], None, opens=True)
            before, found, after = self.render([_PROMPT, _ANSWER], None).partition(_PLACEHOLDER)
        except DataError as error:
            raise DataError(f"The chat template fails on a prompt and its answer: {error}") from error
        ends = [token.end() for token in self._added.finditer(after)]
        # A turn may end in several tokens. Those that only a last answer has end the conversation instead.
        closing = after[: ends[-1 if self._ends_any_turn(after) else 0]] if ends else after.rstrip()
        if not found or not closing:
            fault = "no token that ends an answer, so a model would never stop" if found else "no answer"
            raise DataError(
                f"The chat template writes {fault}: {excerpt(before + found + after, 200)}. Pass a "
                "`chat_template` that has {{ message['content'] + eos_token }} for each answer."
            )
        return Frame(before[len(os.path.commonprefix([opening, before])) :], closing)  # noqa: RUF071  No paths.

    def render(self, messages: list[Message], tools: list[object] | None, *, opens: bool = False) -> str:
        """As `apply_chat_template` writes it, in the sandbox of `transformers`: a template is a stranger's code."""
        source = self.sources.get("tool_use" if tools else "default") or self.sources["default"]
        render = self._renderer
        try:
            return str(
                render([messages], tools, None, source, add_generation_prompt=opens, **self._given)[0][0]
            )
        except Exception as error:
            fix = "Correct them, or pass a `chat_template` that takes them."
            raise RowFault(
                f"{type(error).__name__}: {error}", "are refused by the chat template", fix
            ) from error

    def write(self, conversation: Conversation, *, opens: bool = False) -> Written:
        """With `opens`, it ends in the opening of a new answer."""
        messages, answers, tools = conversation = self._with_usable_arguments(conversation)
        text = self.render(messages, tools, opens=opens)
        for place, message in enumerate(messages):
            if place not in answers and str(message["content"]).strip() not in text:
                self._require_written(conversation, place)
        prompt = next((str(each["content"]) for each in messages if each["role"] == "user"), "")
        if prompt.startswith(self._openers):
            fix = "Remove its marks from the texts, or they would stand there twice."
            raise RowFault(excerpt(prompt), "have a prompt that is in the chat template already", fix)
        try:
            return Written(text, self._spans(conversation, text))
        except RowFault:
            if not (calls := [place for place in answers if "tool_calls" in messages[place]]):
                raise
        # Some templates write a tool's result only after a call, for which a placeholder cannot stand in.
        others = conversation._replace(answers=[place for place in answers if place not in calls])
        spans = self._spans(others, text) + [self._call(conversation, place, text) for place in calls]
        return Written(text, sorted(spans))

    def _with_usable_arguments(self, conversation: Conversation) -> Conversation:
        """OpenAI's calls hold their arguments as JSON text, which most templates would quote a second time."""
        messages, _, tools = conversation
        if (parsed := [_with_arguments(each, _record_in) for each in messages]) == messages:
            return conversation
        with suppress(DataError):
            if _ARGUMENTS in self.render(
                [_with_arguments(each, lambda _: _ARGUMENTS) for each in messages], tools
            ):
                return conversation
        return conversation._replace(messages=parsed)

    def _spans(self, conversation: Conversation, text: str) -> list[tuple[int, int]]:
        messages, answers, _ = conversation
        if not answers:
            return []
        head, *tails = self._blanked(conversation, text).split(_PLACEHOLDER)
        if len(tails) != len(answers):
            raise RowFault(f"it writes {len(tails)} of {len(answers)} answers", *_REWRITTEN)
        spans, done = [], 0
        for place, tail in zip(answers, tails, strict=True):
            start = self._start(text, done, head)
            done, head = self._end(text, start, messages[place], tail, is_last=place == answers[-1])
            own = text[start : max(done, start)]
            results = (
                str(each["content"]) for each in messages[place + 1 : place + 2] if each["role"] == "tool"
            )
            if "tool_calls" in messages[place] and any(each in own and each not in tail for each in results):
                raise RowFault(f"message {place + 1}: its call runs into the result", *_REWRITTEN)
            self._require_whole(messages, place, own)
            spans.append((start, done))
        return spans

    def _call(self, conversation: Conversation, place: int, text: str) -> tuple[int, int]:
        """It starts where a plain answer would, and is what the template writes for it as a last message."""
        messages, _, tools = conversation
        later = list(dropwhile(lambda each: each["role"] != "user", messages[place:]))

        def start_in(written: str, following: list[Message]) -> int:
            plain = self.render([*messages[:place], _ANSWER, *following], tools)
            return self._start(written, 0, plain.partition(_PLACEHOLDER)[0])

        last = self.render(messages[: place + 1], tools)
        own, start = last[start_in(last, []) :].rstrip(), start_in(text, later)
        self._require_whole(messages, place, own if text.startswith(own, start) else "")
        return start, start + len(own)

    def _ends_any_turn(self, after: str) -> bool:
        with suppress(DataError):
            return _PLACEHOLDER + after.rstrip() in self.render([_PROMPT, _ANSWER, _PROMPT], None)
        return False

    def _blanked(self, conversation: Conversation, text: str) -> str:
        """The conversation with a placeholder for each answer."""
        messages, answers, tools = conversation
        # Most templates only put each content into a form that the roles decide, which saves a second rendering.
        if not tools and (form := self._form(tuple(each["role"] for each in messages))):
            for tidy in (str, str.strip):
                contents = [tidy(str(each["content"])) for each in messages]
                if form.format(*contents) == text:
                    return form.format(
                        *(_PLACEHOLDER if at in answers else each for at, each in enumerate(contents))
                    )
        return self.render([_ANSWER if at in answers else each for at, each in enumerate(messages)], tools)

    @cached_property
    def _form(self) -> Callable[[tuple[object, ...]], str]:
        @lru_cache(maxsize=_MOST_FORMS)
        def form(roles: tuple[object, ...]) -> str:
            """With `{0}`, `{1}` and so on for the contents."""
            numbered: list[Message] = [
                {"role": role, "content": f"{_PLACEHOLDER}{at}q"} for at, role in enumerate(roles)
            ]
            with suppress(DataError):
                written = self.render(numbered, None).replace("{", "{{").replace("}", "}}")
                return re.sub(rf"{_PLACEHOLDER}([0-9]+)q", r"{\1}", written)
            return ""

        return form

    def _start(self, text: str, done: int, head: str) -> int:
        """An answer with reasoning or a call may lack the filler."""
        for own in (head, head.removesuffix(self.frame.filler)):
            if text.startswith(own, done):
                return done + len(own)
        raise RowFault("the text before an answer depends on the answer", *_REWRITTEN)

    def _end(self, text: str, start: int, answer: Message, tail: str, *, is_last: bool) -> tuple[int, str]:
        """Where its turn ends, or -1; and what stands from there to the next answer."""
        closing = self.frame.closing
        if not tail.startswith(closing):
            token = self._added.match(tail)
            closing = token[0] if token else ""
        rest = tail[len(closing) :]
        if is_last:
            return (len(text) - len(rest) if text.endswith(rest) else -1), rest
        # An answer may quote what follows it, so the search starts after as much of it as is known.
        content, following = str(answer["content"]), rest.removesuffix(self.frame.filler)
        start += next((len(own) for own in (content, content.strip()) if text.startswith(own, start)), 0)
        if (at := text.find(closing + following, start)) >= 0:
            return at + len(closing), rest
        # A call may end in a token of its own.
        return (text.find(following, start) if following.strip() else -1), rest

    def _require_whole(self, messages: list[Message], place: int, written: str) -> None:
        answer = messages[place]
        parts = [("", str(answer["content"]).strip())]
        if len(answer) > 2:
            parts += [("the call of ", name) for name in _called(answer)]
            parts += [("the reasoning ", str(answer[key])) for key in REASONING if key in answer]
        for what, part in parts:
            # Templates put reasoning on lines of their own choosing.
            if not written or (
                part not in written
                and "".join(part.split()) not in "".join((self.frame.filler + written).split())
            ):
                raise RowFault(f"message {place + 1}: it does not keep {what}{excerpt(part)}", *_REWRITTEN)

    def _require_written(self, conversation: Conversation, place: int) -> None:
        """A template may pass over a role that it does not know."""
        messages = list(conversation.messages)
        messages[place] = messages[place] | {"content": _PLACEHOLDER}
        if _PLACEHOLDER not in self.render(messages, conversation.tools):
            detail = f"message {place + 1}, of the role {excerpt(messages[place]['role'])}"
            raise RowFault(detail, "have a message that the chat template leaves out", _OTHER_TEMPLATE)

    @cached_property
    def _renderer(self) -> Callable[..., Sequence[Sequence[object]]]:
        require_extra("huggingface", "transformers")
        from transformers.utils.chat_template_utils import render_jinja_template

        return render_jinja_template

    @cached_property
    def _given(self) -> dict[str, object]:
        return {**dict(self.tokenization.named_tokens), **self.variables}

    @cached_property
    def _openers(self) -> tuple[str, ...]:
        """The special tokens that stand before a prompt."""
        with suppress(DataError):
            return tuple(
                self._added.findall(
                    self.render([_ANSWER | {"role": "user"}], None).partition(_PLACEHOLDER)[0]
                )
            )
        return ()

    @cached_property
    def _added(self) -> re.Pattern[str]:
        texts = [token.content for token in self.tokenization.added.values() if token.content.strip()]
        return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def _with_arguments(message: Message, change: Callable[[str], object]) -> Message:
    """With `change` applied to each call's arguments that are a text."""

    def changed(call: object) -> object:
        if isinstance(call, dict) and "function" in call:
            return call | {"function": changed(call["function"])}
        if isinstance(call, dict) and isinstance(call.get("arguments"), str):
            return call | {"arguments": change(call["arguments"])}
        return call

    calls = message.get("tool_calls")
    return message | {"tool_calls": list(map(changed, calls))} if isinstance(calls, list) else message


def _record_in(text: str) -> object:
    with suppress(ValueError, RecursionError):
        # A call without arguments may have an empty text.
        if isinstance(record := json.loads(text or "{}"), dict):
            return record
    return text


def _called(answer: Message) -> Iterable[str]:
    calls = answer.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        function = call.get("function", call) if isinstance(call, dict) else None
        yield str(function.get("name", "") if isinstance(function, dict) else call)
