import io
import os
import subprocess
import sys

import pytest

from blocks import ArrayDataLoaders, CategoryBlock, DataBlock, ItemGetter, TextBlock
from blocks.core import locales


def test_output_that_cannot_spell_a_letter_gets_an_escape(monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", output)
    block = DataBlock((TextBlock(), CategoryBlock), get_x=ItemGetter(0), get_y=ItemGetter(1))
    items = [("Zoë 東", label) for label in "ab" * 10]
    for show in (lambda: block.summary(items), block.dataloaders(items, bs=4).show_batch):
        start = output.buffer.tell()
        show()
        assert b"\xeb \\u6771" in output.buffer.getvalue()[start:]


def test_a_label_from_a_file_name_is_the_same_in_an_ascii_locale():
    in_ascii = "café".encode().decode("ascii", "surrogateescape")
    dls = ArrayDataLoaders.from_arrays([[0.0], [1.0], [2.0]], [in_ascii, "café", "tea"], valid_pct=0)
    assert list(dls.vocab) == ["café", "tea"]


def test_a_name_that_is_not_utf_8_keeps_its_bytes():
    assert locales.respelt("caf\udce9") == "caf\udce9"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere file names are always UTF-8")
@pytest.mark.parametrize(("utf8_mode", "is_hinted"), [("0", True), ("1", False)])
def test_the_hint_names_a_setting_that_helps(utf8_mode, is_hinted):
    program = "import runpy, sys; print(runpy.run_path(sys.argv[1])['locale_hint']('caf\\xe9.jpg'))"
    variables = os.environ | {"LC_ALL": "C", "PYTHONUTF8": utf8_mode, "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-S", "-c", program, locales.__file__], env=variables)
    assert (b"PYTHONUTF8=1" in output) == is_hinted
