r"""One issue: its execution lock, its agent's process, and the reconciler that wakes it.

Each change to the issue is one transaction, so any number of schedulers may take these steps.
"""

from collections.abc import Iterator
from typing import ClassVar, Literal, get_args, override

from onceward_spec.models.tla import (
    Model,
    Record,
    action,
    action_property,
    assumption,
    constant,
    invariant,
    leads_to,
    replace,
    weakly_fair_action,
    witness,
)

AgentKind = Literal["claims-done", "does-anything"]
IssueProgress = Literal["open", "done", "blocked"]
LockPhase = Literal["free", "queued", "running"]


class IssueModelState(Record, frozen=True):
    """The stored issue, and the processes of its agent."""

    agent: AgentKind
    status: IssueProgress = "open"
    lock: LockPhase = "queued"
    user_caused: bool = True  # A person caused the run that holds the lock.
    deferred: bool = False  # A person's comment waits for that run to end.
    automatic_run_count: int = 0  # Since the last input from a person.
    paused: bool = False
    starting_count: int = 0  # Processes that were requested, and can still start.
    working_count: int = 0


class ContinuationModel(Model[IssueModelState]):
    """An issue has one run at a time, is never stranded, and is not retried without bound."""

    name = "continuation"
    trace_names: ClassVar = {
        "user_caused": "personal",
        "automatic_run_count": "streak",
        "starting_count": "starting",
        "working_count": "working",
    }

    MAX_AUTOMATIC_RUNS = constant(8)
    CLAIMS_ARE_ACCEPTED = assumption(
        "claims-are-accepted", "A valid claim of completion closes a low-risk issue."
    )
    RECOVERY_IS_BOUNDED = assumption(
        "recovery-is-bounded", "After eight automatic runs in a row, the issue is escalated."
    )
    REAPED_RUNS_ARE_STOPPED = assumption(
        "reaped-runs-are-stopped", "A run is stopped before it is reaped, so it cannot start late."
    )

    @override
    def describe_bounds(self) -> str:
        return "one issue; any crashes, schedulers, comments and pauses"

    def init(self) -> Iterator[IssueModelState]:
        r"""A person has assigned the issue to either kind of agent.

        Init == /\ agent \in {"claims-done", "does-anything"} /\ status = "open" /\ lock = "queued"
                /\ user_caused = TRUE /\ deferred = FALSE /\ automatic_run_count = 0
                /\ paused = FALSE /\ starting_count = 0 /\ working_count = 0
        """
        yield from map(IssueModelState, get_args(AgentKind))

    def release_lock(self, state: IssueModelState, requeue: bool = False) -> IssueModelState:
        r"""Return `state` with the lock free, or queued for a deferred comment or for `requeue`.

        ReleaseLock(requeue) == /\ lock' = IF deferred \/ requeue THEN "queued" ELSE "free"
                                /\ user_caused' = deferred /\ deferred' = FALSE
        """
        lock: LockPhase = "queued" if state.deferred or requeue else "free"
        return replace(state, lock=lock, user_caused=state.deferred, deferred=False)

    # The agent.

    @weakly_fair_action("run-claims-done")
    def claim_completion(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""The run ends with a claim that the issue is done.

        ClaimCompletion == /\ working_count > 0 /\ working_count' = 0 /\ ReleaseLock(FALSE)
                           /\ status' = IF CLAIMS_ARE_ACCEPTED THEN "done" ELSE status
        """
        if state.working_count > 0:
            status = "done" if self.CLAIMS_ARE_ACCEPTED else state.status
            yield self.release_lock(replace(state, working_count=0, status=status))

    @action("run-says-nothing")
    def end_without_report(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""The run ends with no report.

        EndWithoutReport == /\ working_count > 0 /\ agent = "does-anything"
                            /\ working_count' = 0 /\ ReleaseLock(FALSE)
        """
        if state.working_count > 0 and state.agent == "does-anything":
            yield self.release_lock(replace(state, working_count=0))

    @action("run-yields-or-is-retried")
    def yield_or_retry(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""The run yields or has a retryable failure, which queues another run of an open issue.

        YieldOrRetry == /\ working_count > 0 /\ agent = "does-anything"
                        /\ working_count' = 0 /\ ReleaseLock(status = "open")
        """
        if state.working_count > 0 and state.agent == "does-anything":
            yield self.release_lock(replace(state, working_count=0), state.status == "open")

    @action("run-fails-for-good")
    def fail_permanently(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""The run fails with no retry left.

        FailPermanently == /\ working_count > 0 /\ agent = "does-anything" /\ status = "open"
                           /\ working_count' = 0 /\ status' = "blocked" /\ ReleaseLock(FALSE)
        """
        if state.working_count > 0 and state.agent == "does-anything" and state.status == "open":
            yield self.release_lock(replace(state, working_count=0, status="blocked"))

    # The scheduler.

    def may_run_automatically(self, state: IssueModelState) -> bool:
        r"""Return whether the issue in `state` may have another automatic run.

        MayRunAutomatically == status = "open" /\ automatic_run_count < MAX_AUTOMATIC_RUNS
        """
        return state.status == "open" and state.automatic_run_count < self.MAX_AUTOMATIC_RUNS

    @weakly_fair_action("reconciler-wakes")
    def wake_stranded_issue(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""The reconciler queues a run for an open issue that has none.

        WakeStrandedIssue == lock = "free" /\ ~paused /\ MayRunAutomatically /\ lock' = "queued"
        """
        if state.lock == "free" and not state.paused and self.may_run_automatically(state):
            yield replace(state, lock="queued")

    @weakly_fair_action("run-is-claimed")
    def claim_run(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""A scheduler claims the queued run, and requests a process for it.

        ClaimRun == /\ lock = "queued" /\ ~paused /\ (user_caused \/ MayRunAutomatically)
                    /\ lock' = "running" /\ starting_count' = starting_count + 1
                    /\ automatic_run_count' = automatic_run_count
                         + (IF ~user_caused /\ RECOVERY_IS_BOUNDED THEN 1 ELSE 0)
        """
        may_run = state.user_caused or self.may_run_automatically(state)
        if state.lock == "queued" and not state.paused and may_run:
            increment = 1 if not state.user_caused and self.RECOVERY_IS_BOUNDED else 0
            yield replace(
                state,
                lock="running",
                starting_count=state.starting_count + 1,
                automatic_run_count=state.automatic_run_count + increment,
            )

    @weakly_fair_action("process-starts")
    def start_process(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""A requested process starts.

        StartProcess == /\ starting_count > 0 /\ starting_count' = starting_count - 1
                        /\ working_count' = working_count + 1
        """
        if state.starting_count > 0:
            starting_count, working_count = state.starting_count - 1, state.working_count + 1
            yield replace(state, starting_count=starting_count, working_count=working_count)

    @weakly_fair_action("orphan-is-reaped")
    def reap_orphan(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""A scheduler reaps a run that has no working process.

        If the run was to deliver a comment on a done issue, another run may get the comment.

        ReapOrphan == /\ lock = "running" /\ working_count = 0
                      /\ REAPED_RUNS_ARE_STOPPED => starting_count = 0
                      /\ \/ ReleaseLock(FALSE)
                         \/ /\ status = "done" /\ user_caused /\ ~deferred
                            /\ lock' = "queued" /\ user_caused' = TRUE /\ deferred' = FALSE
        """
        is_stopped = state.starting_count == 0 or not self.REAPED_RUNS_ARE_STOPPED
        if state.lock == "running" and state.working_count == 0 and is_stopped:
            yield self.release_lock(state)
            if state.status == "done" and state.user_caused and not state.deferred:
                yield replace(state, lock="queued")

    @weakly_fair_action("issue-is-escalated")
    def escalate_issue(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""The reconciler blocks an issue that has used all of its automatic runs.

        EscalateIssue == /\ status = "open" /\ ~MayRunAutomatically
                         /\ lock = "free" \/ (lock = "queued" /\ ~user_caused)
                         /\ status' = "blocked" /\ lock' = "free"
        """
        is_idle = state.lock == "free" or (state.lock == "queued" and not state.user_caused)
        if state.status == "open" and not self.may_run_automatically(state) and is_idle:
            yield replace(state, status="blocked", lock="free")

    @action("wake-is-withdrawn")
    def withdraw_wake(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""A scheduler cancels the queued automatic run of a paused issue.

        WithdrawWake == lock = "queued" /\ ~user_caused /\ paused /\ lock' = "free"
        """
        if state.lock == "queued" and not state.user_caused and state.paused:
            yield replace(state, lock="free")

    # People and the environment.

    @action("person-comments")
    def add_comment(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""A person comments, which unblocks the issue and queues or defers a run.

        AddComment == /\ automatic_run_count' = 0
                      /\ status' = IF status = "blocked" THEN "open" ELSE status
                      /\ IF lock = "running"
                         THEN deferred' = TRUE /\ lock' = lock /\ user_caused' = user_caused
                         ELSE deferred' = deferred /\ lock' = "queued" /\ user_caused' = TRUE
        """
        status = "open" if state.status == "blocked" else state.status
        unblocked = replace(state, automatic_run_count=0, status=status)
        if state.lock == "running":
            yield replace(unblocked, deferred=True)
        else:
            yield replace(unblocked, lock="queued", user_caused=True)

    @action("pause-changes")
    def toggle_pause(self, state: IssueModelState) -> Iterator[IssueModelState]:
        """A person pauses or resumes the issue.

        TogglePause == paused' = ~paused
        """
        yield replace(state, paused=not state.paused)

    @action("process-is-lost")
    def lose_process(self, state: IssueModelState) -> Iterator[IssueModelState]:
        r"""The agent's process dies, or never starts.

        LoseProcess == starting_count' = 0 /\ working_count' = 0
        """
        yield replace(state, starting_count=0, working_count=0)

    NEXT = (
        *(claim_completion, end_without_report, yield_or_retry, fail_permanently),
        *(wake_stranded_issue, claim_run, start_process, reap_orphan, escalate_issue),
        *(withdraw_wake, add_comment, toggle_pause, lose_process),
    )

    # Properties.

    @invariant("type-ok")
    def type_ok(self, state: IssueModelState) -> bool:
        r"""Every variable has a value of its type.

        TypeOk == /\ agent \in {"claims-done", "does-anything"}
                  /\ status \in {"open", "done", "blocked"}
                  /\ lock \in {"free", "queued", "running"}
                  /\ automatic_run_count \in 0..MAX_AUTOMATIC_RUNS
                  /\ {starting_count, working_count} \subseteq Nat
        """
        return (
            state.agent in get_args(AgentKind)
            and state.status in get_args(IssueProgress)
            and state.lock in get_args(LockPhase)
            and 0 <= state.automatic_run_count <= self.MAX_AUTOMATIC_RUNS
            and min(state.starting_count, state.working_count) >= 0
        )

    @invariant("one-run-at-a-time")
    def one_run_at_a_time(self, state: IssueModelState) -> bool:
        """At most one process works on the issue, and its run holds the lock.

        OneRunAtATime == starting_count + working_count <= IF lock = "running" THEN 1 ELSE 0
        """
        return state.starting_count + state.working_count <= (1 if state.lock == "running" else 0)

    @invariant("comment-delivered")
    def comment_delivered(self, state: IssueModelState) -> bool:
        """A deferred comment always has a run whose end will promote it.

        CommentDelivered == deferred => lock = "running"
        """
        return not state.deferred or state.lock == "running"

    @action_property("done-stays-done")
    def done_stays_done(self, state: IssueModelState, successor: IssueModelState) -> bool:
        """No run and no reconciler reopens a done issue.

        DoneStaysDone == status = "done" => status' = "done"
        """
        return state.status != "done" or successor.status == "done"

    @action_property("tree-pause-holds")
    def tree_pause_holds(self, state: IssueModelState, successor: IssueModelState) -> bool:
        """No run is claimed while the issue is paused.

        TreePauseHolds == paused => starting_count' <= starting_count
        """
        return not state.paused or successor.starting_count <= state.starting_count

    @leads_to("converges")
    def converges(self, state: IssueModelState) -> tuple[bool, bool]:
        r"""With no input from a person, an open issue is eventually done or blocked.

        Converges == TRUE ~> (status # "open" \/ paused \/ user_caused \/ deferred)
        """
        return True, state.status != "open" or state.paused or state.user_caused or state.deferred

    @leads_to("never-stranded")
    def never_stranded(self, state: IssueModelState) -> tuple[bool, bool]:
        r"""An open issue with no run eventually gets one, or a visible reason not to.

        NeverStranded == lock = "free" ~> (lock # "free" \/ status # "open" \/ paused)
        """
        return state.lock == "free", state.lock != "free" or state.status != "open" or state.paused

    @witness("it-is-done")
    def issue_is_done(self, state: IssueModelState) -> bool:
        """The issue is done."""
        return state.status == "done"

    @witness("it-is-escalated")
    def issue_is_escalated(self, state: IssueModelState) -> bool:
        """The issue is blocked after its last automatic run."""
        return state.status == "blocked" and state.automatic_run_count == self.MAX_AUTOMATIC_RUNS
