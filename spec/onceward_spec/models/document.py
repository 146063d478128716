r"""The schedule document, written by two processes through a store with no compare-and-set.

The store can only read a value and write a value. A writer therefore takes a lock, reads the
document, decides on its copy, and writes the whole copy back with the next revision. A client's
control carries the revision that the client last saw, and may arrive at any later time.

One conversation is watched. Its messages are numbered from 1, and a cursor is the number of the
last message that a completed passage was given. Days count from 1, and day 0 means no day.

    Writer == {"writer-1", "writer-2"}
    Desired == {"paused", "running"}
    Outcome == {"completed", "not-completed"}
    Last(sequence) == sequence[Len(sequence)]
"""

from collections.abc import Iterator
from typing import Any, Literal, get_args, override

from onceward_spec.models.tla import (
    Model,
    Record,
    action,
    action_property,
    assumption,
    constant,
    invariant,
    replace,
    witness,
)

WRITERS = ("writer-1", "writer-2")
NO_DAY = 0
DesiredState = Literal["paused", "running"]
# `failed` and `ended-without-report` have the same effect on the document.
ResultKind = Literal["completed", "not-completed"]
_DESIRED_STATES, _RESULT_KINDS = get_args(DesiredState), get_args(ResultKind)


class ArchivedDay(Record, frozen=True):
    """The archived result of one daily passage."""

    day: int
    outcome: ResultKind


class DocumentRecord(Record, frozen=True):
    """The schedule document."""

    revision: int = 0
    desired: DesiredState = "running"
    last_daily: int = NO_DAY
    pending: int = NO_DAY
    input_frozen: bool = False  # The start input of the pending passage is stored.
    input_end: int = 0  # The last message in that input. It is `cursor` while there is none.
    cursor: int = 0
    history: tuple[ArchivedDay, ...] = ()


class ControlRequest(Record, frozen=True):
    """A Play or a Pause."""

    desired: DesiredState
    expected_revision: int


class DocumentState(Record, frozen=True):
    """The store, the writers' copies, and the inputs that the writers decide on."""

    stored: DocumentRecord = DocumentRecord()
    copies: frozendict[str, DocumentRecord] = frozendict()  # Read, and not yet written back.
    requests: frozenset[ControlRequest] = frozenset()  # Each may be delivered any number of times.
    today: int = NO_DAY  # The latest day that is due.
    message_count: int = 0


class DocumentModel(Model[DocumentState]):
    """No write is lost, no day is archived twice, and only a completed passage moves the cursor."""

    name = "document"

    DAY_COUNT = constant(2)
    MESSAGE_COUNT = constant(2)
    REQUEST_COUNT = constant(1, deep=2)
    MAX_REVISION = constant(6, deep=8)
    WRITES_ARE_SERIALIZED = assumption(
        "writes-are-serialized", "A writer holds a lock from its read until its write."
    )
    REVISION_IS_COMPARED = assumption(
        "revision-is-compared", "A control is refused unless it expects the stored revision."
    )
    EVERY_OUTCOME_SETTLES_THE_DAY = assumption(
        "every-outcome-settles-the-day", "An archive updates lastDaily whatever the outcome."
    )
    ONLY_COMPLETION_MOVES_CURSORS = assumption(
        "only-completion-moves-cursors", "An archive with any other outcome keeps the cursors."
    )
    CURSORS_FOLLOW_THE_INPUT = assumption(
        "cursors-follow-the-input", "A cursor moves only past the messages in the start input."
    )

    @override
    def describe_bounds(self) -> str:
        return (
            f"two writers; days: {self.DAY_COUNT}; watched messages: {self.MESSAGE_COUNT};"
            f" controls: {self.REQUEST_COUNT}; writes: {self.MAX_REVISION}; any crashes"
        )

    def get_variables(self, state: DocumentState) -> dict[str, object]:
        """A trace shows each copy by its revision, because it equals an earlier `stored`."""
        revisions = frozendict({writer: copy.revision for writer, copy in state.copies.items()})
        variables = {**super().get_variables(state), "copy_revision": revisions}
        del variables["copies"]
        return variables

    def init(self) -> Iterator[DocumentState]:
        r"""The schedule is running, and no day is due yet.

        Init == /\ stored = [revision |-> 0, desired |-> "running", last_daily |-> 0, pending |-> 0,
                             input_frozen |-> FALSE, input_end |-> 0, cursor |-> 0,
                             history |-> <<>>]
                /\ copies = <<>> /\ requests = {} /\ today = 0 /\ message_count = 0
        """
        yield DocumentState()

    # The environment.

    @action("day-passes")
    def advance_day(self, state: DocumentState) -> Iterator[DocumentState]:
        r"""The next day becomes due.

        AdvanceDay == today < DAY_COUNT /\ today' = today + 1
        """
        if state.today < self.DAY_COUNT:
            yield replace(state, today=state.today + 1)

    @action("message-arrives")
    def receive_message(self, state: DocumentState) -> Iterator[DocumentState]:
        r"""The watched conversation gets a message.

        ReceiveMessage == message_count < MESSAGE_COUNT /\ message_count' = message_count + 1
        """
        if state.message_count < self.MESSAGE_COUNT:
            yield replace(state, message_count=state.message_count + 1)

    @action("control-is-sent")
    def send_control(self, state: DocumentState) -> Iterator[DocumentState]:
        r"""A client reads the document, and sends the control that changes its desired state.

        SendControl == /\ Cardinality(requests) < REQUEST_COUNT
                       /\ \E desired \in Desired \ {stored.desired} : requests' = requests \cup
                            {[desired |-> desired, expected_revision |-> stored.revision]}
        """
        if len(state.requests) < self.REQUEST_COUNT:
            desired: DesiredState = "paused" if state.stored.desired == "running" else "running"
            request = ControlRequest(desired, state.stored.revision)
            yield replace(state, requests=state.requests | {request})

    # A writer's use of the store.

    @action("read", over=WRITERS)
    def read(self, state: DocumentState, writer: str) -> Iterator[DocumentState]:
        r"""A writer reads the document. The lock is held by whichever writer has a copy.

        Read(w) == /\ w \notin DOMAIN copies /\ (WRITES_ARE_SERIALIZED => DOMAIN copies = {})
                   /\ copies' = copies @@ (w :> stored)
        """
        is_locked = self.WRITES_ARE_SERIALIZED and len(state.copies) > 0
        if writer not in state.copies and not is_locked:
            yield replace(state, copies=state.copies | {writer: state.stored})

    @action("abort", over=WRITERS)
    def abort(self, state: DocumentState, writer: str) -> Iterator[DocumentState]:
        r"""A writer drops its copy, because it has nothing to write or has crashed.

        Abort(w) == w \in DOMAIN copies /\ copies' = [v \in DOMAIN copies \ {w} |-> copies[v]]
        """
        if writer in state.copies:
            others = {other: copy for other, copy in state.copies.items() if other != writer}
            yield replace(state, copies=frozendict(others))

    def write(self, state: DocumentState, writer: str, **changes: Any) -> Iterator[DocumentState]:
        r"""Yield `state` after `writer` stores its copy with `changes`, over whatever is stored.

        Write(w, changes) ==
          /\ copies[w].revision < MAX_REVISION /\ Abort(w)
          /\ stored' = changes @@ [copies[w] EXCEPT !.revision = @ + 1]
        """
        copy = state.copies[writer]
        if copy.revision < self.MAX_REVISION:
            stored = replace(copy, revision=copy.revision + 1, **changes)
            yield from self.abort(replace(state, stored=stored), writer)

    # A writer's decisions.

    @action("apply-control", over=WRITERS)
    def apply_control(self, state: DocumentState, writer: str) -> Iterator[DocumentState]:
        r"""A writer applies a control.

        ApplyControl(w) == /\ w \in DOMAIN copies
                           /\ \E r \in requests :
                                /\ REVISION_IS_COMPARED => r.expected_revision = copies[w].revision
                                /\ Write(w, [desired |-> r.desired])
        """
        if copy := state.copies.get(writer):
            for request in state.requests:
                if request.expected_revision == copy.revision or not self.REVISION_IS_COMPARED:
                    yield from self.write(state, writer, desired=request.desired)

    @action("reserve", over=WRITERS)
    def reserve(self, state: DocumentState, writer: str) -> Iterator[DocumentState]:
        r"""A writer reserves a new day. A later one may have become due since it read the clock.

        Reserve(w) == /\ w \in DOMAIN copies /\ copies[w].desired = "running"
                      /\ copies[w].pending = 0
                      /\ \E d \in (copies[w].last_daily + 1)..today : Write(w, [pending |-> d])
        """
        copy = state.copies.get(writer)
        if copy and copy.desired == "running" and copy.pending == NO_DAY:
            for day in range(copy.last_daily + 1, state.today + 1):
                yield from self.write(state, writer, pending=day)

    @action("freeze-input", over=WRITERS)
    def freeze_input(self, state: DocumentState, writer: str) -> Iterator[DocumentState]:
        r"""A writer stores the start input. More messages may have arrived since it was built.

        FreezeInput(w) == /\ w \in DOMAIN copies /\ copies[w].pending # 0 /\ ~copies[w].input_frozen
                          /\ \E end \in copies[w].cursor..message_count :
                               Write(w, [input_frozen |-> TRUE, input_end |-> end])
        """
        copy = state.copies.get(writer)
        if copy and copy.pending != NO_DAY and not copy.input_frozen:
            for end in range(copy.cursor, state.message_count + 1):
                yield from self.write(state, writer, input_frozen=True, input_end=end)

    @action("record-progress", over=WRITERS)
    def record_progress(self, state: DocumentState, writer: str) -> Iterator[DocumentState]:
        r"""A writer changes only what this model omits: a passage's stage or a control record.

        RecordProgress(w) == w \in DOMAIN copies /\ Write(w, <<>>)
        """
        if writer in state.copies:
            yield from self.write(state, writer)

    @action("archive", over=WRITERS)
    def archive(self, state: DocumentState, writer: str) -> Iterator[DocumentState]:
        r"""A writer archives the pending passage. One with no input was never sent.

        Archive(w) ==
          /\ w \in DOMAIN copies /\ copies[w].pending # 0
          /\ \E outcome \in IF copies[w].input_frozen THEN Outcome ELSE {"not-completed"} :
               LET copy == copies[w]
                   end == IF CURSORS_FOLLOW_THE_INPUT THEN copy.input_end ELSE message_count
                   moves == outcome = "completed" \/ ~ONLY_COMPLETION_MOVES_CURSORS
                   settles == outcome = "completed" \/ EVERY_OUTCOME_SETTLES_THE_DAY
                   cursor == IF moves THEN end ELSE copy.cursor
               IN Write(w, [
                    history |-> Append(copy.history, [day |-> copy.pending, outcome |-> outcome]),
                    last_daily |-> IF settles THEN copy.pending ELSE copy.last_daily,
                    pending |-> 0, input_frozen |-> FALSE, input_end |-> cursor, cursor |-> cursor])
        """
        copy = state.copies.get(writer)
        if copy is None or copy.pending == NO_DAY:
            return
        end = copy.input_end if self.CURSORS_FOLLOW_THE_INPUT else state.message_count
        for outcome in _RESULT_KINDS if copy.input_frozen else ("not-completed",):
            moves_cursor = outcome == "completed" or not self.ONLY_COMPLETION_MOVES_CURSORS
            settles_day = outcome == "completed" or self.EVERY_OUTCOME_SETTLES_THE_DAY
            cursor = end if moves_cursor else copy.cursor
            yield from self.write(
                state,
                writer,
                history=(*copy.history, ArchivedDay(copy.pending, outcome)),
                last_daily=copy.pending if settles_day else copy.last_daily,
                pending=NO_DAY,
                input_frozen=False,
                input_end=cursor,
                cursor=cursor,
            )

    NEXT = (
        *(advance_day, receive_message, send_control, read, abort),
        *(apply_control, reserve, freeze_input, record_progress, archive),
    )

    # Properties.

    @invariant("type-ok")
    def type_ok(self, state: DocumentState) -> bool:
        r"""Every variable has a value of its type.

        TypeOk == /\ today \in 0..DAY_COUNT /\ message_count \in 0..MESSAGE_COUNT
                  /\ DOMAIN copies \subseteq Writer /\ Cardinality(requests) <= REQUEST_COUNT
                  /\ stored.revision \in 0..MAX_REVISION /\ stored.desired \in Desired
                  /\ {stored.last_daily, stored.pending} \subseteq 0..today
                  /\ stored.input_end \in 0..message_count /\ stored.cursor \in 0..stored.input_end
        """
        stored = state.stored
        return (
            state.copies.keys() <= set(WRITERS)
            and len(state.requests) <= self.REQUEST_COUNT
            and 0 <= stored.revision <= self.MAX_REVISION
            and stored.desired in _DESIRED_STATES
            and NO_DAY <= stored.last_daily <= state.today <= self.DAY_COUNT
            and NO_DAY <= stored.pending <= state.today
            and 0 <= stored.cursor <= stored.input_end <= state.message_count <= self.MESSAGE_COUNT
        )

    @invariant("once-per-day")
    def once_per_day(self, state: DocumentState) -> bool:
        r"""No day has two passages.

        OncePerDay == \A i, j \in DOMAIN stored.history :
                        /\ stored.history[i].day # stored.pending
                        /\ i # j => stored.history[i].day # stored.history[j].day
        """
        days = [entry.day for entry in state.stored.history] + [state.stored.pending]
        return len(set(days)) == len(days)

    @action_property("cas-non-overwrite")
    def cas_non_overwrite(self, state: DocumentState, successor: DocumentState) -> bool:
        r"""Each write builds on the stored revision, and no control applies at any other.

        CasNonOverwrite == stored' # stored =>
          /\ stored'.revision = stored.revision + 1
          /\ stored'.desired # stored.desired =>
               [desired |-> stored'.desired, expected_revision |-> stored.revision] \in requests
        """
        before, after = state.stored, successor.stored
        if after == before:
            return True
        is_requested = ControlRequest(after.desired, before.revision) in state.requests
        return after.revision == before.revision + 1 and (
            after.desired == before.desired or is_requested
        )

    @action_property("completed-only-cursors")
    def completed_only_cursors(self, state: DocumentState, successor: DocumentState) -> bool:
        r"""Only archiving a completed passage moves the cursor, and to the end of its input.

        CompletedOnlyCursors ==
          LET completes == /\ Len(stored'.history) > Len(stored.history)
                           /\ Last(stored'.history).outcome = "completed"
          IN stored'.cursor = IF completes THEN stored.input_end ELSE stored.cursor
        """
        before, after = state.stored, successor.stored
        is_archive = len(after.history) > len(before.history)
        completes = is_archive and after.history[-1].outcome == "completed"
        return after.cursor == (before.input_end if completes else before.cursor)

    @witness("unprocessed-message-is-sent-again")
    def unprocessed_message_is_sent_again(self, state: DocumentState) -> bool:
        """The second passage has completed with the messages that the first did not process."""
        outcomes = [entry.outcome for entry in state.stored.history]
        return outcomes == ["not-completed", "completed"] and state.stored.cursor > 0

    @witness("control-becomes-stale")
    def control_becomes_stale(self, state: DocumentState) -> bool:
        """A Pause has not been applied, and the revision has moved past the one that it expects."""
        stored = state.stored
        is_stale = any(request.expected_revision < stored.revision for request in state.requests)
        return is_stale and stored.desired == "running"
