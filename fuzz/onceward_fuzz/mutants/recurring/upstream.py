"""Mutants that reproduce bugs in CodeNomad, the original implementation of this contract.

Each is as narrow as the original bug, so that only a monitor which would find that bug detects it.
"""

from typing import Any

from onceward import clock
from onceward.errors import CommandRefusedError
from onceward.hosts.lockstep_ports import yield_call
from onceward.ports import PortError, capture_port_error
from onceward.recurring.decisions import (
    records,
)
from onceward.recurring.decisions.document import (
    ControlRecord,
    Passage,
    Schedule,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import controls as control_procedures
from onceward.recurring.procedures import settlement, start, storage, wake
from onceward.recurring.procedures.settlement import FamilyObservation
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.calls import JobRole, StartJob
from onceward_spec.recurring.commands import (
    ControlCommand,
    EditCommand,
)
from onceward_spec.recurring.rule_ids import RecurringRule


@register_mutant(
    "observer-beside-the-daily-job",
    RecurringRule.ONE_JOB,
    control_procedures.observe_manual_passage,
)
async def start_observer_after_failed_job_read(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> None:
    """If `job.read` fails during Run now, an observer is started beside the live daily Job."""
    if schedule.state != "running":
        await original(ports, schedule)
        return
    try:
        job_role = await ports.jobs.read(schedule.id)
    except PortError:
        # The reference's registry would replace the daily Job, so this uses a name of its own.
        await yield_call(StartJob(f"{schedule.id}.observer", schedule.id, "observer"))
    else:
        await ports.jobs.start(schedule.id, "daily" if job_role == "daily" else "observer")


@register_mutant("first-prompt-failure-is-ignored", RecurringRule.LAST_ERROR, wake.advance_schedule)
async def ignore_failed_first_start(
    original: Function, ports: RecurringPorts, schedule: Schedule, role: JobRole
) -> Any:
    """If a passage's first send fails, the wake counts as a success: no `lastError`, no backoff."""
    try:
        return await original(ports, schedule, role)
    except PortError as error:
        if schedule.pending is not None or error.code == "gone":
            raise
        current = await storage.load_schedule(ports, schedule.id)
        if current.pending is None or current.pending.input is None:
            raise
        if await start.was_admitted(ports, current.pending.passage):
            raise
        return current


@register_mutant(
    "run-now-leaves-the-job-asleep",
    RecurringRule.FALLBACK_POLLING,
    control_procedures.observe_manual_passage,
)
async def skip_wake_after_run_now(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> None:
    """Without hints, Run now does not wake the daily Job, which polls only after its full sleep."""
    if ports.hints or schedule.state != "running" or await ports.jobs.read(schedule.id) != "daily":
        await original(ports, schedule)


@register_mutant(
    "run-now-refuses-an-earlier-clock",
    RecurringRule.CONTROL_EFFECT,
    control_procedures.commit_intent,
)
async def refuse_run_now_before_creation_time(
    original: Function, ports: RecurringPorts, command: ControlCommand | EditCommand
) -> Any:
    """The document's timestamps must be in order, so Run now fails after the clock is set back."""
    if isinstance(command, ControlCommand) and command.action == "run-now":
        schedule = await storage.load_schedule(ports, command.schedule)
        is_new = records.find_record(schedule, command.request) is None
        if is_new and ports.now_ms < schedule.setup.created_at:
            raise CommandRefusedError("invalid", "the passage would predate its schedule")
    return await original(ports, command)


@register_mutant(
    "archive-refuses-an-earlier-clock", RecurringRule.SETTLES, settlement.archive_settled_passage
)
async def refuse_archive_before_due_instant(
    original: Function,
    ports: RecurringPorts,
    schedule: Schedule,
    passage: Passage,
    observation: FamilyObservation,
) -> Any:
    """The document's timestamps must be in order, so no archive follows setting the clock back."""
    due_ms = None if passage.day is None else clock.due_on(schedule.plan.clock, passage.day)
    if due_ms is not None and ports.now_ms < due_ms:
        return schedule
    return await original(ports, schedule, passage, observation)


@register_mutant(
    "archived-stop-stays-partial", RecurringRule.PARTIAL_CONTROLS, control_procedures.apply_effects
)
async def fail_stop_retry_after_archive(
    original: Function, ports: RecurringPorts, schedule: Schedule, record: ControlRecord
) -> None:
    """A retry of a partial Stop cannot complete it once its passage has been archived."""
    # After Stop, only the observer's writes raise the revision.
    if record.action == "stop" and not schedule.pending and schedule.revision > record.revision:
        raise PortError("no-pending-passage")
    await original(ports, schedule, record)


@register_mutant(
    "observer-cancel-failure-is-ignored",
    RecurringRule.PARTIAL_CONTROLS,
    control_procedures.apply_stopping_effects,
)
async def ignore_failed_observer_cancellation(
    original: Function, ports: RecurringPorts, schedule: Schedule
) -> None:
    """Pause replies `completed` even if it failed to cancel an observer."""
    if schedule.state != "paused" or await ports.jobs.read(schedule.id) != "observer":
        await original(ports, schedule)
        return
    await capture_port_error(ports.jobs.cancel(schedule.id))
    if schedule.pending and schedule.pending.input is not None:
        await ports.runtime.interrupt(schedule.pending.passage.session)
