"""Mutants of control records, status reads and expiring proofs."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from onceward.recurring.decisions import (
    controls,
    records,
    request_status,
)
from onceward.recurring.decisions.document import (
    ControlRecord,
    Schedule,
)
from onceward.recurring.decisions.request_status import (
    RequestIdentity,
    RetiredRequests,
    StatusCause,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import controls as control_procedures
from onceward.recurring.procedures import status
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.commands import (
    PROOF_LIFETIME_MS,
    ControlCommand,
    EditCommand,
    StatusQuery,
)
from onceward_spec.recurring.rule_ids import RecurringRule


@register_mutant("records-pile-up", RecurringRule.RECORDS_BOUND, records.evict_record)
def skip_eviction(_: Function, schedule: Schedule, record: ControlRecord) -> Schedule:
    """No control record is ever evicted."""
    return schedule


@register_mutant(
    "newest-record-goes", RecurringRule.RECORDS_BOUND, records.get_oldest_completed_record
)
def evict_newest_record(original: Function, control_records: tuple[ControlRecord, ...]) -> Any:
    """The newest completed record is evicted, instead of the oldest."""
    return original(control_records[::-1])


@register_mutant(
    "oldest-record-goes", RecurringRule.UNRESOLVED_KEPT, records.get_oldest_completed_record
)
def evict_unresolved_record(
    _: Function, control_records: tuple[ControlRecord, ...]
) -> ControlRecord:
    """The oldest record is evicted even if it is unresolved."""
    return control_records[0]


@register_mutant(
    "any-control-resolves-run-now", RecurringRule.UNRESOLVED_KEPT, records.is_superseding
)
def supersede_run_now(original: Function, finished: ControlRecord, other: ControlRecord) -> Any:
    """Any completed control resolves a Run now whose passage is not yet admitted."""
    return other.action == "run-now" or original(finished, other)


@register_mutant(
    "recorded-means-complete", RecurringRule.STATUS_COMMITTED, request_status.build_request_status
)
def report_any_record_as_complete(original: Function, *arguments: object) -> Any:
    """A status read reports an unresolved record as complete."""
    built = original(*arguments)
    return structs.replace(built, complete=True) if built.verdict == "committed" else built


@register_mutant(
    "moved-revision-means-committed",
    RecurringRule.STATUS_COMMITTED,
    request_status.build_request_status,
)
def infer_commit_from_revision(
    original: Function, schedule: Schedule | None, query: StatusQuery, cause: StatusCause
) -> Any:
    """A request with no record is reported as committed if the revision has advanced."""
    built = original(schedule, query, cause)
    if cause != "outdated":
        return built
    revision = query.expected_revision + 1
    return structs.replace(built, verdict="committed", complete=True, recorded_revision=revision)


@register_mutant(
    "status-matches-the-id-alone", RecurringRule.STATUS_COMMITTED, request_status.is_recorded
)
def match_status_by_id_only(_: Function, schedule: Schedule, intent: ControlRecord) -> bool:
    """A status read matches a record that has another action or expected revision."""
    return records.find_record(schedule, intent.request) is not None


@register_mutant(
    "no-record-means-rejected", RecurringRule.REJECTED_IS_PROVEN, request_status.classify_request
)
def reject_request_without_record(original: Function, *arguments: object) -> Any:
    """A request that may still be in transit is reported as rejected."""
    cause = original(*arguments)
    return "refused" if cause == "open" else cause


@register_mutant(
    "refusal-under-a-job-is-final", RecurringRule.REJECTED_IS_PROVEN, controls.is_always_refused
)
def assume_daily_job_is_permanent(_: Function, schedule: Schedule, intent: ControlRecord) -> bool:
    """Resume on a running schedule is reported as rejected, though it can apply after a restart."""
    return intent.action != "edit" and not controls.is_accepted(schedule, intent.action, "daily")


@register_mutant(
    "only-expiry-rejects", RecurringRule.STATUS_DECIDES, request_status.classify_request
)
def ignore_advanced_revision(original: Function, *arguments: object) -> Any:
    """A request with no record reads `unknown`, although the revision has advanced."""
    cause = original(*arguments)
    return "open" if cause == "outdated" else cause


@register_mutant(
    "evictions-leave-no-trace", RecurringRule.EVICTED_IS_UNKNOWN, records.may_be_evicted
)
def ignore_evictions(*_: object) -> bool:
    """A request whose record was evicted is reported as rejected."""
    return False


@register_mutant(
    "eviction-bound-is-set-once", RecurringRule.EVICTED_IS_UNKNOWN, records.evict_record
)
def keep_first_eviction_bound(original: Function, schedule: Schedule, record: ControlRecord) -> Any:
    """The eviction bound stays at the revision of the first evicted record."""
    bound = schedule.evicted_control_revision or record.revision
    return replace(original(schedule, record), evicted_control_revision=bound)


@register_mutant("eviction-bound-can-fall", RecurringRule.EVICTED_IS_UNKNOWN, records.evict_record)
def overwrite_eviction_bound(original: Function, schedule: Schedule, record: ControlRecord) -> Any:
    """Each eviction sets the bound to its own record's revision, even if that lowers the bound."""
    return replace(original(schedule, record), evicted_control_revision=record.revision)


@register_mutant(
    "expiry-comes-before-eviction",
    RecurringRule.EVICTED_IS_UNKNOWN,
    request_status.classify_request,
)
def retire_evicted_request(
    original: Function,
    schedule: Schedule | None,
    intent: ControlRecord,
    is_retired: bool,
    proof_age_ms: int | None,
    max_record_count: int,
) -> Any:
    """A request with an expired proof is retired even if its record may have been evicted."""
    cause = original(schedule, intent, is_retired, proof_age_ms, max_record_count)
    if cause == "evicted" and request_status.is_past_grace_period(proof_age_ms or 0):
        return "expired"
    return cause


@register_mutant(
    "proof-checked-at-the-door", RecurringRule.PROOF_FRESH, control_procedures.commit_intent
)
async def check_proof_on_arrival(
    original: Function, ports: RecurringPorts, command: ControlCommand | EditCommand
) -> Any:
    """The proof is checked when the request arrives, and not inside the write transaction."""
    request_status.check_proof(command.issued_at, ports.now_ms)
    return await original(ports, structs.replace(command, issued_at=None))


@register_mutant("no-grace", RecurringRule.RETIRE_AFTER_GRACE, request_status.is_past_grace_period)
def retire_without_grace_period(_: Function, proof_age_ms: int) -> bool:
    """A request is retired as soon as its proof expires."""
    return proof_age_ms > PROOF_LIFETIME_MS


@register_mutant(
    "never-retires", RecurringRule.RETIRE_AFTER_GRACE, request_status.is_past_grace_period
)
def skip_retirement(*_: object) -> bool:
    """No request is retired, so a lost request reads `unknown` indefinitely."""
    return False


@register_mutant(
    "one-retirement-is-kept", RecurringRule.RETIRED_STAYS, request_status.retire_request
)
def remember_one_retired_request(
    original: Function, retired: RetiredRequests, identity: RequestIdentity, max_retired_count: int
) -> Any:
    """The process remembers only the latest retired request."""
    return original(retired, identity, max_retired_count=1)


@register_mutant(
    "expiry-is-trusted-to-last", RecurringRule.RETIRED_STAYS, request_status.check_not_retired
)
def skip_retirement_check(*_: object) -> None:
    """The write checks only the proof's age, which setting the clock back reduces."""


@register_mutant(
    "retired-reads-unknown-again", RecurringRule.RETIRED_STAYS, status.classify_and_retire
)
def report_retired_as_unknown(original: Function, *arguments: object) -> Any:
    """A retired request is refused, but later status reads report it as `unknown`."""
    cause = original(*arguments)
    return "open" if cause == "retired" else cause
