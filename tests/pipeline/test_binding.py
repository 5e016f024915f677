"""A build gathers every kind of bad row without reading anything twice, and tells of them as records."""

import pickle
from collections import Counter

import pytest
from PIL import Image

from blocks import (
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    IndexSplitter,
    RegressionBlock,
    TextBlock,
)
from blocks.core.errors import report
from blocks.kinds.vision.pictures import Opening

ROWS = 30
NO_LABEL, BROKEN, BLANK, NO_NUMBER = 3, 7, 12, 20


class Photos:
    """A set with four kinds of bad row, which counts what is read of it."""

    def __init__(self, folder, monkeypatch):
        self.files = [folder / f"{row}.png" for row in range(ROWS)]
        for row, file in enumerate(self.files):
            Image.new("RGB", (8, 8), (row, 0, 0)).save(file)
        self.files[BROKEN].write_bytes(b"no picture")
        self.headers, self.calls = Counter(), Counter()
        header = Opening.header

        def counting(opening, source):
            self.headers[str(getattr(source, "name", source))] += 1
            return header(opening, source)

        monkeypatch.setattr(Opening, "header", counting)

    def file(self, row):
        self.calls["file", row] += 1
        return self.files[row]

    def label(self, row):
        self.calls["label", row] += 1
        if row == NO_LABEL:
            raise DataError("has no label")
        return None if row == BLANK else "ab"[row % 2]

    def weight(self, row):
        self.calls["weight", row] += 1
        return float("nan") if row == NO_NUMBER else row / 2

    def block(self, **keywords):
        blocks = (ImageBlock(8), CategoryBlock, RegressionBlock)
        return DataBlock(blocks, getters=[self.file, self.label, self.weight], n_inp=1, **keywords)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    return Photos(tmp_path, monkeypatch)


def build(block, on_error):
    """The problem of the error, or the positions of the rows that were skipped."""
    if on_error == "raise":
        with pytest.raises(DataError) as caught:
            block.dataloaders(list(range(ROWS)), bs=2)
        first = caught.value.problem
        return [row.position for each in (first, *(other for _, other in first.further)) for row in each.rows]
    with pytest.warns(DataWarning, match="Skipped 4 bad items"):
        return [each.index for each in block.dataloaders(list(range(ROWS)), bs=2, on_error="skip").skipped]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_each_header_is_read_once_and_each_getter_runs_once_per_row(photos, on_error):
    assert build(photos.block(), on_error) == [NO_LABEL, BROKEN, BLANK, NO_NUMBER]
    assert list(photos.headers.values()) == [1] * (ROWS - 1)
    assert list(photos.calls.values()) == [1] * 3 * ROWS


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_getter_of_paths_is_tried_for_randomness_only_once(photos, on_error):
    build(photos.block(splitter=IndexSplitter([0, 1])), on_error)
    assert set(photos.headers.values()) == {1}
    assert photos.calls.total() == 3 * ROWS + 64


@pytest.mark.parametrize("splitter", [None, IndexSplitter([0, 1])])
def test_an_item_is_fetched_once_for_all_blocks_while_building(splitter):
    fetched = Counter()

    class Reviews:
        def __len__(self):
            return ROWS

        def __getitem__(self, row):
            fetched[row] += 1
            return f"review {row}", "ab"[row % 2], row / 2

    blocks = (TextBlock, CategoryBlock, RegressionBlock)
    DataBlock(blocks, n_inp=1, splitter=splitter).dataloaders(Reviews(), bs=2)
    # The first item also shows what the items are like, and whether they change.
    assert [fetched[row] for row in range(1, ROWS)] == [1] * (ROWS - 1)


def test_the_error_the_skipped_rows_and_the_check_tell_the_same_problem(photos):
    block, rows = photos.block(), list(range(ROWS))
    with pytest.raises(DataError) as caught:
        block.dataloaders(rows)
    problem = caught.value.problem
    assert (problem.place, problem.kind) == ("CategoryBlock", "could not be read by the getter")
    assert list(problem.rows) == [(NO_LABEL, "row 3", "has no label")]
    with pytest.warns(DataWarning):
        assert block.dataloaders(rows, bs=2, on_error="skip").skipped[:1] == problem.skipped()
    fault = block.check(rows).faults[0]
    assert (fault.headline, fault.fix) == (problem.headline, problem.fix)
    assert [case.text for case in fault.cases] == ["row 3: has no label"]


def test_an_error_keeps_all_its_cases_on_its_way_from_another_process():
    error = pickle.loads(
        pickle.dumps(DataError(report("Seven.", range(7), "Mend.", lambda case: f"#{case}")))
    )
    assert error.args == ("Seven.\n  #0\n  #1\n  #2\n  #3\n  #4\n  ... and 2 more\nMend.",)
    assert error.problem.cases[-1] == "#6"


def test_a_message_in_running_text_has_its_first_sentence_as_the_headline():
    problem = DataError("No file is called a.b. Pass a folder. Or a list.").problem
    assert (problem.headline, problem.fix) == ("No file is called a.b.", "Pass a folder. Or a list.")
    assert str(problem) == "No file is called a.b. Pass a folder. Or a list."
