"""Formats an audit's report as JSON."""

import json
from collections.abc import Iterator
from itertools import batched

from msgspec import to_builtins

from onceward_fuzz.audit.paperclip.chains import THRESHOLDS
from onceward_fuzz.audit.report import AuditReport
from onceward_spec.zones import IANA_VERSION

_DIAGNOSTICS_PER_PIECE = 1000


def format_json(report: AuditReport) -> Iterator[str]:
    """Yield one JSON object in pieces, so that a million diagnostics are never held twice."""
    summary = {
        "verdict": report.verdict,
        "rows": report.row_count,
        "schedules": report.schedule_count,
        "issues": report.issue_count,
        "tzdata": IANA_VERSION,
        "thresholds": THRESHOLDS if report.issue_count else None,
        "formats": sorted(report.format_names),
        "inferred": [entry._asdict() for entry in report.inferred_schedules],
        "judged": dict(sorted(report.checked_counts.items())),
        "undecided": [
            {"rule": rule, "subjects": count, "reason": reason}
            for (rule, reason), count in sorted(report.undecided_counts.items())
        ],
        "asides": [
            {"rows": count, "how": how} for how, count in sorted(report.excluded_rows.items())
        ],
    }
    yield json.dumps(summary).removesuffix("}")
    for key, diagnostics in (
        ("findings", report.violations),
        ("doubts", report.inconclusive_findings),
        ("notes", report.notes),
    ):
        yield f', "{key}": ['
        for index, piece in enumerate(batched(diagnostics, _DIAGNOSTICS_PER_PIECE, strict=False)):
            yield ", " * bool(index) + json.dumps(to_builtins(piece))[1:-1]
        yield "]"
    yield "}\n"
