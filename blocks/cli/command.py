"""From the command line to the output and the exit status."""

import inspect
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from blocks.api.findings import Contents, Finding, Section
from blocks.cli.arguments import Y_BLOCKS, Given, WrongCall, flag, parser
from blocks.cli.plan import Call, Plan
from blocks.cli.recognise import FORMATS, plan_for
from blocks.core.errors import excerpt, printable
from blocks.core.locales import say
from blocks.datablock import DataBlock
from blocks.report.check import Report, terminal
from blocks.report.check.messages import Problems
from blocks.report.check.run import cut_short, examine

# Skipping bad rows also leaves out the images that have no annotation.
_SKIPPING = re.compile('(on_error|unannotated)="skip"')
_KEYWORD = re.compile(r"\b(\w+)=|`(\w+)`")
_OPTION_OF = {"tag_col": "label_col", "y_names": "label_col", "token_col": "text_col", "fn_col": "image_col"}


def check_path(path: Path, given: Given) -> Contents:
    problems, plan, contents = Problems(), None, None
    with problems.caught():
        plan = plan_for(path, given)
    if plan is not None:
        plan = replace(plan, call=_with_shared_options(plan.call, given))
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
    skips = any(_SKIPPING.search(each.fix) for each in contents.of_severity("fault"))
    facts = {name: _from_here(fact) for name, fact in plan.facts.items()}
    return replace(
        contents,
        title=f"{path}: {plan.kind}",
        sections=[*[Section("Layout", facts)] * bool(facts), *contents.sections],
        code=plan.code(skips=skips, refused=contents.refused_splits),
    )


def _with_shared_options(call: Call, given: Given) -> Call:
    """The options that mean the same for every factory that takes them."""
    takes = inspect.signature(call.function).parameters
    keywords = given.keywords(*(name for name in ("vocab", "y_block", "stride") if name in takes))
    if "y_block" in keywords:
        keywords["y_block"] = Y_BLOCKS[keywords["y_block"]]
    if "vocab" in given and "vocab" not in takes and "y_block" in takes:
        block = keywords.get("y_block", Y_BLOCKS["CategoryBlock"])
        if "vocab" in inspect.signature(block).parameters:
            keywords["y_block"] = Call(block, vocab=given.take("vocab"))
    return call.plus(**keywords)


def _examine(plan: Plan, workers: int | None, problems: Problems) -> Contents | None:
    others = {split: (each.table, each.labelled) for split, each in plan.companions.items()}

    def in_place_of_loading(block: DataBlock, source: Any, **options: Any) -> Contents:
        return examine(block._recipe, source, workers, others)

    # Every factory ends in `from_dblock`.
    factory = plan.call.function
    checker = type("Checker", (factory.__self__,), {"from_dblock": staticmethod(in_place_of_loading)})
    # A factory that refuses something while it reads may still have the rest to offer.
    for call in (plan.call, plan.call.plus(on_error="skip")):
        with problems.caught():
            contents: Contents = call.run(getattr(checker, factory.__name__))
            return contents
    return None


def _for_command_line(finding: Finding, given: Given) -> Finding:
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
