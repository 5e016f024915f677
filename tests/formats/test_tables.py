import csv
import io
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from blocks import DataError, DataWarning, ImageDataLoaders, TabularDataLoaders, TextDataLoaders
from blocks.formats.csv import find_column, locate_csv, read_csv

CLEAN = "name,label\n005,cat\n006,NA\n007,café\n"
ROWS = [["005", "cat"], ["006", "NA"], ["007", "café"]]


@pytest.fixture
def read(tmp_path):
    def read(text, saved_as="utf-8", **options):
        file = tmp_path / "table.csv"
        file.write_bytes(text.encode(saved_as))
        return read_csv(file, **options)

    return read


def cells(frame):
    return frame.to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", ", ", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n,\n", "\n  \n", ",\n", ",,\r\n")),
        "\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        '"name", "label"\n"005" , "cat" \n"006","NA"\n"007","café"\n',
        "name,label,,\n005,cat\n006,NA\n007,café\n",
        "name,label\n005,cat,\n006,NA,,\n007,café\n",
        ",name,label\n,005,cat\n,006,NA\n,007,café\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(read, text):
    frame = read(text)
    assert (list(frame.columns), cells(frame)) == (["name", "label"], ROWS)


def test_the_index_is_the_line_on_which_each_row_starts(read, tmp_path):
    frame = read('\ntext,label\n"one\n\ntwo",a\n\nthree,b\n,\nfour,a\n')
    assert frame["text"].to_dict() == {3: "one\n\ntwo", 7: "three", 9: "four"}
    assert frame.attrs["origin"].file == str(tmp_path / "table.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-32"])
def test_another_encoding_is_named_and_then_read(read, encoding):
    with pytest.raises(DataError, match="encoding="):
        read(CLEAN, encoding)
    assert cells(read(CLEAN, encoding, encoding=encoding)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("options", [{}, {"encoding": "cp1252"}])
def test_a_byte_order_mark_states_the_encoding(read, encoding, options):
    assert cells(read("\ufeff" + CLEAN.replace("\n", "\r\n"), encoding, **options)) == ROWS


@pytest.mark.parametrize("title", ["Pets\n", "Pets,\n", "Pets\nExported today\n\n", "Pets,\n,\n"])
def test_a_title_above_plain_names_is_passed_over(read, title):
    frame = read(title + CLEAN)
    assert (cells(frame), frame.index[0]) == (ROWS, title.count("\n") + 2)


@pytest.mark.parametrize("title", ["My data", "My data,", "Made by,me"])
def test_a_title_above_the_wanted_names_is_passed_over(read, title):
    frame = read(f"{title}\nSatz,Art\n{REVIEWS}", wanted=["Satz", "Art"])
    assert (list(frame.columns), len(frame)) == (["Satz", "Art"], 30)


def test_a_title_as_wide_as_the_table_is_refused_with_the_header_that_passes_over_it(read):
    with pytest.raises(DataError, match=r"(?s)title.*pass header=1\."):
        read("Pets, by hand\n" + CLEAN)
    assert cells(read("Pets, by hand\n" + CLEAN, header=1)) == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "a.png,cat\nb.png,dog\nc.png,bird\n",
        "a.png,\nb.png,dog\nc.png,bird\n",
        "17,cat\n18,dog\n19,bird\n",
        "Fine,pos\nAwful,neg\nGood,pos\n",
        "Ann sings,B-PER O\nIt rains,O O\nRome,B-LOC\n",
        "first,cat dog\nsecond,dog\nthird,cat\n",
        "?,1.5,x\n2,2.5,y\n3,3.5,z\n",
        "a.png,image\nb.png,text\nc.png,image\n",
    ],
)
def test_a_file_without_a_header_keeps_its_first_row(read, text):
    frame = read(text)
    assert cells(frame) == [line.split(",") for line in text.splitlines()]
    assert list(frame.columns) == list(range(frame.shape[1]))


@pytest.mark.parametrize(
    "text",
    [
        "foto,tier\na.png,cat\nb.png,dog\n",
        "utterance,intent\nplay it,music\nstop,halt\n",
        "How old are you now?,city\n31,Rome\n45,Oslo\n",
        "country,2019,2020\nPeru,4.5,5\nChad,6.5,7\n",
        "0,1\na.png,cat\nb.png,dog\n",
        "name,cat,dog\na,0,1\nb,1,1\n",
    ],
)
def test_a_header_is_recognised(read, text):
    frame = read(text)
    assert (list(frame.columns), len(frame)) == (text.splitlines()[0].split(","), 2)


def test_a_first_row_that_could_be_either_asks(read):
    text = "Where has my card gone?,lost\nTop up failed,top\n"
    with pytest.raises(DataError, match=r"header=0.*header=None"):
        read(text)
    assert (len(read(text, header=None)), len(read(text, header=0))) == (2, 1)


@pytest.mark.parametrize(
    "texts",
    [
        ['"Hello', "plain", "last"],
        ['"Hello', "plain", '"Bye'],
        ['"Hello', "plain", 'about 5"'],
        ['"Hello" she said', "plain", "last"],
    ],
)
@pytest.mark.parametrize("mark", [",", "\t"])
def test_stray_quotes_never_swallow_rows_or_vanish(read, texts, mark):
    text = f"text{mark}label\n" + "".join(f"{each}{mark}pos\n" for each in texts)
    with pytest.raises(DataError, match=r"(?s)line 2.*quoting=3"):
        read(text)
    assert list(read(text, quoting=csv.QUOTE_NONE)["text"]) == texts


def test_real_line_breaks_and_inner_quotes_are_kept(read):
    frame = read('text,label\n"Hello, you\nthere",a\na 5" nail,b\n"say ""hi""",a\n')
    assert list(frame["text"]) == ["Hello, you\nthere", 'a 5" nail', 'say "hi"']


RAGGED = "text,label,set\nfine,a,train\nwell, well,b,valid\ngood,b,train\nalone\nbad,a,valid\n,,,x\nso so,a,train\n"


def texts_from(tmp_path, text, **options):
    (tmp_path / "t.csv").write_text(text)
    return TextDataLoaders.from_csv(tmp_path / "t.csv", **options)


@pytest.mark.parametrize("text", [RAGGED, RAGGED.replace("set\n", "set,\n")])
def test_ragged_rows_are_refused_together(tmp_path, text):
    with pytest.raises(DataError, match=r"(?s)3 rows.*line 3: 4 cells, not 3.*line 5: 1 cell.*line 7.*skip"):
        texts_from(tmp_path, text)


def test_ragged_rows_are_skipped_and_listed_on_request(tmp_path):
    with pytest.warns(DataWarning, match="Skipped 3"):
        dls = texts_from(tmp_path, RAGGED, valid_col="set", on_error="skip", shuffle=False)
    assert [(each.index, each.item) for each in dls.skipped] == [(1, "line 3"), (3, "line 5"), (5, "line 7")]
    assert dls.decode_batch(dls.one_batch()) == [("fine", "a"), ("good", "b"), ("so so", "a")]
    assert (list(dls.valid.indices), list(dls.valid_ds.items["text"])) == ([4], ["bad"])
    with pytest.raises(DataError, match="line 3: 4 cells"):
        dls.test_dl(tmp_path / "t.csv")


def test_a_file_that_is_mostly_ragged_is_refused_even_when_skipping(tmp_path):
    with pytest.raises(DataError, match=r"(?s)2 rows.*delimiter="):
        texts_from(tmp_path, "text,label\na,b,c\nd,e,f,g\nh,i\n", on_error="skip")


@pytest.mark.parametrize(
    "text",
    [
        "apple,fruit\ncarrot,vegetable\nsalmon,fish\n",
        "great,positive\nbad film,negative\nawful,negative\n",
        "red,small,yes\nblue,big,no\ngreen,big,no\n",
        "help,rare\n" + "top up,card\n" * 10 + "thanks,bye\n",
    ],
)
def test_a_first_row_of_single_words_is_never_lost_as_names(read, text):
    with pytest.raises(DataError, match=r"header=0.*header=None"):
        read(text)
    assert cells(read(text, header=None)) == [line.split(",") for line in text.splitlines()]


def test_unusual_names_stand_out_above_ids(read):
    frame = read("Satz,Thema\n" + "".join(f"s{n},{'ab'[n % 2]}\n" for n in range(10)))
    assert (list(frame.columns), len(frame)) == (["Satz", "Thema"], 10)


def test_a_file_of_new_rows_has_names_if_the_training_file_had(tmp_path):
    dls = texts_from(tmp_path, "Satz,Thema\ngut,a\nfein,b\n", text_col="Satz", valid_pct=0)
    (tmp_path / "new.csv").write_text("Satz\nfein\n")
    assert [dls.decode_batch(batch) for batch in dls.test_dl(tmp_path / "new.csv")] == [[("fein",)]]


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("a.png;cat,dog\nb.png;dog,cat\n", ["b.png", "dog,cat"]),
        ("name;price, net\na;1,5\nb;2,5\n", ["b", "2,5"]),
        ("last, first;label\nSmith, Al;a\nJones, Bo;b\n", ["Jones, Bo", "b"]),
        ('"a,b";"c,d"\n"e,f";"c,d"\n', ["e,f", "c,d"]),
        ("a.png|cat,dog\nb.png|dog,cat\n", ["b.png", "dog,cat"]),
    ],
)
def test_a_tiny_file_with_a_comma_in_every_row_is_split_at_its_own_separator(read, text, last):
    assert cells(read(text))[-1] == last


def test_a_file_that_two_separators_fit_alike_asks(read):
    text = "good, fine;pos\nbad, sad;neg\nok, so;pos\n"
    with pytest.raises(DataError, match="delimiter=',' or delimiter=';'"):
        read(text)
    assert cells(read(text, delimiter=";"))[0] == ["good, fine", "pos"]


@pytest.mark.parametrize(
    "text",
    [
        "Oslo;May 3, 2020\nRome;June 9, 2021\n",
        "12, High Street;a\n7, Low Road;b\n",
        "4,5;so, so;odd\n1,5;good, dry\n2,5;bad, wet\n3,5;fine, dry\n",
        "text;label\n" + "well, fine;a\n" * 6 + "so; so, then;b\n" * 2,
    ],
)
def test_a_small_file_of_semicolons_is_never_cut_at_its_commas(read, text):
    with suppress(DataError):
        assert not any(";" in cell for row in cells(read(text, header=None)) for cell in row)


def test_new_rows_without_the_header_that_names_replaced_keep_their_first(tmp_path):
    (tmp_path / "t.csv").write_text("Höhe,Art\n" + rows_of("{}.5,{}"))
    (tmp_path / "new.csv").write_text(rows_of("{}.5,{}", count=3))
    dls = TabularDataLoaders.from_csv(tmp_path / "t.csv", names=["x", "y"], y_names="y")
    assert [len(dls.test_dl(tmp_path / name).one_batch()[1]) for name in ("t.csv", "new.csv")] == [30, 3]


def test_a_header_above_new_rows_is_no_row_though_the_training_file_had_none(tmp_path):
    dls = texts_from(tmp_path, REVIEWS)
    for header in ("", "text,label\n"):
        (tmp_path / "new.csv").write_text(f"{header}this is review,pos\nmany of this,neg\n")
        assert dls.decode_batch(dls.test_dl(tmp_path / "new.csv").one_batch()) == [
            ("this is review",),
            ("many of this",),
        ]


def test_other_separators_inside_cells_do_not_split_them(read):
    assert cells(read("a.png,cat;dog\nb.png,dog;bird\n")) == [["a.png", "cat;dog"], ["b.png", "dog;bird"]]
    assert cells(read("a.png;1,5\nb.png;2,5\n")) == [["a.png", "1,5"], ["b.png", "2,5"]]
    assert cells(read("text\none; two\nthree\nfour\n")) == [["one; two"], ["three"], ["four"]]


def test_decimal_commas_are_respelt_on_request(read):
    frame = read("name;price\na, b;1.234,5\n005;-0,25\n", decimal=",")
    assert cells(frame) == [["a, b", "1234.5"], ["005", "-0.25"]]


def test_a_cell_may_be_a_whole_document(read):
    limit = csv.field_size_limit()
    assert len(read("text,label\n" + "x" * 200_000 + ",a\n")["text"].iloc[0]) == 200_000
    assert csv.field_size_limit() == limit


def test_rows_pair_with_their_lines_across_chunks(read, monkeypatch):
    monkeypatch.setattr("blocks.formats.csv.rows._CELLS_PER_CHUNK", 4)
    frame = read("name,label,\n" + "\n" * 5 + "".join(f"{line},a\n" for line in range(7, 20)))
    assert list(frame.index) == [int(name) for name in frame["name"]] == list(range(7, 20))


@pytest.mark.parametrize("again", ["name,label", "\ufeffname,label", '\ufeff"name","label"', "NAME, Label"])
def test_a_header_that_comes_again_is_no_row(read, again):
    frame = read(f"{CLEAN}{again}\n008,cat\n")
    assert (cells(frame), list(frame.index)) == ([*ROWS, ["008", "cat"]], [2, 3, 4, 6])


@pytest.mark.parametrize("text", ["0,1\n1,1\n0,1\n", "a,b\na,a\nA,B\nb,b\n"])
def test_a_row_whose_values_happen_to_be_the_names_is_kept(read, text):
    assert len(read(text, header=0)) == text.count("\n") - 1


@pytest.mark.parametrize("padding", ["", " "])
@pytest.mark.parametrize(
    "text", ["    return x\n", "\tone\n  two  \n", " a ", 'say "hi" , ok', '"  \n, b', "end "]
)
def test_a_quoted_text_is_kept_to_the_letter(tmp_path, read, text, padding):
    quoted = text.replace('"', '""')
    frame = read(f'text,label\n{padding}"{quoted}"{padding},{padding}a{padding}\n bare ,"b "\n')
    assert cells(frame) == [[text, "a"], ["bare", "b "]]
    dls = TextDataLoaders.from_csv(tmp_path / "table.csv", valid_pct=0)
    assert (list(dls.vocab), text in list(dls.train_ds.items["text"])) == (["a", "b"], True)


def test_a_wide_table_is_read(read):
    rows = [[f"s{row}", *(str(row * place % 7) for place in range(3000))] for row in range(40)]
    frame = read("\n".join(map(",".join, [["cell", *(f"g{place}" for place in range(3000))], *rows])))
    assert (frame.columns[-1], cells(frame)) == ("g2999", rows)


@pytest.mark.parametrize("piece", ["a", "7", "word ", "O ", "1.", '""'])
def test_a_file_of_one_long_line_gets_an_answer(read, piece):
    with suppress(DataError):
        assert read(piece * (1_000_000 // len(piece))).shape == (1, 1)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no rows"),
        ("name,label\n", {}, "no rows"),
        ("\n\ufeff", {}, "no rows"),
        (CLEAN + "x,y\n" * 2000 + "\0", {}, "zero bytes"),
        ("1," * 100_000 + "1", {}, "100,001 cells.*100,000 columns"),
        (CLEAN, {"header": 9}, "no rows from header=9"),
        (CLEAN + "label,name\ncat,008\n", {}, "in another order on line 5"),
        ("name,name\n1,2\n", {}, "more than one column named 'name'"),
        (CLEAN, {"header": True}, "`header`"),
        (CLEAN, {"delimiter": "\\t"}, "one character"),
        (CLEAN, {"encoding": "utf-9"}, "`encoding`"),
        (CLEAN, {"names": ["one"]}, "2 different names"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_their_cause(read, text, options, message):
    with pytest.raises(DataError, match=message):
        read(text, **options)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.lists(st.lists(st.text('ab,;"\n é', max_size=6), min_size=2, max_size=2), min_size=1, max_size=4),
    mark=st.sampled_from(",;\t"),
)
def test_what_a_csv_writer_writes_is_read_back(tmp_path_factory, rows, mark):
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=mark).writerows([["id", "text", "label"], *rows])
    file = tmp_path_factory.getbasetemp() / "written.csv"
    file.write_bytes(text.getvalue().encode())
    kept = [
        [cell if cell.strip() and {mark, '"', "\n"} & {*cell} else cell.strip() for cell in row]
        for row in rows
    ]
    assert cells(read_csv(file, quoting=csv.QUOTE_ALL)) == kept


def test_a_column_is_found_by_name_in_any_case_or_by_position():
    frame = pd.DataFrame(columns=["File name", "Label"])
    found = [find_column(frame, key, "col") for key in ("Label", "label", "file_name", 0, -1)]
    assert found == ["Label", "Label", "File name", "File name", "Label"]


@pytest.mark.parametrize("key", ["lable", 2])
def test_an_unknown_column_lists_those_there_are(key):
    with pytest.raises(DataError, match=r"label_col=.*'name', 'label'"):
        find_column(pd.DataFrame(columns=["name", "label"]), key, "label_col")


def test_the_path_may_be_the_folder_or_the_file(tmp_path):
    file = tmp_path / "train.csv"
    file.write_text("a\n")
    assert locate_csv(tmp_path, "train.csv") == locate_csv(str(file), "labels.csv") == (tmp_path, file)
    with pytest.raises(DataError, match=r"labels\.csv.*are 'train\.csv'"):
        locate_csv(tmp_path, "labels.csv")


@pytest.mark.parametrize("name", ["banking77/train.csv", "titanic/titanic.csv", "movie_slots/test.csv"])
def test_real_files_read_as_the_csv_module_reads_them(data, name):
    with (data / name).open(encoding="utf-8") as file:
        header, *rows = ([cell.strip() for cell in row] for row in csv.reader(file))
    frame = read_csv(data / name, keep_spaces=False)
    assert (list(frame.columns), cells(frame)) == (header, rows)


@pytest.mark.parametrize("first", ["good film,pos", "wow!,pos"])
def test_a_short_text_in_the_first_row_is_not_lost_as_a_name(read, first):
    with pytest.raises(DataError, match="header=None"):
        read(f"{first}\nbad film,neg\nok,neutral\n")


@pytest.mark.parametrize(
    "text",
    [
        "review text,mood\ngood film,pos\nbad film,neg\n",
        "Customer Message,Issue Type\nmy card has not come in the post,card\nhow do I top up from abroad,top_up\n",
    ],
)
def test_names_of_two_words_are_names(read, text):
    assert len(read(text)) == 2


@pytest.mark.parametrize(
    "text", ["a,b,y\na,u,y\nb,v,n\n", "2019,2020,y\n3,4,b\n5,6,a\n", "c,x,y\nc,1,y\nb,2,n\n"]
)
def test_a_first_row_with_the_wanted_names_is_the_header(read, text):
    frame = read(text, wanted=(None, ["Y"], 0))
    assert (list(frame.columns), len(frame)) == (text.split()[0].split(","), 2)


def test_a_first_row_of_lists_is_data(read):
    assert cells(read("['a'],[1]\n['b'],[0]\n")) == [["['a']", "[1]"], ["['b']", "[0]"]]


def test_the_usual_names_are_a_header_even_if_one_comes_again(read):
    assert cells(read("text,label\ntext,a\nmore,b\n")) == [["text", "a"], ["more", "b"]]


def rows_of(pattern, labels=("pos", "neg"), count=30):
    return "".join(pattern.format(n, labels[n % 2]) + "\n" for n in range(1, count + 1))


REVIEWS = rows_of("this is review {} of many,{}")


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{first}\n{REVIEWS}"
            for first in (
                "Not bad,neutral",
                "Meh,neutral",
                "please look at my code,review",
                "please look at my code,class",
                "Why,question",
                "good review,neutral",
                "Hello,out_of_scope",
                "message,pos",
                "Nachricht,pos",
            )
        ),
        "还可以吧,中性\n" + rows_of("这个电影很好{},{}", "好差"),
        "Not bad,unknown\n" + rows_of("this is review {},{}", "01"),
        "400,410,420,species\n" + rows_of("1.5,2.{},0.1,{}"),
        "400,410,420,Art\n" + rows_of("7,{},3,{}"),
        "0,1,2,pos\n" + rows_of("0.5,1.{},2.5,{}"),
        "1,2\n1.5,2.5\n3.5,0.5\n",
        "question,faq\n" + rows_of("this is review {},{}", count=600) + "how do I pay,faq\n",
    ],
    ids=lambda text: text.split("\n")[0],
)
def test_a_first_row_is_asked_about_where_evidence_conflicts_or_is_absent(read, text):
    with pytest.raises(DataError, match=r"header=0.*header=None"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "p0,fox\n" + rows_of("p{},{}"),
        "p0,pos fox\n" + rows_of("p{},{}"),
        "a.png,fox_terrier\n" + rows_of("p{}.png,{}"),
        "0a1b2c3d4e,fox\nff00e1d2c3,cat\n9e8d7c6b5a,dog\n",
        "Hello,greet\n" + rows_of("book flight {},{}", count=600) + "Hi,greet\n",
    ],
    ids=lambda text: text.split("\n")[0],
)
def test_a_rare_label_does_not_cost_the_first_row(read, text):
    assert cells(read(text)) == [line.split(",") for line in text.splitlines()]


def test_a_first_row_that_names_an_image_is_data(tmp_path):
    (tmp_path / "pets").mkdir()
    for name in ("cover", "p1", "p2"):
        Image.new("RGB", (4, 4)).save(tmp_path / "pets" / f"{name}.png")
    (tmp_path / "labels.csv").write_text("cover,fox\np1,cat\np2,dog\n")
    dls = ImageDataLoaders.from_csv(tmp_path, folder="pets", suff=".png", size=4, valid_pct=0)
    assert list(dls.vocab) == ["cat", "dog", "fox"]


@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize(
    ("names", "row"),
    [
        ("comment_text,toxic", "you are number {},{}"),
        ("tweet,airline_sentiment", "flight {} was late,{}"),
        ("Category,Resume", "{1},worked {0} years"),
        ("v1,v2", "{1},call me at {0}"),
        ("OriginalTweet,Stimmung", "day {} at home,{}"),
        ("Product Info,Preis", "a box of {0},{0}.5"),
        ("文本,标签", "这个电影很好{},{}"),
        ("id_code,diagnosis", "000c1434d8d{},{}"),
        ("class,cap-shape,odor", "{1},{1},{1}"),
        ("Unnamed: 0,Satz,Art", "{0},das ist {0},{1}"),
    ],
)
def test_the_headers_of_public_files_need_no_option(read, names, row, count):
    frame = read(f"{names}\n{rows_of(row, count=count)}")
    assert (list(frame.columns), len(frame)) == (names.split(","), count)


def test_a_name_that_is_also_one_of_many_words_is_not_taken_for_a_label(read):
    words = "".join(f"{first}{second},n\n" for first in "abcdef" for second in "ghijkl")
    with pytest.raises(DataError, match="header=0"):
        read(f"Wort,Art\n{words}Wort,n\n")


def test_a_last_column_without_a_name_may_hold_notes(read):
    frame = read("text,label,\na b,x,\nc d,y,check\ne,x,\n")
    assert list(frame.columns) == ["text", "label", "Unnamed: 2"]
    assert cells(frame) == [["a b", "x", ""], ["c d", "y", "check"], ["e", "x", ""]]


@pytest.mark.parametrize("row", ["pos,well, it was fine", "pos,well, it was fine,", "pos,so,so"])
def test_a_bare_comma_in_a_last_column_of_texts_is_refused_or_skipped(tmp_path, row):
    text = f"label,text,\n{row}\n" + rows_of("{1},review number {0},")
    with pytest.raises(DataError, match=r"(?s)1 row.*line 2: .*double quotes.*skip"):
        texts_from(tmp_path, text)
    with pytest.warns(DataWarning, match="Skipped 1"):
        assert len(texts_from(tmp_path, text, on_error="skip", valid_pct=0).train_ds) == 30


def test_a_note_beside_labels_of_two_words_is_no_cut_text(read):
    frame = read("text,label,\nfine,is good,check\n" + rows_of("text {},{},", ("is good", "is bad")))
    assert (cells(frame)[0], frame.attrs["origin"].ragged) == (["fine", "is good", "check"], {})


@pytest.mark.parametrize("row", ["well, well,pos,", "well, well,pos", "well, well,rare"])
def test_a_bare_comma_in_a_text_is_not_taken_for_a_note(tmp_path, row):
    with pytest.raises(DataError, match=r"(?s)1 row.*line 2: .*well.*double quotes"):
        texts_from(tmp_path, f"text,label,\n{row}\n" + rows_of("text {},{},"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        *(
            ('"name","label"\n"1","005","cat"\n"2","006",NA\n"3","007","café"\n'.replace(",", mark), options)
            for mark, options in ((",", {}), ("\t", {"header": 0}), (" ", {"delimiter": " "}))
        ),
        ("name\tlabel\n1\t005\tcat\n2\t006\tNA\n3\t007\tcafé\n", {}),
    ],
)
def test_the_row_names_that_r_writes_are_no_column(read, text, options):
    frame = read(text, **options)
    assert (list(frame.columns), cells(frame)) == (["name", "label"], ROWS)


@pytest.mark.parametrize(
    "text",
    [
        "id,price\n1,1,5\n2,2,5\n",
        "id\tlabel\n1\ta\tseen\n2\tb\tok\n",
        '"text","label"\n"a","x","ok"\n"b","y","ok"\n',
    ],
)
def test_a_cell_too_many_in_every_row_is_not_taken_for_row_names(read, text):
    with pytest.raises(DataError, match="3 cells, not 2"):
        read(text)


@pytest.mark.parametrize(
    ("cell", "mark"),
    [("Rating\n1, would not buy", ","), ("It cost\n1,000 dollars", ","), ("def f():\n\treturn 1", "\t")],
)
def test_a_quoted_cell_whose_lines_were_typed_by_a_person_is_one_cell(read, cell, mark):
    table = pd.DataFrame({"label": ["1", "0", "1"], "text": [cell, "fine", "good"]})
    assert cells(read(table.to_csv(index=False, sep=mark))) == cells(table)


@pytest.mark.parametrize(
    "text",
    [
        'label,text\n1,"Hello\n0,about 5"\n0,last\n',
        'label, text\n1, "Hello\n0, about 5"\n0, last\n',
        'id,text\n1,"Hello\n2,about 5"\n3,last\n',
        'label\ttext\n1\t"Hello\n7\tabout 5"\n0\tlast\n',
        'text,label,\n"Hello,a,\nabout 5",b,\nlast,a,\n',
    ],
)
def test_stray_quotes_that_swallow_one_row_are_refused(read, text):
    with pytest.raises(DataError, match=r"(?s)line 2.*quoting=3"):
        read(text)


@pytest.mark.parametrize("lines", [300, 600])
def test_long_cells_full_of_semicolons_do_not_mislead_the_separator(read, lines):
    table = pd.DataFrame(
        {"id": list("123"), "func": "f() {\n" + "  x++;\n" * lines + "}", "target": list("xyx")}
    )
    assert cells(read(table.to_csv(index=False))) == cells(table)


@pytest.mark.parametrize(
    "text",
    ["Satz,Art,a;b\nx y,p,1;2\nz,q,3;4\n", "Satz,Art,a|b\nx,p,A|C\nz,q,G|T\n", "Satz,Art\nx,p\nimage,word\n"],
)
def test_the_wanted_names_settle_the_separator_and_the_title(read, text):
    assert cells(read(text, wanted=["Satz", "Art"])) == [line.split(",") for line in text.splitlines()[1:]]


@pytest.mark.parametrize(("title", "wanted"), [("My data,", []), ("Reviews,", []), ("Made by,me", ["Art"])])
def test_a_title_above_unusual_names_is_told_its_header(read, title, wanted):
    with pytest.raises(DataError, match=r"(?s)title.*pass header=1\."):
        read(f"{title}\nSatz,Art\n{REVIEWS}", wanted=wanted)


def test_commas_that_group_thousands_are_not_called_decimal_marks(tmp_path, read):
    text = 'area,y\n"1,200",u\n"13,400",v\n900,u\n'
    assert list(read(text, decimal=",")["area"]) == ["1.200", "13.400", "900"]
    with pytest.raises(DataError, match="group thousands") as refusal:
        TabularDataLoaders.from_csv(tmp_path / "table.csv", y_names="y", valid_pct=0)
    assert "decimal=" not in str(refusal.value)


def test_the_advice_on_a_decimal_comma_says_what_the_cell_would_become(tmp_path):
    (tmp_path / "t.csv").write_text("area\ty\n1,200\tu\n0,5\tv\n900\tu\n")
    with pytest.raises(DataError, match=r"If '1,200' means 1\.2, pass decimal="):
        TabularDataLoaders.from_csv(tmp_path / "t.csv", y_names="y", valid_pct=0)


@pytest.mark.parametrize("chunk", [2, 5, 1000])
def test_plain_lines_and_quoted_cells_are_read_alike_wherever_a_chunk_ends(read, monkeypatch, chunk):
    monkeypatch.setattr("blocks.formats.csv.rows._CELLS_PER_CHUNK", chunk)
    frame = read('name,label\n é\u3000,\ta\x1f\nb,\n , \n"c\nd, e\nf\ng",a\nh,\xa0b\ni,a', header=0)
    assert cells(frame) == [["é", "a"], ["b", ""], ["c\nd, e\nf\ng", "a"], ["h", "b"], ["i", "a"]]
    assert list(frame.index) == [2, 3, 5, 9, 10]


def test_cells_may_be_parted_by_two_colons(read):
    assert cells(read("1::1193::5\n2::661::3.5\n")) == [["1", "1193", "5"], ["2", "661", "3.5"]]
    films = read('1::"Up", Up: Away::Drama\n2::Heat::Crime\n', delimiter="::", header=None)
    assert cells(films) == [["1", '"Up", Up: Away', "Drama"], ["2", "Heat", "Crime"]]
