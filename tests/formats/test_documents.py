import json

import pytest

from blocks import DataError
from blocks.formats import documents
from blocks.formats.documents import Documents
from tests.annotated import write

NESTED = {
    "json": lambda depth: "[" * depth + "]" * depth,
    "yaml": lambda depth: "[" * depth + "]" * depth,
    "xml": lambda depth: "<a>" * depth + "</a>" * depth,
}


def read(kind, file, **options):
    reader = Documents(**options)
    return reader.json(file, object, "COCO") if kind == "json" else getattr(reader, kind)(file)


@pytest.mark.parametrize("kind", NESTED)
def test_nesting_is_limited_and_the_limit_can_be_raised(tmp_path, kind):
    assert len(read(kind, write(tmp_path / "a", NESTED[kind](100)))) == 1
    for depth in (101, 200_000):
        with pytest.raises(DataError, match=r"more than 100 levels.*max_depth="):
            read(kind, write(tmp_path / "a", NESTED[kind](depth)))
    assert len(read(kind, write(tmp_path / "a", NESTED[kind](101)), max_depth=101)) == 1


def test_brackets_and_escapes_in_json_strings_are_not_nesting(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "_JSON_CHUNK", 7)
    value = ["\n", "[" * 300, '"' + "{" * 300, "\\", "[" * 300, "é"]
    assert read("json", write(tmp_path / "a", json.dumps(value)), max_depth=1) == value
    with pytest.raises(DataError, match="nested"):
        read("json", write(tmp_path / "a", json.dumps(["]]]]", [["x"]]])), max_depth=2)


def test_xml_entities_are_never_expanded(tmp_path):
    with pytest.raises(DataError, match="entities"):
        read("xml", write(tmp_path / "a", '<!DOCTYPE a [<!ENTITY x "cat">]><a>&x;</a>'))


def test_yaml_builds_no_objects_and_keeps_words_as_typed(tmp_path):
    with pytest.raises(DataError, match="YAML object"):
        read("yaml", write(tmp_path / "a", "names: !!python/tuple [a]"))
    assert read("yaml", write(tmp_path / "a", "names: [no, 007, 1.50]")) == {"names": ["no", "007", "1.50"]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("kind", ["json", "yaml", "text", "xml"])
def test_a_mark_tells_the_encoding(tmp_path, kind, encoding):
    content = "<a>café</a>" if kind == "xml" else '["café"]'
    found = read(kind, write(tmp_path / "a", f"\ufeff{content}".encode(encoding)))
    assert getattr(found, "text", found) in ("café", ["café"], content)


@pytest.mark.parametrize("kind", ["json", "yaml", "text"])
def test_another_encoding_is_named_and_can_be_given(tmp_path, kind):
    file = write(tmp_path / "a", '["café"]'.encode("cp1252"))
    with pytest.raises(DataError, match="encoding="):
        read(kind, file)
    assert "café" in str(read(kind, file, encoding="cp1252"))


def test_xml_is_read_in_the_encoding_that_it_declares_or_is_given(tmp_path):
    declared = '<?xml version="1.0" encoding="ISO-8859-1"?><a>café</a>'.encode("latin-1")
    assert read("xml", write(tmp_path / "a", declared)).text == "café"
    bare = write(tmp_path / "a", "<a>狗</a>".encode("gbk"))
    with pytest.raises(DataError, match="encoding="):
        read("xml", bare)
    assert read("xml", bare, encoding="gbk").text == "狗"


@pytest.mark.parametrize("kind", NESTED)
def test_a_byte_order_mark_is_passed_over_and_a_cut_file_is_named(tmp_path, kind):
    assert len(read(kind, write(tmp_path / "a", "\ufeff" + NESTED[kind](2)))) == 1
    with pytest.raises(DataError, match="cut cannot be read"):
        read(kind, write(tmp_path / "cut", NESTED[kind](2)[:-1]))


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "utf-8", "utf-16"])
def test_xml_may_declare_a_multi_byte_encoding(tmp_path, encoding):
    content = f'<?xml version="1.0" encoding="{encoding}"?><a>猫</a>'.encode(encoding)
    assert read("xml", write(tmp_path / "a", content)).text == "猫"


@pytest.mark.parametrize("kind", ["json", "xml"])
def test_an_empty_file_is_called_empty(tmp_path, kind):
    with pytest.raises(DataError, match="a is empty"):
        read(kind, write(tmp_path / "a", "\n"))
