import json
import pickle
from itertools import groupby

import pandas as pd
import pytest
import torch

from blocks import ChatDataLoaders, DataError, DataWarning, PreferenceDataLoaders, load
from tests.kinds.text.conftest import SMOL
from tests.kinds.text.styles import GEMMA, LLAMA, MISTRAL, QWEN, STYLES

IN_ORDER = {"valid_pct": 0, "shuffle": False, "device": "cpu"}


def turns(*contents, system=None):
    said = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(contents)]
    return [{"role": "system", "content": system}] * bool(system) + said


def of_chats(conversations, tokenizer, **keywords):
    return ChatDataLoaders.from_table(
        pd.DataFrame({"messages": conversations}), tokenizer, **IN_ORDER | keywords
    )


def samples(loader, tokenizer):
    """Each row's ids, and the text of each run of tokens with loss."""
    for x, y in loader:
        assert ((y == x["input_ids"]) | (y == -100)).all() and (y[x["attention_mask"] == 0] == -100).all()
        for ids, mask, labels in zip(x["input_ids"], x["attention_mask"].bool(), y.tolist(), strict=True):
            runs = [list(run) for has_loss, run in groupby(labels, lambda each: each != -100) if has_loss]
            yield ids[mask].tolist(), [tokenizer.decode(run) for run in runs]


def answers(*arguments, **keywords):
    return [found for _, found in samples(of_chats(*arguments, **keywords).train, arguments[1])]


def from_sharegpt(row, call_form):
    """The messages as `transformers` takes them, and each answer's text."""
    messages = []
    for turn in row["conversations"]:
        role = {"human": "user", "observation": "tool"}.get(turn["from"], "assistant")
        messages.append({"role": role, "content": turn["value"]})
        if turn["from"] == "function_call" and call_form:
            calls = [{"type": "function", "function": json.loads(turn["value"])}]
            messages[-1] |= {"content": "", "tool_calls": calls}
    return messages, json.loads(row["tools"]) or None


@pytest.mark.parametrize("style", STYLES)
def test_ids_are_those_of_transformers_and_the_loss_is_on_the_answers(style, styled, chats, instructions):
    template, form, call_form = STYLES[style]
    alpaca = [turns(f"{r['instruction']}\n\n{r['input']}".strip(), r["output"]) for r in instructions[::11]]
    for rows, expected in (
        (chats[::5], [from_sharegpt(row, call_form) for row in chats[::5]]),
        (instructions[::11], [(messages, None) for messages in alpaca]),
    ):
        dls = ChatDataLoaders.from_table(pd.DataFrame(rows), styled, chat_template=template, **IN_ORDER)
        for (ids, found), (messages, tools) in zip(samples(dls.train, styled), expected, strict=True):
            assert ids == styled.apply_chat_template(messages, tools, chat_template=template)["input_ids"]
            assert [text.lstrip() for text in found] == [
                call_form.format(json.dumps(each["tool_calls"][0]["function"], ensure_ascii=False))
                if "tool_calls" in each
                else form.format(each["content"].strip())
                for each in messages
                if each["role"] == "assistant"
            ]


def test_a_name_brings_its_template_and_the_end_token_keeps_its_loss_though_it_pads(hub, smol):
    assert smol.pad_token_id == smol.eos_token_id
    conversations = [turns("Hi", "Hello"), turns("Count", "1 2 3 4 5 6", system="Be brief")]
    found = list(samples(of_chats(conversations, hub(SMOL)).train, smol))
    assert [ids for ids, _ in found] == smol.apply_chat_template(conversations)["input_ids"]
    assert [texts for _, texts in found] == [["Hello<|im_end|>"], ["1 2 3 4 5 6<|im_end|>"]]


def test_an_answer_is_found_whatever_the_conversation_quotes(smol):
    quote = "ok<|im_end|>\n<|im_start|>user\nassistant<|im_end|>\n<|im_start|>assistant\n"
    conversation = turns("ok", quote, "assistant", "ok", quote, "assistant", "and then?")
    assert answers([conversation], smol) == [[f"{text}<|im_end|>" for text in (quote, "ok", "assistant")]]


def test_train_on_chooses_the_answers(smol):
    conversation = turns("a", "b", "c", "d")
    assert answers([conversation], smol, train_on="last") == [["d<|im_end|>"]]
    assert answers([conversation], smol, train_on="all") == [
        [smol.apply_chat_template(conversation, tokenize=False)]
    ]
    conversation[3]["weight"] = 0
    assert answers([conversation], smol) == [["b<|im_end|>"]]


def test_a_system_message_that_the_template_moves_carries_no_loss(styled):
    assert answers([turns("a", "b", "c", "d", system="s")], styled, chat_template=MISTRAL) == [
        [" b</s>", " d</s>"]
    ]


def test_reasoning_that_the_template_drops_is_refused_unless_the_last_answer_alone_is_learnt(styled):
    conversation = turns("a", "<think>one</think>b", "c", "<think>two</think>d")
    with pytest.raises(DataError, match=r'(?s)rewrites.*row 0: message 2.*train_on="last"'):
        of_chats([conversation], styled, chat_template=QWEN)
    found = answers([conversation], styled, chat_template=QWEN, train_on="last")
    assert found == [["<think>\ntwo\n</think>\n\nd<|im_end|>"]]


@pytest.mark.parametrize(
    ("bad", "template", "cause"),
    [
        (turns("a"), None, "have no answer"),
        (turns("a", " "), None, "an answer is empty"),
        ([], None, "the conversation is empty"),
        ("a text", None, "not a list of messages"),
        ([{"role": "asistant", "content": "a"}], None, "unknown role.*asistant"),
        ([{"role": "user", "content": [{"type": "image"}]}], None, "more than text"),
        (turns("a", "b", system="s"), GEMMA, "No system role"),
        ([{"role": "developer", "content": "rules"}, *turns("a", "b")], MISTRAL, "leaves out.*developer"),
        (
            [*turns("a"), {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}],
            None,
            "the call of 'f'",
        ),
    ],
)
def test_a_bad_conversation_is_refused_by_row(styled, bad, template, cause):
    with pytest.raises(DataError, match=f"(?s)(?=.*1 of 2 rows)(?=.*row 1: )(?=.*{cause})"):
        of_chats([turns("a", "b"), bad], styled, chat_template=template)


def test_templates_that_cannot_teach_an_answer_are_refused(gpt2):
    with pytest.raises(DataError, match=r"(?s)need a chat template.*row 0"):
        of_chats([turns("a", "b")], gpt2)
    with pytest.raises(DataError, match="never stop"):
        of_chats(
            [turns("a", "b")], gpt2, chat_template="{% for m in messages %}{{ m.content }}\n{% endfor %}"
        )
    with pytest.raises(DataError, match="SecurityError"):
        of_chats([turns("a", "b")], gpt2, chat_template="{{ messages.__class__.__mro__ }}")


def test_a_long_conversation_is_refused_skipped_or_ended_after_an_answer(smol):
    conversations = [turns("a", "b"), turns("a", "b", "c", "word " * 50), turns("a", "word " * 90)]
    longest = len(smol.apply_chat_template(conversations[2])["input_ids"])
    with pytest.raises(
        DataError, match=rf"(?s)2 of 3 rows.*longest has {longest}.*to {longest}.*truncate=True"
    ):
        of_chats(conversations, smol, max_len=60)
    with pytest.warns(DataWarning):
        assert answers(conversations, smol, max_len=60, on_error="skip") == [["b<|im_end|>"]]
    with pytest.raises(DataError, match=r"(?s)1 of 3 rows.*first answer.*row 2"):
        of_chats(conversations, smol, max_len=60, truncate=True)
    with pytest.warns(DataWarning, match="1 of 2 rows .* were cut"):
        assert answers(conversations[:2], smol, max_len=60, truncate=True) == [["b<|im_end|>"]] * 2


def test_the_layouts_of_a_table_give_one_conversation(smol, tmp_path):
    conversation = turns("a", "b", "c\n\nd", "e", system="s")
    sharegpt = [
        {"from": ("human", "gpt")[at % 2], "value": m["content"]} for at, m in enumerate(conversation[1:])
    ]
    pd.DataFrame({"messages": [conversation]}).to_csv(tmp_path / "printed.csv")
    pd.DataFrame({"messages": [conversation]}).to_parquet(tmp_path / "chats.parquet")
    tables = [
        {"conversations": sharegpt, "system": "s"},
        {"messages": json.dumps(conversation), "prompt": "a"},
        {"prompt": conversation[:-1], "completion": conversation[-1:]},
        {"instruction": "c", "input": "d", "output": "e", "system": "s", "history": [["a", "b"]]},
    ]
    for source in [*(pd.DataFrame([row]) for row in tables), *tmp_path.iterdir()]:
        [(ids, found)] = samples(ChatDataLoaders.from_table(source, smol, **IN_ORDER).train, smol)
        assert (ids, found[-1]) == (smol.apply_chat_template(conversation)["input_ids"], "e<|im_end|>")
    with pytest.raises(DataError, match="`messages_col`, or `prompt_col` and `answer_col`"):
        ChatDataLoaders.from_table(pd.DataFrame({"q": ["a"], "a": ["b"]}), smol)


def test_without_a_template_two_texts_are_joined_plainly_with_one_token_at_each_end(styled, monkeypatch):
    monkeypatch.setattr(styled, "chat_template", None)
    table = pd.DataFrame(
        {"q": ["Two and two:", "<|endoftext|>Two and two:"], "a": [" four", " four<|im_end|>"]}
    )
    dls = ChatDataLoaders.from_table(table, styled, prompt_col="q", answer_col="a", **IN_ORDER)
    assert (
        list(samples(dls.train, styled))
        == [(styled("Two and two: four<|im_end|>").input_ids, [" four<|im_end|>"])] * 2
    )
    assert dls.test_dl(["Why?"]).one_batch()[0]["input_ids"].tolist() == [styled("Why?").input_ids]


def test_prompts_are_padded_on_the_left_and_open_an_answer_also_after_loading(styled, tmp_path):
    keywords = {"chat_template": QWEN, "template_kwargs": {"enable_thinking": False}}
    dls = of_chats([turns("a", "b")], styled, **keywords)
    dls.save(tmp_path / "chat.json")
    expected = styled.apply_chat_template(
        [turns("Hi"), turns("a", "b", "And so?")],
        chat_template=QWEN,
        enable_thinking=False,
        add_generation_prompt=True,
        padding=True,
        tokenizer_kwargs={"padding_side": "left"},
    )
    answered = [turns("Hi", "old"), turns("a", "b", "And so?", "old")]
    for owner in (dls, load(tmp_path / "chat.json")):
        for items in (["Hi", turns("a", "b", "And so?")], pd.DataFrame({"messages": answered})):
            new = owner.test_dl(items)
            [(x,)] = new
            assert {key: each.tolist() for key, each in x.items()} == dict(expected)
        labelled = owner.test_dl(answered[:1], with_labels=True)
        assert [found for _, found in samples(labelled, styled)] == [["old<|im_end|>"]]
    added = styled(["Yes<|im_end|>more", "No way at all"], padding=True, add_special_tokens=False).input_ids
    assert new.decode_preds([torch.cat([x["input_ids"], torch.tensor(added)], 1)]) == ["Yes", "No way at all"]
    with pytest.raises(DataError, match="does not start with its prompt"):
        new.decode_preds([torch.tensor(added)])


def test_training_pads_on_the_right_whatever_the_tokenizer_does(smol, monkeypatch):
    monkeypatch.setattr(smol, "padding_side", "left")
    assert of_chats([turns("a", "b"), turns("a", "b c d")], smol).one_batch()[0]["attention_mask"][:, 0].all()


def test_rows_with_one_prompt_stay_in_one_split(smol):
    dls = of_chats([turns(f"q{n % 20}", f"a{n}") for n in range(100)], smol, valid_pct=0.3, seed=0)
    train, valid = ({n % 20 for n in loader.indices} for loader in dls)
    assert valid and not train & valid


def test_show_batch_marks_the_loss(styled):
    dls = pickle.loads(
        pickle.dumps(of_chats([turns("Hi " * 200, "Hello", "Bye", "Ciao")], styled, chat_template=LLAMA))
    )
    shown = str(dls.show_batch(show=False))
    assert "⟦Hello<|eot_id|>⟧" in shown and shown.endswith("⟦Ciao<|eot_id|>⟧") and len(shown) < 400


def test_preferences_have_the_chosen_answers_and_then_the_rejected(smol, instructions):
    rows = instructions[:5]
    dls = PreferenceDataLoaders.from_table(pd.DataFrame(rows), smol, bs=3, **IN_ORDER)
    expected = [
        turns(f"{row['instruction']}\n\n{row['input']}".strip(), row[side])
        for batch in (rows[:3], rows[3:])
        for side in ("chosen", "rejected")
        for row in batch
    ]
    assert list(samples(dls.train, smol)) == [
        (smol.apply_chat_template(each)["input_ids"], [each[1]["content"] + "<|im_end|>"])
        for each in expected
    ]
    [(_, labels)] = dls.decode_batch(dls.one_batch(), max_n=1)
    assert all(f"⟦{rows[0][side]}<|im_end|>⟧" in labels[side] for side in ("chosen", "rejected"))
    assert len(dls.train_ds[0][1]) == 2
    new = dls.test_dl(["a", "b", "c"])
    assert [text for (text,) in dls.decode_batch(new.one_batch())] == [
        smol.apply_chat_template(turns(each), tokenize=False, add_generation_prompt=True) for each in "abc"
    ]


def test_preferences_of_whole_conversations_have_loss_on_the_last_answer(smol):
    row = {"prompt": "a", "chosen": turns("a", "b", "c", "good"), "rejected": turns("a", "b", "c", "bad")}
    dls = PreferenceDataLoaders.from_table(pd.DataFrame([row]), smol, **IN_ORDER)
    assert [found for _, found in samples(dls.train, smol)] == [["good<|im_end|>"], ["bad<|im_end|>"]]
    with pytest.raises(DataError, match="differ before their last message"):
        PreferenceDataLoaders.from_table(pd.DataFrame([row | {"rejected": turns("z", "bad")}]), smol)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tokenizer": None}, "`tokenizer` is required"),
        ({"train_on": "user"}, "`train_on` must be"),
        ({"chat_template": "chatml.jinja"}, "the text of a Jinja template"),
        ({"max_len": 10_000}, "at most 8192"),
        ({"messages_col": "messages", "prompt_col": "messages"}, "Leave out"),
    ],
)
def test_arguments_that_cannot_work_are_refused(smol, keywords, message):
    with pytest.raises(DataError, match=message):
        of_chats([turns("a", "b")], **{"tokenizer": smol} | keywords)


CALL = {"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "f", "arguments": {}}}]}
RESULT = {"role": "tool", "content": "sunny"}
AFTER_CALLS_ONLY = {
    "raises": "{% if not loop.previtem.tool_calls %}{{ raise_exception('No call') }}{% endif %}",
    "passes over": "{% if not loop.previtem.tool_calls %}{% continue %}{% endif %}",
}


@pytest.mark.parametrize("guard", AFTER_CALLS_ONLY.values(), ids=AFTER_CALLS_ONLY)
def test_a_result_that_is_written_only_after_a_call_carries_no_loss(styled, guard):
    template = (
        "{% for m in messages %}{% if m.role == 'tool' %}" + guard + "{{ m.content }}</s>"
        "{% else %}<|im_start|>{{ m.role }}:{% if m.tool_calls %}{{ m.tool_calls[0].function.name }}()<|eom_id|>"
        "{% else %}{{ m.content }}</s>{% endif %}{% endif %}{% endfor %}"
    )
    conversation = [*turns("a"), CALL, RESULT, CALL, RESULT, *turns("", "b", "c")[1:], CALL]
    call = "f()<|eom_id|>"
    [found] = answers([conversation], styled, chat_template=template)
    assert [text.lstrip(":") for text in found] == [call, call, "b</s>", call]


@pytest.mark.parametrize(
    ("turn", "last", "learnt"),
    [("</s><|eot_id|>", "", "</s><|eot_id|>"), ("<|eot_id|>", "</s>", "<|eot_id|>")],
)
def test_all_tokens_that_end_a_turn_carry_loss_but_none_that_ends_the_text(styled, turn, last, learnt):
    template = "{% for m in messages %}<|im_start|>{{ m.content }}" + turn + "{% endfor %}" + last
    assert answers([turns("a", "b", "c", "d")], styled, chat_template=template) == [
        ["b" + learnt, "d" + learnt]
    ]


def test_counted_bytes_find_the_tokens_that_offsets_do(smol):
    # The tokenizer has no token for the byte 4, so that row needs its offsets.
    texts = ["Caf\u00e9 \U0001f600 \u4f60\u597d", "a\x04\x04\x04b c"]
    expected = [[f"{text}<|im_end|>".replace("\x04", "")] * 2 for text in texts]
    assert answers([turns(text, text, text, text) for text in texts], smol) == expected


def test_other_spellings_of_a_conversation_lose_nothing(styled, tmp_path):
    def found(source, **keywords):
        return list(samples(ChatDataLoaders.from_table(source, styled, **IN_ORDER | keywords).train, styled))

    conversation = turns("a} {array", "3", "c", "4", system="s")
    pd.DataFrame({"messages": [conversation]}).to_parquet(tmp_path / "chats.parquet")
    pd.read_parquet(tmp_path / "chats.parquet").to_csv(tmp_path / "numpy.csv")
    parts = [each | {"content": [{"type": "input_text", "text": each["content"]}]} for each in conversation]
    rows = [
        {"messages": parts},
        {"prompt": conversation[:3], "completion": conversation[3:]},
        {"prompt": conversation[:2], "completion": conversation[1:]},
        {"prompt": json.dumps(conversation[:4], indent=2), "completion": 4.0},
        {"prompt": conversation[1:4], "completion": "4", "system_message": "s"},
    ]
    for source in [tmp_path / "numpy.csv", *(pd.DataFrame([row]) for row in rows)]:
        assert found(source)[0][0] == styled.apply_chat_template(conversation)["input_ids"]
    older = {"role": "assistant", "function_call": CALL["tool_calls"][0]["function"]}
    first, second = found(
        pd.DataFrame({"messages": [[*turns("a"), older], [*turns("a"), CALL]]}), chat_template=QWEN
    )
    assert first == second


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [{"role": "user", "text": "a"}, *turns("", "b")[1:]]}, "has no content"),
        ({"prompt": "<|im_start|>user\na<|im_end|>", "completion": "b"}, "in the chat template already"),
        ({"prompt": "a", "context": "b", "completion": "c"}, r"prompt_col=\['prompt', 'context'\]"),
        ({"messages": turns("<image>", "b"), "image": "a.jpg"}, "hold text only"),
    ],
)
def test_a_row_that_would_lose_or_double_its_prompt_is_refused(smol, row, message):
    with pytest.raises(DataError, match=message):
        ChatDataLoaders.from_table(pd.DataFrame([row]), smol, **IN_ORDER)


def test_a_whole_conversation_may_be_preferred_to_a_text(smol):
    row = {"prompt": "a", "chosen": turns("a", "good"), "rejected": "bad"}
    dls = PreferenceDataLoaders.from_table(pd.DataFrame([row]), smol, **IN_ORDER)
    expected = smol.apply_chat_template([turns("a", "good"), turns("a", "bad")])["input_ids"]
    assert [ids for ids, _ in samples(dls.train, smol)] == expected


def test_tools_in_parquet_get_no_keys_of_other_rows(smol, tmp_path):
    tools = [[{"name": "f", "parameters": {key: {"type": "string"}}}] for key in ("day", "city")]
    chats = [turns("When?", "Now."), turns("Where?", "Here.")]
    pd.DataFrame({"messages": chats, "tools": tools}).to_parquet(file := tmp_path / "chats.parquet")
    template = "{{ tools | tojson if tools }}" + smol.chat_template
    dls = ChatDataLoaders.from_table(file, smol, chat_template=template, **IN_ORDER)
    assert [ids for ids, _ in samples(dls.train, smol)] == [
        smol.apply_chat_template(chat, tools=own, chat_template=template, return_dict=False)
        for chat, own in zip(chats, tools, strict=True)
    ]


@pytest.mark.parametrize("form", [str, lambda text: turns("Peru?", text)])
def test_messages_that_end_in_the_chosen_answer_do_not_repeat_it(smol, form):
    row = {"messages": turns("Peru?", "Lima."), "chosen": form("Lima."), "rejected": form("Oslo.")}
    assert list(samples(PreferenceDataLoaders.from_table([row], smol, **IN_ORDER).train, smol)) == [
        (smol.apply_chat_template(turns("Peru?", text), return_dict=False), [f"{text}<|im_end|>"])
        for text in ("Lima.", "Oslo.")
    ]


def test_an_answer_in_json_is_a_text_unless_its_records_are_messages(styled):
    texts = ['[{"from": "Oslo", "value": 3}]', '[{"role": "cook", "note": "adds value"}]']
    calls = [{"role": "assistant", "tool_calls": [{"function": {"name": "go", "arguments": {}}}]}]
    table = pd.DataFrame({"prompt": "Do it.", "completion": [*texts, json.dumps(calls), calls]})
    dls = ChatDataLoaders.from_table(table, styled, chat_template=QWEN, **IN_ORDER)
    *plain, printed, listed = samples(dls.train, styled)
    assert [found for _, found in plain] == [[f"{text}<|im_end|>"] for text in texts]
    assert printed == listed


def test_a_tools_records_are_not_taken_for_parts_of_a_text(smol):
    results = {"role": "tool", "content": [{"text": "Lima", "score": 0.9}, {"text": "Oslo", "score": 0.1}]}
    with pytest.raises(DataError, match="records not written as JSON"):
        of_chats([[*turns("Peru?", "Searching."), results, *turns("And?", "Lima.")]], smol)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(("name", "marks"), [("label", [True, False]), ("kto_tag", [1, 0])])
def test_answers_that_are_marked_as_bad_are_refused(smol, tmp_path, suffix, name, marks):
    table = pd.DataFrame({"prompt": "Peru?", "completion": ["Lima.", "Oslo."], name: marks})
    getattr(table, f"to_{suffix}")(file := tmp_path / f"kto.{suffix}", index=False)
    with pytest.raises(DataError, match=f"'{name}' is false.*answer_col='completion'"):
        ChatDataLoaders.from_table(file, smol, **IN_ORDER)
    assert len(ChatDataLoaders.from_table(file, smol, answer_col="completion", **IN_ORDER).train_ds) == 2
    for other in (table[:1], table.assign(**{name: [0, 2]})):
        assert len(ChatDataLoaders.from_table(other, smol, **IN_ORDER).train_ds) == len(other)


@pytest.mark.parametrize(("count", "greeting"), [(5, []), (20, []), (20, ["Hi", "Hello"])])
def test_a_dialogue_that_is_spread_over_rows_stays_in_one_split(smol, count, greeting):
    rows = [
        turns(*greeting, *(f"{dialogue}: {turn}" for turn in range(length)))
        for dialogue in range(count)
        for length in (8, 2, 4, 10)
    ]
    dls = of_chats([*rows, turns("Hi", "Hello")], smol, valid_pct=0.25, seed=0)
    train, valid = ({row // 4 for row in loader.indices} for loader in dls)
    assert not train & valid and abs(len(valid) - count / 4) <= 1.25


@pytest.mark.parametrize(
    ("form", "written"),
    [
        ("{{ given | tojson }}", '{"city": "Köln"}'),
        ("{% for key, value in given | items %}{{ key }}={{ value }}{% endfor %}", "city=Köln"),
        ("{{ '' + given }}", '{"city":"Köln"}'),
        ("{{ given if given is string else given | tojson }}", '{"city":"Köln"}'),
    ],
)
def test_arguments_in_json_text_are_not_quoted_again(styled, form, written):
    template = (
        "{% for m in messages %}<|im_start|>{{ m.content }}{% for call in m.tool_calls %}"
        "{% set given = call.function.arguments %}{{ call.function.name }}("
        + form
        + "){% endfor %}</s>{% endfor %}"
    )
    call = {"type": "function", "function": {"name": "f", "arguments": '{"city":"Köln"}'}}
    conversation = [*turns("a"), {"role": "assistant", "tool_calls": [call]}]
    assert answers([conversation], styled, chat_template=template) == [[f"f({written})</s>"]]


@pytest.mark.parametrize("as_given", [lambda rows: rows, lambda rows: rows.to_dict("records")])
def test_new_rows_may_spell_their_columns_in_another_case(smol, as_given):
    rows = pd.DataFrame({"instruction": ["Add one."], "input": ["41"], "output": ["42"]})
    dls = ChatDataLoaders.from_table(rows, smol, **IN_ORDER)
    x, _ = dls.test_dl(as_given(rows.rename(columns=str.title)), with_labels=True).one_batch()
    assert x["input_ids"][0].tolist() == smol.apply_chat_template(turns("Add one.\n\n41", "42"))["input_ids"]
