"""Mutants that archive a passage too early, too late, or with the wrong result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from onceward.ports import PortError, require_known
from onceward.recurring.decisions import (
    journal,
    passages,
)
from onceward.recurring.decisions.document import (
    Passage,
    PassageResult,
    Schedule,
)
from onceward.recurring.decisions.journal import Journal, JournalEntry
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import settlement, storage
from onceward.recurring.procedures.settlement import FamilyObservation
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.calls import ListKind, SessionStatus
from onceward_spec.recurring.rule_ids import RecurringRule


async def _are_other_queues_empty(
    ports: RecurringPorts, session_ids: tuple[str, ...], skipped_queue: ListKind
) -> bool:
    for queue in settlement.WORK_QUEUES:
        if queue == skipped_queue:
            continue
        if any(require_known(await ports.runtime.read_lists(queue, session_ids))):
            return False
    return True


async def _read_children(ports: RecurringPorts, parent_ids: tuple[str, ...]) -> tuple[str, ...]:
    child_lists = require_known(await ports.runtime.read_lists("children", parent_ids))
    return tuple(child_id for children in child_lists for child_id in children)


@register_mutant("children-only", RecurringRule.WHOLE_FAMILY, settlement.list_family_sessions)
async def list_direct_children_only(
    _: Function, ports: RecurringPorts, root_ids: tuple[str, ...]
) -> tuple[str, ...] | None:
    """The family includes children, but no grandchildren."""
    family = root_ids + await _read_children(ports, root_ids)
    return family if len(family) <= ports.limits.family else None


@register_mutant(
    "actors-are-forgotten", RecurringRule.WHOLE_FAMILY, settlement.list_family_sessions
)
async def omit_independent_actors(
    original: Function, ports: RecurringPorts, root_ids: tuple[str, ...]
) -> Any:
    """The family includes the coordinator's descendants, but no independent actors."""
    return await original(ports, root_ids[:1])


@register_mutant("shells-are-forgotten", RecurringRule.WHOLE_FAMILY, settlement.are_queues_empty)
async def ignore_shells(_: Function, ports: RecurringPorts, session_ids: tuple[str, ...]) -> bool:
    """An idle session with a running shell counts as quiescent."""
    return await _are_other_queues_empty(ports, session_ids, "shells")


@register_mutant("inboxes-are-forgotten", RecurringRule.WHOLE_FAMILY, settlement.are_queues_empty)
async def ignore_inboxes(_: Function, ports: RecurringPorts, session_ids: tuple[str, ...]) -> bool:
    """An idle session with a message in its inbox counts as quiescent."""
    return await _are_other_queues_empty(ports, session_ids, "inbox")


@register_mutant(
    "permissions-are-forgotten", RecurringRule.WHOLE_FAMILY, settlement.are_queues_empty
)
async def ignore_permission_requests(
    _: Function, ports: RecurringPorts, session_ids: tuple[str, ...]
) -> bool:
    """An idle session with an unanswered permission request counts as quiescent."""
    return await _are_other_queues_empty(ports, session_ids, "permissions")


@register_mutant(
    "unread-queue-is-empty", RecurringRule.UNKNOWN_STAYS_PENDING, settlement.are_queues_empty
)
async def treat_failed_read_as_empty(original: Function, *arguments: object) -> Any:
    """A queue that cannot be read counts as empty."""
    try:
        return await original(*arguments)
    except PortError as error:
        if error.code == "gone":
            raise
        return True


@register_mutant("walk-is-truncated", RecurringRule.FAMILY_CEILING, settlement.list_family_sessions)
async def truncate_oversized_family(
    original: Function, ports: RecurringPorts, root_ids: tuple[str, ...]
) -> Any:
    """A family over the size limit is truncated, and the rest of it is ignored."""
    if family := await original(ports, root_ids):
        return family
    family = generation = root_ids
    while generation:
        generation = await _read_children(ports, generation)
        family += generation
    return family[: ports.limits.family]


@register_mutant(
    "one-look-is-enough", RecurringRule.CONFIRMED_QUIET, settlement.is_family_unchanged
)
async def skip_second_observation(*_: object) -> bool:
    """The family's statuses are not read again after its queues."""
    return True


@register_mutant("waits-for-a-report", RecurringRule.SETTLES, settlement.archive_settled_passage)
async def require_final_report(
    original: Function,
    ports: RecurringPorts,
    schedule: Schedule,
    passage: Passage,
    observation: FamilyObservation,
) -> Any:
    """A quiescent passage that has no final report stays pending."""
    if observation.journal.final is None:
        return schedule
    return await original(ports, schedule, passage, observation)


@register_mutant("cut-turn-blocks", RecurringRule.CUT_TURN_SETTLES, settlement.observe_idle_family)
async def treat_cut_turn_as_active(
    original: Function, ports: RecurringPorts, passage: Passage
) -> Any:
    """A turn that a restart cut counts as still running."""
    observation = await original(ports, passage)
    if observation and any(status.cut for status in observation.statuses):
        return None
    return observation


@register_mutant("idle-means-completed", RecurringRule.OUTCOMES, journal.decide_result)
def complete_without_report(
    original: Function, final_report: JournalEntry | None, has_failed_turn: bool, has_cut_turn: bool
) -> Any:
    """A passage that ends with no report and no error is archived as completed."""
    if final_report or has_failed_turn or has_cut_turn:
        return original(final_report, has_failed_turn, has_cut_turn)
    return PassageResult("completed")


@register_mutant("late-failure-undoes-the-report", RecurringRule.OUTCOMES, journal.decide_result)
def prefer_failure_to_report(
    original: Function, final_report: JournalEntry | None, has_failed_turn: bool, has_cut_turn: bool
) -> Any:
    """A failed turn takes precedence over the final report."""
    return original(None if has_failed_turn else final_report, has_failed_turn, has_cut_turn)


@register_mutant("interruption-hides-failure", RecurringRule.OUTCOMES, journal.decide_result)
def prefer_cut_to_failure(
    original: Function, final_report: JournalEntry | None, has_failed_turn: bool, has_cut_turn: bool
) -> Any:
    """A turn that a restart cut takes precedence over a failed turn."""
    return original(final_report, has_failed_turn and not has_cut_turn, has_cut_turn)


@register_mutant("only-the-coordinator-fails", RecurringRule.OUTCOMES, journal.get_passage_result)
def ignore_child_failures(
    original: Function, passage_journal: Journal, statuses: Sequence[SessionStatus]
) -> Any:
    """Only the coordinator's failed turns affect the outcome."""
    coordinator, *others = statuses
    without_endings = [structs.replace(status, endings=()) for status in others]
    return original(passage_journal, [coordinator, *without_endings])


@register_mutant("summary-is-dropped", RecurringRule.RESULTS_EXPLAINED, journal.decide_result)
def omit_summary(original: Function, *arguments: object) -> Any:
    """The archived result has no summary."""
    return replace(original(*arguments), summary=None)


@register_mutant("history-is-trimmed-first", RecurringRule.HISTORY_BOUND, passages.archive_passage)
def trim_history_before_append(
    original: Function, schedule: Schedule, passage: Passage, result: PassageResult, limit: int
) -> Any:
    """The history is trimmed to its limit before the new result is appended."""
    return original(schedule, passage, result, limit + 1)


@register_mutant("full-history-starts-over", RecurringRule.HISTORY_BOUND, passages.archive_passage)
def clear_full_history(
    original: Function, schedule: Schedule, passage: Passage, result: PassageResult, limit: int
) -> Any:
    """A full history is emptied before the new result is appended."""
    archived = original(schedule, passage, result, limit)
    if archived is not schedule and len(schedule.history) == limit:
        return replace(archived, history=archived.history[-1:])
    return archived


@register_mutant(
    "archive-in-two-writes", RecurringRule.ATOMIC_ARCHIVE, settlement.archive_settled_passage
)
async def archive_in_two_writes(
    _: Function,
    ports: RecurringPorts,
    schedule: Schedule,
    passage: Passage,
    observation: FamilyObservation,
) -> Schedule:
    """One write appends the result, and a second clears the passage and sets `lastDaily`."""
    result = journal.get_passage_result(observation.journal, observation.statuses)

    def append_result(stored: Schedule) -> Schedule:
        archived = passages.archive_passage(stored, passage, result, ports.limits.history)
        return replace(stored, history=archived.history)

    def clear_pending(stored: Schedule) -> Schedule:
        archived = passages.archive_passage(stored, passage, result, ports.limits.history)
        return replace(archived, history=stored.history)

    await storage.update_schedule(ports, schedule.id, append_result)
    return await storage.update_schedule(ports, schedule.id, clear_pending)
