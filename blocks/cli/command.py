"""From the command line to the check, the output and the exit status."""

import inspect
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from blocks.api.findings import Contents, Finding, Section
from blocks.cli.arguments import Y_BLOCKS, Arguments, UsageError, flag, parser
from blocks.cli.formats import known_formats, plan_for
from blocks.cli.plan import Call, Plan, source
from blocks.core.errors import BlocksError, excerpt, printable
from blocks.core.locales import say
from blocks.core.secrets import StorageOptions
from blocks.io.files import require_path
from blocks.io.places import storage
from blocks.kinds.tabular.timeline import TimeSplitter
from blocks.report.check import Report, terminal
from blocks.report.check.run import Problems, cut_short, examine

_KEYWORD = re.compile(r"\b(\w+)=(?!TimeSplitter)|`(\w+)`|\b(TimeSplitter)\b")
_OPTION_OF = {"tag_col": "label_col", "y_names": "label_col", "token_col": "text_col", "fn_col": "image_col"}
_OPTION_OF |= {
    "TimeSplitter": "time_col",
    "user_name": "user_col",
    "item_name": "item_col",
    "rating_name": "label_col",
}
_SHARED = ("vocab", "y_block", "stride", "date_names", "date_format")
CLEAN, FAULTS, WRONG_CALL, INTERRUPTED = 0, 1, 2, 130


def _check_path(path: Path, given: Arguments) -> Contents:
    problems, plan, contents = Problems(), None, None
    with problems.caught():
        plan = plan_for(path, given)
    if plan is not None:
        plan = replace(plan, call=_with_shared_options(plan.call, given))
        if "splitter" in plan.call.keywords and "time_col" in given:
            plan = replace(plan, facts=plan.facts | {"valid": "the latest rows"})
        given.refuse_unused(plan.kind)
        contents = _examine(plan, given.take("workers"), problems)
    if contents is None:
        contents = Contents(findings=[cut_short("the fault in the files")])
    findings = [*problems.findings(), *(plan.findings if plan else ()), *contents.findings]
    contents = replace(
        contents, title=str(path), findings=[_for_command_line(each, given) for each in findings]
    )
    if plan is None:
        return contents
    facts = {name: _from_here(fact) for name, fact in plan.facts.items()}
    return replace(
        contents,
        title=f"{path}: {plan.kind}",
        sections=[*[Section("Layout", facts)] * bool(facts), *contents.sections],
        code=plan.code(
            skips=contents.needs_skipping, refused=contents.refused_splits, storage=_storage_code(given)
        ),
    )


def _with_shared_options(call: Call, given: Arguments) -> Call:
    """The options that mean the same for every factory that takes them."""
    takes = inspect.signature(call.function).parameters
    keywords = given.keywords(*(name for name in _SHARED if name in takes))
    if "time_col" in given and "splitter" in takes and "time_col" not in takes:
        spelling = given.keywords("date_format")
        keywords["splitter"] = Call(TimeSplitter, given.take("time_col"), **spelling)
    if "y_block" in keywords:
        keywords["y_block"] = Y_BLOCKS[keywords["y_block"]]
    if "vocab" in given and "vocab" not in takes and "y_block" in takes:
        block = keywords.get("y_block", Y_BLOCKS["CategoryBlock"])
        if "vocab" in inspect.signature(block).parameters:
            keywords["y_block"] = Call(block, vocab=given.take("vocab"))
    return call.plus(**keywords)


def _examine(plan: Plan, workers: int | None, problems: Problems) -> Contents | None:
    others = {split: (each.table, each.labelled) for split, each in plan.other_splits.items()}
    # A factory that refuses something while it reads may still have the rest to offer.
    for skips in (False, True):
        call = plan.call.plus(on_error="skip") if skips else plan.call
        with problems.caught():
            block, items = call.declaration()
            return examine(block._declaration, items, workers, others, has_skipped=skips)
    return None


def _for_command_line(finding: Finding, given: Arguments) -> Finding:
    """The library's messages name keywords of Python, and files by their whole path."""
    said = " ".join([finding.headline, *(each.text for each in finding.cases[:1]), finding.fix])
    keywords = (_OPTION_OF.get(each, each) for each in map("".join, _KEYWORD.findall(said)))
    names = [name for name in dict.fromkeys(keywords) if name in given.keyword_options]
    hint = f"On the command line: {', '.join(map(flag, names))}." if names else ""
    cases = [replace(each, text=_from_here(each.text)) for each in finding.cases]
    return Finding(finding.severity, _from_here(finding.headline), cases, f"{finding.fix} {hint}".strip())


def _from_here(text: str) -> str:
    """`text` with the paths beneath the working directory made relative."""
    here = f"{os.getcwd()}{os.sep}"  # noqa: PTH109  For speed.
    return re.sub(rf"(?<![^\s'(]){re.escape(here)}", "", text) if here in text else text


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    formats = known_formats()
    options = {name: keywords for each in formats.values() for name, keywords in each.options.items()}
    arguments = parser(list(formats), options).parse_args(argv)
    try:
        if arguments.html is not None:
            _require_page_path(arguments.html)
        with storage(_storage_options(arguments.storage_options)):
            contents = _check_path(require_path("path", arguments.path), Arguments(arguments))
        report = Report(contents)
        _print(report.to_json() if arguments.json else terminal.text(contents, "--json"))
        if arguments.html is not None:
            arguments.html.write_text(report.to_html(), encoding="utf-8")
    except (UsageError, OSError, BlocksError) as error:
        print(f"blocks check: {printable(str(error))}", file=sys.stderr)
        return WRONG_CALL
    except KeyboardInterrupt:
        return INTERRUPTED
    return CLEAN if report.ok else FAULTS


def _storage_options(given: str | None) -> Mapping[str, object] | None:
    if given is None:
        return None
    try:
        return StorageOptions(json.loads(given if _is_json(given) else Path(given).read_bytes()))
    except (json.JSONDecodeError, UnicodeError, OSError):
        # The text may hold keys, so no part of it is repeated.
        raise UsageError(
            '--storage-options is neither JSON, such as {"anon": true}, nor a file of it.'
        ) from None


def _storage_code(given: Arguments) -> str | None:
    """Python that gives the options, and shows none of them."""
    if (options := given.take("storage_options")) is None:
        return None
    if _is_json(options):
        return "{...}  # As you gave them in --storage-options."
    return f"json.loads(Path({source(options)}).read_bytes())"


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("{")


def _require_page_path(file: Path) -> None:
    # `blocks check --html labels.csv .` must not replace the labels with a page.
    if file.is_dir() or (file.is_file() and file.suffix.lower() not in (".html", ".htm")):
        raise UsageError(f"--html would overwrite {excerpt(file)}. Name a page, such as report.html.")
    if not file.parent.is_dir():
        raise UsageError(f"--html: there is no folder {excerpt(file.parent)}.")


def _print(text: str) -> None:
    try:
        say(text)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
