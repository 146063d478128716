r"""The passages of one schedule: reserved in the document, sent to the runtime, and archived.

There is one daily passage for each day, and one manual passage. Jobs are left out, because no
safety property depends on which task does the work. Crashes and controls are unbounded.

    Days == 1..DAY_COUNT
    Daily(d) == "day-" \o ToString(d)
    Passage == {"manual"} \cup {Daily(d) : d \in Days}
    DayOf(p) == IF p \in {"none", "manual"} THEN 0 ELSE CHOOSE d \in Days : Daily(d) = p
"""

from collections.abc import Iterator
from functools import cached_property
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

Desired = Literal["paused", "running", "stopped"]
Turn = Literal["none", "working", "ended", "cut"]  # A restart cuts the turn that is in progress.


def get_daily_passage(day: int) -> str:
    """Return the value that stands for the passage of `day`."""
    return f"day-{day}"


class PassagesState(Record, frozen=True, kw_only=True):
    """Days count from 1. Day 0 is the day of creation, which has no passage."""

    today: int = 0  # The latest day that is due.
    # The schedule's document.
    desired: Desired = "paused"
    last_daily: int = 0
    pending: str = "none"  # A passage, or "none".
    admitted: bool = False
    withdrawn: bool = False  # Pause or Stop forbids sending the pending passage.
    # The passages whose prompts are in transit.
    sending: frozenset[str] = frozenset()
    abandoned: frozenset[str] = frozenset()  # Their sender has crashed or timed out.
    # The runtime.
    turn: frozendict[str, Turn]
    runs: frozendict[str, int]  # How many times each passage has been admitted.
    pruned: frozenset[str] = frozenset()  # The runtime has deleted their start messages.
    ran_manual: bool = False
    oversize: bool = False  # A watched message can never fit in a start input.


class PassagesModel(Model[PassagesState]):
    """A passage runs once, alone, and only while its schedule allows it."""

    name = "passages"
    trace_names: ClassVar = {"abandoned": "stray"}

    DAY_COUNT = constant(2, deep=3)
    TURNS_LEAVE_A_TRACE = assumption(
        "turns-leave-a-trace", "A session shows that a turn ran, even after its message is pruned."
    )
    NO_LATE_SEND = assumption(
        "no-late-send", "A prompt is never delivered after its sender has crashed or timed out."
    )
    CUT_TURNS_STAY_CUT = assumption(
        "cut-turns-stay-cut", "The runtime never resumes a turn that a restart cut."
    )
    FORMS_GET_ANSWERED = assumption(
        "forms-get-answered", "Every Form is answered, so every turn ends."
    )
    MESSAGES_FIT = assumption("messages-fit", "Every watched message fits in a start input.")

    @cached_property
    def day_by_passage(self) -> dict[str, int]:
        """Every passage, with its day. The manual passage has day 0."""
        return {"manual": 0} | {get_daily_passage(day): day for day in range(1, self.DAY_COUNT + 1)}

    @override
    def describe_bounds(self) -> str:
        return f"{self.DAY_COUNT} days and one Run now; any crashes, controls and clock changes"

    def init(self) -> Iterator[PassagesState]:
        r"""A new schedule is paused.

        Init == /\ today = 0 /\ desired = "paused" /\ last_daily = 0 /\ pending = "none"
                /\ admitted = FALSE /\ withdrawn = FALSE /\ sending = {} /\ abandoned = {}
                /\ turn = [p \in Passage |-> "none"] /\ runs = [p \in Passage |-> 0]
                /\ pruned = {} /\ ran_manual = FALSE /\ oversize = FALSE
        """
        yield PassagesState(
            turn=frozendict.fromkeys(self.day_by_passage, "none"),
            runs=frozendict.fromkeys(self.day_by_passage, 0),
        )

    # The user.

    @action("play")
    def play(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The user presses Play or Resume.

        Play == desired # "stopped" /\ desired' = "running" /\ withdrawn' = FALSE
        """
        if state.desired != "stopped":
            yield replace(state, desired="running", withdrawn=False)

    @action("pause")
    def pause(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The user presses Pause.

        Pause == desired = "running" /\ desired' = "paused" /\ withdrawn' = (pending # "none")
        """
        if state.desired == "running":
            yield replace(state, desired="paused", withdrawn=state.pending != "none")

    @action("stop")
    def stop(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The user presses Stop.

        Stop == desired' = "stopped" /\ withdrawn' = (pending # "none")
        """
        yield replace(state, desired="stopped", withdrawn=state.pending != "none")

    @action("run-now")
    def run_now(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The user presses Run now.

        RunNow == /\ desired # "stopped" /\ pending = "none" /\ ~ran_manual
                  /\ pending' = "manual" /\ ran_manual' = TRUE
        """
        if state.desired != "stopped" and state.pending == "none" and not state.ran_manual:
            yield replace(state, pending="manual", ran_manual=True)

    # The scheduler.

    def shows_admission(self, state: PassagesState) -> bool:
        r"""Return whether a read of the runtime shows that the pending passage was admitted.

        ShowsAdmission == runs[pending] > 0 /\ (pending \notin pruned \/ TURNS_LEAVE_A_TRACE)
        """
        is_visible = state.pending not in state.pruned or self.TURNS_LEAVE_A_TRACE
        return state.runs[state.pending] > 0 and is_visible

    def settle(self, state: PassagesState) -> PassagesState:
        r"""Return `state` with the pending passage archived.

        Settle == /\ last_daily' = IF pending = "manual" THEN last_daily ELSE DayOf(pending)
                  /\ pending' = "none" /\ admitted' = FALSE /\ withdrawn' = FALSE
        """
        is_manual = state.pending == "manual"
        last_daily = state.last_daily if is_manual else self.day_by_passage[state.pending]
        return replace(
            state, last_daily=last_daily, pending="none", admitted=False, withdrawn=False
        )

    @weakly_fair_action("reserve")
    def reserve(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The scheduler writes the passage of the latest due day to the document.

        Reserve == /\ desired = "running" /\ pending = "none" /\ today > last_daily
                   /\ pending' = Daily(today)
        """
        if (
            state.desired == "running"
            and state.pending == "none"
            and state.today > state.last_daily
        ):
            yield replace(state, pending=get_daily_passage(state.today))

    @weakly_fair_action("send")
    def send(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The scheduler sends the prompt of the pending passage.

        Send == /\ pending # "none" /\ ~admitted /\ ~withdrawn /\ ~oversize /\ ~ShowsAdmission
                /\ sending' = sending \cup {pending}
        """
        is_blocked = state.admitted or state.withdrawn or state.oversize
        if state.pending != "none" and not is_blocked and not self.shows_admission(state):
            yield replace(state, sending=state.sending | {state.pending})

    @weakly_fair_action("record-admission")
    def record_admission(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The scheduler records that the runtime has admitted the prompt.

        RecordAdmission == pending # "none" /\ ShowsAdmission /\ admitted' = TRUE
        """
        if state.pending != "none" and self.shows_admission(state):
            yield replace(state, admitted=True)

    @weakly_fair_action("archive-not-started")
    def archive_not_started(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The scheduler archives a passage that was not sent, and now cannot be.

        ArchiveNotStarted == /\ pending # "none" /\ (withdrawn \/ oversize)
                             /\ ~admitted /\ sending = {} /\ ~ShowsAdmission /\ Settle
        """
        cannot_be_sent = state.pending != "none" and (state.withdrawn or state.oversize)
        if cannot_be_sent and not (state.admitted or state.sending or self.shows_admission(state)):
            yield self.settle(state)

    @weakly_fair_action("archive")
    def archive(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The scheduler archives an admitted passage whose turn is over.

        Archive == pending # "none" /\ admitted /\ turn[pending] # "working" /\ Settle
        """
        if state.pending != "none" and state.admitted and state.turn[state.pending] != "working":
            yield self.settle(state)

    # The runtime and the environment.

    def admit(self, state: PassagesState, passage: str) -> PassagesState:
        r"""Return `state` after a prompt for `passage`. Only a remembered one is deduplicated.

        Admit(p) == IF runs[p] > 0 /\ p \notin pruned
                    THEN turn' = turn /\ runs' = runs /\ pruned' = pruned
                    ELSE /\ turn' = [turn EXCEPT ![p] = "working"]
                         /\ runs' = [runs EXCEPT ![p] = @ + 1] /\ pruned' = pruned \ {p}
        """
        if state.runs[passage] > 0 and passage not in state.pruned:
            return state
        return replace(
            state,
            turn=state.turn | {passage: "working"},
            runs=state.runs | {passage: state.runs[passage] + 1},
            pruned=state.pruned - {passage},
        )

    def abandon_prompts(self, state: PassagesState) -> PassagesState:
        r"""Return `state` with no sender waiting for any prompt.

        AbandonPrompts == /\ sending' = {}
                          /\ abandoned' = IF NO_LATE_SEND THEN abandoned ELSE abandoned \cup sending
        """
        abandoned = state.abandoned if self.NO_LATE_SEND else state.abandoned | state.sending
        return replace(state, sending=frozenset(), abandoned=abandoned)

    @weakly_fair_action("prompt-lands")
    def deliver_prompt(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""A prompt reaches the runtime.

        DeliverPrompt == \E p \in sending : sending' = sending \ {p} /\ Admit(p)
        """
        for passage in sorted(state.sending):
            yield self.admit(replace(state, sending=state.sending - {passage}), passage)

    @action("stray-prompt-lands")
    def deliver_abandoned_prompt(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""A prompt reaches the runtime after its sender has stopped waiting.

        DeliverAbandonedPrompt == \E p \in abandoned : abandoned' = abandoned \ {p} /\ Admit(p)
        """
        for passage in sorted(state.abandoned):
            yield self.admit(replace(state, abandoned=state.abandoned - {passage}), passage)

    @action("send-fails")
    def fail_send(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""A send fails or times out.

        FailSend == sending # {} /\ AbandonPrompts
        """
        if state.sending:
            yield self.abandon_prompts(state)

    @weakly_fair_action("turn-ends", assuming=FORMS_GET_ANSWERED)
    def end_turn(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""An agent finishes its turn.

        EndTurn == \E p \in Passage : turn[p] = "working" /\ turn' = [turn EXCEPT ![p] = "ended"]
        """
        for passage, turn in state.turn.items():
            if turn == "working":
                yield replace(state, turn=state.turn | {passage: "ended"})

    @action("crash")
    def crash(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The process that hosts the scheduler and the runtime restarts.

        Crash == LET cut == IF CUT_TURNS_STAY_CUT THEN "ended" ELSE "cut" IN
                 /\ turn' = [p \in Passage |-> IF turn[p] = "working" THEN cut ELSE turn[p]]
                 /\ AbandonPrompts
        """
        cut: Turn = "ended" if self.CUT_TURNS_STAY_CUT else "cut"
        cut_turns = {passage: cut for passage, turn in state.turn.items() if turn == "working"}
        yield replace(self.abandon_prompts(state), turn=state.turn | cut_turns)

    @action("cut-turn-resumes")
    def resume_turn(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The runtime resumes a turn that a restart cut.

        ResumeTurn == \E p \in Passage : turn[p] = "cut" /\ turn' = [turn EXCEPT ![p] = "working"]
        """
        for passage, turn in state.turn.items():
            if turn == "cut":
                yield replace(state, turn=state.turn | {passage: "working"})

    @action("message-is-pruned")
    def prune_message(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The runtime deletes the start message of the pending passage.

        PruneMessage == pending # "none" /\ runs[pending] > 0 /\ pruned' = pruned \cup {pending}
        """
        if state.pending != "none" and state.runs[state.pending] > 0:
            yield replace(state, pruned=state.pruned | {state.pending})

    @action("oversize-message-arrives")
    def receive_oversize_message(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""A watched conversation gets a message that is larger than a start input.

        ReceiveOversizeMessage == ~MESSAGES_FIT /\ oversize' = TRUE
        """
        if not self.MESSAGES_FIT:
            yield replace(state, oversize=True)

    @action("clock-moves")
    def set_clock(self, state: PassagesState) -> Iterator[PassagesState]:
        r"""The wall clock moves forwards or backwards to any day.

        SetClock == today' \in 0..DAY_COUNT
        """
        for day in range(self.DAY_COUNT + 1):
            yield replace(state, today=day)

    NEXT = (
        *(play, pause, stop, run_now),
        *(reserve, send, record_admission, archive_not_started, archive),
        *(deliver_prompt, deliver_abandoned_prompt, fail_send, end_turn, crash, resume_turn),
        *(prune_message, receive_oversize_message, set_clock),
    )

    # Properties.

    @invariant("type-ok")
    def type_ok(self, state: PassagesState) -> bool:
        r"""Every variable has a value of its type.

        TypeOk == /\ {today, last_daily} \subseteq 0..DAY_COUNT
                  /\ desired \in {"paused", "running", "stopped"}
                  /\ pending \in Passage \cup {"none"}
                  /\ sending \cup abandoned \cup pruned \subseteq Passage
                  /\ turn \in [Passage -> {"none", "working", "ended", "cut"}]
                  /\ runs \in [Passage -> Nat]
        """
        passages = self.day_by_passage.keys()
        return (
            0 <= state.today <= self.DAY_COUNT
            and 0 <= state.last_daily <= self.DAY_COUNT
            and state.desired in get_args(Desired)
            and (state.pending in passages or state.pending == "none")
            and state.sending | state.abandoned | state.pruned <= passages
            and state.turn.keys() == state.runs.keys() == passages
            and set(state.turn.values()).issubset(get_args(Turn))
            and min(state.runs.values()) >= 0
        )

    @invariant("once-per-day")
    def once_per_day(self, state: PassagesState) -> bool:
        r"""No passage runs twice.

        OncePerDay == \A p \in Passage : runs[p] <= 1
        """
        return max(state.runs.values()) <= 1

    @invariant("no-overlap")
    def no_overlap(self, state: PassagesState) -> bool:
        r"""Only the pending passage has a turn in progress.

        NoOverlap == \A p \in Passage : turn[p] = "working" => p = pending
        """
        turns = state.turn.items()
        return all(passage == state.pending for passage, turn in turns if turn == "working")

    @action_property("no-backlog")
    def no_backlog(self, state: PassagesState, successor: PassagesState) -> bool:
        r"""A daily passage is reserved only for the latest day that is due.

        NoBacklog == pending' \in {pending, "none", "manual", Daily(today)}
        """
        allowed = state.pending, "none", "manual", get_daily_passage(state.today)
        return successor.pending in allowed

    @action_property("rollback")
    def rollback(self, state: PassagesState, successor: PassagesState) -> bool:
        r"""The last settled day never decreases, and no day up to it is reserved again.

        Rollback == /\ last_daily' >= last_daily
                    /\ pending' \in {"none", "manual"} \/ DayOf(pending') > last_daily'
        """
        return successor.last_daily >= state.last_daily and (
            successor.pending in ("none", "manual")
            or self.day_by_passage[successor.pending] > successor.last_daily
        )

    @action_property("pause-holds")
    def pause_holds(self, state: PassagesState, successor: PassagesState) -> bool:
        r"""No daily passage is reserved or sent unless the schedule is running.

        PauseHolds == \/ desired = "running"
                      \/ (sending' \ sending) \cup ({pending'} \ {pending})
                           \subseteq {"none", "manual"}
        """
        if state.desired == "running":
            return True
        started = (successor.sending - state.sending) | ({successor.pending} - {state.pending})
        return started <= {"none", "manual"}

    @action_property("stop-is-final")
    def stop_is_final(self, state: PassagesState, successor: PassagesState) -> bool:
        r"""A stopped schedule stays stopped, and sends nothing.

        StopIsFinal == desired = "stopped" => desired' = "stopped" /\ sending' \subseteq sending
        """
        is_unchanged = successor.desired == "stopped" and successor.sending <= state.sending
        return state.desired != "stopped" or is_unchanged

    @leads_to("due-work-starts")
    def due_work_starts(self, state: PassagesState) -> tuple[bool, bool]:
        r"""A due day runs, unless the user, the clock or repeated send failures prevent it.

        DueWorkStarts == LET is_due == desired = "running" /\ today = DAY_COUNT
                             is_retrying == pending \in sending /\ runs[pending] = 0
                         IN (is_due /\ last_daily < today)
                              ~> (~is_due \/ runs[Daily(DAY_COUNT)] > 0 \/ is_retrying)
        """
        is_due = state.desired == "running" and state.today == self.DAY_COUNT
        is_retrying = state.pending in state.sending and state.runs[state.pending] == 0
        has_run = state.runs[get_daily_passage(self.DAY_COUNT)] > 0
        return is_due and state.last_daily < state.today, not is_due or has_run or is_retrying

    @witness("every-passage-runs")
    def every_passage_runs(self, state: PassagesState) -> bool:
        """Every passage has run and is archived."""
        return min(state.runs.values()) == 1 and state.pending == "none"

    @witness("a-day-is-passed-over")
    def missed_day_is_skipped(self, state: PassagesState) -> bool:
        """Day 2 has run, and day 1 has not."""
        return state.runs["day-2"] == 1 and state.runs["day-1"] == 0
