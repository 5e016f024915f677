import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks.core.errors import DataError
from blocks.formats.conll import read_conll

WORDS = [["Ada", "is", "#", "1"], ["#win", "3-4", "today"]]
TAGS = [["B-PER", "O", "O", "O"], ["O", "O", "B-DAY"]]
CLEAN = "Ada\tB-PER\nis\tO\n#\tO\n1\tO\n\n#win\tO\n3-4\tO\ntoday\tB-DAY\n\n"
CONLLU = """# sent_id = 1
# text = Vamos al mar
1\tVamos\tir\tVERB\t_\t_\t0\troot\t_\t_
2-3\tal\t_\t_\t_\t_\t_\t_\t_\t_
2\ta\ta\tADP\t_\t_\t4\tcase\t_\t_
3\tel\tel\tDET\t_\t_\t4\tdet\t_\t_
3.1\tir\tir\tVERB\t_\t_\t_\t_\t_\t_
4\t10 000\tmar\tNUM\t_\t_\t1\tobl\t_\t_
"""


@pytest.fixture
def read(tmp_path):
    def reading(content, **options):
        file = tmp_path / "train.conll"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_conll(file, **options)

    return reading


@pytest.mark.parametrize("separator", ["\t", " ", "   ", " \t"])
@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text,
        lambda text: text.rstrip(),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n\n", "\n\t\n \n\n"),
        lambda text: text.replace("\n", " \t\n"),
        lambda text: "-DOCSTART- -X- -X- O\n\n" + text.replace("\n\n", "\n\n-DOCSTART-\tO\n"),
        lambda text: "# newdoc\n# text = Ada is\n" + text.replace("\n\n", "\n\n# id 7\tdomain=en\n#note\n"),
        lambda text: text.replace("is", "# checked once more\nis"),
    ],
)
def test_every_sentence_and_token_is_read(read, respell, separator):
    sentences = read(respell(CLEAN.replace("\t", separator)))
    assert (sentences.words, sentences.tags) == (WORDS, TAGS)


def test_sentences_know_their_lines(read):
    assert read("# newdoc\n" + CLEAN).lines == [2, 7]


def test_a_hash_with_a_tag_of_its_own_is_a_token_and_a_comment_as_wide_is_not(read):
    sentences = read("# id = O\n#tag x y HT\n# x y #\nten x y CD\n")
    assert (sentences.words, sentences.tags) == ([["#tag", "#", "ten"]], [["HT", "#", "CD"]])


def test_conllu_ranges_and_empty_nodes_are_passed_over(read):
    sentences = read(CONLLU, token_col=1, tag_col=3)
    assert sentences.words == [["Vamos", "a", "el", "10 000"]]
    assert sentences.tags == [["VERB", "ADP", "DET", "NUM"]]


def test_unicode_spaces_and_line_separators_are_tokens(read):
    assert read("\xa0 O\n\u3000 O\n\u2028 O\n").words == [["\xa0", "\u3000", "\u2028"]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CONLLU, {}, "token_col=1"),
        ("a\tO\nb\nc\tO\n#d\ne\tO\n", {}, "except on 2 lines.\n  line 2: 'b'\n  line 4: '#d'"),
        (CLEAN, {"tag_col": 2}, "tag_col=2, but .* has 2 columns"),
        (CLEAN, {"tag_col": "ner"}, "position of a column"),
        (CLEAN, {"token_col": 1}, "same column"),
        (CLEAN, {"encoding": "latin-99"}, "`encoding` must be"),
        ("café\tO\n".encode("cp1252"), {}, 'encoding="cp1252"'),
        (CLEAN.encode("utf-16-le"), {}, 'encoding="utf-16-le"'),
        ("\n\n", {}, "no sentences"),
    ],
)
def test_a_fault_is_named(read, content, options, message):
    with pytest.raises(DataError, match=message):
        read(content, **options)


def test_another_encoding_is_read_on_request(read):
    assert read("café\tO\n".encode("cp1252"), encoding="cp1252").words == [["café"]]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DataError, match=r"absent\.conll cannot be read"):
        read_conll(tmp_path / "absent.conll")


TOKEN = st.tuples(
    st.text("ab#=-.14é\xa0\"'", min_size=1, max_size=3), st.sampled_from(["O", "B-X", "I_X", "NN"])
)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(st.lists(TOKEN, min_size=1, max_size=4), min_size=1, max_size=4), st.sampled_from(" \t"))
def test_written_sentences_come_back(tmp_path_factory, written, separator):
    file = tmp_path_factory.getbasetemp() / "written.conll"
    file.write_text("\n\n".join("\n".join(map(separator.join, rows)) for rows in written), encoding="utf-8")
    read = read_conll(file)
    assert [list(zip(*each, strict=True)) for each in zip(read.words, read.tags, strict=True)] == written


@pytest.mark.parametrize("quote", ['""', '\\"'])
@pytest.mark.parametrize("mark", ["\t", " "])
def test_quotes_around_every_field_are_no_part_of_it(tmp_path, mark, quote):
    (tmp_path / "a.txt").write_text(f'"Ann"{mark}"B-PER"\n"{quote}"{mark}"O"\n')
    sentences = read_conll(tmp_path / "a.txt")
    assert (sentences.words, sentences.tags) == ([["Ann", '"']], [["B-PER", "O"]])


def test_a_quoted_file_may_have_bare_numbers_and_rows_of_empty_fields(read):
    sentences = read('"in"\t"O"\n1990\t"B-DATE"\n""\t""\n"Ann"\t"B-PER"\n')
    assert (sentences.words, sentences.tags) == ([["in", "1990"], ["Ann"]], [["O", "B-DATE"], ["B-PER"]])


@pytest.mark.parametrize(
    "last", [("checked", "checked"), ("O", "O"), ("B-LOC", "O"), ("_", "_"), ("NNP", "VBZ")]
)
def test_entities_before_the_last_column_need_tag_col(read, last):
    content = f"Ann B-PER {last[0]}\nsings O {last[1]}\n"
    with pytest.raises(DataError, match="tag_col=1, or tag_col=2"):
        read(content)
    assert read(content, tag_col=1).tags == [["B-PER", "O"]]
    assert read(content, tag_col=2).tags == read(content, tag_col=-1).tags == [list(last)]


@pytest.mark.parametrize("before", [("NNP B-NP", "VBZ B-VP"), ("O", "O"), ("B-PER", "O"), ("_", "_")])
def test_phrases_or_an_idle_column_do_not_rival_the_last(read, before):
    assert read(f"Ann {before[0]} B-PER\nsings {before[1]} O\n").tags == [["B-PER", "O"]]


@pytest.mark.parametrize("header", ["word\ttag", "Token NER_tags", '"words"\t"labels"'])
def test_a_line_of_column_names_is_no_word(read, header):
    sentences = read(f"{header}\n{CLEAN}" * 2)
    assert (sentences.words, sentences.tags) == (WORDS * 2, TAGS * 2)
