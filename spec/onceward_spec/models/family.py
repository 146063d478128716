r"""Detecting that a family is quiescent, with reads that each show one part at one instant.

Work moves while the scheduler reads: a shell ends, its result arrives in the inbox, and delivering
the inbox starts another turn. The scheduler archives after a full sequence of reads finds nothing.

    ReadOrder == IF STATUS_IS_READ_TWICE THEN <<"active", "shell", "inbox", "active">>
                 ELSE <<"active", "inbox", "shell">>
"""

from collections.abc import Iterator
from typing import ClassVar, override

from onceward_spec.models.tla import (
    Model,
    Record,
    action,
    assumption,
    constant,
    invariant,
    leads_to,
    replace,
    weakly_fair_action,
    witness,
)


class FamilyModelState(Record, frozen=True):
    """One session in the runtime, and the scheduler's progress in reading it."""

    active: bool = True  # The coordinator is in a turn.
    shell: bool = False  # A shell is running.
    inbox: bool = False  # The inbox holds the result of a shell.
    ended_turn_count: int = 0
    idle_read_count: int = 0  # Consecutive reads that found no work.
    observed_turn_count: int = 0  # `ended_turn_count` at the first of those reads.
    archived: bool = False


class FamilyModel(Model[FamilyModelState]):
    """A passage is archived only when its family has no work left."""

    name = "family"
    trace_names: ClassVar = {
        "ended_turn_count": "endings",
        "idle_read_count": "reads",
        "observed_turn_count": "endings_seen",
    }

    TURN_COUNT = constant(3, deep=8)
    STATUS_IS_READ_TWICE = assumption(
        "second-look", "Status is read before and after the queues, and the two reads are compared."
    )

    @property
    def read_order(self) -> tuple[str, ...]:
        """The variables that the scheduler reads, in order."""
        if self.STATUS_IS_READ_TWICE:
            return "active", "shell", "inbox", "active"
        return "active", "inbox", "shell"

    @override
    def describe_bounds(self) -> str:
        return f"one session, one shell at a time, {self.TURN_COUNT} turns"

    @override
    def describe_step(
        self, action_name: str, state: FamilyModelState, successor: FamilyModelState
    ) -> str:
        is_read = action_name == "read"
        return f"read {self.read_order[state.idle_read_count]}" if is_read else action_name

    def init(self) -> Iterator[FamilyModelState]:
        r"""The coordinator is in its first turn.

        Init == /\ active = TRUE /\ shell = FALSE /\ inbox = FALSE /\ ended_turn_count = 0
                /\ idle_read_count = 0 /\ observed_turn_count = 0 /\ archived = FALSE
        """
        yield FamilyModelState()

    @override
    def is_final(self, state: FamilyModelState) -> bool:
        return state.archived

    # The runtime.

    @action("shell-starts")
    def start_shell(self, state: FamilyModelState) -> Iterator[FamilyModelState]:
        r"""The coordinator starts a shell, if the bound leaves a turn for its result.

        StartShell == /\ active /\ ended_turn_count + (IF inbox THEN 2 ELSE 1) < TURN_COUNT
                      /\ shell' = TRUE
        """
        unfinished_turn_count = 2 if state.inbox else 1
        if state.active and state.ended_turn_count + unfinished_turn_count < self.TURN_COUNT:
            yield replace(state, shell=True)

    @weakly_fair_action("turn-ends")
    def end_turn(self, state: FamilyModelState) -> Iterator[FamilyModelState]:
        r"""The coordinator ends its turn.

        EndTurn == active /\ active' = FALSE /\ ended_turn_count' = ended_turn_count + 1
        """
        if state.active:
            yield replace(state, active=False, ended_turn_count=state.ended_turn_count + 1)

    @weakly_fair_action("shell-result-arrives")
    def end_shell(self, state: FamilyModelState) -> Iterator[FamilyModelState]:
        r"""The shell ends, and its result arrives in the inbox.

        EndShell == shell /\ shell' = FALSE /\ inbox' = TRUE
        """
        if state.shell:
            yield replace(state, shell=False, inbox=True)

    @weakly_fair_action("inbox-is-delivered")
    def deliver_inbox(self, state: FamilyModelState) -> Iterator[FamilyModelState]:
        r"""The runtime delivers the inbox, which starts a turn.

        DeliverInbox == inbox /\ inbox' = FALSE /\ active' = TRUE
        """
        if state.inbox:
            yield replace(state, inbox=False, active=True)

    # The scheduler.

    @weakly_fair_action("read")
    def read(self, state: FamilyModelState) -> Iterator[FamilyModelState]:
        r"""The scheduler makes its next read. It starts again if it finds work or a new turn.

        Read == /\ idle_read_count < Len(ReadOrder)
                /\ LET work == [active |-> active, shell |-> shell, inbox |-> inbox] IN
                   IF \/ work[ReadOrder[idle_read_count + 1]]
                      \/ idle_read_count = 3 /\ ended_turn_count # observed_turn_count
                   THEN idle_read_count' = 0 /\ observed_turn_count' = 0
                   ELSE /\ idle_read_count' = idle_read_count + 1
                        /\ observed_turn_count' =
                             IF idle_read_count = 0 THEN ended_turn_count ELSE observed_turn_count
        """
        index = state.idle_read_count
        if index == len(self.read_order):
            return
        is_second_status_read = index == 3
        has_new_turn = state.ended_turn_count != state.observed_turn_count
        if getattr(state, self.read_order[index]) or (is_second_status_read and has_new_turn):
            yield replace(state, idle_read_count=0, observed_turn_count=0)
        elif index == 0:
            yield replace(state, idle_read_count=1, observed_turn_count=state.ended_turn_count)
        else:
            yield replace(state, idle_read_count=index + 1)

    @weakly_fair_action("archive")
    def archive(self, state: FamilyModelState) -> Iterator[FamilyModelState]:
        r"""The scheduler archives the passage after every read found no work.

        Archive == idle_read_count = Len(ReadOrder) /\ archived' = TRUE
        """
        if state.idle_read_count == len(self.read_order):
            yield replace(state, archived=True)

    NEXT = (start_shell, end_turn, end_shell, deliver_inbox, read, archive)

    # Properties.

    @invariant("type-ok")
    def type_ok(self, state: FamilyModelState) -> bool:
        r"""Every variable has a value of its type.

        TypeOk == /\ ended_turn_count \in 0..TURN_COUNT
                  /\ observed_turn_count \in 0..ended_turn_count
                  /\ idle_read_count \in 0..Len(ReadOrder)
        """
        return (
            0 <= state.observed_turn_count <= state.ended_turn_count <= self.TURN_COUNT
            and 0 <= state.idle_read_count <= len(self.read_order)
        )

    @invariant("whole-family")
    def whole_family(self, state: FamilyModelState) -> bool:
        r"""An archived family has no work left.

        WholeFamily == archived => ~(active \/ shell \/ inbox)
        """
        return not (state.archived and (state.active or state.shell or state.inbox))

    @leads_to("settles")
    def settles(self, state: FamilyModelState) -> tuple[bool, bool]:
        """The passage is eventually archived.

        Settles == TRUE ~> archived
        """
        return True, state.archived

    @witness("archived-after-every-turn")
    def archived_after_every_turn(self, state: FamilyModelState) -> bool:
        """The passage is archived after the largest number of turns."""
        return state.archived and state.ended_turn_count == self.TURN_COUNT
