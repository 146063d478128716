"""Requests and envelopes that the gateway or the service must refuse.

Each is a valid message with exactly one flaw, so that it would take effect if that one check were
missing.
"""

import hmac
from dataclasses import asdict

from msgspec import json, structs, to_builtins

from onceward.gateway.decisions.envelope import MAX_ENVELOPE_BYTES, sign_envelope
from onceward_properties.gateway import actions
from onceward_properties.gateway.environment import GatewayEnvironment
from onceward_properties.gateway.events import EnvelopeFlaw
from onceward_properties.gateway.service_environment import LOCATION, PROJECT, SECRET
from onceward_properties.gateway.users import GatewayUsers, build_create_command
from onceward_properties.recurring.simulation import SCHEDULE_IDS
from onceward_spec.gateway.messages import (
    MAX_BODY_BYTES,
    Caller,
    ControlBody,
    CreateBody,
    DeletionBody,
    Envelope,
    EnvelopePayload,
    Request,
    SnapshotBody,
    StatusBody,
)
from onceward_spec.recurring.commands import (
    PROOF_LIFETIME_MS,
    ControlAction,
    ControlCommand,
    SnapshotQuery,
)
from onceward_spec.zones import DAY_MS

_TRUNCATED_BYTE_COUNT = 9


class InvalidRequestSender:
    """Sends invalid messages for the current user and schedule of `users`.

    Each public method returns whether its action applied.
    """

    def __init__(self, environment: GatewayEnvironment, users: GatewayUsers) -> None:
        self._environment = environment
        self._users = users

    def send_unauthenticated(self, action: actions.SendUnauthenticated) -> bool:
        """Post a valid body with the invalid credentials that `action` names."""
        users = self._users
        device = self._environment.callers[users.device_user_index].device
        cookie = self._environment.callers[1 - users.device_user_index].cookie
        callers = {
            "nobody": Caller(),
            "stale-cookie": Caller(cookie="logged-out"),
            "device-as-cookie": Caller(cookie=device),
            "cookie-as-device": Caller(device=cookie),
            "cookie-over-remote": Caller(cookie=cookie, device="unpaired"),
        }
        control = self._build_valid_control()
        bodies = {
            "/control": control,
            "/delete": DeletionBody(LOCATION, users.allocate_name()),
            "/snapshot": SnapshotBody(LOCATION, users.schedule_id),
            "/create": CreateBody(LOCATION, build_create_command(SCHEDULE_IDS[1])),
            "/edit": users.build_edit_body(control.expected_revision),
        }
        users.post_body(action.path, bodies[action.path], callers[action.caller])
        return True

    def send_malformed(self, action: actions.SendMalformed) -> bool:
        """Post a request that has the flaw in `action`, with valid credentials."""
        if action.flaw == "retry-of-a-start":
            return self._retry_recorded_start()
        if action.flaw == "own-proof":
            return self._read_status_with_own_proof()
        control = self._build_valid_control()
        bodies = {
            "garbled": json.encode(control)[:-_TRUNCATED_BYTE_COUNT],
            "oversized": json.encode(control) + b" " * MAX_BODY_BYTES,
            "bad-id": json.encode(structs.replace(control, request="../../x")),
            "run-now-as-control": json.encode(structs.replace(control, action="run-now")),
            "control-as-run-now": json.encode(control),
        }
        path = "/run-now" if action.flaw == "control-as-run-now" else "/control"
        self._environment.post_request(Request(path, self._users.caller, bodies[action.flaw]), None)
        return True

    def send_invalid_envelope(self, action: actions.SendInvalidEnvelope) -> bool:
        """Give the service an envelope that has the flaw in `action`, bypassing the gateway."""
        body = self._build_valid_control()
        control = ControlCommand(body.schedule, body.request, body.expected_revision, body.action)
        age_ms = PROOF_LIFETIME_MS + 1_000 if action.flaw == "stale" else 0
        payload = EnvelopePayload(
            "another" if action.flaw == "foreign-project" else PROJECT,
            "elsewhere" if action.flaw == "foreign" else LOCATION,
            self._users.principal,
            self._environment.service.now - age_ms,
            SnapshotQuery(body.schedule) if action.is_read else control,
        )
        envelope = _build_envelope(payload, action.flaw)
        self._environment.deliver_envelope(envelope, payload, action.flaw)
        return True

    def _retry_recorded_start(self) -> bool:
        holds = self._users.get_or_open_client().state.holds
        if not (holds and holds[-1].recorded and holds[-1].intent.action in ("play", "resume")):
            return False
        attempt_id = self._users.allocate_name()
        body = ControlBody(**asdict(holds[-1].intent), attempt=attempt_id, retry=True)
        self._users.post_body("/control", body)
        return True

    def _read_status_with_own_proof(self) -> bool:
        holds = self._users.get_or_open_client().state.holds
        if not holds:
            return False
        body = StatusBody(**asdict(holds[-1].intent))
        issued_at = self._environment.gateway_now_ms - DAY_MS
        encoded_body = json.encode({**to_builtins(body), "issuedAt": issued_at})
        self._environment.post_request(Request("/status", self._users.caller, encoded_body), body)
        return True

    def _build_valid_control(self) -> ControlBody:
        schedule_id, request_id = self._users.schedule_id, self._users.allocate_name()
        schedule = self._environment.service.find_schedule(schedule_id)
        action: ControlAction = "pause" if schedule and schedule.state == "running" else "resume"
        revision = schedule.revision if schedule else 0
        return ControlBody(LOCATION, schedule_id, request_id, revision, action, attempt=request_id)


def _build_envelope(payload: EnvelopePayload, flaw: EnvelopeFlaw) -> Envelope:
    """Return an envelope for `payload`, with `flaw` if that concerns its body or its signature."""
    valid = sign_envelope(payload, SECRET)
    match flaw:
        case "unsigned":
            return sign_envelope(payload, b"the wrong secret")
        case "altered":  # A valid signature, but of another payload.
            other_payload = structs.replace(payload, command=SnapshotQuery("other"))
            return Envelope(valid.body, sign_envelope(other_payload, SECRET).signature)
        case "garbled":
            body = valid.body[:-_TRUNCATED_BYTE_COUNT]
        case "oversized":
            body = valid.body + b" " * MAX_ENVELOPE_BYTES
        case _:
            return valid
    return Envelope(body, hmac.digest(SECRET, body, "sha256"))
