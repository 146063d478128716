r"""Two requests on their way through the gateway's permits to the service's control records.

One request is a Resume, and the other is a Pause, which may supersede it. Whatever the gateway
learns from a reply or a status read stays true, so the guard of each such action is that fact.
"""

from collections.abc import Iterator
from typing import ClassVar, get_args, override

from msgspec.structs import asdict

from onceward_spec.models.control_requests import (
    MAY_BE_UNRECORDED,
    REQUESTS,
    SENT,
    ControlsState,
    PermitPhase,
    RecordPhase,
    RequestRecord,
    update,
    update_made,
)
from onceward_spec.models.tla import (
    Model,
    action,
    action_property,
    assumption,
    invariant,
    leads_to,
    replace,
    weakly_fair_action,
    witness,
)

_PERMIT_PHASES, _RECORD_PHASES = get_args(PermitPhase), get_args(RecordPhase)


class ControlsModel(Model[ControlsState]):
    """A request takes effect at most once, and never after the client is told that it has none."""

    name = "controls"
    trace_names: ClassVar = {
        "may_repeat": "repeats",
        "in_transit": "travelling",
        "applied_count": "applied",
    }

    ONE_PROCESS = assumption(
        "one-process", "No other process on the store receives a request that this one retired."
    )
    FRESH_IDS = assumption("fresh-ids", "A client never reuses a request ID with a newer revision.")
    COPIES_ARE_DROPPED = assumption(
        "copies-are-dropped", "The gateway drops a duplicate of an attempt that it has seen."
    )
    REJECTIONS_ARE_KEPT = assumption(
        "rejections-are-kept", "The gateway refuses a late repeat of a request that it rejected."
    )
    PAUSE_IS_RETRIED = assumption("halts-get-retried", "Some client retries a partial Pause.")

    @override
    def describe_bounds(self) -> str:
        return "a Resume and a Pause; any losses, repeats, restarts and clock changes"

    @override
    def get_variables(self, state: ControlsState) -> dict[str, object]:
        return {
            f"{name}_{self.trace_names.get(field, field)}": value
            for name, request in state.items()
            for field, value in asdict(request).items()
        }

    def init(self) -> Iterator[ControlsState]:
        r"""No request has been made.

        Init == request = [r \in Request |-> [
          made |-> FALSE, stale |-> FALSE, may_repeat |-> FALSE, permit |-> "none",
          in_transit |-> FALSE, expired |-> FALSE, retired |-> FALSE, record |-> "none",
          applied_count |-> 0, rejected |-> FALSE, denied |-> FALSE]]
        """
        yield frozendict.fromkeys(REQUESTS, RequestRecord())

    # The client, and the network between it and the gateway.

    @action("request-arrives", over=REQUESTS)
    def receive_request(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The first attempt of a request reaches the gateway.

        ReceiveRequest(r) == /\ ~request[r].made
                             /\ request' = Update(r, [made |-> TRUE, permit |-> "preparing"])
        """
        if not state[name].made:
            yield update(state, name, made=True, permit="preparing")

    @action("client-gives-up", over=REQUESTS)
    def time_out_client(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The client stops waiting for a reply.

        TimeOutClient(r) == /\ request[r].made /\ ~request[r].denied
                            /\ request' = Update(r, [may_repeat |-> TRUE])
        """
        if state[name].made and not state[name].denied:
            yield update(state, name, may_repeat=True)

    @action("repeat-arrives", over=REQUESTS)
    def receive_repeat(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""A repeat reaches the gateway. It may have been sent before a rejection arrived.

        ReceiveRepeat(r) == /\ request[r].permit = "none" /\ request[r].may_repeat
                            /\ request' = Update(r, [permit |-> "preparing"])
        """
        if state[name].permit == "none" and state[name].may_repeat:
            yield update(state, name, permit="preparing")

    @action("copy-arrives", over=REQUESTS)
    def receive_duplicate(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The gateway accepts a duplicate that the network made.

        ReceiveDuplicate(r) == /\ ~COPIES_ARE_DROPPED
                               /\ request[r].permit = "none" /\ request[r].made
                               /\ request' = Update(r, [permit |-> "preparing"])
        """
        if not self.COPIES_ARE_DROPPED and state[name].permit == "none" and state[name].made:
            yield update(state, name, permit="preparing")

    @action("id-is-used-again", over=REQUESTS)
    def reuse_id(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""A client reuses the ID of an evicted request, with the current revision.

        ReuseId(r) == /\ ~FRESH_IDS /\ request[r].record = "evicted"
                      /\ request' = Update(r,
                           [stale |-> FALSE, record |-> "none", in_transit |-> TRUE])
        """
        if not self.FRESH_IDS and state[name].record == "evicted":
            yield update(state, name, stale=False, record="none", in_transit=True)

    # The gateway.

    @action("preparation-fails", over=REQUESTS)
    def fail_preparation(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The gateway refuses before dispatch. That proves no effect only for a first attempt.

        FailPreparation(r) == /\ request[r].permit = "preparing"
                              /\ request' = Update(r, [permit |-> "none",
                                   denied |-> request[r].denied \/ ~request[r].may_repeat])
        """
        request = state[name]
        if request.permit == "preparing":
            yield update(
                state, name, permit="none", denied=request.denied or not request.may_repeat
            )

    @action("dispatch", over=REQUESTS)
    def dispatch(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The gateway signs a new proof, and sends a request or the retry of a partial Pause.

        Dispatch(r) ==
          /\ \/ request[r].permit = "preparing"
             \/ /\ r = "pause" /\ PAUSE_IS_RETRIED /\ request[r].permit \in {"uncertain", "partial"}
                /\ request[r].applied_count > 0 /\ request[r].may_repeat
          /\ IF r = "resume" THEN request.pause.permit \notin Sent
             ELSE request.resume.permit \notin MayBeUnrecorded
          /\ ~(request[r].rejected /\ REJECTIONS_ARE_KEPT)
          /\ request' = Update(r, [permit |-> "in-flight", in_transit |-> TRUE, expired |-> FALSE])
        """
        request = state[name]
        if name == "resume":
            is_retry, has_conflict = False, state["pause"].permit in SENT
        else:
            is_partial = request.permit in ("uncertain", "partial") and request.applied_count > 0
            is_retry = self.PAUSE_IS_RETRIED and is_partial and request.may_repeat
            has_conflict = state["resume"].permit in MAY_BE_UNRECORDED
        is_refused = has_conflict or (request.rejected and self.REJECTIONS_ARE_KEPT)
        if (request.permit == "preparing" or is_retry) and not is_refused:
            yield update(state, name, permit="in-flight", in_transit=True, expired=False)

    @weakly_fair_action("call-ends", over=REQUESTS)
    def end_call(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The gateway's call returns or times out.

        EndCall(r) == /\ request[r].permit = "in-flight"
                      /\ request' = Update(r, [permit |-> "uncertain"])
        """
        if state[name].permit == "in-flight":
            yield update(state, name, permit="uncertain")

    @action("learns-of-a-record", over=REQUESTS)
    def observe_record(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The gateway learns that the request is recorded.

        ObserveRecord(r) == /\ request[r].permit = "uncertain" /\ request[r].applied_count > 0
                            /\ request' = Update(r, [permit |-> "partial"])
        """
        if state[name].permit == "uncertain" and state[name].applied_count > 0:
            yield update(state, name, permit="partial")

    @action("superseded-permit-retires")
    def retire_superseded_permit(self, state: ControlsState) -> Iterator[ControlsState]:
        r"""The gateway releases the Resume's permit, because the Pause is recorded.

        RetireSupersededPermit == /\ request.resume.permit = "partial"
                                  /\ request.pause.permit \in Sent
                                  /\ request.pause.applied_count > 0
                                  /\ request' = Update("resume", [permit |-> "none"])
        """
        pause = state["pause"]
        if state["resume"].permit == "partial" and pause.permit in SENT and pause.applied_count > 0:
            yield update(state, "resume", permit="none")

    @weakly_fair_action("learns-of-completion", over=REQUESTS)
    def observe_completion(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The gateway learns that the request is complete, and releases its permit.

        ObserveCompletion(r) == /\ request[r].record \in {"complete", "evicted"}
                                /\ request[r].permit \in Sent
                                /\ request' = Update(r, [permit |-> "none"])
        """
        if state[name].record in ("complete", "evicted") and state[name].permit in SENT:
            yield update(state, name, permit="none")

    @action("learns-of-rejection", over=REQUESTS)
    def observe_rejection(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The gateway learns that the request can never be recorded, and tells the client.

        Rejection(r) == [permit |-> IF request[r].permit \in Sent THEN "none"
                                    ELSE request[r].permit,
                         rejected |-> TRUE, denied |-> TRUE]
        ObserveRejection(r) == /\ request[r].made /\ request[r].applied_count = 0
                               /\ request[r].stale \/ request[r].retired
                               /\ request' = Update(r, Rejection(r))
        """
        request = state[name]
        if request.made and request.applied_count == 0 and (request.stale or request.retired):
            permit = "none" if request.permit in SENT else request.permit
            yield update(state, name, permit=permit, rejected=True, denied=True)

    @action("gateway-restarts")
    def restart_gateway(self, state: ControlsState) -> Iterator[ControlsState]:
        r"""The gateway loses its memory and the repeats in transit to it.

        RestartGateway == request' = [r \in Request |-> [request[r] EXCEPT
          !.permit = "none", !.rejected = FALSE,
          !.may_repeat = request[r].made /\ ~request[r].denied]]
        """
        yield state | {
            name: replace(request, permit="none", rejected=False, may_repeat=not request.denied)
            for name, request in state.items()
            if request.made
        }

    # The service, and the network between the gateway and it.

    @action("intent-is-written", over=REQUESTS)
    def write_intent(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The service records the request, which raises the revision.

        WriteIntent(r) ==
          /\ request[r].in_transit /\ request[r].record = "none"
          /\ ~request[r].stale /\ ~request[r].expired /\ ~request[r].retired
          /\ request' = UpdateMade(
               Update(r, [record |-> "partial", applied_count |-> request[r].applied_count + 1]),
               [stale |-> TRUE])
        """
        request = state[name]
        is_refused = request.stale or request.expired or request.retired
        if request.in_transit and request.record == "none" and not is_refused:
            written = update(state, name, record="partial", applied_count=request.applied_count + 1)
            yield update_made(written, stale=True)

    @action("effects-complete", over=REQUESTS)
    def complete_effects(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The service completes the record. The same write may resolve an older partial one.

        CompleteEffects(r) ==
          /\ request[r].record = "partial"
          /\ \/ request' = UpdateMade(Update(r, [record |-> "complete"]), [stale |-> TRUE])
             \/ /\ request.resume.record = request.pause.record
                /\ request' = UpdateMade(request, [record |-> "complete"])
        """
        if state[name].record == "partial":
            yield update_made(update(state, name, record="complete"), stale=True)
            if state["resume"].record == state["pause"].record:
                yield update_made(state, record="complete")

    @action("envelope-is-gone", over=REQUESTS)
    def drop_envelope(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The last envelope of the request is lost, or the service finishes with it.

        DropEnvelope(r) == request[r].in_transit /\ request' = Update(r, [in_transit |-> FALSE])
        """
        if state[name].in_transit:
            yield update(state, name, in_transit=False)

    @weakly_fair_action("proofs-expire")
    def expire_proofs(self, state: ControlsState) -> Iterator[ControlsState]:
        """Enough time passes for every proof to expire.

        ExpireProofs == request' = UpdateMade(request, [expired |-> TRUE])
        """
        yield update_made(state, expired=True)

    @action("clock-is-set-back")
    def roll_back_clock(self, state: ControlsState) -> Iterator[ControlsState]:
        """The wall clock is set back, so every proof is fresh again.

        RollBackClock == request' = UpdateMade(request, [expired |-> FALSE])
        """
        yield update_made(state, expired=False)

    @action("status-read-retires", over=REQUESTS)
    def retire_request(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""A status read makes the service retire an unrecorded request whose proof has expired.

        MayRetire(r) ==
          request[r].expired /\ request[r].permit \in Sent /\ request[r].applied_count = 0
        RetireRequest(r) == MayRetire(r) /\ request' = Update(r, [retired |-> TRUE])
        """
        request = state[name]
        if request.expired and request.permit in SENT and request.applied_count == 0:
            yield update(state, name, retired=True)

    @weakly_fair_action("status-read-gets-through", over=REQUESTS)
    def complete_status_read(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""A status read retires the request, and its reply reaches the gateway.

        CompleteStatusRead(r) ==
          MayRetire(r) /\ request' = Update(r, [retired |-> TRUE] @@ Rejection(r))
        """
        for retired in self.retire_request(state, name):
            yield from self.observe_rejection(retired, name)

    @weakly_fair_action("retry-gets-through", assuming=PAUSE_IS_RETRIED)
    def complete_retry(self, state: ControlsState) -> Iterator[ControlsState]:
        """A retry of the partial Pause succeeds.

        CompleteRetry == CompleteEffects("pause")
        """
        return self.complete_effects(state, "pause")

    @action("record-is-evicted", over=REQUESTS)
    def evict_record(self, state: ControlsState, name: str) -> Iterator[ControlsState]:
        r"""The service evicts a completed record.

        EvictRecord(r) == /\ request[r].record = "complete"
                          /\ request' = Update(r, [record |-> "evicted"])
        """
        if state[name].record == "complete":
            yield update(state, name, record="evicted")

    @action("service-restarts")
    def restart_service(self, state: ControlsState) -> Iterator[ControlsState]:
        """The service loses its retired IDs and the envelopes in transit to it.

        RestartService == request' = UpdateMade(request, [retired |-> FALSE, in_transit |-> FALSE])
        """
        yield update_made(state, retired=False, in_transit=False)

    @action("another-process-gets-it")
    def switch_process(self, state: ControlsState) -> Iterator[ControlsState]:
        r"""Envelopes go to another process on the same store, which has retired nothing.

        SwitchProcess == ~ONE_PROCESS /\ request' = UpdateMade(request, [retired |-> FALSE])
        """
        if not self.ONE_PROCESS:
            yield update_made(state, retired=False)

    NEXT = (
        *(receive_request, time_out_client, receive_repeat, receive_duplicate, reuse_id),
        *(fail_preparation, dispatch, end_call, observe_record, retire_superseded_permit),
        *(observe_completion, observe_rejection, restart_gateway),
        *(write_intent, complete_effects, drop_envelope, expire_proofs, roll_back_clock),
        *(retire_request, complete_status_read, complete_retry, evict_record),
        *(restart_service, switch_process),
    )

    # Properties.

    @invariant("type-ok")
    def type_ok(self, state: ControlsState) -> bool:
        r"""Every variable has a value of its type.

        TypeOk == \A r \in Request :
                    /\ request[r].permit \in {"none", "preparing"} \cup Sent
                    /\ request[r].record \in {"none", "partial", "complete", "evicted"}
                    /\ request[r].applied_count \in Nat
        """
        return all(
            request.permit in _PERMIT_PHASES
            and request.record in _RECORD_PHASES
            and request.applied_count >= 0
            for request in state.values()
        )

    @invariant("at-most-once")
    def at_most_once(self, state: ControlsState) -> bool:
        r"""No request takes effect twice.

        AtMostOnce == \A r \in Request : request[r].applied_count <= 1
        """
        return all(request.applied_count <= 1 for request in state.values())

    @invariant("no-effect-is-true")
    def no_effect_is_true(self, state: ControlsState) -> bool:
        r"""A request that was reported to have no effect has none.

        NoEffectIsTrue == \A r \in Request : request[r].denied => request[r].applied_count = 0
        """
        return all(request.applied_count == 0 for request in state.values() if request.denied)

    @invariant("one-holder")
    def one_holder(self, state: ControlsState) -> bool:
        r"""Both requests hold dispatched permits only if the Resume is known to be recorded.

        OneHolder == request.pause.permit \in Sent => request.resume.permit \notin MayBeUnrecorded
        """
        return state["pause"].permit not in SENT or state["resume"].permit not in MAY_BE_UNRECORDED

    @action_property("permit-kept")
    def permit_kept(self, state: ControlsState, successor: ControlsState) -> bool:
        r"""Except at a restart, a permit is released only when its request cannot be written.

        PermitKept == \/ RestartGateway
                      \/ \A r \in Request :
                           request[r].permit \in Sent /\ request'[r].permit = "none"
                             => request'[r].stale \/ request'[r].retired
        """
        for name in REQUESTS:
            after = successor[name]
            is_released = after.permit == "none" and state[name].permit in SENT
            if is_released and not (after.stale or after.retired):
                return successor in self.restart_gateway(state)
        return True

    @leads_to("no-orphan")
    def no_orphan(self, state: ControlsState) -> tuple[bool, bool]:
        r"""A Pause's permit is eventually released, unless the clock keeps being set back.

        NoOrphan == LET pause == request.pause IN
                    pause.permit \in Sent
                      ~> (pause.permit \notin Sent \/ (~pause.expired /\ pause.applied_count = 0))
        """
        pause = state["pause"]
        may_still_be_written = not pause.expired and pause.applied_count == 0
        return pause.permit in SENT, pause.permit not in SENT or may_still_be_written

    @witness("a-superseded-permit-is-restored")
    def superseded_permit_is_restored(self, state: ControlsState) -> bool:
        """The Resume holds its permit after a dispatched Pause was rejected."""
        pause = state["pause"]
        return state["resume"].permit == "partial" and pause.rejected and pause.in_transit

    @witness("both-apply")
    def both_apply(self, state: ControlsState) -> bool:
        """Both requests are complete."""
        return state["resume"].record == state["pause"].record == "complete"
