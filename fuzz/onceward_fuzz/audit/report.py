"""The result of an audit, as plain data."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct

from onceward_fuzz.audit.timeline import Timeline


class Diagnostic(Struct, order=True, gc=False, omit_defaults=True):
    """One statement about the job, issue or file `subject`, under `rule` if one applies.

    It cites times and run IDs and never line numbers, so the order of rows changes nothing.
    """

    subject: str
    rule: str
    message: str
    day: str | None = None
    runs: tuple[str, ...] = ()
    suspected: bool = False


class InferredScheduleEntry(NamedTuple):
    """Says that the job `subject` was checked against `schedule`, which nobody stated."""

    subject: str
    schedule: str


@dataclass(slots=True)
class AuditReport:
    """What the audit found in all files, or in one job."""

    violations: list[Diagnostic] = field(default_factory=list)
    # Possible violations that have an innocent explanation, and input that could not be checked.
    inconclusive_findings: list[Diagnostic] = field(default_factory=list)
    notes: list[Diagnostic] = field(default_factory=list)
    inferred_schedules: list[InferredScheduleEntry] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)
    # Counts of jobs or issues: by rule, and by rule and the reason why it could not be decided.
    checked_counts: Counter[str] = field(default_factory=Counter)
    undecided_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    # Counts of rows that were merged, left out or read specially, by a description of how.
    excluded_rows: Counter[str] = field(default_factory=Counter)
    format_names: set[str] = field(default_factory=set)
    row_count: int = 0
    schedule_count: int = 0
    issue_count: int = 0

    @property
    def verdict(self) -> Literal["pass", "fail", "inconclusive"]:
        """A pass needs something to have been checked, and nothing to have been left open."""
        if self.violations:
            return "fail"
        return "inconclusive" if self.inconclusive_findings or not self.checked_counts else "pass"

    def add_job_report(self, job_report: AuditReport) -> None:
        """Add `job_report`, counting its job at most once for each rule and reason."""
        self.violations += job_report.violations
        self.inconclusive_findings += job_report.inconclusive_findings
        self.notes += job_report.notes
        self.inferred_schedules += job_report.inferred_schedules
        self.timelines += job_report.timelines
        self.checked_counts.update(job_report.checked_counts.keys())
        self.undecided_counts.update(job_report.undecided_counts.keys())
        self.excluded_rows.update(job_report.excluded_rows)


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun` in the singular or the plural."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_list(items: Iterable[str], item_count: int, max_count: int = 5) -> str:
    """Join the first `max_count` of `items`, and say how many of `item_count` are left out."""
    remainder = f" and {item_count - max_count:,} more" if item_count > max_count else ""
    return ", ".join(islice(items, max_count)) + remainder
