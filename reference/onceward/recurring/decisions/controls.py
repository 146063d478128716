"""Which controls are accepted, and how each one changes the document.

A control takes two writes. The first, its intent, checks the expected revision, changes the desired
state and adds a control record. The second marks that record as completed, after the control's
effects are done. A retry of the same request finds the record, and does not apply again.

Throughout, `job_role` is the role of the schedule's live Job, or None if it has none.
"""

from dataclasses import replace
from typing import NamedTuple

from onceward.contracts import ensure, require
from onceward.errors import CommandRefusedError
from onceward.recurring.decisions.creation import build_editable_settings, check_id
from onceward.recurring.decisions.document import ControlRecord, PendingPassage, Schedule
from onceward.recurring.decisions.passages import build_manual_passage
from onceward.recurring.decisions.records import (
    add_record,
    find_record,
    get_unresolved_records,
    is_duplicate_request,
)
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.commands import (
    ControlAction,
    ControlCommand,
    DisplayedState,
    EditCommand,
)
from onceward_spec.recurring.rule_ids import RecurringRule


class StateActions(NamedTuple):
    """The actions that one displayed state allows, without and with a pending passage."""

    without_pending: tuple[ControlAction, ...]
    with_pending: tuple[ControlAction, ...]


AVAILABLE_ACTIONS: dict[DisplayedState, StateActions] = {
    "paused": StateActions(("play", "stop", "run-now"), ("resume", "stop", "check")),
    "running": StateActions(("pause", "stop", "run-now"), ("pause", "stop")),
    "interrupted": StateActions(
        ("resume", "pause", "stop", "run-now"), ("resume", "pause", "stop")
    ),
    "stopped": StateActions((), ("check",)),
}
_JOB_ROLES: tuple[JobRole | None, ...] = (None, "daily", "observer")


@ensure(lambda result, job_role: result != "running" or job_role == "daily", RecurringRule.NO_REARM)
def get_displayed_state(schedule: Schedule, job_role: JobRole | None) -> DisplayedState:
    """Return the state of `schedule`, or "interrupted" if it is running without a daily Job."""
    if schedule.state == "running" and job_role != "daily":
        return "interrupted"
    return schedule.state


def is_observed(schedule: Schedule, job_role: JobRole | None) -> bool:
    """Return whether a Job with `job_role` would settle a pending passage of `schedule`.

    A daily Job that has outlived a Pause or Stop would not, because it exits at its next wake.
    """
    return job_role == "observer" or (job_role == "daily" and schedule.state == "running")


@ensure(
    lambda result, schedule: not (schedule.pending and "run-now" in result),
    RecurringRule.NO_OVERLAP,
)
def get_available_actions(
    schedule: Schedule, job_role: JobRole | None
) -> tuple[ControlAction, ...]:
    """Return the actions that the snapshot of `schedule` offers, given its Job's `job_role`."""
    state_actions = AVAILABLE_ACTIONS[get_displayed_state(schedule, job_role)]
    if schedule.pending:
        if is_observed(schedule, job_role):
            return tuple(action for action in state_actions.with_pending if action != "check")
        return state_actions.with_pending
    actions = state_actions.without_pending
    if any(record.action != "edit" for record in get_unresolved_records(schedule)):
        # While an effect is uncertain, offer only the controls that would resolve it.
        return tuple(
            "resume" if action == "play" else action for action in actions if action != "run-now"
        )
    return actions


@require(
    lambda schedule, max_record_count: len(schedule.controls) <= max_record_count,
    RecurringRule.RECORDS_BOUND,
)
@ensure(
    lambda result, schedule, command: (
        result is schedule or command.expected_revision == schedule.revision
    ),
    RecurringRule.CAS_NON_OVERWRITE,
)
@ensure(
    lambda result, schedule, command: (
        find_record(schedule, command.request) is None or result is schedule
    ),
    RecurringRule.IDEMPOTENT_REQUESTS,
)
@ensure(
    lambda result, schedule: (
        not schedule.pending or result.pending.passage == schedule.pending.passage
    ),
    RecurringRule.STABLE_IDENTITY,
)
def record_intent(
    schedule: Schedule,
    command: ControlCommand | EditCommand,
    job_role: JobRole | None,
    max_record_count: int,
) -> Schedule:
    """Return `schedule` with `command` applied and recorded, or refuse the command.

    Return `schedule` itself if it has a record of this request already. That is checked first,
    because a retry of an accepted request always has a stale revision.
    """
    action = command.action if isinstance(command, ControlCommand) else "edit"
    intent = ControlRecord(command.request, action, command.expected_revision)
    if is_duplicate_request(schedule, intent):
        return schedule
    check_id("request", command.request)
    check_revision(schedule, command.expected_revision)
    if isinstance(command, EditCommand):
        check_editable(schedule)
        changed = apply_edit(schedule, command)
    else:
        check_accepted(schedule, command.action, job_role)
        changed = apply_action(schedule, command)
    return add_record(changed, intent, max_record_count)


def check_revision(schedule: Schedule, expected_revision: int) -> None:
    """Refuse the command unless `schedule` is at `expected_revision`."""
    if expected_revision != schedule.revision:
        template = "expectedRevision is {}, but the schedule is at revision {}"
        raise CommandRefusedError(
            "revision-conflict", template, expected_revision, schedule.revision
        )


def is_accepted(schedule: Schedule, action: ControlAction, job_role: JobRole | None) -> bool:
    """Return whether `action` is available on `schedule`, or is Resume on a paused schedule."""
    if action == "resume" and schedule.state == "paused":
        return True
    return action in get_available_actions(schedule, job_role)


def is_always_refused(schedule: Schedule, intent: ControlRecord) -> bool:
    """Return whether `schedule` refuses `intent` regardless of which Job is live.

    Jobs start and exit without changing the revision, so only such a refusal is permanent.
    """
    if intent.action == "edit":
        return not is_editable(schedule)
    return not any(is_accepted(schedule, intent.action, job_role) for job_role in _JOB_ROLES)


def is_editable(schedule: Schedule) -> bool:
    """Return whether `schedule` is not stopped and has no pending passage."""
    return schedule.pending is None and schedule.state != "stopped"


def check_accepted(schedule: Schedule, action: ControlAction, job_role: JobRole | None) -> None:
    """Refuse the command unless `schedule` accepts `action`, given its Job's `job_role`."""
    if not is_accepted(schedule, action, job_role):
        template = "action {} is not available now: the schedule is {} and has {} pending passage"
        article = "a" if schedule.pending else "no"
        raise CommandRefusedError("control-conflict", template, action, schedule.state, article)


def check_editable(schedule: Schedule) -> None:
    """Refuse the command unless `schedule` can be edited."""
    if not is_editable(schedule):
        cause = "is stopped" if schedule.state == "stopped" else "has a pending passage"
        template = "schedule {} cannot be edited, because it {}"
        raise CommandRefusedError("control-conflict", template, schedule.id, cause)


@require(lambda schedule: is_editable(schedule), RecurringRule.EDIT_WHEN_IDLE)
@ensure(
    lambda result, schedule: result.cursors == schedule.cursors,
    RecurringRule.COMPLETED_ONLY_CURSORS,
)
@ensure(
    lambda result, schedule: result.last_daily == schedule.last_daily, RecurringRule.ONCE_PER_DAY
)
def apply_edit(schedule: Schedule, command: EditCommand) -> Schedule:
    """Return `schedule` with the settings in `command`. Refuse invalid settings."""
    return replace(schedule, plan=build_editable_settings(command, schedule.plan.title))


@require(
    lambda schedule, command: schedule.state != "stopped" or command.action == "check",
    RecurringRule.STOP_IS_FINAL,
)
@require(
    lambda schedule, command: schedule.pending is None or command.action != "run-now",
    RecurringRule.NO_OVERLAP,
)
@ensure(
    lambda result, schedule: result.last_daily == schedule.last_daily, RecurringRule.ONCE_PER_DAY
)
def apply_action(schedule: Schedule, command: ControlCommand) -> Schedule:
    """Return `schedule` with the desired state and pending passage that `command` asks for."""
    match command.action:
        case "play" | "resume":
            pending = _set_withdrawn(schedule.pending, False)
            return replace(schedule, state="running", job_failed=False, pending=pending)
        case "pause":
            return replace(schedule, state="paused", pending=_set_withdrawn(schedule.pending, True))
        case "stop":
            pending = _set_withdrawn(schedule.pending, True)
            return replace(schedule, state="stopped", pending=pending)
        case "run-now":
            passage = build_manual_passage(schedule, command.request)
            return replace(schedule, pending=PendingPassage(passage))
        case "check":
            return schedule


def _set_withdrawn(pending: PendingPassage | None, withdrawn: bool) -> PendingPassage | None:
    return None if pending is None else replace(pending, withdrawn=withdrawn)
