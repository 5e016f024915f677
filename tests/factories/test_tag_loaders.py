import pandas as pd
import pytest

from blocks import DataError, DataWarning, IndexSplitter, RandomSplitter, TagDataLoaders
from blocks.cli.command import main


@pytest.mark.filterwarnings("ignore::blocks.DataWarning")  # The real file has rare tags.
def test_an_untagged_csv_gets_one_tag_per_word(data):
    folder = data / "movie_slots"
    dls = TagDataLoaders.from_csv(folder, "train.csv", "utterances", "IOB Slot tags", max_len=6, stride=2)
    table = pd.read_csv(folder / "test.csv")
    new = dls.test_dl(table)
    tags = new.decode_preds([x["input_ids"] * 0 for (x,) in new])
    assert tags == [["O"] * len(text.split()) for text in table["utterances"]]


@pytest.mark.parametrize("items", [["b a", "a"], [["b", "a"], ["a"]]])
@pytest.mark.parametrize("columns", [["text", "tags"], [0, 1]])
def test_new_sentences_need_no_table(items, columns):
    dls = TagDataLoaders.from_df(pd.DataFrame([["a b", "O O"]], columns=columns), valid_pct=0)
    assert dls.test_dl(items).one_batch()[0]["input_ids"].tolist() == [[3, 2], [2, 0]]


@pytest.mark.parametrize("order", [["id", "tokens", "pos_tags", "ner_tags"], ["ner_tags", "tokens"]])
def test_words_and_tags_are_found_by_their_columns_names(order):
    table = pd.DataFrame(
        {"id": [7], "tokens": ["Ann sings"], "pos_tags": ["NNP VBZ"], "ner_tags": ["B-PER O"]}
    )
    assert pairs_in(TagDataLoaders.from_df(table[order], valid_pct=0)) == [[("Ann", "B-PER"), ("sings", "O")]]


def test_a_bad_row_of_a_csv_is_named_by_its_line(tmp_path):
    (tmp_path / "labels.csv").write_text("text,tags\na b,O O\n\nc d e,O O\n")
    with pytest.raises(DataError, match="line 4: 3 words, 2 tags"):
        TagDataLoaders.from_csv(tmp_path)


@pytest.fixture
def conll(tmp_path):
    def write(name, count, columns="\tO"):
        (tmp_path / name).write_text("".join(f"{name}{row}{columns}\n\n" for row in range(count)))
        return tmp_path / name

    return write


def test_the_training_file_is_split_and_an_untagged_test_file_is_not(conll):
    dls = TagDataLoaders.from_conll(conll("train", 10), test=conll("test", 3, ""), valid_pct=0.3)
    assert (len(dls.train_ds), len(dls.valid_ds), list(dls.test.indices)) == (7, 3, [10, 11, 12])
    assert len(dls.test.one_batch()) == 1


def test_a_test_share_comes_out_of_the_training_file(conll):
    dls = TagDataLoaders.from_conll(conll("train", 10), conll("dev", 2), test_pct=0.2)
    assert list(dls.valid.indices) == [10, 11]
    assert (len(dls.test.indices), sorted([*dls.train.indices, *dls.test.indices])) == (2, list(range(10)))


def test_conll_files_and_arguments_that_disagree_are_refused(conll):
    train, valid = conll("train", 10), conll("dev", 2)
    for keywords, message in [
        ({"valid_pct": 0.1, "splitter": RandomSplitter()}, "`splitter` and `valid_pct`"),
        ({"test": valid, "test_pct": 0.1}, "test split of its own"),
        ({"valid": conll("bare", 2, "")}, "one column, so no tags"),
        ({"valid": conll("wide", 2, " O NN")}, "has 2 columns and .* has 3"),
        ({"valid": conll("odd", 2, " B-X"), "vocab": ["O"]}, "line 3 of odd: 'B-X'"),
    ]:
        with pytest.raises(DataError, match=message):
            TagDataLoaders.from_conll(train, **keywords)


def test_a_malformed_line_is_refused_or_its_sentence_skipped(tmp_path):
    file = tmp_path / "train.conll"
    file.write_text("a O\nb B-X\n\nc O\nd\ne O\n\nf g O\n\nh O\ni O\n")
    with pytest.raises(DataError, match="(?s)line 5: 'd'.*line 8: 'f g O'.*on_error=\"skip\""):
        TagDataLoaders.from_conll(file)
    with pytest.warns(DataWarning, match="line 5 has 1 column: 'd'"):
        dls = TagDataLoaders.from_conll(file, on_error="skip", splitter=IndexSplitter([]), shuffle=False)
    assert [text for text, _ in dls.decode_batch(dls.one_batch())] == ["a b", "h i"]
    assert len(dls.skipped) == 2


def sentences_of(count, end):
    return "".join(f"Ann\tB-PER\nsang\tO\nsong{number}\tO\n{end}" for number in range(count))


@pytest.mark.parametrize(
    ("content", "keywords"),
    [
        (sentences_of(8, ""), {}),
        (sentences_of(40, ""), {"valid_pct": 0, "max_len": 9, "on_error": "skip"}),
        (sentences_of(8, "") + "\n\n", {}),
        (sentences_of(400, "") + "\n", {"valid_pct": 0}),
        (f"-DOCSTART-\tO\n{sentences_of(8, '')}" * 9, {}),
        (sentences_of(8, ".\tO\n") + "\n", {"valid_pct": 0}),
    ],
    ids=["plain", "cut", "closed", "long", "documents", "stops"],
)
def test_a_conll_file_that_lost_its_blank_lines_is_refused(tmp_path, content, keywords):
    (tmp_path / "train.txt").write_text(content)
    with pytest.raises(DataError, match="no blank line between sentences.*stride"):
        TagDataLoaders.from_conll(tmp_path / "train.txt", **keywords)


def test_a_conll_file_of_one_sentence_needs_no_blank_line(tmp_path):
    train, valid = tmp_path / "train.txt", tmp_path / "valid.txt"
    train.write_text(sentences_of(10, "") + ".\tO\n")
    valid.write_text(sentences_of(9, ""))
    assert TagDataLoaders.from_conll(train).one_batch()[1].shape == (1, 31)
    assert TagDataLoaders.from_conll(train, valid).valid.one_batch()[1].shape == (1, 27)


def test_one_long_text_loads_in_windows_or_as_a_closed_sentence(tmp_path):
    file = tmp_path / "train.txt"
    file.write_text(sentences_of(8, ""))
    assert len(TagDataLoaders.from_conll(file, max_len=6, stride=0, valid_pct=0).train_ds) == 4
    file.write_text(sentences_of(8, "") + "\n")
    assert TagDataLoaders.from_conll(file, valid_pct=0).one_batch()[1].shape == (1, 24)


@pytest.mark.parametrize("name", ["train.conll", "train.txt", "train.tsv"])
def test_the_command_finds_that_blank_lines_were_lost(tmp_path, capsys, name):
    (tmp_path / name).write_text(sentences_of(8, ""))
    assert main(["check", str(tmp_path / name)]) == 1
    assert "no blank line between sentences" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_conll_file_with_a_byte_order_mark_is_recognised_and_read(tmp_path, capsys, encoding):
    file = tmp_path / "train.txt"
    file.write_text(sentences_of(8, "\n"), encoding=encoding, newline="\r\n")
    assert TagDataLoaders.from_conll(file, valid_pct=0).train.items["words"].loc[1] == [
        "Ann",
        "sang",
        "song0",
    ]
    assert main(["check", str(file)]) == 0
    assert "from_conll" in capsys.readouterr().out


def test_a_blank_line_after_every_word_is_refused(conll):
    with pytest.raises(DataError, match="blank line after every word"):
        TagDataLoaders.from_conll(conll("train", 20))


def from_features(tmp_path, *cells, **keywords):
    lines = [f"{at}\tw{at}\t_\tNOUN\t_\tCase=Nom\t0\tdep\t_\t{cell}" for at, cell in enumerate(cells, 1)]
    (tmp_path / "train.conllu").write_text("\n".join(lines))
    dls = TagDataLoaders.from_conll(tmp_path / "train.conllu", token_col=1, valid_pct=0, **keywords)
    return [tag for _, tag in pairs_in(dls)[0]]


@pytest.mark.parametrize("tag_col", [None, -1, 9, "name"])
def test_tags_are_found_among_the_features_of_the_last_column(tmp_path, tag_col):
    cells = "name=B-PER", "SpaceAfter=No|name=I-PER", "Gloss=sings|name=O", "SpaceAfter=No", "_"
    assert from_features(tmp_path, *cells, tag_col=tag_col) == ["B-PER", "I-PER", "O", "O", "O"]


def test_features_that_hold_no_tags_or_several_need_tag_col(tmp_path):
    for cells in (("_", "SpaceAfter=No"), ("_", "_")):
        with pytest.raises(DataError, match="holds no tags.*tag_col=3"):
            from_features(tmp_path, *cells)
    assert from_features(tmp_path, "_", "_", tag_col=5) == ["Case=Nom"] * 2
    nested = "inner=B-LOC|outer=B-ORG", "outer=I-ORG"
    with pytest.raises(DataError, match="'inner', 'outer' each hold tags.*tag_col='inner'"):
        from_features(tmp_path, *nested)
    assert from_features(tmp_path, *nested, tag_col="outer") == ["B-ORG", "I-ORG"]
    with pytest.raises(DataError, match="names no feature.*'inner', 'outer'"):
        from_features(tmp_path, *nested, tag_col="ner")


def test_a_column_given_in_the_place_of_the_file_name_is_not_ignored(tmp_path):
    (tmp_path / "tags.csv").write_text("tags,text\nO,a\n")
    with pytest.raises(DataError, match="'text'.*by keyword"):
        TagDataLoaders.from_csv(tmp_path / "tags.csv", "text", "tags")


def loaders_of(tmp_path, form, words, tags, **options):
    """One sentence, from a file in either form."""
    file = tmp_path / "train.txt"
    options |= {"splitter": IndexSplitter([]), "device": "cpu"}
    if form == "conll":
        file.write_text("\n".join(map("{}\t{}".format, words.split(" "), tags.split())), encoding="utf-8")
        return TagDataLoaders.from_conll(file, **options)
    file.write_text(f"text,tags\n{words},{tags}\n", encoding="utf-8")
    return TagDataLoaders.from_csv(file, **options)


def pairs_in(dls):
    return [pairs for _, pairs in dls.decode_batch(dls.one_batch())]


both_forms = pytest.mark.parametrize("form", ["csv", "conll"])


@both_forms
@pytest.mark.parametrize("tags", ["B-X I-X O", "B_X I_X O", "S-X B-X E-X", "DET NOUN VERB", "2 0 1"])
def test_every_scheme_is_read_from_a_file(tmp_path, form, tags):
    [pairs] = pairs_in(loaders_of(tmp_path, form, "a b c", tags))
    assert [(word, str(tag)) for word, tag in pairs] == list(zip("abc", tags.split(), strict=True))


@pytest.mark.parametrize("tags", [["B-X", "O"], [1, 0]])
def test_lists_that_pandas_saved_in_cells_are_read(tmp_path, tags):
    pd.DataFrame({"words": [["it's", ","]], "tags": [tags]}).to_csv(tmp_path / "labels.csv", index=False)
    assert pairs_in(TagDataLoaders.from_csv(tmp_path, valid_pct=0)) == [[("it's", tags[0]), (",", tags[1])]]


@both_forms
def test_an_i_tag_with_no_b_is_kept_with_one_warning(tmp_path, form):
    with pytest.warns(DataWarning, match="no B tag") as caught:
        dls = loaders_of(tmp_path, form, "a b c", "I-X O I-Y")
    assert (len(caught), pairs_in(dls)) == (1, [[("a", "I-X"), ("b", "O"), ("c", "I-Y")]])


@both_forms
def test_a_word_that_the_tokenizer_drops_shifts_no_tag(tmp_path, form, hub):
    bert = hub("google-bert/bert-base-cased")
    dls = loaders_of(tmp_path, form, "see \u200b Paris", "O B-X B-LOC", tokenizer=bert)
    assert pairs_in(dls) == [[("see", "O"), ("[UNK]", "B-X"), ("Paris", "B-LOC")]]


@both_forms
def test_a_long_sentence_is_cut_aloud_or_split_into_windows(tmp_path, form):
    with pytest.warns(DataWarning, match="loses 2 words"):
        cut = loaders_of(tmp_path, form, "a b c d", "W X Y Z", max_len=2)
    whole = loaders_of(tmp_path, form, "a b c d", "W X Y Z", max_len=2, stride=0, shuffle=False)
    assert pairs_in(cut) == [[("a", "W"), ("b", "X")]]
    assert pairs_in(whole) == [[("a", "W"), ("b", "X")], [("c", "Y"), ("d", "Z")]]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("-DOCSTART- -X- O\n\n# id = 1\na  DT X\n# SYM Y", {}),
        (
            "# text = a#\n1-2\ta#" + "\t_" * 8 + "\n1\ta\ta\tX" + "\t_" * 6 + "\n2\t#\t#\tY" + "\t_" * 6,
            {"token_col": 1, "tag_col": 3},
        ),
    ],
)
def test_only_the_tokens_of_a_conll_file_reach_the_batch(tmp_path, content, columns):
    (tmp_path / "train.conll").write_text(content)
    dls = TagDataLoaders.from_conll(tmp_path / "train.conll", valid_pct=0, **columns)
    assert pairs_in(dls) == [[("a", "X"), ("#", "Y")]]


def test_a_missing_sentence_is_named_by_its_line(tmp_path):
    with pytest.raises(DataError, match="line 2: the text is missing"):
        loaders_of(tmp_path, "csv", "", "O")


def test_a_test_file_that_withholds_its_tags_is_untagged(conll):
    dls = TagDataLoaders.from_conll(conll("train", 10), test=conll("test", 3, "\t_"))
    assert (dls.vocab, len(dls.test.one_batch())) == (["O"], 1)
