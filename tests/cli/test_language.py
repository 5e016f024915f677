import json

import pytest

from blocks.cli.command import main
from tests.kinds.text.conftest import SMOL
from tests.kinds.text.test_chat import turns
from tests.reports import cases, command, facts, run_code


def lines(file, rows):
    file.write_text("\n".join(map(json.dumps, rows)))
    return file


def test_chats_get_their_lengths_their_loss_and_the_prompts_in_two_splits(capsys, tmp_path):
    rows = [
        {"messages": turns(f"q{n % 11}", f"answer {n}"), "split": "train" if n < 11 else "valid"}
        for n in range(12)
    ]
    status, report = command(capsys, lines(tmp_path / "chats.jsonl", rows))
    # Each row is "user q0 </s> assistant answer 0 </s>".
    assert (status, facts(report)["Tokens per row"], facts(report)["Tokens with loss"]) == (
        0,
        "all 7",
        "36 of 84 (42.9%)",
    )
    assert "q0" in cases(report, "note", "1 prompt found in more than one split")
    assert 'tokenizer="<the name of your model>"' in report["code"]


@pytest.mark.filterwarnings("ignore::blocks.DataWarning")
def test_the_printed_code_loads_what_the_check_could_read(capsys, tmp_path, hub):
    file = lines(tmp_path / "chats.jsonl", [{"messages": turns("a", "b")}, {"messages": turns("c")}])
    status, report = command(capsys, file, "--tokenizer", hub(SMOL))
    assert status == 1 and cases(report, "fault", "have no answer")
    assert len(run_code(report)["dls"].train_ds) == 1


@pytest.mark.parametrize(
    ("path", "factory", "fact", "value"),
    [
        ("chats", "ChatDataLoaders", "Prompts in two splits", "0"),
        ("instructions/preferences.json", "PreferenceDataLoaders", "Prompts in two splits", "0"),
        ("web_text/c4.jsonl", "LMDataLoaders", "Tokens with loss", "all"),
    ],
)
def test_real_sets_are_recognised(capsys, data, path, factory, fact, value):
    status, report = command(capsys, data / path)
    assert (status, facts(report)[fact]) == (0, value) and factory in report["code"]


def test_squad_files_get_their_misplaced_answers_and_shared_passages(capsys, tmp_path):
    for name, start in (("train-v1.1", 11), ("dev-v1.1", 10)):
        asked = [{"question": f"Where, in {name}?", "answers": [{"text": "Rome", "answer_start": start}]}]
        lines(
            tmp_path / f"{name}.json",
            [{"data": [{"paragraphs": [{"context": "Ada is in Rome", "qas": asked}]}]}],
        )
    status, report = command(capsys, tmp_path)
    assert status == 0 and "from_squad" in report["code"] and cases(report, "note", "1 passage found in more")
    assert facts(report)["Answers not at their answer_start"].startswith("1;")


def test_a_list_of_sentences_with_a_label_for_each_is_not_taken_for_tagged_words(capsys, tmp_path):
    rows = [
        {"source": [f"We study case {n}.", "It works well."], "scores": [n / 7, 0.5], "marks": [0, 1]}
        for n in range(12)
    ]
    _, report = command(capsys, lines(tmp_path / "papers.jsonl", rows))
    assert "TagDataLoaders" not in report["code"]


def test_summaries_are_not_taken_for_classes(capsys, data):
    assert main(["check", str(data / "scitldr" / "dev.jsonl")]) == 2
    assert (
        "Seq2SeqDataLoaders.from_table(..., text_col='source', target_col='target')"
        in capsys.readouterr().err
    )
