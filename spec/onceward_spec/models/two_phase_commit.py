r"""Two-phase commit, from "Consensus on Transaction Commit" by Gray and Lamport.

This model calibrates the model checker, because its state counts are known. It says nothing about
the contracts, so reports keep its states out of their totals.

A resource manager is working unless it is in `prepared`, `committed` or `aborted`.

    RM == 1..MANAGER_COUNT
"""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import ClassVar, Literal, get_args, override

from onceward_spec.models.tla import Model, Record, action, constant, invariant, replace, witness

TransactionPhase = Literal["init", "committed", "aborted"]
CommitDecision = Literal["none", "commit", "abort"]
_TRANSACTION_PHASES, _COMMIT_DECISIONS = get_args(TransactionPhase), get_args(CommitDecision)


@cache  # States then share their sets, which saves memory and time.
def _add_member(members: frozenset[int], rm: int) -> frozenset[int]:
    return members | {rm}


@cache
def _remove_member(members: frozenset[int], rm: int) -> frozenset[int]:
    return members - {rm}


class CommitState(Record, frozen=True):
    """Each set is a set of resource managers. A message that was sent can be received forever."""

    prepared: frozenset[int] = frozenset()
    committed: frozenset[int] = frozenset()
    aborted: frozenset[int] = frozenset()
    manager: TransactionPhase = "init"  # The transaction manager.
    received_prepared: frozenset[int] = frozenset()
    sent_prepared: frozenset[int] = frozenset()
    sent_decision: CommitDecision = "none"


class TwoPhaseCommitModel(Model[CommitState]):
    """The resource managers agree on whether a transaction commits."""

    name = "two-phase-commit"
    is_calibration = True
    trace_names: ClassVar = {"received_prepared": "heard"}

    MANAGER_COUNT = constant(7)

    @cached_property
    def resource_managers(self) -> frozenset[int]:
        """The set RM."""
        return frozenset(range(1, self.MANAGER_COUNT + 1))

    @override
    def describe_bounds(self) -> str:
        return f"{self.MANAGER_COUNT} resource managers"

    def init(self) -> Iterator[CommitState]:
        r"""Every resource manager is working.

        Init == /\ prepared = {} /\ committed = {} /\ aborted = {} /\ manager = "init"
                /\ received_prepared = {} /\ sent_prepared = {} /\ sent_decision = "none"
        """
        yield CommitState()

    @override
    def is_final(self, state: CommitState) -> bool:
        return self.resource_managers in (state.committed, state.aborted)

    @action("manager-hears-prepared")
    def receive_prepared(self, state: CommitState) -> Iterator[CommitState]:
        r"""The transaction manager receives a Prepared message.

        ReceivePrepared == /\ manager = "init"
                           /\ \E rm \in sent_prepared \ received_prepared :
                                received_prepared' = received_prepared \cup {rm}
        """
        if state.manager == "init":
            for rm in state.sent_prepared - state.received_prepared:
                yield replace(state, received_prepared=_add_member(state.received_prepared, rm))

    @action("manager-decides")
    def decide(self, state: CommitState) -> Iterator[CommitState]:
        r"""The transaction manager aborts, or commits once every resource manager has prepared.

        Decide == /\ manager = "init"
                  /\ \/ /\ received_prepared = RM
                        /\ manager' = "committed" /\ sent_decision' = "commit"
                     \/ manager' = "aborted" /\ sent_decision' = "abort"
        """
        if state.manager == "init":
            if state.received_prepared == self.resource_managers:
                yield replace(state, manager="committed", sent_decision="commit")
            yield replace(state, manager="aborted", sent_decision="abort")

    @action("resource-prepares-or-aborts")
    def prepare_or_abort(self, state: CommitState) -> Iterator[CommitState]:
        r"""A working resource manager prepares or aborts.

        PrepareOrAbort == \E rm \in RM \ (prepared \cup committed \cup aborted) :
          \/ /\ prepared' = prepared \cup {rm} /\ sent_prepared' = sent_prepared \cup {rm}
             /\ aborted' = aborted
          \/ prepared' = prepared /\ sent_prepared' = sent_prepared /\ aborted' = aborted \cup {rm}
        """
        for rm in self.resource_managers.difference(state.prepared, state.committed, state.aborted):
            sent_prepared = _add_member(state.sent_prepared, rm)
            yield replace(
                state, prepared=_add_member(state.prepared, rm), sent_prepared=sent_prepared
            )
            yield replace(state, aborted=_add_member(state.aborted, rm))

    @action("resource-hears-decision")
    def receive_decision(self, state: CommitState) -> Iterator[CommitState]:
        r"""A resource manager receives the decision.

        ReceiveDecision ==
          \/ /\ sent_decision = "commit"
             /\ \E rm \in RM \ committed : /\ committed' = committed \cup {rm}
                                           /\ prepared' = prepared \ {rm} /\ aborted' = aborted
          \/ /\ sent_decision = "abort"
             /\ \E rm \in RM \ aborted : /\ aborted' = aborted \cup {rm}
                                         /\ prepared' = prepared \ {rm} /\ committed' = committed
        """
        if state.sent_decision == "commit":
            for rm in self.resource_managers - state.committed:
                committed = _add_member(state.committed, rm)
                yield replace(
                    state, prepared=_remove_member(state.prepared, rm), committed=committed
                )
        elif state.sent_decision == "abort":
            for rm in self.resource_managers - state.aborted:
                yield replace(
                    state,
                    prepared=_remove_member(state.prepared, rm),
                    aborted=_add_member(state.aborted, rm),
                )

    NEXT = (receive_prepared, decide, prepare_or_abort, receive_decision)

    @invariant("type-ok")
    def type_ok(self, state: CommitState) -> bool:
        r"""Every variable has a value of its type.

        TypeOk == /\ prepared \subseteq RM /\ committed \subseteq RM /\ aborted \subseteq RM
                  /\ received_prepared \subseteq sent_prepared /\ sent_prepared \subseteq RM
                  /\ manager \in {"init", "committed", "aborted"}
                  /\ sent_decision \in {"none", "commit", "abort"}
        """
        resource_managers = self.resource_managers
        return (
            state.prepared <= resource_managers
            and state.committed <= resource_managers
            and state.aborted <= resource_managers
            and state.received_prepared <= state.sent_prepared <= resource_managers
            and state.manager in _TRANSACTION_PHASES
            and state.sent_decision in _COMMIT_DECISIONS
        )

    @invariant("consistent")
    def consistent(self, state: CommitState) -> bool:
        r"""No resource manager commits while another aborts.

        Consistent == committed = {} \/ aborted = {}
        """
        return not state.committed or not state.aborted

    @witness("all-commit")
    def all_commit(self, state: CommitState) -> bool:
        """Every resource manager has committed."""
        return state.committed == self.resource_managers
