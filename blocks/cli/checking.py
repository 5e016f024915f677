"""Checks the data set at a path, through the factory that will load it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from blocks.cli.arguments import Given, flag
from blocks.cli.plan import Plan
from blocks.cli.recognise import plan_for
from blocks.datablock import DataBlock
from blocks.inspection.check import Report, check
from blocks.inspection.check.findings import Contents, Finding, Section
from blocks.inspection.check.run import collecting

_SKIPPING = 'on_error="skip"'
_KEYWORDS_WITH_FLAGS = re.compile(
    r"\b(encoding|delimiter|header|quoting|decimal|label_delim|na_values|max_len|images|ignore_index|clip)="
    r"|`(text_col|label_col|codes)`"
)


def check_path(path: Path, given: Given) -> Report:
    findings: list[Finding] = []
    plan, contents = None, Contents()
    with collecting(findings):
        plan = plan_for(path, given)
    if plan is not None:
        given.refuse_unused(plan.kind)
        contents = _check(plan, given.take("workers"), findings)
    # A file that is read for a guess and again to be loaded, or a second try, says the same things twice.
    distinct: dict[object, Finding] = {}
    for finding in (*findings, *contents.findings):
        distinct.setdefault((finding.headline, *finding.cases), _with_flags(finding))
    contents = replace(contents, title=str(path), findings=list(distinct.values()))
    if plan is None:
        return Report(contents)
    faults = contents.of_severity("fault")
    return Report(
        replace(
            contents,
            title=f"{path}: {plan.kind}",
            sections=[*[Section("Layout", plan.facts)] * bool(plan.facts), *contents.sections],
            code=plan.code(skips=any(_SKIPPING in each.fix for each in faults), with_labels=not faults),
        )
    )


def _check(plan: Plan, workers: int | None, findings: list[Finding]) -> Contents:
    others = {split: (each.table, each.labelled) for split, each in plan.companions.items()}

    def in_place_of_loading(block: DataBlock, source: Any, **options: Any) -> Contents:
        return check(block._recipe, source, workers, others)._contents

    # Every factory ends in `from_dblock`.
    factory = plan.call.function
    checker = type("Checker", (factory.__self__,), {"from_dblock": staticmethod(in_place_of_loading)})
    # A factory that refuses something while it reads may still have the rest to offer.
    for call in (plan.call, plan.call.plus(on_error="skip")):
        with collecting(findings):
            contents: Contents = call.run(getattr(checker, factory.__name__))
            return contents
    return Contents()


def _with_flags(finding: Finding) -> Finding:
    """The library's messages name keywords of Python."""
    names = dict.fromkeys(map("".join, _KEYWORDS_WITH_FLAGS.findall(f"{finding.headline} {finding.fix}")))
    hint = f"On the command line: {', '.join(map(flag, names))}." if names else ""
    return replace(finding, fix=f"{finding.fix} {hint}".strip())
