import pytest

from tests.reports import cases, command, run_code

pytestmark = pytest.mark.filterwarnings("ignore::blocks.DataWarning")

SENTENCES = [
    [(name, "B-PER"), ("said", "O"), (word, "O")]
    for name in ("Ann", "Bo", "Cy")
    for word in ("NA", "null", "no", "yes")
]


def save(file, header, row):
    """`row(sentence's number, word's number, word, tag)` gives a line."""
    lines = [
        row(number, place, *pair) for number, own in enumerate(SENTENCES) for place, pair in enumerate(own)
    ]
    file.write_text("\n".join([header, *lines]).strip() + "\n")
    return file


def decoded(dls):
    return sorted(
        sample[1] for dl in (dls.train, dls.valid) for batch in dl for sample in dls.decode_batch(batch)
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("sentence_id,words,labels", lambda n, at, word, tag: f"{n},{word},{tag}"),
        (
            "Sentence #,Word,POS,Tag",
            lambda n, at, word, tag: f"{'' if at else f'Sentence: {n}'},{word},X{at},{tag}",
        ),
        ("doc;sent;token;ner", lambda n, at, word, tag: f"d{n // 3};{n % 3};{word};{tag}"),
        ("id\tw\tt", lambda n, at, word, tag: f"{n}\t{word}\t{tag}" + "\n\t\t" * (at == 2)),
        ("word,tag", lambda n, at, word, tag: f"{word},{tag}" + "\n," * (at == 2)),
        ("w;t", lambda n, at, word, tag: f"{word};{tag}" + "\n" * (at == 2)),
    ],
    ids=[
        "plain",
        "ids on first words only",
        "ids that start again",
        "tabs and blank rows",
        "rows of blank cells",
        "empty lines",
    ],
)
def test_a_table_of_words_is_checked_and_loaded_as_sentences(tmp_path, capsys, header, row):
    status, report = command(capsys, save(tmp_path / "words.csv", header, row))
    assert (status, sum(report["splits"].values())) == (0, len(SENTENCES))
    assert decoded(run_code(report)["dls"]) == sorted(SENTENCES)


def test_a_faulty_word_is_named_by_its_line(tmp_path, capsys):
    file = save(
        tmp_path / "words.csv",
        "id,word,tag",
        lambda n, at, word, tag: f"{n},{word},{tag * ((n, at) != (2, 1))}",
    )
    status, report = command(capsys, file)
    assert (status, cases(report, "fault", "blank among their tags")[:7]) == (1, "line 9,")
    assert len(run_code(report)["dls"].skipped) == 1


def test_splits_come_from_a_column_and_from_an_untagged_file(tmp_path, capsys):
    split = ["train"] * 9 + ["valid"] * 3
    save(tmp_path / "train.csv", "id,word,tag,split", lambda n, at, word, tag: f"{n},{word},{tag},{split[n]}")
    save(tmp_path / "test.csv", "id,word", lambda n, at, word, tag: f"{n},{word}s")
    report = command(capsys, tmp_path)[1]
    names = run_code(report)
    assert report["splits"] == {"train": 9, "valid": 3, "test": 12}
    assert (len(names["dls"].valid_ds), len(names["test"].dataset)) == (3, 12)


def test_options_name_columns_that_say_nothing(tmp_path, capsys):
    file = save(tmp_path / "words.csv", "a,b,c", lambda n, at, word, tag: f"{n},{word},{'NVN'[at]}")
    assert "table of features" in command(capsys, file)[1]["title"]
    report = command(capsys, file, "--sentence-col", "a", "--text-col", "b", "--label-col", "c")[1]
    assert run_code(report)["dls"].vocab == ["N", "V"]


def test_the_printed_code_names_the_ids_and_says_that_a_pretrained_model_needs_its_tokenizer(
    tmp_path, capsys
):
    file = save(tmp_path / "words.csv", "id,word,tag", lambda n, at, word, tag: f"{n},{word},{tag}")
    code = command(capsys, file)[1]["code"]
    assert 'sentence_col="id"' in code
    assert "# For a pretrained model add tokenizer=" in code
