"""The Hypothesis machine for the recurring contract: six invariants, under crashes and restarts.

Each rule is one thing that the user, an agent or the environment does. After each rule, Hypothesis
checks every invariant against the schedule's recorded history.
"""

from typing import Any, ClassVar, Literal

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from onceward_properties.invariants import recurring as predicates
from onceward_properties.machines import strategies
from onceward_properties.machines.recurring_state import RecurringMachineState
from onceward_properties.recurring import actions
from onceward_properties.recurring.actions import Fault
from onceward_spec.recurring.calls import TurnOutcome
from onceward_spec.recurring.commands import ControlAction, ReportOutcome
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import HOUR_MS, MINUTE_MS

_State = RecurringMachineState

# Fields of `actions.Setup`. One that is absent has its default.
_setup_options = st.fixed_dictionaries(
    {},
    optional={
        "independent": st.just(True),
        "no_hints": st.just(True),
        "slow_inbox": st.just(True),
        "small_limits": st.just(True),
        "few_records": st.just(True),
        "newest_call_first": st.just(True),
        "prefix_ids": st.just(True),
        "schedule_id": strategies.identifiers,
        "text_sample": strategies.texts(actions.MAX_TEXT_SAMPLE_LENGTH),
    },
)
# A fault affects a port call whose name starts with one of these.
_operations = st.sampled_from(("", "store.", "store.commit", "session.", "session.prompt", "job."))
_controls = st.sampled_from(("pause", "resume", "run-now", "play", "check", "stop"))
_final_reports = st.sampled_from(("completed", "failed", None))
_clock_shift_hours = st.sampled_from((1, 5, 12, 24, 30, 48, 72, 30 * 24))
_small_index = st.integers(0, 3)


class RecurringMachine(RecurringMachineState):
    """Runs one schedule of `implementation`, which is the reference unless a subclass sets it."""

    INVARIANT_RULES: ClassVar = {
        "no_duplicate_passage": RecurringRule.ONCE_PER_DAY,
        "no_backlog": RecurringRule.NO_BACKLOG,
        "cas_non_overwrite": RecurringRule.CAS_NON_OVERWRITE,
        "completed_only_cursors": RecurringRule.COMPLETED_ONLY_CURSORS,
        "dst_follows_civil_time": RecurringRule.CIVIL_TIME,
        "no_repeat_after_rollback": RecurringRule.ROLLBACK,
    }

    # The invariants

    @invariant()
    def no_duplicate_passage(self) -> None:
        """A civil day, or a Run now request, gets at most one passage and one start message."""
        counterexample = predicates.find_duplicate_passage(self.history)
        self.assert_invariant("no_duplicate_passage", counterexample)

    @invariant()
    def no_backlog(self) -> None:
        """If several days were missed, only the latest one starts."""
        counterexample = predicates.find_backlog_passage(self.history)
        self.assert_invariant("no_backlog", counterexample)

    @invariant()
    def cas_non_overwrite(self) -> None:
        """No write to the schedule document replaces a change that its writer did not read."""
        counterexample = predicates.find_overwrite(self.history)
        self.assert_invariant("cas_non_overwrite", counterexample)

    @invariant()
    def completed_only_cursors(self) -> None:
        """The cursor of a watched conversation advances when a passage completes, and only then."""
        counterexample = predicates.find_cursor_error(self.history)
        self.assert_invariant("completed_only_cursors", counterexample)

    @invariant()
    def dst_follows_civil_time(self) -> None:
        """Days start by the zone's wall clock, also in a gap, in a fold and on a skipped day."""
        counterexample = predicates.find_civil_time_error(self.history)
        self.assert_invariant("dst_follows_civil_time", counterexample)

    @invariant()
    def no_repeat_after_rollback(self) -> None:
        """Setting the clock back never makes a processed day, or an earlier one, new again."""
        counterexample = predicates.find_rollback_repeat(self.history)
        self.assert_invariant("no_repeat_after_rollback", counterexample)

    # The user

    @initialize(calendar=strategies.calendars(), options=_setup_options, days_run=st.integers(0, 3))
    def create_and_play(
        self, calendar: strategies.Calendar, options: dict[str, Any], days_run: int
    ) -> None:
        """Create a schedule that watches `chat-a`, press Play, and let `days_run` days complete."""
        self.start_simulation(calendar, options)
        self.perform(actions.CreateSchedule())
        self.perform(actions.SendControl("play"))
        self.run_days(days_run, "completed", with_messages=False)

    @precondition(_State.can_resume)
    @rule()
    def resume(self) -> None:
        """Send whichever of Play, Resume and Check is available."""
        self.perform(actions.SendControl("revive"))

    @precondition(_State.can_pause)
    @rule()
    def pause(self) -> None:
        """Send Pause."""
        self.perform(actions.SendControl("pause"))

    @precondition(_State.can_run_now)
    @rule()
    def run_now(self) -> None:
        """Send Run now."""
        self.perform(actions.SendControl("run-now"))

    @precondition(_State.has_snapshot)
    @rule(action=_controls, second_process=st.booleans())
    def send_control(self, action: ControlAction, second_process: bool) -> None:
        """Send any control, available or not. A second process may share the store."""
        self.perform(actions.SendControl(action, second_process=second_process))

    @precondition(_State.has_stale_revision)
    @rule(action=_controls, revision=st.sampled_from(("stale", "future")))
    def send_wrong_revision(
        self, action: ControlAction, revision: Literal["stale", "future"]
    ) -> None:
        """Send a control that expects an earlier revision, or one that does not exist yet."""
        self.perform(actions.SendControl(action, revision))

    @rule(request_offset=_small_index)
    def retry_request(self, request_offset: int) -> None:
        """Send an earlier request again, under its own request ID."""
        self.perform(actions.RetryRequest(request_offset % len(self.user.requests)))

    @precondition(_State.can_read_statuses)
    @rule(proofs=st.booleans())
    def read_statuses(self, proofs: bool) -> None:
        """Read the status of every request so far."""
        self.perform(actions.ReadAllStatuses(proofs))

    @precondition(_State.can_edit)
    @rule(time=strategies.times_of_day)
    def edit_time(self, time: str) -> None:
        """Change the daily time."""
        self.perform(actions.EditSchedule(time))

    @precondition(_State.can_post)
    @rule()
    def post_message(self) -> None:
        """Post a message in the watched conversation."""
        self.perform(actions.PostMessage())

    # The agents

    @precondition(_State.is_running)
    @rule(day_count=st.integers(1, 3), report=_final_reports, with_messages=st.booleans())
    def run_days(
        self, day_count: int, report: Literal["completed", "failed"] | None, with_messages: bool
    ) -> None:
        """Go through ordinary days with timers on time: a passage starts, ends and is archived."""
        for _ in range(day_count):
            if with_messages and self.can_post():
                self.post_message()
            if not self.has_agent_work():
                self.perform(
                    actions.WaitForChange(50 * HOUR_MS)
                )  # It ends when the snapshot changes.
            if self.has_agent_work():
                self.finish_work(report, "succeeded")

    @precondition(_State.has_agent_work)
    @rule(
        report=_final_reports,
        ending=st.sampled_from(("succeeded", "failed")),
    )
    def finish_work(
        self, report: Literal["completed", "failed"] | None, ending: TurnOutcome
    ) -> None:
        """End all work of the passage, after any final `report`, and let the scheduler notice."""
        self.perform(actions.FinishWork(report, ending))
        self.perform(actions.WaitForChange())

    @precondition(_State.has_active_session)
    @rule(work=st.sampled_from(("spawn", "shell", "form", "permission", "enqueue")))
    def start_background_work(self, work: actions.FamilyChange) -> None:
        """Start something that outlasts the turn: a child, a shell, a question or a message."""
        self.perform(actions.ChangeFamily(work, len(self.agents.get_active_sessions()) - 1))

    @precondition(_State.has_active_session)
    @rule(outcome=st.sampled_from(("completed", "failed", "blocked")), final=st.booleans())
    def submit_report(self, outcome: ReportOutcome, final: bool) -> None:
        """Call `mission_report` from the oldest active session."""
        self.perform(actions.SubmitReport(outcome, final))

    @precondition(_State.has_active_session)
    @rule(session_index=_small_index, hint_lost=st.booleans())
    def end_turn(self, session_index: int, hint_lost: bool) -> None:
        """End one session's turn. A child sends its result to its parent."""
        self.perform(actions.EndTurn(session_index, notifies_parent=True, hint_lost=hint_lost))

    @precondition(_State.has_inbox_message)
    @rule()
    def deliver_inbox(self) -> None:
        """Deliver the messages that wait in one inbox, which starts a turn."""
        self.perform(actions.ChangeFamily("deliver"))

    # Time

    @rule(minutes=st.sampled_from((90, 1, 6, 30 * 60)))
    def wait(self, minutes: int) -> None:
        """Let timers fire on time, until the snapshot changes or `minutes` have passed."""
        self.perform(actions.WaitForChange(minutes * MINUTE_MS))

    @rule()
    def advance_to_next_due(self) -> None:
        """Move time to the next due instant."""
        self.perform(actions.SuspendUntilDue())

    @rule(missed_days=st.integers(1, 4), late_hours=st.integers(-12, 12))
    def suspend_machine(self, missed_days: int, late_hours: int) -> None:
        """Sleep through `missed_days` due instants, and wake `late_hours` after the next one."""
        self.perform(actions.SuspendUntilDue(missed_days, late_hours * HOUR_MS))

    @rule(hours=_clock_shift_hours)
    def set_clock_back(self, hours: int) -> None:
        """Set the wall clock back, and wait until a timer fires. Timers ignore the wall clock."""
        self.perform(actions.ShiftClock(-hours * HOUR_MS))
        self.perform(actions.WaitForChange(one_wake=True))

    @rule(hours=_clock_shift_hours)
    def set_clock_forward(self, hours: int) -> None:
        """Set the wall clock forward, which the scheduler notices only when it next wakes."""
        self.perform(actions.ShiftClock(hours * HOUR_MS))

    # Crashes and other faults

    @rule(down_hours=st.sampled_from((0, 1, 72)), then_resume=st.sampled_from((True, True, False)))
    def restart(self, down_hours: int, then_resume: bool) -> None:
        """Kill the process, and boot it after `down_hours`. Only a user can resume the schedule."""
        self.perform(actions.Restart(down_hours * HOUR_MS))
        if then_resume and self.can_resume():
            self.resume()

    @precondition(_State.can_arm_fault)
    @rule(call=_operations, skip=strategies.fault_positions, after_effect=st.booleans())
    def crash_at_call(self, call: str, skip: int, after_effect: bool) -> None:
        """Kill the process just before or after a port call of a later step."""
        self.arm_fault(Fault("crash-after" if after_effect else "crash-before", call, skip))

    @precondition(_State.can_arm_fault)
    @rule(call=_operations, skip=strategies.fault_positions)
    def lose_reply(self, call: str, skip: int) -> None:
        """Let a port call of a later step take effect, and answer it with an error."""
        self.arm_fault(Fault("lose-reply", call, skip))

    @precondition(_State.can_arm_fault)
    @rule(
        call=_operations,
        skip=strategies.fault_positions,
        kind=st.sampled_from(("fail", "time-out", "unknown")),
    )
    def fail_call(self, call: str, skip: int, kind: actions.FaultKind) -> None:
        """Let a port call of a later step fail, time out or answer "unknown"."""
        self.arm_fault(Fault(kind, call, skip))

    @precondition(_State.can_arm_fault)
    @rule(skip=strategies.fault_positions)
    def delay_call(self, skip: int) -> None:
        """Suspend a port call of a later step, so that the steps after it race with its task."""
        self.arm_fault(Fault("delay", skip=skip))

    @precondition(_State.has_delayed_call)
    @rule(index=st.integers(0, 1))
    def release_call(self, index: int) -> None:
        """Let a delayed port call continue."""
        self.perform(actions.ReleaseCall(index))

    @precondition(_State.has_abandoned_call)
    @rule()
    def deliver_abandoned_calls(self) -> None:
        """Let the runtime receive the calls whose senders timed out or crashed."""
        self.perform(actions.DeliverAbandonedCalls())
