"""One scheduler in one simulated environment, driven a step at a time under the monitors.

After each action, the simulation lets the scheduler run until it is idle. If no call is delayed,
the environment is then quiescent, and the simulation takes a snapshot. That ends a trace segment,
which is added to the history and given to every monitor.
"""

from collections.abc import Callable

from msgspec.structs import replace

from onceward_properties.continuation import actions, events
from onceward_properties.continuation.actions import MAX_ISSUE_COUNT, Setup, Step
from onceward_properties.continuation.boundary_inputs import BOUNDARY_INPUTS
from onceward_properties.continuation.command_builder import FAR_DELAY_MS, CommandBuilder
from onceward_properties.continuation.environment import ContinuationEnvironment, Implementation
from onceward_properties.continuation.monitors import ContinuationOracle
from onceward_properties.continuation.sample_data import get_secrets
from onceward_properties.continuation.segments import GRACE_MS, ExpectedSettings
from onceward_properties.invariants.continuation_history import ContinuationHistory
from onceward_properties.oracle.results import CheckResults
from onceward_properties.simulator.events import ConcurrencyStarted, Event, SecondProcessStarted
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import MAX_RECOVERY_LIMIT
from onceward_spec.zones import HOUR_MS, MINUTE_MS

MAX_TIMERS_PER_WAIT = 50
MAX_WAITS_BETWEEN_RUNS = 4
COMMAND_TIMEOUT_MS = HOUR_MS
HANG_DURATION_MS = 61 * MINUTE_MS


class ContinuationSimulation:
    """Boots `implementation` under `setup`. `listener` receives each event before the monitors.

    With `check_rules` false, no monitor runs, and only `history` is recorded.
    """

    def __init__(
        self,
        implementation: Implementation,
        setup: Setup,
        listener: Callable[[Event], None] | None = None,
        check_rules: bool = True,
    ) -> None:
        self.setup = setup
        self.results = CheckResults()
        self.performed: list[Step] = []
        self.environment = ContinuationEnvironment(implementation, setup, self._emit)
        self.command_builder = CommandBuilder(self.environment)
        self.has_slept = False
        self.settings = ExpectedSettings.from_configuration(
            setup.interval_ms, not setup.disabled, get_secrets(setup.text_style)
        )
        self._listener = listener
        self._oracle = ContinuationOracle(
            self.results, self.environment.now, self.settings, implementation.features, check_rules
        )
        self._is_concurrent = False  # Whether two tasks have overlapped since the last snapshot.
        self._is_polling = False  # Its short timers never end, so no step waits for them.
        self._recovery_limit = MAX_RECOVERY_LIMIT
        # The latest snapshot, and the count of state changes at which it was taken.
        self._snapshot: tuple[int, events.QuiescenceReached] | None = None
        self.environment.boot()
        self._settle()

    @property
    def call_count(self) -> int:
        """The number of port calls so far."""
        return self.environment.call_count

    @property
    def history(self) -> ContinuationHistory:
        """What has happened so far, as the invariants read it."""
        return self._oracle.history

    def perform(self, step: Step) -> bool:
        """Run `step`, and return whether it applied. After a violation, no step applies."""
        injector = self.environment.fault_injector
        injector.arm(step.faults)
        is_create = isinstance(step.action, actions.CreateIssue)
        applied_count = 0
        while applied_count < step.repeat and not self.results.has_violation:
            issue_index = step.issue + applied_count if is_create else step.issue
            if issue_index >= MAX_ISSUE_COUNT:
                break
            if not self._apply(step.action, issue_index, step.second):
                break
            applied_count += 1
        if applied_count:
            faults = tuple(injector.injected_faults)
            if len(faults) == len(step.faults):
                faults = step.faults
            self.performed.append(replace(step, faults=faults, repeat=applied_count))
        return applied_count > 0

    def get_live_run_id(self, issue_index: int) -> str | None:
        """Return the ID of a run that has a process on the issue `issue_index`, if there is one."""
        return self.environment.get_live_run_id(self.command_builder.get_issue_id(issue_index))

    def _emit(self, _: str | None, event: Event) -> None:
        if self._listener:
            self._listener(event)
        self._oracle.observe(event)

    def _apply(self, action: actions.Action, issue_index: int, second: bool) -> bool:
        environment = self.environment
        match action:
            case actions.EndRun():
                return self._end_runs(action, issue_index, second)
            case actions.SendBoundaryInputs():
                return self._send_boundary_inputs(action.edge)
            case actions.AdvanceTime():
                self._advance_time(action.ms or self.settings.interval_ms)
                return True
            case actions.SkipTime():
                duration_ms = action.ms or self.get_ms_until_due(issue_index)
                if not duration_ms:
                    return False
                environment.advance_time(duration_ms, timers_on_time=False)
            case actions.Restart():
                environment.crash(action.down_ms)
            case actions.StartSecondProcess():
                features = environment.implementation.features
                if len(environment.hosts) > 1 or "transactions" not in features:
                    return False
                self._emit(None, SecondProcessStarted())
                environment.boot()
            case actions.ReleaseDelayedCall():
                if not environment.delayed_calls:
                    return False
                environment.release_delayed_call(action.which % len(environment.delayed_calls))
            case actions.DeliverAbandonedCalls():
                if not environment.abandoned_calls:
                    return False
                environment.deliver_abandoned_calls()
            case _:
                command = self.command_builder.build_command(action, issue_index)
                if command is None:
                    return False
                self._send_command(events.CommandSent(environment.allocate_id(), command), second)
                return True
        self._settle()
        return True

    def _send_boundary_inputs(self, group: actions.BoundaryGroup) -> bool:
        """Send the commands of `group` until a fault: each refusal depends on the earlier ones."""
        environment = self.environment
        if not environment.is_quiescent:
            return False
        for command, refusal in BOUNDARY_INPUTS[group]:
            sent = events.BoundaryInputSent(environment.allocate_id(), command, refusal)
            self._send_command(sent, second=False)
            if environment.fault_injector.injected_faults or not environment.is_quiescent:
                break
        return True

    def _send_command(
        self, sent: events.CommandSent | events.BoundaryInputSent, second: bool
    ) -> None:
        environment, command = self.environment, sent.command

        def receive_reply(reply: commands.ContinuationReply) -> None:
            if isinstance(command, commands.Finish):
                environment.reporting_run_ids.discard(command.run)
            self._emit(None, events.ReplyReceived(sent.id, reply))

        earlier_timer = environment.get_next_timer()
        self._emit(None, sent)
        host = environment.hosts[-1 if second else 0]
        environment.send_command(sent.id, command, receive_reply, host)
        self._run_until_idle()
        # A command that sleeps is not concurrency, unless a timer of another task fires meanwhile.
        if earlier_timer and earlier_timer[0] <= environment.uptime_ms:
            self._mark_concurrent()
        self._settle()

    def _end_runs(self, action: actions.EndRun, issue_index: int, second: bool) -> bool:
        if not self.get_live_run_id(issue_index):
            return False
        for _ in range(self._recovery_limit + 2 if action.always else 1):
            if action.comments:
                self._apply(actions.PostComment(by_agent=True), issue_index, second)
            if action.shows_product or action.adds_product:
                product = actions.RecordProduct(again=not action.adds_product)
                self._apply(product, issue_index, second)
            self._end_run(action, issue_index, second)
            if not action.always or not self._wait_for_run(issue_index):
                break
        return True

    def _end_run(self, action: actions.EndRun, issue_index: int, second: bool) -> None:
        environment, run_id = self.environment, self.get_live_run_id(issue_index)
        if run_id is None:
            return
        if action.how == "hang":
            environment.advance_time(HANG_DURATION_MS, timers_on_time=False)
            self._settle()
            return
        environment.end_process(run_id)
        if action.how == "die":
            self._settle()
            return
        environment.reporting_run_ids.add(run_id)
        issue_id = self.command_builder.get_issue_id(issue_index)
        finish = self.command_builder.build_result(action, issue_id, run_id)
        self._send_command(events.CommandSent(environment.allocate_id(), finish), second)

    def _wait_for_run(self, issue_index: int) -> bool:
        """Let time pass until the issue `issue_index` has a process. Return False if none comes."""
        issue_id = self.command_builder.get_issue_id(issue_index)
        for _ in range(MAX_WAITS_BETWEEN_RUNS):
            if self.results.has_violation or self.environment.delayed_calls:
                return False
            if self.get_live_run_id(issue_index):
                return True
            issue = self.command_builder.issues.get(issue_id)
            if issue is None or issue.status in ("done", "blocked"):
                return False
            if not self._apply(actions.SkipTime(), issue_index, second=False):
                self._advance_time(self.settings.interval_ms)
        return not self.results.has_violation and self.get_live_run_id(issue_index) is not None

    def get_ms_until_due(self, issue_index: int) -> int:
        """Return the time until the next retry or wait of an issue is due, or 0 if none is."""
        issue = self.command_builder.issues.get(self.command_builder.get_issue_id(issue_index))
        if issue is None:
            return 0
        due_times = [run.scheduled_at for run in issue.runs if run.status == "scheduled_retry"]
        due_times += [wait.due_at for wait in issue.waits]
        delays_ms = (due_at - self.environment.now for due_at in due_times if due_at)
        return min((delay_ms for delay_ms in delays_ms if 0 < delay_ms <= FAR_DELAY_MS), default=0)

    def _advance_time(self, duration_ms: int) -> None:
        environment = self.environment
        end_ms, earlier_run_ids = environment.uptime_ms + duration_ms, set(environment.processes)
        for _ in range(MAX_TIMERS_PER_WAIT):
            timer = environment.get_next_timer()
            next_ms = min(timer[0], end_ms) if timer else end_ms
            environment.advance_time(next_ms - environment.uptime_ms, environment.is_quiescent)
            if self.results.has_violation:  # The trace ends at the deadline that was missed.
                return
            self._settle()
            has_new_process = bool(environment.processes.keys() - earlier_run_ids)
            if environment.uptime_ms >= end_ms or self.results.has_violation or has_new_process:
                return

    def _settle(self) -> None:
        """End the current segment, and let a task that sleeps briefly finish within the step."""
        self._run_until_idle()
        # A task that was overtaken finishes in the concurrent segment, where any order is allowed.
        if not (self._is_concurrent and self._is_sleeping()):
            self._end_segment()
        environment = self.environment
        deadline_ms = environment.uptime_ms + GRACE_MS
        for _ in range(0 if self._is_polling else MAX_TIMERS_PER_WAIT):
            timer = environment.get_next_timer()
            if not (timer and self._is_sleeping() and timer[0] <= deadline_ms):
                break
            if self.results.has_violation or not environment.is_quiescent:
                break
            environment.advance_time(timer[0] - environment.uptime_ms, not self._is_concurrent)
            self._run_until_idle()
            if not self._is_concurrent:
                self._end_segment()
        self._is_polling |= environment.is_quiescent and self._is_sleeping()
        if self._is_concurrent and environment.is_quiescent:
            self._end_segment()

    def _is_sleeping(self) -> bool:
        hosts = self.environment.hosts
        return any(timer.delay_ms < GRACE_MS for host in hosts for timer in host.timers.values())

    def _run_until_idle(self) -> None:
        """Also fire timers for an open command that sleeps, as its sender would wait for it."""
        environment = self.environment
        environment.run_until_idle()
        if environment.open_commands and not environment.wait_for_commands(COMMAND_TIMEOUT_MS):
            self._emit(None, events.CommandTimedOut())
        if not self.has_slept and self._is_sleeping():
            self.has_slept = True
            self._emit(None, events.SleepObserved())

    def _mark_concurrent(self) -> None:
        self._is_concurrent = True
        self._emit(None, ConcurrencyStarted())

    def _end_segment(self) -> None:
        """Take a snapshot of the idle scheduler, unless a call is still delayed."""
        environment = self.environment
        if not environment.is_quiescent:
            self._mark_concurrent()
            return
        self._is_concurrent = False
        issue_ids = tuple(self.command_builder.creations)
        change_count = environment.store.write_count + environment.state_change_count
        change_count += len(issue_ids)
        if self._snapshot is None or self._snapshot[0] != change_count:
            show = commands.Show(issue_ids or (self.command_builder.get_issue_id(0),))
            reply = environment.run_fault_free_command(show) or commands.ContinuationReply(
                "unknown"
            )
            self._snapshot = change_count, events.QuiescenceReached(reply)
            if reply.snapshot is not None:
                self.command_builder.issues = {issue.id: issue for issue in reply.snapshot.issues}
                self._recovery_limit = reply.snapshot.recovery_limit
        self._emit(None, self._snapshot[1])
