"""Each rule as a test result, for both JUnit XML and pytest."""

from typing import Literal, NamedTuple

from click import unstyle

from onceward_cli.escaping import escape_unprintable
from onceward_fuzz.reports.report import CheckReport
from onceward_fuzz.reports.summary import (
    FIXED_EXPLANATION,
    format_known_failure_hint,
    format_requirement,
)
from onceward_fuzz.reports.text import format_failure
from onceward_properties.oracle.trace import MAX_MESSAGE_LENGTH
from onceward_spec.rules import Rule


class RuleOutcome(NamedTuple):
    """A test result: its `kind`, a one-line `message`, and any traces as `details`."""

    kind: Literal["passed", "failed", "inconclusive", "expected", "skipped"]
    message: str = ""
    details: str = ""


def get_rule_outcome(report: CheckReport, rule: Rule) -> RuleOutcome:
    """Return the test result that `report` gives `rule`."""
    status = report.get_rule_status(rule)
    failures = [each for each in report.get_distinct_failures() if each.violation.rule == rule.id]
    traces = unstyle("\n\n".join("\n".join(format_failure(report, each)) for each in failures))
    messages = (f.violation.message for f in failures if report.get_failure_status(f) == status)
    message = escape_unprintable(next(messages, "")[:MAX_MESSAGE_LENGTH])
    match status:
        case "holds":
            return RuleOutcome("passed", f"reached {report.stats.reached[rule.id]:,} times")
        case "violated":
            return RuleOutcome("failed", message, traces)
        case "fixed":
            return RuleOutcome("failed", f"{rule.id} {FIXED_EXPLANATION}")
        case "known":
            return RuleOutcome("expected", f"a known failure: {message}", traces)
        case "differs":
            return RuleOutcome("skipped", f"implementation-defined, and differs: {message}", traces)
        case "unconfirmed":
            message = f"violated once, and not on replay: {message}"
            is_binding = report.is_binding(rule)
            return RuleOutcome("inconclusive" if is_binding else "skipped", message, traces)
        # A violation ends its scenario, so in a failed check it explains any unreached rule.
        case "unreached" if rule.is_required and report.verdict == "inconclusive":
            hint = format_known_failure_hint(report)
            return RuleOutcome("inconclusive", f"no scenario reached {rule.id}: run more{hint}")
        case "unreached":
            return RuleOutcome("skipped", "no scenario reached it")
    return RuleOutcome("skipped", f"it needs {format_requirement(report, rule)}")
