"""Formats an audit's report for a terminal."""

from collections import Counter
from collections.abc import Iterator
from textwrap import wrap

from click import style

from onceward_cli.escaping import escape_unprintable
from onceward_fuzz.audit.paperclip.chains import THRESHOLDS
from onceward_fuzz.audit.report import AuditReport, Diagnostic, format_count, format_list
from onceward_spec.continuation.rule_ids import ContinuationRule
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.scheduler.rule_ids import SchedulerRule
from onceward_spec.zones import IANA_VERSION

_LINE_WIDTH = 100
_TABLE_INDENT = 28
_MAX_SHOWN_COUNT = 20
_SCHEDULE_RULES = (
    RecurringRule.ONCE_PER_DAY,
    SchedulerRule.ONCE_PER_SLOT,
    RecurringRule.NO_BACKLOG,
    RecurringRule.NO_OVERLAP,
    RecurringRule.DUE_WORK_STARTS,
)
_ISSUE_RULES = (
    ContinuationRule.CONVERGES,
    ContinuationRule.ONE_RUN_AT_A_TIME,
    ContinuationRule.BOUNDED_RECOVERY,
)
_VERDICT_COLORS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}


def format_text(report: AuditReport) -> Iterator[str]:
    """Yield the lines of `report`. Violations come last, so that they stay on the screen."""
    yield describe_input(report)
    if table := list(_format_rule_table(report)):
        yield from ("", *table)
    for how, count in sorted(report.excluded_rows.items()):
        yield f"Rows {how}: {count:,}"
    if report.issue_count:
        yield from wrap(THRESHOLDS, _LINE_WIDTH)
    yield from _format_inferred_schedules(report)
    yield from _format_diagnostics(report.notes, "note", "cyan")
    yield from _format_diagnostics(report.inconclusive_findings, "UNSURE", "yellow")
    yield from _format_diagnostics(report.violations, "FAIL", "red")
    verdict = style(report.verdict.upper(), fg=_VERDICT_COLORS[report.verdict], bold=True)
    yield from ("", f"{verdict}: {describe_verdict(report)}")


def describe_input(report: AuditReport) -> str:
    """Return a sentence about what was read."""
    counts = ((report.schedule_count, "schedule"), (report.issue_count, "issue"))
    subjects = " and ".join(format_count(count, noun) for count, noun in counts if count)
    formats = ", ".join(sorted(report.format_names))
    return (
        f"{format_count(report.row_count, 'row')}{subjects and f' of {subjects}'}"
        f"{formats and f', read as {formats}'}, tzdata {IANA_VERSION}"
    )


def describe_verdict(report: AuditReport) -> str:
    """Return the reason for the verdict of `report`, in a few words."""
    if report.verdict == "pass":
        notes = f", with {format_count(len(report.notes), 'note')}" * bool(report.notes)
        skipped_rules = {rule for rule, _ in report.undecided_counts} - set(+report.checked_counts)
        skipped = f". Not checked: {', '.join(sorted(skipped_rules))}"
        return f"no rule is violated{notes}{skipped * bool(skipped_rules)}"
    if not (diagnostics := report.violations or report.inconclusive_findings):
        return "nothing here could be checked"
    subjects = list(dict.fromkeys(diagnostic.subject[:40] for diagnostic in diagnostics))
    noun = "violation" if report.violations else "open question"
    listing = escape_unprintable(format_list(subjects, len(subjects), 3))
    return f"{format_count(len(diagnostics), noun)}, in {listing}"


def _format_rule_table(report: AuditReport) -> Iterator[str]:
    violated_rules = {diagnostic.rule for diagnostic in report.violations}
    inconclusive_rules = {diagnostic.rule for diagnostic in report.inconclusive_findings}
    noted_rules = {diagnostic.rule for diagnostic in report.notes}
    for rule in (*_SCHEDULE_RULES, *_ISSUE_RULES):
        noun = "issue" if rule in _ISSUE_RULES else "schedule"
        checked_count = report.checked_counts[rule]
        details = [
            f"undecided for {format_count(count, noun)}: {reason}"
            for (undecided_rule, reason), count in sorted(report.undecided_counts.items())
            if undecided_rule == rule
        ]
        if rule in violated_rules:
            status, color = "FAIL", "red"
        elif rule in inconclusive_rules:
            status, color = "unsure", "yellow"
        elif details and not checked_count:
            status, color = "skipped", "yellow"
        elif not checked_count:
            continue
        else:
            status, color = ("note", "cyan") if rule in noted_rules else ("ok", "green")
        if checked_count:
            details.insert(0, f"checked on {format_count(checked_count, noun)}")
        lines = [line for text in details for line in wrap(text, _LINE_WIDTH - _TABLE_INDENT)]
        yield f"{style(f'{status:>7}', fg=color)}  {rule:<19}{lines[0] if lines else ''}".rstrip()
        yield from (" " * _TABLE_INDENT + line for line in lines[1:])


def _format_inferred_schedules(report: AuditReport) -> Iterator[str]:
    entries = report.inferred_schedules
    if entries:
        yield from ("", "Inferred schedules (state one with --schedule NAME=CRON):")
    for subject, schedule in entries[:_MAX_SHOWN_COUNT]:
        yield f"     {escape_unprintable(subject[:200])}: {schedule}"
    if len(entries) > _MAX_SHOWN_COUNT:
        yield f"     and {len(entries) - _MAX_SHOWN_COUNT:,} more, which --json lists"


def _format_diagnostics(diagnostics: list[Diagnostic], status: str, color: str) -> Iterator[str]:
    """Show a few for each rule, so that one that is often violated does not hide another."""
    counts: Counter[str] = Counter()
    # Each subject's first diagnostic under a rule has priority over any subject's second one.
    subject_counts: Counter[tuple[str, str]] = Counter()
    ranks = []
    for index, diagnostic in enumerate(diagnostics):
        subject_counts[diagnostic.rule, diagnostic.subject] += 1
        if (rank := subject_counts[diagnostic.rule, diagnostic.subject]) <= _MAX_SHOWN_COUNT:
            ranks.append((rank, index))
        counts[diagnostic.rule] += 1
    shown_counts: Counter[str] = Counter()
    shown_indexes = []
    for _, index in sorted(ranks):
        shown_counts[diagnostics[index].rule] += 1
        if shown_counts[diagnostics[index].rule] <= _MAX_SHOWN_COUNT:
            shown_indexes.append(index)
    for diagnostic in (diagnostics[index] for index in sorted(shown_indexes)):
        title = style(f"{status} {diagnostic.rule}".rstrip(), fg=color, bold=True)
        yield from ("", f"{title}   {escape_unprintable(diagnostic.subject[:200])}")
        for paragraph in diagnostic.message.split("\n"):
            lines = wrap(escape_unprintable(paragraph), _LINE_WIDTH - 5, break_on_hyphens=False)
            yield from (f"     {line}" for line in lines)
    for rule, count in counts.items():
        if count > _MAX_SHOWN_COUNT:
            yield from (
                "",
                f"{status} {rule}: {count - _MAX_SHOWN_COUNT:,} more, which --json lists",
            )
