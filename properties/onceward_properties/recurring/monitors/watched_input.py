"""Checks which watched messages each start message contains, and how they are presented."""

import re
from collections import Counter

from msgspec import DecodeError, json

from onceward_properties.invariants.recurring import find_cursor_error
from onceward_properties.invariants.recurring_history import ScheduleHistory, WatchedInput
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.segment import TraceSegment, format_passage
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.rule_ids import RecurringRule

_MARKER_PATTERN = re.compile(r"MARK[A-Z]\d+X")


class WatchedInputMonitor(ScheduleMonitor):
    """Checks `completed-only-cursors`, `frozen-input` and `watched-text-is-data`."""

    feature = "watches"

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._checked_input_count = 0
        self._deleted_before_segment: set[str] = set()
        self._unsendable_passage: PassageClaim | None = None

    def on_conversation_deleted(self, event: events.ConversationDeleted) -> None:
        """Remember a deletion that no open read can have missed."""
        if not self.get_open_segment().disturbances.had_concurrency:
            self._deleted_before_segment.add(event.conversation)

    def on_start_message_admitted(self, event: events.StartMessageAdmitted) -> None:
        """Check that the watched messages in `event.text` are separated from the instructions."""
        instructions, warning, rest = event.text.partition("untrusted")
        lines = rest.split("\n")[1:-1]
        is_separated = not _MARKER_PATTERN.search(instructions) and bool(warning) == bool(lines)
        is_data = is_separated and all(map(_is_message_object, lines))
        message = "watched messages are not one JSON object on each line, after a warning"
        self.results.check_rule(RecurringRule.WATCHED_TEXT_IS_DATA, is_data, message)

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the start inputs that `segment` added to the history."""
        self._check_deleted_watch(segment)
        inputs = segment.history.watched_inputs
        if len(inputs) == self._checked_input_count:
            return
        violation = find_cursor_error(ScheduleHistory(watched_inputs=inputs))
        self.results.check_rule(
            RecurringRule.COMPLETED_ONLY_CURSORS, not violation, violation or ""
        )
        for index in range(self._checked_input_count, len(inputs)):
            self._check_frozen_input(inputs[index], inputs[:index])
        self._checked_input_count = len(inputs)

    def _check_deleted_watch(self, segment: TraceSegment) -> None:
        settings = segment.requests.settings_by_title.get(segment.before.snapshot.title)
        if segment.may_have_run("edit") or settings is None:
            self._unsendable_passage = None
        elif segment.changes.begun and self._deleted_before_segment.intersection(settings.watches):
            self._unsendable_passage = segment.changes.begun[-1]
        claim = self._unsendable_passage
        if claim and claim in segment.activity.admitted_passages:
            message = f"{format_passage(claim)} was sent although a watched conversation is deleted"
            self.results.record_violation(RecurringRule.NOT_STARTED, message)

    def _check_frozen_input(
        self, watched: WatchedInput, earlier_inputs: tuple[WatchedInput, ...]
    ) -> None:
        """Check that `watched` holds all the messages that `earlier_inputs` left unprocessed."""
        processed_count = _get_processed_count(watched.conversation, earlier_inputs)
        expected = set(range(processed_count, watched.available_count))
        expected.update(range(processed_count, min(watched.message_indexes, default=0)))
        missing = sorted(expected.difference(watched.message_indexes))
        message = f"{watched.passage} lacks the messages {missing[:3]} of {watched.conversation}"
        self.results.check_rule(RecurringRule.FROZEN_INPUT, not missing, message)


class WatchFairnessMonitor(ScheduleMonitor):
    """Checks `watches-share-capacity`."""

    feature = "watches"

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._message_counts: Counter[str] = Counter()
        self._counts_before_passage: Counter[str] = Counter()
        # For each conversation: the consecutive completed passages that omitted all its messages.
        self._omission_counts: Counter[str] = Counter()

    def on_watched_message_posted(self, event: events.WatchedMessagePosted) -> None:
        """Count a message that no open read can have missed."""
        if not self.get_open_segment().disturbances.had_concurrency:
            self._message_counts[event.conversation] += 1

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the watches that a passage that completed in `segment` left out."""
        claim = segment.before.pending
        settings = segment.requests.settings_by_title.get(segment.before.snapshot.title)
        if segment.may_have_run("edit"):
            self._omission_counts.clear()
            self._counts_before_passage.clear()
            return
        if claim and settings and claim != segment.after.pending:
            self._check_omissions(format_passage(claim), settings.watches, segment)
        if segment.changes.begun:
            self._counts_before_passage = self._message_counts.copy()

    def _check_omissions(
        self, passage: str, watches: tuple[str, ...], segment: TraceSegment
    ) -> None:
        inputs = segment.history.watched_inputs
        for watched in inputs:
            name = watched.conversation
            if watched.passage != passage or not watched.is_completed or name not in watches:
                continue
            has_unread = _get_processed_count(name, inputs) < self._counts_before_passage[name]
            is_omitted = has_unread and not watched.message_indexes
            count = self._omission_counts[name] = (
                self._omission_counts[name] + 1 if is_omitted else 0
            )
            message = f"{count} completed passages in a row received no unread message of {name}"
            self.results.check_rule(
                RecurringRule.WATCHES_SHARE_CAPACITY, count < len(watches), message
            )


def _get_processed_count(conversation: str, inputs: tuple[WatchedInput, ...]) -> int:
    """Return how many messages of `conversation` the completed passages in `inputs` received."""
    return max(
        (
            watched.message_indexes[-1] + 1
            for watched in inputs
            if watched.conversation == conversation
            and watched.is_completed
            and watched.message_indexes
        ),
        default=0,
    )


def _is_message_object(line: str) -> bool:
    try:
        return json.decode(line, type=dict[str, str]).keys() == {"conversation", "text"}
    except DecodeError:
        return False
