"""Mutants of a schedule's creation, and of the revision guard on its document."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onceward.recurring.decisions import (
    controls,
    creation,
    document,
    passages,
    records,
)
from onceward.recurring.decisions.document import (
    Schedule,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import storage, wake
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.commands import (
    ControlCommand,
    EditCommand,
)
from onceward_spec.recurring.rule_ids import RecurringRule


@register_mutant("created-running", RecurringRule.CREATE_PAUSED, creation.create_schedule)
def create_running_schedule(original: Function, stored: Schedule | None, *arguments: object) -> Any:
    """A new schedule is stored as running."""
    return stored or replace(original(stored, *arguments), state="running")


@register_mutant("one-bound-for-all-titles", RecurringRule.VALID_INPUT, creation.check_title)
def allow_long_new_title(original: Function, title: str, stored_title: str | None) -> None:
    """A new title is allowed the length of a stored one."""
    original(title, stored_title=title)


@register_mutant("unbounded-input", RecurringRule.INPUT_LIMITS, creation.check_sizes)
def skip_size_checks(*_: object) -> None:
    """Instructions and watches may have any size."""


@register_mutant("revision-not-compared", RecurringRule.CAS_NON_OVERWRITE, controls.check_revision)
def skip_revision_check(*_: object) -> None:
    """The expected revision is never compared with the stored one."""


@register_mutant(
    "tick-writes-its-old-copy",
    RecurringRule.CAS_NON_OVERWRITE,
    wake.commit_reservation,
    "NousResearch/hermes-agent#46604",
)
async def reserve_on_stale_copy(_: Function, ports: RecurringPorts, schedule: Schedule) -> None:
    """A wake reserves on the copy that it read earlier, and overwrites any change since."""
    reserved = passages.reserve_daily_passage(schedule, ports.now_ms)
    await storage.update_schedule(ports, schedule.id, lambda stored: reserved)


@register_mutant(
    "guard-is-process-local",
    RecurringRule.CAS_NON_OVERWRITE,
    storage.update_schedule,
    "NousResearch/hermes-agent#59229",
)
async def update_under_local_mutex(
    _: Function, ports: RecurringPorts, schedule_id: str, decide: Callable[[Schedule], Schedule]
) -> Schedule:
    """A mutex guards the read and the write, which does not exclude a second process."""
    async with ports.get_effects_lock(f"document/{schedule_id}"):
        stored = await storage.load_schedule(ports, schedule_id)
        changed = decide(stored)
        if changed is not stored:
            changed = document.increment_revision(stored, changed)
            await ports.store.put(storage.get_schedule_key(schedule_id), changed)
        return changed


@register_mutant("only-controls-count", RecurringRule.REVISION_RISES, document.increment_revision)
def increment_for_controls_only(original: Function, stored: Schedule, changed: Schedule) -> Any:
    """Reserving and archiving a daily passage do not increment the revision."""
    return changed if changed.controls == stored.controls else original(stored, changed)


@register_mutant(
    "future-revision-is-accepted", RecurringRule.CAS_NON_OVERWRITE, controls.check_revision
)
def refuse_lower_revision_only(
    original: Function, schedule: Schedule, expected_revision: int
) -> None:
    """The expected revision is compared by < instead of by !=, so a higher one is accepted."""
    original(schedule, min(expected_revision, schedule.revision))


@register_mutant(
    "pause-skips-the-revision-check", RecurringRule.CAS_NON_OVERWRITE, controls.record_intent
)
def force_pause_and_stop(
    original: Function,
    schedule: Schedule,
    command: ControlCommand | EditCommand,
    *arguments: object,
) -> Any:
    """Pause and Stop are accepted at any expected revision."""
    if not isinstance(command, ControlCommand) or command.action not in records.STOPPING_ACTIONS:
        return original(schedule, command, *arguments)
    at_expected_revision = replace(schedule, revision=command.expected_revision)
    changed = original(at_expected_revision, command, *arguments)
    return schedule if changed is at_expected_revision else changed


@register_mutant("instructions-are-shorter", RecurringRule.INPUT_LIMITS, creation.check_sizes)
def lower_instructions_limit(original: Function, instructions: str, watches: Any) -> Any:
    """Instructions may be only a quarter as long."""
    return original(instructions * 4, watches)
