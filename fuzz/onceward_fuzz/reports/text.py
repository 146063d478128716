"""A report as text for a terminal."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from textwrap import wrap

from click import style

from onceward_cli.escaping import escape_unprintable
from onceward_fuzz.reports import summary
from onceward_fuzz.reports.report import CheckReport, Failure, RuleStatus
from onceward_properties.oracle.trace import LINE_WIDTH, format_trace_lines
from onceward_properties.simulator.errors import AdapterError, ProgramError
from onceward_spec.rules import RULES, Rule

_MIN_ROWS_FOR_TWO_COLUMNS = 12
_VERDICT_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_STATUS_COLOURS: dict[RuleStatus, str] = {"holds": "green", "violated": "red", "fixed": "red"}


def format_report(report: CheckReport, show_differences: bool = False) -> Iterator[str]:
    """Yield the lines of `report`.

    Differences on implementation-defined rules share one line, unless `show_differences` is true.
    """
    name = style(escape_unprintable(report.hello.name[:100]), bold=True)
    yield f"{name}: {summary.format_run_settings(report)}"
    if report.seed is not None:
        yield ""
        yield from _format_rule_table(report)
        yield from _format_unchecked_rules(report)
    printed: list[Failure] = []
    summarized: list[Failure] = []
    for failure in report.get_distinct_failures():
        rule = RULES[failure.violation.rule]
        # A replay is a request to see the failure that its file is about.
        is_printed = show_differences or report.is_binding(rule) or rule.id == report.replayed_rule
        (printed if is_printed else summarized).append(failure)
    if report.trace and not any(each.trace == report.trace for each in printed):
        yield ""
        yield from format_trace_lines(report.trace)
    if summarized:
        rule_ids = ", ".join(dict.fromkeys(failure.violation.rule for failure in summarized))
        yield ""
        yield from _wrap(f"differs from the reference on {rule_ids} (see --show-differences)")
    # Violations come last, next to the verdict.
    for failure in sorted(printed, key=lambda each: report.get_failure_status(each) == "violated"):
        yield ""
        yield from format_failure(report, failure)
    for rule in report.get_rules_with_status("fixed"):
        yield ""
        yield f"{style(f'FIXED {rule.id}', fg='red', bold=True)} {summary.FIXED_EXPLANATION}."
    verdict = style(report.verdict.upper(), fg=_VERDICT_COLOURS[report.verdict], bold=True)
    yield ""
    yield f"{verdict}: {summary.format_headline(report)} ({summary.format_totals(report)})"


def format_failure(report: CheckReport, failure: Failure) -> Iterator[str]:
    """Yield the rule, the trace and the replay command of `failure`, which is in `report`."""
    status = report.get_failure_status(failure)
    title = f"{summary.STATUS_LABELS[status].upper()} {failure.violation.rule}"
    styled_title = style(title, fg=_STATUS_COLOURS.get(status, "yellow"), bold=True)
    yield f"{styled_title}   {summary.format_claim(report, failure)}"
    yield from format_trace_lines(failure.trace, failure.violation.message)
    if not failure.is_confirmed:
        yield "  This did not happen again in a new process. Is the adapter deterministic, and does"
        yield "  `boot` discard all of its memory?"
    if failure.file and report.seed is not None:
        if report.arguments is None:
            yield f"  saved: {escape_unprintable(str(failure.file))}"
        else:
            yield f"  replay: {summary.format_replay_command(report, str(failure.file))}"


def format_error(error: Exception) -> str:
    """Return the message for `error`, which prevented a verdict."""
    is_adapter_broken = isinstance(error, AdapterError) and not isinstance(error, ProgramError)
    return f"the adapter is broken: {error}" if is_adapter_broken else str(error)


def _format_rule_table(report: CheckReport) -> Iterator[str]:
    rules = [rule for rule in RULES.values() if report.get_rule_status(rule) != "not-checked"]
    id_width = max((len(rule.id) for rule in rules), default=0) + 2

    def format_cell(rule: Rule) -> str:
        status = report.get_rule_status(rule)
        label = style(f"{summary.STATUS_LABELS[status]:>9}", _STATUS_COLOURS.get(status, "yellow"))
        name = rule.id if rule.is_required else f"{rule.id} *"
        return f"{label}  {name:<{id_width}}{report.stats.reached[rule.id]:>9,}"

    cells = list(map(format_cell, rules))
    row_count = len(cells) if len(cells) < _MIN_ROWS_FOR_TWO_COLUMNS else (len(cells) + 1) // 2
    for left, right in zip_longest(cells[:row_count], cells[row_count:], fillvalue=""):
        yield f"{left}  {right}".rstrip()
    yield "           (how often each rule was evaluated; * marks an implementation-defined rule)"


def _format_unchecked_rules(report: CheckReport) -> Iterator[str]:
    ids_by_requirement = defaultdict(list)
    for rule in report.get_rules():
        if report.get_rule_status(rule) == "not-checked":
            ids_by_requirement[summary.format_requirement(report, rule)].append(rule.id)
    for requirement, rule_ids in ids_by_requirement.items():
        yield from _wrap(f"not checked without {requirement}: {', '.join(rule_ids)}")
    if "recurring" in report.profiles and "gateway" not in report.profiles:
        count = sum(rule.component == "gateway" for rule in RULES.values())
        yield f"not checked: the gateway's {count} rules, which apply to the reference alone"


def _wrap(text: str) -> list[str]:
    return wrap(text, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
