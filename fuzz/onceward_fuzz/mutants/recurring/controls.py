"""Mutants that accept, refuse or apply a control incorrectly."""

from dataclasses import replace
from typing import Any

from onceward.errors import CommandRefusedError
from onceward.ports import capture_port_error
from onceward.recurring.decisions import (
    controls,
    passages,
    records,
)
from onceward.recurring.decisions.document import (
    ControlRecord,
    PendingPassage,
    Schedule,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import controls as control_procedures
from onceward.recurring.procedures import storage, wake
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.commands import (
    ControlAction,
    ControlCommand,
    EditCommand,
)
from onceward_spec.recurring.rule_ids import RecurringRule


def _reserve_regardless_of_state(stored: Schedule, now_ms: int) -> Schedule:
    reserved = passages.reserve_daily_passage(replace(stored, state="running"), now_ms)
    return replace(reserved, state=stored.state)


@register_mutant(
    "resume-needs-an-idle-schedule", RecurringRule.CONTROL_EFFECT, controls.check_accepted
)
def refuse_resume_while_pending(
    original: Function, schedule: Schedule, action: ControlAction, job_role: JobRole | None
) -> None:
    """While a passage is pending, the snapshot offers Resume but the command is refused."""
    if action == "resume" and schedule.pending:
        raise CommandRefusedError("control-conflict", "a passage is pending")
    original(schedule, action, job_role)


@register_mutant(
    "revision-before-request-id", RecurringRule.IDEMPOTENT_REQUESTS, controls.record_intent
)
def check_revision_before_request_id(
    original: Function,
    schedule: Schedule,
    command: ControlCommand | EditCommand,
    *arguments: object,
) -> Any:
    """The revision is checked first, so a retry of an accepted request is refused as stale."""
    controls.check_revision(schedule, command.expected_revision)
    return original(schedule, command, *arguments)


@register_mutant(
    "repeat-runs-the-effects", RecurringRule.IDEMPOTENT_REQUESTS, control_procedures.should_retry
)
def reapply_retried_play(original: Function, record: ControlRecord) -> Any:
    """A retry of a completed Play starts the Job again, even after a restart."""
    return record.action == "play" or original(record)


@register_mutant(
    "request-id-alone-matches", RecurringRule.REQUEST_REUSE, records.is_duplicate_request
)
def match_request_by_id_only(_: Function, schedule: Schedule, intent: ControlRecord) -> bool:
    """A different control under a recorded request ID gets the first control's reply."""
    return records.find_record(schedule, intent.request) is not None


@register_mutant("one-reason-for-all", RecurringRule.REFUSAL_REASONS, controls.check_revision)
def refuse_stale_revision_as_control_conflict(
    _: Function, schedule: Schedule, expected_revision: int
) -> None:
    """A stale revision is refused with the reason `control-conflict`."""
    if expected_revision != schedule.revision:
        raise CommandRefusedError("control-conflict", "the control is not available")


@register_mutant(
    "state-checked-outside-the-guard", RecurringRule.PAUSE_HOLDS, wake.commit_reservation
)
async def check_state_before_transaction(
    _: Function, ports: RecurringPorts, schedule: Schedule
) -> None:
    """The reservation's transaction relies on the state that the wake read before it."""
    await storage.update_schedule(
        ports, schedule.id, lambda stored: _reserve_regardless_of_state(stored, ports.now_ms)
    )


@register_mutant("retry-ignores-pause", RecurringRule.PAUSE_HOLDS, passages.may_dispatch)
def dispatch_withdrawn_passage(_: Function, pending: PendingPassage) -> bool:
    """A reserved passage is sent even if Pause or Stop has been accepted since."""
    return pending.stage == "reserved"


@register_mutant(
    "stopped-job-keeps-its-timer",
    RecurringRule.STOP_IS_FINAL,
    wake.advance_schedule,
    "n8n-io/n8n#15791",
)
async def start_passages_after_stop(
    original: Function, ports: RecurringPorts, schedule: Schedule, role: JobRole
) -> Any:
    """A Job that outlives Stop continues to start daily passages."""
    if schedule.state == "stopped":
        await storage.update_schedule(
            ports, schedule.id, lambda stored: _reserve_regardless_of_state(stored, ports.now_ms)
        )
        schedule = await wake.start_reserved_passage(ports, schedule.id)
    return await original(ports, schedule, role)


@register_mutant("run-now-bypasses-stop", RecurringRule.STOP_IS_FINAL, controls.check_accepted)
def accept_run_now_after_stop(
    original: Function, schedule: Schedule, action: ControlAction, job_role: JobRole | None
) -> None:
    """Run now is accepted whenever no passage is pending, even after Stop."""
    if action != "run-now" or schedule.pending:
        original(schedule, action, job_role)


@register_mutant(
    "pause-only-cancels", RecurringRule.PAUSE_INTERRUPTS, control_procedures.apply_stopping_effects
)
async def skip_interrupt_on_pause(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> None:
    """Pause cancels the Job, but does not interrupt the coordinator."""
    if schedule.state == "paused":
        schedule = replace(schedule, pending=None)
    await original(ports, schedule)


@register_mutant(
    "halt-swallows-errors",
    RecurringRule.PARTIAL_CONTROLS,
    control_procedures.apply_stopping_effects,
)
async def ignore_failed_stopping_effects(original: Function, *arguments: object) -> None:
    """Pause and Stop reply `completed` even if their effects failed."""
    await capture_port_error(original(*arguments))


@register_mutant(
    "partial-stays-partial", RecurringRule.PARTIAL_CONTROLS, control_procedures.should_retry
)
def skip_effects_on_retry(*_: object) -> bool:
    """A retry never applies effects, so a partial Pause or Stop cannot be completed."""
    return False


@register_mutant("run-now-only-wakes-the-job", RecurringRule.RUN_NOW, controls.apply_action)
def skip_manual_passage_while_running(
    original: Function, schedule: Schedule, command: ControlCommand
) -> Any:
    """On a running schedule, Run now is accepted but reserves no passage."""
    if command.action == "run-now" and schedule.state == "running":
        return schedule
    return original(schedule, command)


@register_mutant("run-now-while-pending", RecurringRule.NO_OVERLAP, controls.check_accepted)
def accept_run_now_while_pending(
    original: Function, schedule: Schedule, action: ControlAction, job_role: JobRole | None
) -> None:
    """Run now is accepted while another passage is pending."""
    original(replace(schedule, pending=None) if action == "run-now" else schedule, action, job_role)


@register_mutant("edit-while-pending", RecurringRule.EDIT_WHEN_IDLE, controls.is_editable)
def accept_edit_while_pending(original: Function, schedule: Schedule) -> Any:
    """An edit is accepted while a passage is pending."""
    return original(replace(schedule, pending=None))


@register_mutant("edit-resets-profiles", RecurringRule.FROZEN_PROFILES, controls.apply_edit)
def reset_profiles_on_edit(original: Function, schedule: Schedule, command: EditCommand) -> Any:
    """An edit resets every role to the default profile, because the command has no profiles."""
    profiles = tuple((role, "default") for role, _ in schedule.setup.profiles)
    return replace(original(schedule, command), setup=replace(schedule.setup, profiles=profiles))


@register_mutant(
    "edit-leaves-the-job-asleep", RecurringRule.EDIT_WAKES_JOB, control_procedures.apply_effects
)
async def skip_wake_after_edit(
    original: Function, ports: RecurringPorts, schedule: Schedule, record: ControlRecord
) -> None:
    """An edit does not wake the Job, which sees the new clock only at its next hourly wake."""
    if record.action != "edit":
        await original(ports, schedule, record)
