"""The result of a check."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from blocks.api.findings import Contents, Finding
from blocks.core.strict import strict
from blocks.report.check import page, terminal

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 1


@strict
class Report:
    """What `DataBlock.check` found. Print it, or leave it as the value of a notebook's cell.

    Each of `faults` and `notes` has a `severity`, a `headline`, `cases` with a `text` each, and a `fix`. The
    printed report shows 10 cases of a finding and the page 500; `to_df` and `to_json` have them all. A case of
    duplicates names every copy of an image, but only four of equal texts or table rows.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def ok(self) -> bool:
        """Whether there is no fault. There may be notes."""
        return not self.faults

    @property
    def faults(self) -> list[Finding]:
        """What stops loading, or spoils a model's scores."""
        return self._contents.of_severity("fault")

    @property
    def notes(self) -> list[Finding]:
        """What is worth a look, but may be intended."""
        return self._contents.of_severity("note")

    def to_df(self) -> "DataFrame":
        """One row for each case, with the columns `severity`, `headline`, `case` and `fix`."""
        import pandas as pd

        rows = [
            (each.severity, each.headline, text, each.fix)
            for each in (*self.faults, *self.notes)
            for text in [case.text for case in each.cases] or [""]
        ]
        # Arrow's strings refuse a file name that is not valid Unicode.
        return pd.DataFrame(rows, columns=["severity", "headline", "case", "fix"], dtype=object)

    def to_json(self) -> str:
        """Everything but the thumbnails, as one JSON object. `blocks check --json` prints the same.

        These fields hold within a version, but the wording inside them may change:

        - `format_version` is 1.
        - `ok` says whether there is no fault.
        - `title` names the data, and what it was taken for.
        - `splits` has the number of rows in each split, by its name.
        - `findings` lists the faults and then the notes. Each has a `severity` ("fault" or "note"), a `headline`,
          `cases` (a list of texts) and a `fix`.
        - `sections` describes the data. Each has a `title`, `facts` (texts by name) and `charts`. A chart has a
          `title`, `labels`, and `series`, which holds by name a list of one count for each label.
        - `code` is the Python that loads the data, if the command made the report.
        """
        contents = self._contents
        findings = [
            {**vars(each), "cases": [case.text for case in each.cases]}
            for each in (*self.faults, *self.notes)
        ]
        fields = {
            "format_version": FORMAT_VERSION,
            "ok": self.ok,
            "title": contents.title,
            "splits": contents.splits,
            "findings": findings,
            "sections": list(map(asdict, contents.sections)),
            "code": contents.code,
        }
        return json.dumps(fields, indent=2)

    def to_html(self) -> str:
        """One page with thumbnails and charts, which needs no other file."""
        return page.document(self._contents)

    def __repr__(self) -> str:
        return terminal.text(self._contents, "to_df()")

    def _repr_html_(self) -> str:
        return page.fragment(self._contents)
