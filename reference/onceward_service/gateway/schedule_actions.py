"""What a person can do to schedules, from the command line or from the page."""

from collections.abc import Callable
from contextlib import suppress
from itertools import batched

from msgspec import json

from onceward.ports import PortError
from onceward_service.errors import ServiceError, UnknownOutcomeError
from onceward_service.gateway.client import ServiceClient, generate_request_id
from onceward_service.gateway.control_sender import (
    ActionUnavailableError,
    ControlResult,
    ControlSender,
)
from onceward_service.gateway.messages import MAX_CONTROL_BATCH_SIZE, IdBody, ScheduleList
from onceward_service.gateway.termination import match_schedule_runs, record_or_terminate
from onceward_spec.gateway.messages import ControlBody
from onceward_spec.recurring.commands import ControlAction, ScheduleSnapshot

_RESULTING_STATES = {"pause": "paused", "stop": "stopped"}


async def apply_control(
    client: ServiceClient, schedule_id: str, action: ControlAction
) -> ControlResult:
    """Apply `action` to `schedule_id`. Pause and Stop end its run even if they are not recorded."""
    if action not in ("pause", "stop"):
        return await ControlSender(client, schedule_id, action).send()
    request = _pause_or_stop(client, schedule_id, action)
    return await record_or_terminate(client, match_schedule_runs(schedule_id), request, schedule_id)


async def _pause_or_stop(
    client: ServiceClient, schedule_id: str, action: ControlAction
) -> ControlResult:
    try:
        result = await ControlSender(client, schedule_id, action).send()
    except ActionUnavailableError as error:
        snapshot = error.snapshot
        is_interrupted = await client.call("/interrupt", IdBody(schedule_id), bool)
        if is_interrupted:
            result = ControlResult(snapshot, "Interrupted the pending passage.")
        elif not snapshot.pending and snapshot.state == _RESULTING_STATES[action]:
            # The user was told to repeat a request whose outcome was unknown.
            result = ControlResult(snapshot, f"It was already {snapshot.state}.")
        else:
            raise
    # Pause cancels the Job, as the contract requires, so nothing would archive the passage.
    if "check" in result.snapshot.actions:
        with suppress(ServiceError, OSError):  # `status` then asks for the Check.
            snapshot, _ = await ControlSender(client, schedule_id, "check").send()
            return ControlResult(snapshot, result.notice)
    return result


async def resume_all(
    client: ServiceClient, on_progress: Callable[[float], object] = lambda fraction: None
) -> list[ControlResult]:
    """Resume every Interrupted schedule, reporting the fraction done to `on_progress`.

    A Resume applies only at its expected revision, so batches are sent once, without holds.
    Each schedule that is still Interrupted afterwards gets a control of its own.
    """
    before = await _read_snapshots(client)
    interrupted = [snapshot for snapshot in before.values() if snapshot.state == "interrupted"]
    sent_count = 0
    for batch in batched(interrupted, MAX_CONTROL_BATCH_SIZE, strict=False):
        bodies = [_build_resume_body(client, snapshot) for snapshot in batch]
        with suppress(PortError):
            await client.post("/controls", json.encode(bodies))
        sent_count += len(batch)
        on_progress(sent_count / len(interrupted))
    after = await _read_snapshots(client)
    results, errors = [], {}
    for original in interrupted:
        snapshot = after.get(original.id)
        try:
            if snapshot is None or snapshot.state == "interrupted":
                snapshot, _ = await apply_control(client, original.id, "resume")
            results.append(ControlResult(snapshot, original.notice))
        except (ServiceError, PortError) as error:
            errors[original.id] = error
    if errors:
        lines = [f"{schedule_id}: {error}" for schedule_id, error in errors.items()]
        message = "\n".join([f"resumed {len(results)}, but not these:", *lines])
        is_unknown = any(isinstance(error, UnknownOutcomeError) for error in errors.values())
        raise UnknownOutcomeError(message) if is_unknown else ServiceError(message)
    return results


async def _read_snapshots(client: ServiceClient) -> dict[str, ScheduleSnapshot]:
    listing = await client.call("/schedules", {}, ScheduleList)
    return {snapshot.id: snapshot for snapshot in listing.schedules}


def _build_resume_body(client: ServiceClient, snapshot: ScheduleSnapshot) -> ControlBody:
    request_id = generate_request_id()
    return ControlBody(
        client.project.name, snapshot.id, request_id, snapshot.revision, "resume", request_id
    )
