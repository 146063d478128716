"""Checks that a schedule is created only from valid input, and that it starts paused."""

import re
from typing import NamedTuple

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_spec.recurring.commands import CreateCommand
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import get_zone_names

MAX_TITLE_LENGTH = 60
MAX_INSTRUCTIONS_LENGTH = 16_384
MAX_WATCH_COUNT = 32
# The limits are implementation-defined, but every implementation must accept this much.
MODEST_INSTRUCTIONS_LENGTH = 1_000
MODEST_WATCH_COUNT = 2


class _BoundaryCase(NamedTuple):
    rule: RecurringRule
    is_valid: bool
    description: str


class CreationMonitor(ScheduleMonitor):
    """Checks `valid-input`, `input-limits` and `create-paused`, and that creation takes effect."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._command_id: int | None = None  # Of a creation in the open segment.
        self._outcome: str | None = None
        self._is_large = False  # Whether a lower limit than the reference's may refuse it.

    def on_boundary_input_sent(self, event: events.BoundaryInputSent) -> None:
        """Check that input is accepted up to each limit, and refused beyond it."""
        case, outcome = _classify_boundary_input(event), event.reply.outcome
        is_fault_free = self.get_open_segment().disturbances.is_fault_free
        # A fault can explain a refusal, but not that invalid input is accepted.
        if not case.is_valid:
            message = f"{case.description} was accepted"
            self.results.check_rule(case.rule, outcome != "completed", message)
        elif is_fault_free:
            message = f"{case.description} answered {outcome}"
            self.results.check_rule(case.rule, outcome == "completed", message)

    def on_boundary_snapshot_read(self, event: events.BoundarySnapshotRead) -> None:
        """Check that a refused creation stored nothing, and a completed one what it was given."""
        command, outcome = event.creation.command, event.creation.reply.outcome
        snapshot = event.reply.snapshot
        if outcome == "refused":
            message = "a schedule exists, although its creation was refused"
            self.results.check_rule(RecurringRule.VALID_INPUT, snapshot is None, message)
        elif outcome == "completed" and snapshot:
            is_accurate = (snapshot.title, snapshot.clock) == (command.title, command.clock)
            message = f"a schedule that was created as {command.title!r} shows other settings"
            self.results.check_rule(RecurringRule.HONEST_SNAPSHOT, is_accurate, message)

    def on_request_sent(self, event: events.RequestSent) -> None:
        """Remember a creation until the next snapshot."""
        if isinstance(event.command, CreateCommand):
            self._command_id, self._outcome = event.id, None
            self._is_large = (
                len(event.command.instructions) > MODEST_INSTRUCTIONS_LENGTH
                or len(event.command.watches) > MODEST_WATCH_COUNT
            )

    def on_reply_received(self, event: events.ReplyReceived) -> None:
        """Remember the outcome of the creation."""
        if event.id == self._command_id:
            self._outcome = event.reply.outcome

    def on_quiescence_reached(self, event: events.QuiescenceReached) -> None:
        """Check that the schedule exists once it is created, and that it is new."""
        had_creation, self._command_id = self._command_id is not None, None
        segment, snapshot = self.get_open_segment(), event.snapshot
        if snapshot is None:
            must_exist = self._outcome == "completed" or segment.disturbances.is_fault_free
            if (
                had_creation
                and must_exist
                and not segment.last
                and event.reply.reason == "not-found"
            ):
                message = f"create answered {self._outcome}, and the schedule does not exist"
                is_over_limit = self._is_large and self._outcome == "refused"
                rule = RecurringRule.INPUT_LIMITS if is_over_limit else RecurringRule.CONTROL_EFFECT
                self.results.record_violation(rule, message)
        elif segment.last is None and not segment.activity.attempts:
            self.results.check_rule(
                RecurringRule.CREATE_PAUSED, not event.jobs, "creation started a Job"
            )
            is_new = snapshot.state == "paused" and not (snapshot.pending or snapshot.history)
            message = f"the new schedule is {snapshot.state}; expected paused, with no passage"
            self.results.check_rule(RecurringRule.CREATE_PAUSED, is_new, message)


def _classify_boundary_input(event: events.BoundaryInputSent) -> _BoundaryCase:
    """Return the one field of the command of `event` that is at or past its limit."""
    command = event.command
    if event.is_id_taken:
        return _BoundaryCase(RecurringRule.CAS_NON_OVERWRITE, False, "a schedule ID that is taken")
    title_length, clock = len(command.title), command.clock
    if not 1 < title_length < MAX_TITLE_LENGTH:
        is_valid = title_length in (1, MAX_TITLE_LENGTH)
        description = f"a title of {title_length} characters"
        # The contract does not say how characters are counted, and CodeNomad counts code units.
        depends_on_unit = is_valid and len(command.title.encode("utf-16-le")) > 2 * MAX_TITLE_LENGTH
        rule = RecurringRule.INPUT_LIMITS if depends_on_unit else RecurringRule.VALID_INPUT
        return _BoundaryCase(rule, is_valid, description)
    is_valid_time = re.fullmatch(r"([01]\d|2[0-3]):[0-5]\d", clock.time) is not None
    is_valid_clock = is_valid_time and clock.zone in get_zone_names()
    clock_case = _BoundaryCase(
        RecurringRule.VALID_INPUT, is_valid_clock, f"the clock {clock.time!r} {clock.zone!r}"
    )
    if not is_valid_clock:
        return clock_case
    if (length := len(command.instructions)) >= MAX_INSTRUCTIONS_LENGTH:
        description = f"a schedule with instructions of {length} characters"
        return _BoundaryCase(
            RecurringRule.INPUT_LIMITS, length == MAX_INSTRUCTIONS_LENGTH, description
        )
    if (watch_count := len(command.watches)) >= MAX_WATCH_COUNT:
        description = f"a list of {watch_count} watches"
        return _BoundaryCase(
            RecurringRule.INPUT_LIMITS, watch_count == MAX_WATCH_COUNT, description
        )
    if command.request == command.schedule:
        return clock_case  # The request ID is an ordinary one too.
    is_valid = re.fullmatch(r"[A-Za-z0-9_-]{3,100}", command.request) is not None
    description = f"the request ID {command.request[:12]!r} of {len(command.request)} characters"
    return _BoundaryCase(RecurringRule.INPUT_LIMITS, is_valid, description)
