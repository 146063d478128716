"""The status of a request whose reply was lost: committed, rejected or unknown.

The absence of a record proves nothing, because the request may still be in transit, or its record
may have been evicted. `rejected` therefore needs two facts:

1. No record of the request can have been evicted.
2. No record of it can be written in the future. That holds if the revision has advanced, if the
   document alone refuses the action, or if the request is retired.

A request carries a proof, which says when the gateway signed it, and cannot be recorded once the
proof has expired. A status read then retires it: the process remembers the request, and refuses it
even if the clock is set back so that the proof appears fresh again.
"""

from typing import Literal, NamedTuple

from onceward.contracts import ensure, require
from onceward.errors import CommandRefusedError
from onceward.recurring.decisions.controls import is_always_refused
from onceward.recurring.decisions.document import ControlRecord, Schedule
from onceward.recurring.decisions.records import find_record, may_be_evicted
from onceward_spec.recurring.commands import (
    PROOF_LIFETIME_MS,
    RefusalReason,
    RequestStatus,
    RequestVerdict,
    StatusQuery,
)
from onceward_spec.recurring.rule_ids import RecurringRule

RETIREMENT_GRACE_MS = 5_000
StatusCause = Literal["recorded", "retired", "evicted", "outdated", "refused", "expired", "open"]


class StatusMeaning(NamedTuple):
    """The `condition` that defines a cause, and the `verdict` and `reason` that it gives."""

    condition: str
    verdict: RequestVerdict
    reason: RefusalReason | None = None


# In the order in which `classify_request` tests them.
STATUS_BY_CAUSE: dict[StatusCause, StatusMeaning] = {
    "recorded": StatusMeaning("A record has this ID, action and expected revision", "committed"),
    "retired": StatusMeaning(
        "This process has retired the request", "rejected", "control-conflict"
    ),
    "evicted": StatusMeaning("A record at its revision may have been evicted", "unknown"),
    "outdated": StatusMeaning(
        "The revision is higher than the expected one", "rejected", "revision-conflict"
    ),
    "refused": StatusMeaning(
        "The document at that revision refuses the action", "rejected", "control-conflict"
    ),
    "expired": StatusMeaning(
        "Its proof is over 35 s old, so it is retired now", "rejected", "control-conflict"
    ),
    "open": StatusMeaning("None of these, so the request may still arrive", "unknown"),
}


class RequestIdentity(NamedTuple):
    """The fields that identify a request exactly."""

    schedule_id: str
    request_id: str
    expected_revision: int
    action: str


RetiredRequests = tuple[RequestIdentity, ...]  # Oldest first.


@ensure(
    lambda result, proof_age_ms: result != "expired" or proof_age_ms > 35_000,
    RecurringRule.RETIRE_AFTER_GRACE,
)
@ensure(
    lambda result, schedule, intent, max_record_count: (
        result not in ("outdated", "refused", "expired")
        or schedule is None
        or not may_be_evicted(schedule, intent.expected_revision, max_record_count)
    ),
    RecurringRule.EVICTED_IS_UNKNOWN,
)
def classify_request(
    schedule: Schedule | None,
    intent: ControlRecord,
    is_retired: bool,
    proof_age_ms: int | None,
    max_record_count: int,
) -> StatusCause:
    """Return the first cause in `STATUS_BY_CAUSE` that applies to the request `intent`.

    `schedule` is None if it does not exist. `is_retired` says whether this process has retired the
    request. `proof_age_ms` is None if the status read did not say when the request was signed.
    """
    if schedule is not None and is_recorded(schedule, intent):
        return "recorded"
    if is_retired:
        return "retired"
    if schedule is not None:
        if may_be_evicted(schedule, intent.expected_revision, max_record_count):
            return "evicted"
        if schedule.revision > intent.expected_revision:
            return "outdated"
        if schedule.revision == intent.expected_revision and is_always_refused(schedule, intent):
            return "refused"
    if proof_age_ms is not None and is_past_grace_period(proof_age_ms):
        return "expired"
    return "open"


def is_recorded(schedule: Schedule, intent: ControlRecord) -> bool:
    """Return whether `schedule` has a record with the ID, action and revision of `intent`."""
    record = find_record(schedule, intent.request)
    return (
        record is not None
        and record.action == intent.action
        and record.expected_revision == intent.expected_revision
    )


def is_past_grace_period(proof_age_ms: int) -> bool:
    """Return whether a proof that is `proof_age_ms` old expired long enough ago to be retired.

    The grace period lets another process commit a write that checked the proof just in time.
    """
    return proof_age_ms > PROOF_LIFETIME_MS + RETIREMENT_GRACE_MS


def build_request_status(
    schedule: Schedule | None, query: StatusQuery, cause: StatusCause
) -> RequestStatus:
    """Return the answer to `query`, whose request was classified as `cause` in `schedule`."""
    meaning = STATUS_BY_CAUSE[cause]
    revision = schedule.revision if schedule else None
    if schedule and cause == "recorded" and (record := find_record(schedule, query.request)):
        return RequestStatus(
            meaning.verdict,
            complete=record.completed,
            recorded_revision=record.revision,
            revision=revision,
        )
    return RequestStatus(meaning.verdict, meaning.reason, revision=revision)


@require(lambda max_retired_count: max_retired_count > 0, "a request can be remembered")
@require(lambda retired, identity: identity not in retired, "identity is not retired already")
@ensure(lambda result, identity: result[-1] == identity, RecurringRule.RETIRED_STAYS)
def retire_request(
    retired: RetiredRequests, identity: RequestIdentity, max_retired_count: int
) -> RetiredRequests:
    """Return the newest `max_retired_count` of `retired` and `identity`."""
    return (*retired, identity)[-max_retired_count:]


def check_not_retired(retired: RetiredRequests, schedule_id: str, request_id: str) -> None:
    """Refuse the command if `retired` has `request_id` for `schedule_id`, with any action."""
    for identity in retired:
        if identity.schedule_id == schedule_id and identity.request_id == request_id:
            raise CommandRefusedError("control-conflict", "request {} is retired", request_id)


def check_proof(issued_at: int | None, now_ms: int) -> None:
    """Refuse the command if its proof, signed at `issued_at`, is expired or early at `now_ms`."""
    if issued_at is not None and abs(now_ms - issued_at) > PROOF_LIFETIME_MS:
        template = "the proof's issuedAt {} is more than {} ms from the current time {}"
        raise CommandRefusedError(
            "control-conflict", template, issued_at, PROOF_LIFETIME_MS, now_ms
        )
