"""Formats an audit's report as one HTML page, which loads nothing and runs no script.

Each job is a time axis. Slots are ticks below the axis and runs are dots above it. Only the runs
that a diagnostic cites are stacked, so a duplicate or a storm stands out however dense the job is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from importlib.resources import files
from itertools import count, takewhile
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from onceward_cli.escaping import escape_unprintable_lines
from onceward_fuzz.audit.instants import DAY, HOUR, format_instant, get_local_time
from onceward_fuzz.audit.report import AuditReport, Diagnostic
from onceward_fuzz.audit.text_report import describe_input, describe_verdict
from onceward_fuzz.audit.timeline import BIN_COUNT, Timeline, TimelineMark

_MAX_SECTION_COUNT = 200
_MAX_DIAGNOSTICS_PER_SECTION = 8
_MAX_STACK_HEIGHT = 4
_AXIS_LABEL_COUNT = 5
_STATUS_ORDER = ("fail", "unsure", "note", "ok")
_CITED_MARKS = (TimelineMark.VIOLATING_RUN, TimelineMark.INCONCLUSIVE_RUN)
_MARK_NAMES = {
    TimelineMark.SLOT: "slot",
    TimelineMark.MISSED_SLOT: "missed slot",
    TimelineMark.RUN: "run",
    TimelineMark.FAILED_RUN: "failed run",
    TimelineMark.UNSCHEDULED_RUN: "manual run, retry or event",
    TimelineMark.INCONCLUSIVE_RUN: "run in question",
    TimelineMark.VIOLATING_RUN: "run in a violation",
}


class _Column(NamedTuple):
    """One bin as it is drawn. `count_label` is the number of cited runs, if they do not all fit."""

    position: float
    slot_mark: str
    run_marks: list[str]
    count_label: str
    tooltip: str


class _Section(NamedTuple):
    subject: str
    status: str
    caption: str
    columns: list[_Column]
    axis_labels: list[tuple[float, str]]
    diagnostics: list[tuple[str, Diagnostic]]
    hidden_diagnostic_count: int


def format_html(report: AuditReport) -> str:
    """Return the page for `report`, with the subjects that have a problem first."""
    diagnostics: defaultdict[str, list[tuple[str, Diagnostic]]] = defaultdict(list)
    lists = (report.violations, report.inconclusive_findings, report.notes)
    for status, entries in zip(_STATUS_ORDER, lists, strict=False):
        for diagnostic in entries:
            diagnostics[diagnostic.subject].append((status, diagnostic))
    timelines = {timeline.subject: timeline for timeline in report.timelines}

    def get_status(subject: str) -> str:
        return diagnostics[subject][0][0] if diagnostics[subject] else "ok"

    subjects = sorted(
        diagnostics.keys() | timelines.keys(),
        key=lambda subject: (_STATUS_ORDER.index(get_status(subject)), subject),
    )
    sections = [
        _build_section(subject, get_status(subject), timelines.get(subject), diagnostics[subject])
        for subject in subjects[:_MAX_SECTION_COUNT]
    ]
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = escape_unprintable_lines
    source = files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    return environment.from_string(source).render(
        verdict=report.verdict,
        headline=describe_verdict(report),
        input_summary=describe_input(report),
        excluded_rows=sorted(report.excluded_rows.items()),
        mark_names=_MARK_NAMES,
        bin_count=BIN_COUNT,
        sections=sections,
        hidden_section_count=len(subjects) - len(sections),
    )


def _build_section(
    subject: str, status: str, timeline: Timeline | None, diagnostics: list[tuple[str, Diagnostic]]
) -> _Section:
    return _Section(
        subject=subject,
        status=status,
        caption=timeline.caption if timeline else "",
        columns=list(_build_columns(timeline)) if timeline else [],
        axis_labels=list(_build_axis_labels(timeline)) if timeline else [],
        diagnostics=diagnostics[:_MAX_DIAGNOSTICS_PER_SECTION],
        hidden_diagnostic_count=max(len(diagnostics) - _MAX_DIAGNOSTICS_PER_SECTION, 0),
    )


def _build_columns(timeline: Timeline) -> Iterator[_Column]:
    """The first of several adjacent bins that overflow is labelled with their total."""
    cited_counts = Counter(
        {
            index: sum(counts[mark] for mark in _CITED_MARKS)
            for index, counts in timeline.bins.items()
        }
    )
    for bin_index in sorted(timeline.bins):
        label_count = 0
        if cited_counts[bin_index] > _MAX_STACK_HEIGHT >= cited_counts[bin_index - 1]:
            following_counts = map(cited_counts.__getitem__, count(bin_index))
            label_count = sum(takewhile(_MAX_STACK_HEIGHT.__lt__, following_counts))
        yield _build_column(timeline, bin_index, label_count)


def _build_column(timeline: Timeline, bin_index: int, label_count: int) -> _Column:
    counts = timeline.bins[bin_index]

    def select_marks(*marks: TimelineMark) -> list[str]:
        return [mark for mark in marks if counts[mark]]

    run_marks: list[str] = [
        mark for mark in _CITED_MARKS for _ in range(min(counts[mark], _MAX_STACK_HEIGHT))
    ]
    ordinary_marks = select_marks(TimelineMark.FAILED_RUN, TimelineMark.RUN)[:1]
    run_marks += [] if run_marks else ordinary_marks
    run_marks += select_marks(TimelineMark.UNSCHEDULED_RUN)
    contents = ", ".join(f"{_MARK_NAMES[mark]}: {total:,}" for mark, total in counts.items())
    bin_time = format_instant(timeline.bin_instants[bin_index], timeline.zone)
    return _Column(
        position=round(timeline.get_position(timeline.bin_instants[bin_index]), 2),
        slot_mark="".join(select_marks(TimelineMark.MISSED_SLOT, TimelineMark.SLOT)[:1]),
        run_marks=run_marks[:_MAX_STACK_HEIGHT],
        count_label=f"{label_count:,}" if label_count else "",
        tooltip=f"From {bin_time}\n{contents}",
    )


def _build_axis_labels(timeline: Timeline) -> Iterator[tuple[float, str]]:
    duration = timeline.end - timeline.start
    layout = "%Y-%m-%d" if duration > 5 * DAY else "%m-%d %H:%M" if duration > HOUR else "%H:%M:%S"
    for label_index in range(_AXIS_LABEL_COUNT):
        at = timeline.start + duration * label_index / (_AXIS_LABEL_COUNT - 1)
        yield timeline.get_position(at), get_local_time(at, timeline.zone).strftime(layout)
