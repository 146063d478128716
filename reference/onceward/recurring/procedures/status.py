"""The `status` command, which reports what became of one request and never executes it again."""

from onceward.ports import Writes
from onceward.recurring.decisions.creation import check_id
from onceward.recurring.decisions.document import ControlRecord, Schedule
from onceward.recurring.decisions.records import is_unresolved_start
from onceward.recurring.decisions.request_status import (
    RequestIdentity,
    StatusCause,
    build_request_status,
    classify_request,
    retire_request,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures.controls import resolve_failed_start
from onceward.recurring.procedures.storage import get_schedule_key
from onceward_spec.recurring.commands import Reply, StatusQuery


async def read_request_status(ports: RecurringPorts, query: StatusQuery) -> Reply:
    """Reply with the status of the request that `query` names.

    If that is an unresolved Play or Resume whose Job has since failed, resolve it first.
    """
    check_id("schedule", query.schedule)
    check_id("request", query.request)
    schedule, cause = await read_status_cause(ports, query)
    if schedule and schedule.job_failed and is_unresolved_start(schedule, query.request):
        schedule = await resolve_failed_start(ports, schedule.id, query.request) or schedule
    return Reply("completed", fate=build_request_status(schedule, query, cause))


async def read_status_cause(
    ports: RecurringPorts, query: StatusQuery
) -> tuple[Schedule | None, StatusCause]:
    """Return the document that `query` names, if it exists, and the cause of the request's status.

    This takes a transaction although it writes nothing, so that the request cannot commit between
    the read and its retirement.
    """

    def classify(stored: Schedule | None) -> tuple[Writes, tuple[Schedule | None, StatusCause]]:
        return {}, (stored, classify_and_retire(ports, stored, query))

    return await ports.store.transact_many({get_schedule_key(query.schedule): Schedule}, classify)


def classify_and_retire(
    ports: RecurringPorts, stored: Schedule | None, query: StatusQuery
) -> StatusCause:
    """Classify the request of `query` against `stored`, and retire it if its proof has expired."""
    intent = ControlRecord(query.request, query.action, query.expected_revision)
    identity = RequestIdentity(query.schedule, query.request, query.expected_revision, query.action)
    is_retired = identity in ports.memory
    proof_age_ms = None if query.issued_at is None else ports.now_ms - query.issued_at
    cause = classify_request(stored, intent, is_retired, proof_age_ms, ports.limits.controls)
    if cause == "expired":
        ports.memory = retire_request(ports.memory, identity, ports.limits.retired)
    return cause
