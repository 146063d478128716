"""A Resume and a Pause through the real gateway and service, checked against `controls`."""

from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar, NamedTuple, override

from msgspec import json

from onceward.gateway.decisions.permits import find_dispatched_permit
from onceward_properties.gateway.service_environment import LOCATION
from onceward_properties.refinement.bridge import (
    START_MS,
    BridgeRefinement,
    BridgeState,
    GatewayMemory,
    get_command,
)
from onceward_properties.refinement.schedule import (
    SCHEDULE,
    SCHEDULE_ID,
    SCHEDULE_KEY,
    get_schedule,
)
from onceward_properties.refinement.store import InternedStore, create_store
from onceward_properties.refinement.tasks import TaskState
from onceward_spec.gateway.messages import ControlBody, StatusBody
from onceward_spec.gateway.state import Intent
from onceward_spec.models.control_requests import ControlsState, RecordPhase, RequestRecord
from onceward_spec.models.controls import ControlsModel
from onceward_spec.models.tla import Record, action, constant, replace, witness
from onceward_spec.recurring.calls import ReadJob, StartJob
from onceward_spec.recurring.commands import ControlAction, ControlCommand

_PROOF_EXPIRED_MS = 36_000  # Past a proof's 30 s lifetime and the 5 s of grace.


class GatewayBounds(NamedTuple):
    """How many times each event can happen."""

    controls: int  # Of one Resume and one Pause.
    requests: int  # Repeats and status reads.
    faults: int  # Timeouts, duplicates, failed calls of the Job registry, and restarts.


class ClientRequest(Record, frozen=True):
    """What neither the gateway nor the service holds about a request that was made."""

    expected_revision: int
    may_repeat: bool = True
    denied: bool = False
    expired: bool = False


class ControlsEnvironment(Record, frozen=True):
    """The client's requests by their action, which is also their ID, and the Job and the clock."""

    controls_left: int
    requests: frozendict[ControlAction, ClientRequest] = frozendict()
    has_job: bool = False
    clock_change_count: int = 0


_CONTROL_ACTIONS: tuple[ControlAction, ...] = ("resume", "pause")


class GatewayControlsRefinement(BridgeRefinement[ControlsState]):
    """A client sends controls, repeats them and reads their status."""

    name = "reference-gateway"
    abstract_model = ControlsModel()
    merged_actions = (
        *("client-gives-up", "repeat-arrives", "preparation-fails", "dispatch", "call-ends"),
        *("learns-of-a-record", "learns-of-completion", "learns-of-rejection"),
        *("superseded-permit-retires", "envelope-is-gone"),
    )
    reductions: ClassVar = (
        *BridgeRefinement.reductions,
        "no passage is due, so Jobs never wake",
        "any request may be repeated, so not-dispatched is never taken as proof",
    )

    BOUNDS = constant(
        (GatewayBounds(2, 0, 1), GatewayBounds(1, 1, 1)),
        deep=(GatewayBounds(2, 1, 1), GatewayBounds(1, 2, 1)),
    )

    def __init__(
        self, deep: bool = False, without: frozenset[str] = frozenset(), **constants: object
    ) -> None:
        super().__init__(deep, without, **constants)
        self._build_controls_state = cache(_build_controls_state)

    @override
    def describe_bounds(self) -> str:
        alternatives = "; or ".join(
            f"controls: {bounds.controls}, repeats or status reads: {bounds.requests},"
            f" faults: {bounds.faults}"
            for bounds in self.BOUNDS
        )
        return f"{alternatives}; then 36 s may pass, and the clock be set back"

    @override
    def init(self) -> Iterator[BridgeState]:
        store = create_store({SCHEDULE_KEY: SCHEDULE})
        for bounds in self.BOUNDS:
            environment = ControlsEnvironment(bounds.controls)
            yield BridgeState(self.boot_gateway(0), store, environment, *bounds[1:])

    @action("user-presses")
    def send_control(self, state: BridgeState) -> Iterator[BridgeState]:
        """The client sends a new request with the current revision."""
        environment: ControlsEnvironment = state.environment
        for name in _CONTROL_ACTIONS if environment.controls_left else ():
            if name not in environment.requests:
                request = ClientRequest(get_schedule(state.store).revision)
                requests, controls_left = (
                    environment.requests | {name: request},
                    environment.controls_left - 1,
                )
                counted = replace(environment, requests=requests, controls_left=controls_left)
                yield self._post_control(replace(state, environment=counted), name, "first", False)

    @action("user-sends-again")
    def repeat_control(self, state: BridgeState) -> Iterator[BridgeState]:
        """The client repeats a request. It may mark the repeat of a Pause as an explicit retry."""
        for name in _CONTROL_ACTIONS if state.requests_left else ():
            request = state.environment.requests.get(name)
            if request and request.may_repeat:
                counted = replace(state, requests_left=state.requests_left - 1)
                for is_retry in (False, True) if name == "pause" else (False,):
                    yield self._post_control(counted, name, str(state.requests_left), is_retry)

    @action("status-is-read")
    def read_status(self, state: BridgeState) -> Iterator[BridgeState]:
        """The client reads the status of a request."""
        for name in _CONTROL_ACTIONS if state.requests_left else ():
            if request := state.environment.requests.get(name):
                body = StatusBody(**vars(_build_intent(name, request.expected_revision)))
                counted = replace(state, requests_left=state.requests_left - 1)
                yield self.post_request(counted, "/status", body)

    @action("clock-moves")
    def change_clock(self, state: BridgeState) -> Iterator[BridgeState]:
        """The first change expires every proof, and the second sets the clock back."""
        change_count = state.environment.clock_change_count
        if change_count < 2 and state.calls:
            is_forward = change_count == 0
            for name in state.environment.requests:
                state = _update_request(state, name, expired=is_forward)
            yield replace(
                state,
                now_ms=START_MS + _PROOF_EXPIRED_MS if is_forward else START_MS,
                environment=replace(state.environment, clock_change_count=change_count + 1),
            )

    NEXT = (*BridgeRefinement.NEXT, send_control, repeat_control, read_status, change_clock)

    def _post_control(
        self, state: BridgeState, name: ControlAction, attempt: str, is_retry: bool
    ) -> BridgeState:
        intent = _build_intent(name, state.environment.requests[name].expected_revision)
        body = ControlBody(**vars(intent), attempt=f"{name}-{attempt}", retry=is_retry)
        return self.post_request(state, "/control", body)

    @override
    def apply_call(self, state: BridgeState, call: Any) -> tuple[BridgeState, Any]:
        if type(call) is ReadJob:
            return state, "daily" if state.environment.has_job else None
        return _set_job(state, type(call) is StartJob), None

    @override
    def on_gateway_step(self, state: BridgeState, task: TaskState) -> BridgeState:
        if name := _get_sent_control(task):
            state = _update_request(state, name, expired=False)  # It has a new proof.
        for intent, _ in state.gateway_memory.value.rejections:
            state = _update_request(state, intent.action, denied=True)
        if name := _get_denied_control(task):
            state = _update_request(state, name, denied=True)
        return state

    @override
    def on_gateway_restart(self, state: BridgeState) -> BridgeState:
        for name, request in state.environment.requests.items():
            state = _update_request(state, name, may_repeat=not request.denied)
        return state

    @override
    def on_service_restart(self, state: BridgeState) -> BridgeState:
        return _set_job(state, False)

    @override
    def compute_abstract_state(self, state: BridgeState) -> ControlsState:
        unanswered = (call.origin for call in state.calls if not call.is_answered)
        return self._build_controls_state(
            state.gateway_memory,
            state.service_memory,
            state.store,
            state.environment.requests,
            frozenset(map(_get_sent_control, unanswered)),
        )

    @witness("a-retired-request-still-travels-after-a-rollback")
    def retired_request_is_in_transit_after_rollback(self, state: BridgeState) -> bool:
        """A retired request is still in transit, and a clock rollback has made its proof fresh."""
        requests = self.get_abstract_state(state).values()
        return any(each.retired and each.in_transit and not each.expired for each in requests)

    @witness("a-pause-supersedes-an-unknown-resume")
    def pause_supersedes_resume(self, state: BridgeState) -> bool:
        """A Pause is dispatched while a partial Resume holds its permit."""
        requests = self.get_abstract_state(state)
        return (requests["resume"].permit, requests["pause"].permit) == ("partial", "in-flight")


def _build_controls_state(
    gateway_memory: GatewayMemory,
    retired_ids: Any,
    store: InternedStore,
    requests: frozendict[ControlAction, ClientRequest],
    in_transit: frozenset[ControlAction | None],
) -> ControlsState:
    schedule, memory = get_schedule(store), gateway_memory.value
    abstract_requests: dict[str, RequestRecord] = dict.fromkeys(_CONTROL_ACTIONS, RequestRecord())
    for name, request in requests.items():
        intent = _build_intent(name, request.expected_revision)
        permits = [permit for permit in memory.permits if permit.intent == intent]
        permit = find_dispatched_permit(memory, intent) or next(iter(permits), None)
        records = [record for record in schedule.controls if record.request == name]
        record_phase: RecordPhase = "none"
        if records:
            record_phase = "complete" if records[0].completed else "partial"
        abstract_requests[name] = RequestRecord(
            made=True,
            stale=schedule.revision > request.expected_revision,
            may_repeat=request.may_repeat,
            permit=permit.phase if permit else "none",
            in_transit=name in in_transit,
            expired=request.expired,
            retired=any(request_id == name for _, request_id, *_ in retired_ids),
            record=record_phase,
            applied_count=len(records),
            rejected=any(rejected == intent for rejected, _ in memory.rejections),
            denied=request.denied,
        )
    return frozendict(abstract_requests)


def _build_intent(name: ControlAction, expected_revision: int) -> Intent:
    return Intent(LOCATION, SCHEDULE_ID, name, expected_revision, name)


def _update_request(state: BridgeState, name: str, **changes: bool) -> BridgeState:
    requests = state.environment.requests
    requests |= {name: replace(requests[name], **changes)}
    return replace(state, environment=replace(state.environment, requests=requests))


def _set_job(state: BridgeState, has_job: bool) -> BridgeState:
    return replace(state, environment=replace(state.environment, has_job=has_job))


@cache
def _get_sent_control(task: TaskState) -> ControlAction | None:
    """Return the action of the control that the gateway's `task` is sending, if it is."""
    command = get_command(task)
    return command.action if isinstance(command, ControlCommand) else None


@cache
def _get_denied_control(task: TaskState) -> ControlAction | None:
    """Return the action of the request that `task` has reported as rejected, if it has."""
    response = task.result
    if response and (
        "conflict" in (response.code or "") or (response.fate and response.fate.reason)
    ):
        return json.decode(task.purpose.body, type=StatusBody).action
    return None
