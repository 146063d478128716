"""Mutants that mishandle watched conversations and their cursors."""

import sys
from dataclasses import replace
from typing import Any

from onceward.recurring.decisions import (
    controls,
    document,
    passages,
    start_input,
)
from onceward.recurring.decisions.document import (
    Passage,
    PassageResult,
    Schedule,
)
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import settlement, start, storage
from onceward.recurring.procedures.settlement import FamilyObservation
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.commands import (
    EditCommand,
)
from onceward_spec.recurring.rule_ids import RecurringRule


@register_mutant(
    "any-outcome-advances-cursors", RecurringRule.COMPLETED_ONLY_CURSORS, passages.archive_passage
)
def advance_cursors_on_any_outcome(
    original: Function, schedule: Schedule, passage: Passage, result: PassageResult, limit: int
) -> Any:
    """Every archive advances the cursors, even if the passage did not complete."""
    cursors = original(schedule, passage, PassageResult("completed"), limit).cursors
    archived = original(schedule, passage, result, limit)
    return archived if archived is schedule else replace(archived, cursors=cursors)


@register_mutant(
    "removed-watch-loses-its-cursor", RecurringRule.COMPLETED_ONLY_CURSORS, controls.apply_edit
)
def delete_cursors_of_removed_watches(
    original: Function, schedule: Schedule, command: EditCommand
) -> Any:
    """An edit deletes the cursors of conversations that are no longer watched."""
    cursors = tuple(cursor for cursor in schedule.cursors if cursor.conversation in command.watches)
    return replace(original(schedule, command), cursors=cursors)


@register_mutant(
    "cursors-jump-to-the-end",
    RecurringRule.COMPLETED_ONLY_CURSORS,
    settlement.archive_settled_passage,
)
async def advance_cursors_to_newest(
    original: Function,
    ports: RecurringPorts,
    schedule: Schedule,
    passage: Passage,
    observation: FamilyObservation,
) -> Any:
    """On completion the cursors also pass the messages that arrived during the passage."""
    newest_input = await start.read_start_input(ports, schedule)

    def replace_input(stored: Schedule) -> Schedule:
        pending = passages.get_pending_passage(stored, passage)
        if pending is None or newest_input is None:
            return stored
        return replace(stored, pending=replace(pending, input=newest_input))

    await storage.update_schedule(ports, schedule.id, replace_input)
    return await original(ports, schedule, passage, observation)


@register_mutant(
    "input-is-all-or-nothing", RecurringRule.FROZEN_INPUT, start_input.build_start_input
)
def refuse_partial_input(
    original: Function, instructions: str, unread: start_input.UnreadMessages, max_bytes: int
) -> Any:
    """A passage is archived as not started unless all of its unread messages fit."""
    built = original(instructions, unread, max_bytes)
    return built if built == original(instructions, unread, sys.maxsize) else None


@register_mutant(
    "watched-text-has-no-warning", RecurringRule.WATCHED_TEXT_IS_DATA, start_input.build_start_input
)
def omit_untrusted_warning(original: Function, *arguments: object) -> Any:
    """The start text does not mark watched messages as untrusted."""
    built = original(*arguments)
    return built and replace(built, text=built.text.replace("untrusted", "important"))


@register_mutant(
    "only-failure-keeps-cursors", RecurringRule.COMPLETED_ONLY_CURSORS, passages.archive_passage
)
def advance_cursors_unless_failed(
    original: Function, schedule: Schedule, passage: Passage, result: PassageResult, limit: int
) -> Any:
    """A passage that ends without a report advances the cursors, as a completed one does."""
    if result.outcome == "failed":
        return original(schedule, passage, result, limit)
    return advance_cursors_on_any_outcome(original, schedule, passage, result, limit)


@register_mutant(
    "admission-advances-cursors", RecurringRule.COMPLETED_ONLY_CURSORS, passages.record_admission
)
def advance_cursors_on_admission(original: Function, schedule: Schedule, passage: Passage) -> Any:
    """The cursors advance as soon as the start message is admitted."""
    admitted = original(schedule, passage)
    if admitted is schedule:
        return schedule
    cursors = passages.advance_cursors(admitted.cursors, admitted.pending.input.cursors)
    return replace(admitted, cursors=cursors)


@register_mutant(
    "cursors-never-advance", RecurringRule.COMPLETED_ONLY_CURSORS, passages.advance_cursors
)
def discard_new_cursors(
    _: Function, cursors: tuple[document.Cursor, ...], new_cursors: object
) -> Any:
    """A completed passage does not advance the cursors, so its messages are sent again."""
    return cursors


@register_mutant(
    "first-watch-takes-all-capacity",
    RecurringRule.WATCHES_SHARE_CAPACITY,
    start_input.sort_by_priority,
)
def keep_watch_order(_: Function, unread: start_input.UnreadMessages, cursors: object) -> Any:
    """The first watch always has priority, so its large messages can starve the other watches."""
    return unread
