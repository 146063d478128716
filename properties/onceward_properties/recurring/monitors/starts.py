"""Checks how a passage starts: recorded first, with stable IDs, one message and no overlap."""

from typing import NamedTuple

from onceward_properties.invariants.recurring import find_duplicate_passage
from onceward_properties.invariants.recurring_history import ScheduleHistory
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_properties.recurring.monitors.recording.requests import (
    STARTING_ACTIONS,
    STOPPING_ACTIONS,
)
from onceward_properties.recurring.monitors.recording.segment import TraceSegment, format_passage
from onceward_spec.recurring.calls import CreateSession, PassageClaim, Prompt
from onceward_spec.recurring.commands import CreateCommand
from onceward_spec.recurring.rule_ids import RecurringRule


class _Overlap(NamedTuple):
    """The passage `started` was admitted during the `activity` of the passage `other`."""

    started: PassageClaim
    other: PassageClaim
    activity: events.FamilyActivity


class PassageStartMonitor(ScheduleMonitor):
    """Checks the rules on Run now, and on the calls that create and prompt a passage's sessions."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._begun: set[PassageClaim] = set()
        self._ids: dict[tuple[PassageClaim, str], str] = {}  # By passage and kind of ID.
        self._archived_as_not_started: set[PassageClaim] = set()
        self._withdrawn: PassageClaim | None = None  # Pause or Stop forbids sending it.
        self._overlaps: list[_Overlap] = []  # In the open segment.
        self._resent: PassageClaim | None = None  # In the open segment.

    def on_start_message_admitted(self, event: events.StartMessageAdmitted) -> None:
        """Remember an admission that repeats an earlier one, or that overlaps another passage."""
        segment = self.get_open_segment()
        family = segment.runtime.get_family(event.claim)
        # Otherwise it is a late delivery, which no implementation can prevent.
        was_just_sent = any(call.claim == event.claim for call in segment.activity.runtime_calls)
        if was_just_sent and family.is_admitted and not segment.disturbances.had_concurrency:
            self._resent = event.claim
        for claim, other in segment.runtime.families.items():
            if was_just_sent and other.activity and claim != event.claim:
                self._overlaps.append(_Overlap(event.claim, claim, other.activity))

    def check_transition(self, segment: TraceSegment) -> None:
        """Check the passages that began in `segment`, and its calls to the runtime."""
        self._check_run_now(segment)
        self._begun.update(segment.changes.begun)
        claim, pending = segment.after.pending, segment.after.snapshot.pending
        if claim and pending:
            self._check_stable_id(claim, "passage", pending.passage)
            self._check_stable_id(claim, "session", pending.session)
            self._check_stable_id(claim, "message", pending.message)
        for archived_claim, result in segment.changes.archived:
            self._check_stable_id(archived_claim, "passage", result.passage)
        for issued in segment.activity.runtime_calls:
            self._check_runtime_call(issued, segment)
        self._check_overlaps(segment)
        self._check_single_admission(segment)
        self._update_withdrawn(segment)

    def _check_run_now(self, segment: TraceSegment) -> None:
        begun_requests = [claim.request for claim in segment.changes.begun if claim.request]
        for request in begun_requests:
            attempts = [each for each in segment.activity.attempts if each.request == request]
            manual_history = ScheduleHistory(manual_starts=segment.history.manual_starts)
            if duplicate := find_duplicate_passage(manual_history):
                rule = RecurringRule.IDEMPOTENT_REQUESTS if attempts else RecurringRule.RUN_NOW
                self.results.record_violation(rule, duplicate)
            is_requested = any(each.action == "run-now" and each.may_apply for each in attempts)
            message = f"a manual passage began for {request}, which is no accepted Run now"
            self.results.check_rule(RecurringRule.RUN_NOW, is_requested, message)
        for attempt in segment.activity.attempts:
            is_accepted_now = attempt.is_new and attempt.is_accepted and attempt.may_apply
            is_visible = not segment.changes.has_history_overflowed
            if attempt.action == "run-now" and is_accepted_now and is_visible:
                message = "Run now was accepted, and no manual passage began"
                self.results.check_rule(
                    RecurringRule.RUN_NOW, attempt.request in begun_requests, message
                )

    def _check_runtime_call(self, issued: events.RuntimeCallIssued, segment: TraceSegment) -> None:
        claim, call = issued.claim, issued.call
        if not segment.changes.has_history_overflowed:
            self.results.reached[RecurringRule.WRITE_AHEAD] += bool(segment.disturbances.faults)
            if claim not in self._begun:
                message = f"{format_passage(claim)} called the runtime without being recorded"
                self.results.record_violation(RecurringRule.WRITE_AHEAD, message)
        if isinstance(call, CreateSession) and segment.requests.creation:
            self._check_profile(call, segment.requests.creation)
        if issued.to_coordinator:
            self._check_stable_id(claim, "session", call.session)
            self.results.reached[RecurringRule.STABLE_IDENTITY] += claim == segment.before.pending
            if isinstance(call, Prompt):
                self._check_prompt(claim, call, segment)
                self._check_prompt_is_permitted(claim, segment)

    def _check_prompt(self, claim: PassageClaim, prompt: Prompt, segment: TraceSegment) -> None:
        if claim in segment.before.recorded_admissions:
            message = f"{format_passage(claim)} was prompted after its admission or archive"
            self.results.record_violation(RecurringRule.ONE_MESSAGE, message)
        self._check_stable_id(claim, "message", prompt.message)
        all_settings = segment.requests.settings_by_title.values()
        has_instructions = any(settings.instructions in prompt.text for settings in all_settings)
        message = "the start text does not contain the schedule's instructions verbatim"
        self.results.check_rule(RecurringRule.GIVEN_INSTRUCTIONS, has_instructions, message)
        if (byte_count := len(prompt.text.encode())) > self.limits.input_bytes:
            message = (
                f"the start text has {byte_count} bytes; the limit is {self.limits.input_bytes}"
            )
            # The contract has a capacity, but only `limits` makes its value binding.
            is_binding = "limits" in self.features
            rule = RecurringRule.NOT_STARTED if is_binding else RecurringRule.FROZEN_INPUT
            self.results.record_violation(rule, message)

    def _check_prompt_is_permitted(self, claim: PassageClaim, segment: TraceSegment) -> None:
        attempt = None if segment.disturbances.has_second_process else segment.sole_attempt
        is_new_control = attempt and attempt.is_new and attempt.is_accepted
        was_withdrawn = claim == self._withdrawn and not segment.may_have_run(*STARTING_ACTIONS)
        if was_withdrawn:
            state = segment.before.snapshot.state
        elif attempt and is_new_control and attempt.action in STOPPING_ACTIONS:
            state = segment.after.snapshot.state
        else:
            return
        rule = RecurringRule.STOP_IS_FINAL if state == "stopped" else RecurringRule.PAUSE_HOLDS
        self.results.record_violation(rule, f"{format_passage(claim)} was sent while {state}")

    def _check_profile(self, call: CreateSession, creation: CreateCommand) -> None:
        profile = next((each.name for each in creation.profiles if each.role == call.role), None)
        expected = (profile, creation.task_mode, creation.template)
        actual = (call.profile, call.task_mode, call.template)
        message = (
            f"the {call.role} has profile, taskMode and template {actual}; expected {expected}"
        )
        self.results.check_rule(RecurringRule.FROZEN_PROFILES, actual == expected, message)

    def _check_stable_id(self, claim: PassageClaim, kind: str, value: str) -> None:
        if (first_value := self._ids.setdefault((claim, kind), value)) != value:
            message = f"{format_passage(claim)} has {kind} ID {first_value!r}, and then {value!r}"
            self.results.record_violation(RecurringRule.STABLE_IDENTITY, message)

    def _check_overlaps(self, segment: TraceSegment) -> None:
        self._archived_as_not_started.update(
            claim for claim, result in segment.changes.archived if result.reason == "not-started"
        )
        overlaps, self._overlaps = self._overlaps, []
        for overlap in overlaps:
            # A message that is delivered after the archive starts work that nothing can wait for.
            # `SettlementMonitor` checks whether the archive itself was correct.
            is_untracked = not self._archived_as_not_started.isdisjoint(overlap[:2])
            if is_untracked or not segment.runtime.reactivated_passages.isdisjoint(overlap[:2]):
                self.results.record_exemption(RecurringRule.NO_OVERLAP)
            else:
                started, other = format_passage(overlap.started), format_passage(overlap.other)
                message = f"{started} started while {overlap.activity} in {other}"
                self.results.record_violation(RecurringRule.NO_OVERLAP, message)

    def _check_single_admission(self, segment: TraceSegment) -> None:
        if segment.activity.admitted_passages:
            admission_history = ScheduleHistory(admissions=segment.history.admissions)
            if duplicate := find_duplicate_passage(admission_history):
                self.results.record_violation(RecurringRule.ONE_MESSAGE, duplicate)
        if self._resent:
            message = f"{format_passage(self._resent)} was resent after its message was pruned"
            self.results.record_violation(RecurringRule.LOST_ADMISSION, message)
            self._resent = None
        claim = segment.before.pending
        if claim in segment.before.recorded_admissions:
            had_control = any(attempt.may_apply for attempt in segment.activity.attempts)
            self.results.reached[RecurringRule.ONE_MESSAGE] += had_control
        elif claim and segment.runtime.get_family(claim).was_pruned:
            self.results.reached[RecurringRule.LOST_ADMISSION] += 1

    def _update_withdrawn(self, segment: TraceSegment) -> None:
        before, after = segment.before, segment.after
        claim = after.pending
        if claim is None or after.desired_state == "running":
            self._withdrawn = None
        elif claim.day or after.snapshot.state == "stopped":
            self._withdrawn = claim
        elif claim == before.pending and before.desired_state == "running":
            self._withdrawn = claim  # A Run now that is sent while already paused may still start.
