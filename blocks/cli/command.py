"""From the command line to the output and the exit status."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from blocks.cli.arguments import Given, WrongCall, parser
from blocks.cli.checking import check_path
from blocks.cli.recognise import FORMATS
from blocks.core.errors import excerpt, printable
from blocks.core.locales import say
from blocks.inspection.check import Report, terminal

CLEAN, FAULTS, WRONG_CALL, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    arguments = parser(FORMATS).parse_args(argv)
    try:
        if arguments.html is not None:
            _require_page_path(arguments.html)
        contents = check_path(arguments.path.expanduser(), Given(arguments))
        report = Report(contents)
        _print(report.to_json() if arguments.json else terminal.text(contents, "--json"))
        if arguments.html is not None:
            arguments.html.write_text(report.to_html(), encoding="utf-8")
    except (WrongCall, OSError) as error:
        print(f"blocks check: {printable(str(error))}", file=sys.stderr)
        return WRONG_CALL
    except KeyboardInterrupt:
        return INTERRUPTED
    return CLEAN if report.ok else FAULTS


def _require_page_path(file: Path) -> None:
    # `blocks check --html labels.csv .` must not replace the labels with a page.
    if file.is_dir() or (file.is_file() and file.suffix.lower() not in (".html", ".htm")):
        raise WrongCall(f"--html would overwrite {excerpt(file)}. Name a page, such as report.html.")
    if not file.parent.is_dir():
        raise WrongCall(f"--html: there is no folder {excerpt(file.parent)}.")


def _print(text: str) -> None:
    try:
        say(text)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
