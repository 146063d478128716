"""Sends one control of a schedule with the reference client, until its outcome is known.

The reference client keeps a hold on each request whose outcome is unknown, and sends nothing else
meanwhile. Here the holds are saved in a file before a request is sent, so the next command
continues where an interrupted one left off.

Pause and Stop must not wait for a hold on another action, so they set such holds aside and act as a
second client would. That cannot double the held request: both carry an expected revision, so at
most one of them applies at that revision, and the hold is resolved by a later status read.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from msgspec import json

from onceward.gateway.decisions.client_state import create_resend_hold, get_enabled_actions
from onceward.gateway.procedures.client import handle_user_action
from onceward.recurring.decisions.creation import check_id
from onceward.recurring.decisions.records import STOPPING_ACTIONS
from onceward_service.errors import (
    ServiceError,
    ServiceNotRunningError,
    ServiceUnavailableError,
    UnknownOutcomeError,
)
from onceward_service.formats import decode_document
from onceward_service.gateway.client import (
    MAX_CONFLICT_ATTEMPTS,
    ServiceClient,
    build_response_error,
    generate_request_id,
    poll_until_timeout,
)
from onceward_service.gateway.messages import DataResponse
from onceward_service.project import write_private_file
from onceward_spec.gateway.calls import UserRefresh, UserResend, UserSubmit
from onceward_spec.gateway.messages import Response
from onceward_spec.gateway.state import ClientState, Hold, HoldOutcome
from onceward_spec.protocol.wire import Message
from onceward_spec.recurring.commands import ControlAction, ScheduleSnapshot

# An earlier request can hold the gateway's permit for 35 seconds, until its proof has expired.
STOP_TIMEOUT_S = 45.0
STOP_RETRY_INTERVAL_S = 0.5


class ControlResult(NamedTuple):
    """The schedule after a control, and anything that the user should be told."""

    snapshot: ScheduleSnapshot
    notice: str | None = None


class ActionUnavailableError(ServiceError):
    """The schedule, whose state is `snapshot`, does not offer the action."""

    def __init__(self, snapshot: ScheduleSnapshot) -> None:
        pending = " with a pending passage" if snapshot.pending else ""
        actions = ", ".join(snapshot.actions) or "nothing"
        super().__init__(f"{snapshot.id} is {snapshot.state}{pending}, so it offers {actions}")
        self.snapshot = snapshot


class _HoldsFile(Message, frozen=True, omit_defaults=False):
    holds: tuple[Hold, ...]
    format: Literal[1] = 1


class ControlSender:
    """Implements the reference's `ClientPorts` to send `action` to the schedule `schedule_id`."""

    def __init__(self, client: ServiceClient, schedule_id: str, action: ControlAction) -> None:
        check_id("schedule", schedule_id)
        self._client, self._action = client, action
        self._is_stopping = action in STOPPING_ACTIONS
        self._holds_path = client.project.path / "holds" / schedule_id
        self._control_detail: str | None = None  # From the response to the latest control.
        self._snapshot_error: ServiceError | None = None
        self._saved_holds: tuple[Hold, ...] = ()
        with suppress(FileNotFoundError):
            name, data = str(self._holds_path), self._holds_path.read_bytes()
            self._saved_holds = decode_document(name, data, _HoldsFile, ". Delete it.").holds
        holds = [replace(hold, sending=False) for hold in self._saved_holds]
        self._other_holds = tuple(
            hold for hold in holds if self._is_stopping and hold.intent.action != action
        )
        own_holds = tuple(hold for hold in holds if hold not in self._other_holds)
        self.memory = ClientState(client.project.name, schedule_id, holds=own_holds)

    async def post(self, path: str, body: bytes) -> Response:
        """Send `body` to the route `path`. The holds are saved before a control is sent."""
        is_control = path in ("/control", "/run-now")
        if is_control:
            try:
                self._save_holds()
            except OSError:
                if not self._is_stopping:  # A second Pause or Stop would do no harm.
                    raise
        try:
            response = await self._client.post(path, body)
        except ServiceNotRunningError as error:
            response = DataResponse(503, "recurrence-not-dispatched", str(error))
        if is_control:
            self._control_detail = response.detail
        elif path == "/snapshot":
            self._snapshot_error = None if response.snapshot else build_response_error(response)
        return response

    async def send(self) -> ControlResult:
        """Apply the action. Raise `ServiceError` if it had no effect or its outcome is unknown."""
        try:
            return await self._send_until_resolved()
        finally:
            with suppress(OSError):  # An outdated hold is resolved by the next status read.
                self._save_holds()

    async def _send_until_resolved(self) -> ControlResult:
        was_held = self._is_held(self._action)
        await handle_user_action(self, UserRefresh())
        if self._action == "resume" and "play" in self._snapshot.actions and not was_held:
            self._action = "play"  # A paused schedule offers Resume under this name.
        notice = self._snapshot.notice if self._action in ("play", "resume") else None
        resend = create_resend_hold(self.memory, generate_request_id())
        # A partial Pause keeps its permit, so it must be completed before a Stop can be sent.
        if resend and (resend.intent.action == self._action or self._is_stopping):
            await self._submit_and_wait(UserResend(resend.attempt), resend.intent.action)
            if self._get_outcome() == "done":
                return ControlResult(self._snapshot, notice)
        elif was_held and self._get_outcome() == "done" and not self._was_reversed():
            notice = f"The earlier {self._action} had taken effect: nothing was sent."
            return ControlResult(self._snapshot, notice)
        await self._submit_new_request()
        return ControlResult(self._snapshot, notice)

    async def _submit_new_request(self) -> None:
        """Submit the action, and again with a new ID after a proof that it had no effect."""
        deadline, attempt_count = time.monotonic() + STOP_TIMEOUT_S, 0
        while True:
            revision = self._snapshot.revision
            await self._submit_and_wait(
                UserSubmit(self._action, generate_request_id()), self._action
            )
            attempt_count += 1
            if self._get_outcome() == "done":
                return
            if self._get_outcome() == "forgotten":
                raise UnknownOutcomeError(
                    f"the record of the {self._action} is gone: check the schedule's state"
                )
            if self._snapshot.revision != revision and attempt_count < MAX_CONFLICT_ATTEMPTS:
                continue
            if not self._is_stopping or self._snapshot_error or time.monotonic() >= deadline:
                detail = self._control_detail or f"the {self._action} had no effect"
                raise (ServiceUnavailableError if self._is_stopping else ServiceError)(detail)
            await asyncio.sleep(STOP_RETRY_INTERVAL_S)

    async def _submit_and_wait(
        self, request: UserSubmit | UserResend, action: ControlAction
    ) -> None:
        if not await handle_user_action(self, request):
            if action not in self._snapshot.actions:
                raise ActionUnavailableError(self._snapshot)
            held_action = self.memory.holds[-1].intent.action
            raise ServiceError(
                f"an earlier {held_action} of {self._snapshot.id} is unresolved: repeat that first"
            )
        async for _ in poll_until_timeout(STOP_TIMEOUT_S if self._is_stopping else None):
            if not self._is_held(action):
                return
            await handle_user_action(self, UserRefresh())
        if self._is_held(action):
            state = "is recorded but unfinished" if self.memory.holds[-1].recorded else "is unknown"
            cause = self._snapshot_error or self._control_detail or "no reply came"
            raise UnknownOutcomeError(
                f"the {action} {state} ({cause}). Repeating it is safe,"
                " and resolves it once 35 seconds have passed."
            )

    def _is_held(self, action: ControlAction) -> bool:
        return any(hold.intent.action == action for hold in self.memory.holds)

    def _was_reversed(self) -> bool:
        """Return whether a later control has undone the action. Nothing undoes a Run now."""
        return self._action != "run-now" and self._action in get_enabled_actions(self.memory)

    def _get_outcome(self) -> HoldOutcome | None:
        """Return the outcome of the hold that was released last, if it was for this action."""
        if self.memory.released is None:
            return None
        intent, outcome = self.memory.released
        return outcome if intent.action == self._action else None

    @property
    def _snapshot(self) -> ScheduleSnapshot:
        if self.memory.snapshot is None:
            raise self._snapshot_error or ServiceUnavailableError("the service did not answer")
        return self.memory.snapshot

    def _save_holds(self) -> None:
        holds = self._other_holds + self.memory.holds
        if holds and holds != self._saved_holds:
            write_private_file(self._holds_path, json.encode(_HoldsFile(holds)))
        elif self._saved_holds and not holds:
            self._holds_path.unlink(missing_ok=True)
        self._saved_holds = holds
