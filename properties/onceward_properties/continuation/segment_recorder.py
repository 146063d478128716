"""Collecting events into trace segments.

The recorder checks no rule. It only adds facts that follow from the order of events, such as
whether an idempotency key is new, and whether a person's input accounts for a run.
"""

from collections import Counter
from dataclasses import dataclass, field

from onceward_properties.continuation import events
from onceward_properties.continuation.segments import (
    GRACE_MS,
    CommandExchange,
    ContinuationSegment,
    ExpectedSettings,
    IssuedStart,
    IssueForest,
    LiveProcess,
    ObservedState,
    PreviousResult,
    get_idempotency_key,
    is_idle,
)
from onceward_properties.simulator.events import (
    ConcurrencyStarted,
    FaultInjected,
    ProcessRestarted,
    SecondProcessStarted,
    TimeAdvanced,
)
from onceward_spec.continuation import commands
from onceward_spec.continuation.calls import StartRun
from onceward_spec.continuation.records import USER_WAKE_REASONS, Snapshot

REDELIVERIES_PER_INPUT = 2


@dataclass(slots=True)
class _OpenSegment:
    """The events since the last snapshot. `ContinuationSegment` describes the fields."""

    start_ms: int
    exchanges: dict[int, CommandExchange] = field(default_factory=dict)
    starts: list[IssuedStart] = field(default_factory=list)
    faults: list[FaultInjected] = field(default_factory=list)
    killed_run_ids: set[str] = field(default_factory=set)
    is_concurrent: bool = False
    has_boot: bool = False
    has_clean_boot: bool = False
    has_late_timers: bool = False
    has_tick_transaction: bool = False


@dataclass(slots=True)
class _IssueActivity:
    """What the recorder remembers of one issue across segments."""

    last_run_id: str | None = None
    last_result: PreviousResult = "lost"
    has_waited: bool = False
    idle_since_ms: int = 0
    sent_keys: set[str] = field(default_factory=set)
    acknowledged_products: set[str] = field(default_factory=set)

    def record_start(self, run_id: str) -> None:
        """Make `run_id` the latest run. It counts as lost until its result arrives."""
        self.last_run_id, self.last_result = run_id, "lost"


class SegmentRecorder:
    """Listens to events from `now_ms` on, and returns a segment for each snapshot."""

    def __init__(self, now_ms: int, settings: ExpectedSettings) -> None:
        self._now_ms = now_ms
        self._settings = settings
        self._open = _OpenSegment(now_ms)
        self._snapshot: Snapshot | None = None
        self._state = ObservedState({}, {}, 0)
        # These three are replaced and never mutated, because segments share them.
        self._forest = IssueForest({}, frozenset(), frozenset())
        self._processes: dict[str, LiveProcess] = {}
        self._stopped_run_ids: frozenset[str] = frozenset()
        self._dead_run_ids: set[str] = set()
        self._has_second_process = False
        self._has_slept = False
        self._activities: dict[str, _IssueActivity] = {}
        # For each issue: how many more runs its people's inputs can account for.
        self._input_credits: Counter[str] = Counter()
        self._redelivery_credits: Counter[str] = Counter()

    def end_segment(self, snapshot: Snapshot) -> ContinuationSegment:
        """Return the segment that ends with `snapshot`, and begin the next one."""
        before, current = self._state, self._open
        if snapshot is not self._snapshot:
            self._snapshot = snapshot
            self._state = ObservedState(
                {issue.id: issue for issue in snapshot.issues},
                {agent.id: agent for agent in snapshot.agents},
                snapshot.recovery_limit,
            )
            self._record_waits()
        if current.faults and not current.is_concurrent:
            self._forget_unrecorded_keys(before)
        if current.faults:
            self._record_interrupted_cancellations()
        self._open = _OpenSegment(self._now_ms)
        issue_count = max(len(self._forest.creations), 1)
        return ContinuationSegment(
            start_ms=current.start_ms,
            end_ms=self._now_ms,
            settings=self._settings,
            before=before,
            after=self._state,
            forest=self._forest,
            exchanges=tuple(current.exchanges.values()),
            starts=tuple(current.starts),
            faults=tuple(current.faults),
            processes=self._processes,
            stopped_run_ids=self._stopped_run_ids,
            killed_run_ids=frozenset(current.killed_run_ids),
            is_concurrent=current.is_concurrent,
            is_fault_free=not (current.faults or current.is_concurrent),
            has_boot=current.has_boot,
            has_clean_boot=current.has_clean_boot,
            has_second_process=self._has_second_process,
            has_late_timers=current.has_late_timers,
            has_tick_transaction=current.has_tick_transaction,
            sleep_allowance_ms=GRACE_MS * issue_count if self._has_slept else 0,
        )

    def _record_waits(self) -> None:
        started_ids = {start.call.issue for start in self._open.starts}
        for issue in self._state.issues.values():
            activity = self._get_activity(issue.id)
            if issue.id in started_ids and not self._open.is_concurrent:
                activity.has_waited = False
            activity.has_waited |= any(wait.kind != "backoff" for wait in issue.waits)

    def _forget_unrecorded_keys(self, before: ObservedState) -> None:
        """A key is still new if its command failed and visibly had no effect."""
        for exchange in self._open.exchanges.values():
            command = exchange.command
            if exchange.has_new_key and not exchange.is_completed:
                assert isinstance(command, commands.RequestWake | commands.Finish)
                issue = self._state.issues.get(command.issue)
                is_unchanged = issue == before.issues.get(command.issue)
                # Pending work may have absorbed a request without a trace.
                if issue and is_unchanged and (type(command) is commands.Finish or is_idle(issue)):
                    self._get_activity(issue.id).sent_keys -= {get_idempotency_key(command)}

    def _record_interrupted_cancellations(self) -> None:
        """A fault may come between an issue's cancellation and the stop of its run."""
        for command, *_ in self._open.exchanges.values():
            if isinstance(command, commands.Move) and command.status == "cancelled":
                self._stopped_run_ids |= {
                    run_id
                    for run_id, process in self._processes.items()
                    if process.call.issue == command.issue
                }

    def _is_contested(self, command: commands.Command) -> bool:
        return isinstance(command, commands.Finish) and (
            command.run in self._stopped_run_ids or command.run in self._dead_run_ids
        )

    def _get_activity(self, issue_id: str) -> _IssueActivity:
        if issue_id not in self._activities:
            self._activities[issue_id] = _IssueActivity()
        return self._activities[issue_id]

    def on_time_advanced(self, event: TimeAdvanced) -> None:
        """Follow the clock."""
        self._now_ms = event.now
        self._open.has_late_timers |= not event.timers_on_time

    def on_fault_injected(self, event: FaultInjected) -> None:
        """Add the fault to the segment."""
        self._open.faults.append(event)
        self._open.has_clean_boot = False

    def on_concurrency_started(self, event: ConcurrencyStarted) -> None:
        """Mark the segment as concurrent."""
        self._open.is_concurrent, self._open.has_clean_boot = True, False

    def on_process_restarted(self, event: ProcessRestarted) -> None:
        """Note the boot of the only scheduler."""
        self._open.has_boot = self._open.has_clean_boot = True
        self._has_second_process = False

    def on_second_process_started(self, event: SecondProcessStarted) -> None:
        """Note the boot of a second scheduler."""
        self._open.has_boot = self._has_second_process = True

    def on_sleep_observed(self, event: events.SleepObserved) -> None:
        """Extend every later deadline."""
        self._has_slept = True

    def on_transaction_opened(self, event: events.TransactionOpened) -> None:
        """Note a transaction that belongs to no command."""
        self._open.has_tick_transaction = True

    def on_boundary_input_sent(self, event: events.BoundaryInputSent) -> None:
        """Add the command to the segment, with its expected refusal."""
        exchange = CommandExchange(event.command, expected_refusal=event.refusal)
        self._open.exchanges[event.id] = exchange

    def on_command_sent(self, event: events.CommandSent) -> None:
        """Add the command to the segment, with what its position in the history implies."""
        command = event.command
        if isinstance(command, commands.SetAgent | commands.Show):
            self._open.exchanges[event.id] = CommandExchange(command)
            return
        activity, key = self._get_activity(command.issue), get_idempotency_key(command)
        exchange = self._open.exchanges[event.id] = CommandExchange(
            command,
            is_user_input=self._is_user_input(command),
            has_new_key=key is not None and key not in activity.sent_keys,
            has_new_product=isinstance(command, commands.AddProduct)
            and command.product not in activity.acknowledged_products,
            is_contested=self._is_contested(command),
        )
        if key is not None:
            activity.sent_keys.add(key)
        if exchange.is_user_input:
            self._input_credits[command.issue] += 1
            if not isinstance(command, commands.Create):
                self._redelivery_credits[command.issue] += REDELIVERIES_PER_INPUT
        self._record_command(command, activity)

    def _is_user_input(self, command: commands.IssueCommand) -> bool:
        match command:
            case commands.AddComment():
                return command.run is None
            case commands.Create():
                return command.issue not in self._state.issues
            case commands.Assign() | commands.Move() | commands.RequestWake() | commands.Resolve():
                return True
        return False

    def _record_command(self, command: commands.IssueCommand, activity: _IssueActivity) -> None:
        forest = self._forest
        match command:
            case commands.Create():
                self._forest = forest._replace(
                    creations={**forest.creations, command.issue: command},
                    parent_ids=forest.parent_ids.union(filter(None, [command.parent])),
                )
            case commands.Move(status="cancelled"):
                self._forest = forest._replace(cancelled_ids=forest.cancelled_ids | {command.issue})
            case commands.Cancel():
                self._stopped_run_ids |= {command.run}
            case commands.OpenWait():
                activity.has_waited = True
            case commands.Finish():
                activity.has_waited |= command.error == "quota"
                if command.run == activity.last_run_id and activity.last_result == "lost":
                    activity.last_result = _classify_result(command)

    def on_reply_received(self, event: events.ReplyReceived) -> None:
        """Attach the reply to its command."""
        exchange, reply = self._open.exchanges[event.id], event.reply
        exchange = exchange._replace(
            outcome=reply.outcome,
            refusal_reason=reply.reason,
            replied_ms=self._now_ms,
            is_contested=exchange.is_contested
            or (self._open.is_concurrent and self._is_contested(exchange.command)),
        )
        self._open.exchanges[event.id] = exchange
        if isinstance(command := exchange.command, commands.AddProduct) and exchange.is_completed:
            self._get_activity(command.issue).acknowledged_products.add(command.product)

    def on_run_start_issued(self, event: events.RunStartIssued) -> None:
        """Add the start to the segment, with what preceded it on its issue."""
        call, activity = event.call, self._get_activity(event.call.issue)
        start = IssuedStart(
            self._now_ms,
            call,
            is_automatic=not self._spend_credit(call),
            idle_ms=self._now_ms - activity.idle_since_ms,
            previous_result=activity.last_result,
            follows_wait=activity.has_waited,
            follows_stop=call.run in self._stopped_run_ids,
        )
        self._open.starts.append(start)
        if not start.follows_stop:
            activity.record_start(call.run)

    def _spend_credit(self, call: StartRun) -> bool:
        """Return whether a person's input accounts for `call`. Each input does so only once."""
        if self._redelivery_credits[call.issue] and self._may_redeliver(call):
            self._redelivery_credits[call.issue] -= 1
            return True
        has_user_reason = call.context_snapshot.wake_reason in USER_WAKE_REASONS
        if has_user_reason and self._input_credits[call.issue]:
            self._input_credits[call.issue] -= 1
            return True
        return False

    def _may_redeliver(self, call: StartRun) -> bool:
        """Return whether `call` may be delivering the comment of a lost run to a done issue."""
        issue, current = self._state.issues.get(call.issue), self._open
        if issue is None or call.context_snapshot.wake_reason != "issue_commented":
            return False
        sent = [exchange.command for exchange in current.exchanges.values()]
        if current.faults or current.is_concurrent:
            may_close = any(isinstance(each, commands.Move | commands.Finish) for each in sent)
            return issue.status == "done" or may_close
        last_run = next((run for run in reversed(issue.runs) if run.started_at is not None), None)
        if issue.status != "done" or last_run is None:
            return False
        finished_ids = {each.run for each in sent if isinstance(each, commands.Finish)}
        is_orphan = last_run.status == "running" and last_run.id not in finished_ids
        return last_run.status == "interrupted" or is_orphan

    def on_run_stop_issued(self, event: events.RunStopIssued) -> None:
        """Note that the scheduler tried to stop the run."""
        self._stopped_run_ids |= {event.run}
        if event.run in self._processes:
            self._open.killed_run_ids.add(event.run)

    def on_run_reported_dead(self, event: events.RunReportedDead) -> None:
        """Note a run that the scheduler may reap before its result arrives."""
        self._dead_run_ids.add(event.run)

    def on_process_started(self, event: events.ProcessStarted) -> None:
        """Add the process to the live ones."""
        self._processes = self._processes | {event.call.run: LiveProcess(self._now_ms, event.call)}
        if event.call.run in self._stopped_run_ids:  # The stop had no effect.
            self._get_activity(event.call.issue).record_start(event.call.run)

    def on_process_ended(self, event: events.ProcessEnded) -> None:
        """Remove the process from the live ones."""
        self._processes = dict(self._processes)
        process = self._processes.pop(event.run)
        self._get_activity(process.call.issue).idle_since_ms = self._now_ms


def _classify_result(finish: commands.Finish) -> PreviousResult:
    if finish.error:
        return "failed"
    return "yielded" if isinstance(finish.report, commands.Yielded) else "succeeded"
