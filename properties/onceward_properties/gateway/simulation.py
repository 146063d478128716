"""The simulation of the `gateway` profile, which runs steps in the environment under the monitors.

Each event goes first to the fact tracker and the history recorder, which check nothing, and then to
the monitors. The gateway's monitors see every message, so they check each event as it happens and
need no snapshots.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from onceward.gateway.decisions.envelope import sign_envelope
from onceward_properties.gateway import actions, events
from onceward_properties.gateway.actions import INDEXES, PairIndex, Setup, Step
from onceward_properties.gateway.environment import ORIGINAL_OWNER, GatewayEnvironment
from onceward_properties.gateway.facts import FactTracker
from onceward_properties.gateway.forms import ONE_TIME_COORDINATOR, FormDriver
from onceward_properties.gateway.history_recorder import GatewayHistoryRecorder
from onceward_properties.gateway.invalid_requests import InvalidRequestSender
from onceward_properties.gateway.monitors import create_monitors
from onceward_properties.gateway.service_environment import LOCATION, PROJECT, SECRET
from onceward_properties.gateway.users import GatewayUsers, build_create_command
from onceward_properties.invariants.gateway_history import GatewayHistory
from onceward_properties.oracle.monitor import EventDispatcher
from onceward_properties.oracle.results import CheckResults
from onceward_properties.recurring.actions import FinishWork
from onceward_properties.recurring.agents import SimulatedAgents
from onceward_properties.recurring.simulation import SCHEDULE_IDS
from onceward_properties.simulator.events import Event, FaultInjected, ProcessRestarted
from onceward_spec.gateway.messages import EnvelopePayload
from onceward_spec.gateway.state import Connections
from onceward_spec.recurring.commands import AttachCommand

MAX_LIVENESS_ROUNDS = 6


class GatewaySimulation:
    """Runs the reference from `setup`, with one paused schedule and one one-time mission.

    `listener` receives every event. Without `with_monitors` no rule is checked, and only `history`
    is recorded.
    """

    def __init__(
        self,
        setup: Setup,
        listener: Callable[[Event], None] | None = None,
        with_monitors: bool = True,
    ) -> None:
        self.setup = setup
        self.results = CheckResults()
        self.performed: list[Step] = []
        self._listener = listener
        facts = FactTracker(setup.max_schedule_count, PROJECT)
        self._recorder = GatewayHistoryRecorder(facts)
        monitors = create_monitors(self.results, facts, self._recorder) if with_monitors else ()
        self._dispatcher = EventDispatcher(facts, self._recorder, *monitors)
        self.environment = environment = GatewayEnvironment(setup, self._emit)
        self.users = GatewayUsers(environment, setup)
        self.forms = FormDriver(environment, self.users)
        self.agents = [
            SimulatedAgents(environment.service, schedule_id, independent=False)
            for schedule_id in SCHEDULE_IDS
        ]
        self._handlers = self._build_handlers()
        self._max_wall_ms = now_ms = environment.gateway_now_ms
        for command in (build_create_command(SCHEDULE_IDS[0]), AttachCommand(ONE_TIME_COORDINATOR)):
            payload = EnvelopePayload(PROJECT, LOCATION, self.users.principal, now_ms, command)
            environment.service.run_fault_free_command(sign_envelope(payload, SECRET))

    @property
    def history(self) -> GatewayHistory:
        """The input of the gateway's invariants, as recorded so far."""
        return self._recorder.history

    @property
    def call_count(self) -> int:
        """The number of the service's port calls and of delivered requests so far."""
        return self.environment.service.call_count + self.environment.network.delivered_count

    @property
    def delayed_count(self) -> int:
        """The number of network messages and service calls that a fault is delaying."""
        environment = self.environment
        return len(environment.network.delayed_messages) + len(environment.service.delayed_calls)

    def perform(self, step: Step) -> bool:
        """Run `step`, and return whether it applied. After a violation, no step applies."""
        if self.results.has_violation:
            return False
        fault_injector = self.environment.service.fault_injector
        fault_injector.arm(() if isinstance(step.action, actions.RunLivenessPhase) else step.faults)
        has_applied = self._run_step(step)
        if has_applied:
            if len(fault_injector.injected_faults) != len(step.faults):
                injected_faults = tuple(fault_injector.injected_faults)
                step = Step(step.action, injected_faults, step.client, step.schedule)
            self.performed.append(step)
        if self.environment.is_quiescent:
            self.results.end_segment()
        return has_applied

    def run_liveness_phase(self) -> None:
        """Stop all faults, and let the users resolve every open request."""
        self.perform(Step(actions.RunLivenessPhase()))

    def _emit(self, event: Event) -> None:
        if self._listener is not None:
            self._listener(event)
        if isinstance(event, FaultInjected | ProcessRestarted | events.GatewayRestarted):
            self.results.mark_fault()
        self._dispatcher.observe(event)

    def _build_handlers(self) -> dict[type, Callable[[Any], bool]]:
        users, forms = self.users, self.forms
        sender = InvalidRequestSender(self.environment, users)
        return {
            actions.SubmitControl: users.submit_control,
            actions.ResendRequest: users.resend_request,
            actions.RefreshClient: users.refresh_client,
            actions.CloseClient: users.close_client,
            actions.PostCreate: users.post_create,
            actions.PostEdit: users.post_edit,
            actions.PostDelete: users.post_delete,
            actions.RevokeLogin: users.revoke_login,
            actions.LogIn: users.log_in,
            actions.SendUnauthenticated: sender.send_unauthenticated,
            actions.SendMalformed: sender.send_malformed,
            actions.SendInvalidEnvelope: sender.send_invalid_envelope,
            actions.OpenForm: forms.open_form,
            actions.AnswerForm: forms.answer_form,
            actions.CallGate: forms.call_gate,
            actions.Reconnect: self._reconnect,
            actions.Disconnect: self._disconnect,
            actions.ChangeOwner: self._change_owner,
            actions.RestartSide: self._restart_side,
            actions.AdvanceClocks: self._advance_clocks,
            actions.ShiftClock: self._shift_clock,
            actions.ReleaseMessage: self._release_message,
            actions.FinishPassageWork: self._finish_passage_work,
            actions.RunLivenessPhase: self._resolve_open_requests,
        }

    def _run_step(self, step: Step) -> bool:
        self.users.user_index, self.users.schedule_index = step.client, step.schedule
        self._observe_clocks()
        client_count = len(self.users.clients)
        has_applied = self._handlers[type(step.action)](step.action)
        self.environment.run_until_idle()
        # Opening a client changes the state too, so a replay needs the step that did it.
        return has_applied or len(self.users.clients) > client_count

    def _observe_clocks(self) -> None:
        clocks = self.environment.gateway_now_ms, self.environment.service.now
        self._max_wall_ms = max(self._max_wall_ms, *clocks)
        self._emit(events.ClocksObserved(*clocks))

    def _reconnect(self, action: actions.Reconnect) -> bool:
        self.environment.reconnect(keep_old_open=action.old_connection == "open")
        return True

    def _disconnect(self, _: actions.Disconnect) -> bool:
        self.environment.connections = Connections()
        self.environment.publish_access()
        return True

    def _change_owner(self, action: actions.ChangeOwner) -> bool:
        match action.change:
            case "disowned":
                owner = None
            case "back":
                owner = ORIGINAL_OWNER
            case field_name:
                owner = replace(ORIGINAL_OWNER, **{str(field_name): "another"})
        if owner == self.environment.owner:
            return False
        self.environment.owner = owner
        self.environment.publish_access()
        return True

    def _restart_side(self, action: actions.RestartSide) -> bool:
        if action.side == "gateway":
            self.environment.restart_gateway()
        else:
            self.environment.service.crash()
        return True

    def _advance_clocks(self, action: actions.AdvanceClocks) -> bool:
        self.environment.gateway_now_ms += action.seconds * 1000
        self.environment.service.advance_time(action.seconds * 1000, timers_on_time=False)
        self._observe_clocks()
        return True

    def _shift_clock(self, action: actions.ShiftClock) -> bool:
        if action.side == "gateway":
            self.environment.gateway_now_ms += action.seconds * 1000
        else:
            self.environment.service.shift_wall_clock(action.seconds * 1000)
        self._observe_clocks()
        return True

    def _release_message(self, action: actions.ReleaseMessage) -> bool:
        if self.delayed_count == 0:
            return False
        network = self.environment.network
        index = action.index % self.delayed_count
        if index < len(network.delayed_messages):
            network.release_message(index)
        else:
            self.environment.service.release_delayed_call(index - len(network.delayed_messages))
        return True

    def _finish_passage_work(self, _: actions.FinishPassageWork) -> bool:
        return self.agents[self.users.schedule_index].finish_work(FinishWork())

    def _resolve_open_requests(self, _: actions.RunLivenessPhase) -> bool:
        """Run the liveness phase: release every message, and then resolve every request."""
        while self._run_step(Step(actions.ReleaseMessage())):
            pass
        # Both clocks agree again, and no proof is dated in the future.
        self.environment.gateway_now_ms = self.environment.service.now = self._max_wall_ms
        for step in self._generate_liveness_steps():
            self._run_step(step)
        self._emit(events.LivenessPhaseEnded())
        return True

    def _generate_liveness_steps(self) -> Iterator[Step]:
        """Yield the steps of the liveness phase. Each is chosen after the previous one has run."""
        permits = self.environment.gateway_state.permits
        if any(permit.owner != ORIGINAL_OWNER for permit in permits):
            # Only a restart clears a permit whose owner never comes back.
            yield Step(actions.RestartSide("gateway"))
        yield Step(actions.ChangeOwner("back"))
        yield Step(actions.Reconnect())
        yield from (Step(actions.LogIn(), client=index) for index in INDEXES)
        self.users.cancel_pending_deletions()
        yield Step(actions.PostDelete(cancel=True))
        for _ in range(MAX_LIVENESS_ROUNDS):
            blocked_indexes = self._get_blocked_schedule_indexes()
            if not blocked_indexes:
                return
            yield from (Step(actions.FinishPassageWork(), schedule=index) for index in INDEXES)
            yield Step(actions.AdvanceClocks())
            # A deletion makes the gateway read the status of every permit.
            yield Step(actions.PostDelete())
            yield Step(actions.PostDelete(cancel=True))
            for schedule_index, user_index in product(blocked_indexes, INDEXES):
                for action in self._generate_resolving_actions():
                    yield Step(action, client=user_index, schedule=schedule_index)

    def _get_blocked_schedule_indexes(self) -> list[PairIndex]:
        """Return the index of each schedule that has a permit or a hold."""
        blocked = {permit.intent.schedule for permit in self.environment.gateway_state.permits}
        for client in self.users.clients.values():
            if client.state.holds:
                blocked.add(client.state.schedule)
        return [index for index in INDEXES if SCHEDULE_IDS[index] in blocked]

    def _generate_resolving_actions(self) -> Iterator[actions.Action]:
        """Yield what the current user can do to resolve the requests of the current schedule."""
        yield actions.RefreshClient()
        yield actions.ResendRequest()
        snapshot = self.users.get_or_open_client().state.snapshot
        if snapshot and snapshot.unresolved:
            yield actions.SubmitControl("pause" if snapshot.state == "running" else "revive")
