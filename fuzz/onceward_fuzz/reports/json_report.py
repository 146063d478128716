"""A report as JSON. It holds enough to be read back, so that shards can be merged.

The field names of the structs here are the released keys of the format.
"""

from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, convert, field, to_builtins

from onceward_fuzz.campaign.runner import MAX_SHARD_COUNT
from onceward_fuzz.campaign.stats import CampaignStats
from onceward_fuzz.formats.json_file import FileFormat, InvalidFileError
from onceward_fuzz.formats.known_failures import KnownFailure, validate_known_failure
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.profiles.base import Scenario
from onceward_fuzz.reports.report import CheckReport, Failure, RuleStatus, Verdict
from onceward_properties.oracle.results import Violation
from onceward_properties.oracle.trace import Trace, TraceStep
from onceward_spec.protocol.wire import HelloResult
from onceward_spec.rules import RULES
from onceward_spec.zones import IANA_VERSION

FORMAT = FileFormat("report of `onceward check --json`", "onceward_report", 1, max_size_mib=64)
_Count = Annotated[int, Meta(ge=0)]
_ShardNumber = Annotated[int, Meta(ge=1, le=MAX_SHARD_COUNT)]


class _RuleEntry(Struct):
    id: str
    kind: str
    status: RuleStatus
    reached: _Count


class _FailureEntry(Struct):
    rule: str
    file: str | None
    steps: int
    message: str
    variant: str
    confirmed: bool
    setting: str
    trace_steps: list[TraceStep] = field(name="story")
    scenario: Scenario


class _ReportDocument(Struct):
    onceward_report: int
    verdict: Verdict
    target: str
    arguments: list[str] | None
    profiles: list[str]
    features: list[str]
    enforce_all_rules: bool = field(name="held_to_choices")
    seed: int | None
    extent: str
    shards: Annotated[list[_ShardNumber], Meta(min_length=1)]
    shard_count: _ShardNumber
    interrupted: bool
    scenarios: _Count
    replayed: _Count
    steps: _Count
    calls: _Count
    seconds: float
    version: str
    tzdata: str
    rules: list[_RuleEntry]
    failures: list[_FailureEntry]
    differences: list[_FailureEntry]
    unconfirmed: list[_FailureEntry]
    known: list[_FailureEntry]
    known_failures: list[KnownFailure]
    crash_points: _Count = 0
    notes: list[str] = []

    def get_all_failures(self) -> list[_FailureEntry]:
        return [*self.failures, *self.differences, *self.unconfirmed, *self.known]


def encode_report(report: CheckReport) -> dict[str, Any]:
    """Return `report` as plain JSON values, without the arguments of the adapter's command."""
    report = report.redact()
    stats = report.stats

    def encode_failures(status: RuleStatus) -> list[_FailureEntry]:
        selected = (each for each in report.failures if report.get_failure_status(each) == status)
        return list(map(_encode_failure, selected))

    document = _ReportDocument(
        onceward_report=FORMAT.version,
        verdict=report.verdict,
        target=report.hello.name,
        arguments=None if report.arguments is None else list(report.arguments),
        profiles=list(report.profiles),
        features=sorted(report.hello.features or ()),
        enforce_all_rules=report.enforce_all_rules,
        seed=report.seed,
        extent=report.extent,
        shards=list(report.shards),
        shard_count=report.shard_count,
        interrupted=report.is_interrupted,
        scenarios=stats.scenario_count,
        replayed=report.replayed_count,
        steps=stats.step_count,
        calls=stats.call_count,
        seconds=round(report.seconds, 3),
        version=version("onceward"),
        tzdata=IANA_VERSION,
        rules=[
            _RuleEntry(rule.id, rule.kind, report.get_rule_status(rule), stats.reached[rule.id])
            for rule in RULES.values()
        ],
        failures=encode_failures("violated"),
        differences=encode_failures("differs"),
        unconfirmed=encode_failures("unconfirmed"),
        known=encode_failures("known"),
        known_failures=list(report.known),
        crash_points=stats.crash_point_count,
        notes=sorted(stats.notes),
    )
    return dict(to_builtins(document))


def decode_report(values: dict[str, Any]) -> CheckReport:
    """Rebuild the report from `values`, which `encode_report` returned."""
    return _build_report(convert(values, _ReportDocument))


def load_report(path: Path) -> CheckReport:
    """Read the report at `path` for merging, or raise InvalidFileError."""
    document = FORMAT.read(path, _ReportDocument)
    if problem := _find_merge_problem(document):
        raise InvalidFileError(f"{path} {problem}")
    for entry in document.get_all_failures():
        validate_known_failure(KnownFailure(entry.rule, scenario=entry.scenario), path)
    for known_failure in document.known_failures:
        validate_known_failure(known_failure, path)
    return _build_report(document)


def _find_merge_problem(document: _ReportDocument) -> str | None:
    if document.seed is None:
        return "is the report of a replay, not of a check"
    # Another version has other rules and scenarios, so its counts would prove nothing here.
    own_version = version("onceward")
    if document.version != own_version or [rule.id for rule in document.rules] != list(RULES):
        return f"was made by another onceward ({document.version}) than this ({own_version})"
    if document.tzdata != IANA_VERSION:
        return f"was made with tzdata {document.tzdata}, and this has {IANA_VERSION}"
    if not document.profiles or not set(document.profiles) <= set(PROFILES):
        return f"lists the profiles {document.profiles}"
    if max(document.shards) > document.shard_count:
        return f"claims shard {max(document.shards)} of {document.shard_count}"
    return None


def _build_report(document: _ReportDocument) -> CheckReport:
    reached = Counter({rule.id: rule.reached for rule in document.rules})
    stats = CampaignStats(document.scenarios, document.steps, document.calls, reached)
    stats.crash_point_count, stats.notes = document.crash_points, set(document.notes)
    return CheckReport(
        hello=HelloResult(document.target, tuple(document.profiles), tuple(document.features)),
        profiles=document.profiles,
        seed=document.seed,
        enforce_all_rules=document.enforce_all_rules,
        stats=stats,
        failures=list(map(_decode_failure, document.get_all_failures())),
        seconds=document.seconds,
        arguments=document.arguments,
        known=document.known_failures,
        replayed_count=document.replayed,
        is_interrupted=document.interrupted,
        extent=document.extent,
        shards=document.shards,
        shard_count=document.shard_count,
    )


def _encode_failure(failure: Failure) -> _FailureEntry:
    return _FailureEntry(
        rule=failure.violation.rule,
        file=str(failure.file) if failure.file else None,
        steps=len(failure.trace.steps),
        message=failure.violation.message,
        variant=failure.violation.variant,
        confirmed=failure.is_confirmed,
        setting=failure.trace.setting,
        trace_steps=failure.trace.steps,
        scenario=failure.scenario,
    )


def _decode_failure(entry: _FailureEntry) -> Failure:
    violation = Violation(entry.rule, entry.message, entry.variant)
    trace = Trace(entry.setting, entry.trace_steps)
    return Failure(violation, entry.scenario, trace, entry.confirmed)
