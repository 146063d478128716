"""The two simulated users, with their clients and their logins."""

from dataclasses import replace

from msgspec import json

from onceward_properties.gateway import actions, events
from onceward_properties.gateway.environment import GatewayEnvironment, OpenClient
from onceward_properties.gateway.service_environment import LOCATION, OTHER_LOCATION
from onceward_properties.recurring.simulation import SCHEDULE_IDS
from onceward_spec.gateway import calls
from onceward_spec.gateway.messages import (
    Caller,
    ControlBody,
    CreateBody,
    DeletionBody,
    EditBody,
    Request,
    RequestBody,
)
from onceward_spec.gateway.state import Device, Intent, Principal
from onceward_spec.recurring.commands import (
    COORDINATOR_ROLE,
    ClockSetting,
    CreateCommand,
    EditCommand,
    RoleProfile,
)
from onceward_spec.zones import DAY_MS

DEVICE_LIFETIME_MS = 30 * DAY_MS
_INSTRUCTIONS = "Summarise what is new."
_CLOCK = ClockSetting("07:00", "UTC")
_PROFILES = (RoleProfile(COORDINATOR_ROLE, "planner"), RoleProfile("worker", "builder"))


def build_create_command(schedule_id: str) -> CreateCommand:
    """Return the command that creates the schedule `schedule_id`."""
    settings = "Digest", _INSTRUCTIONS, _CLOCK, (), _PROFILES, "native", "wayfinder"
    return CreateCommand(schedule_id, f"{schedule_id}-create", *settings)


class GatewayUsers:
    """Performs user actions as the user at `user_index`, on the schedule at `schedule_index`.

    A method that takes an action returns whether that action applied.
    """

    def __init__(self, environment: GatewayEnvironment, setup: actions.Setup) -> None:
        self.user_index = 0
        self.schedule_index = 0
        self.device_user_index = 0 if setup.device_first else 1
        self.clients: dict[tuple[int, int], OpenClient] = {}  # By user and schedule index.
        self._environment = environment
        self._deletion_ids: dict[str, str] = {}  # By Location.
        for user_index in (0, 1):
            self._grant_login(user_index, "login" if setup.equal_ids else f"login-{user_index}")

    @property
    def schedule_id(self) -> str:
        """The ID of the current schedule."""
        return SCHEDULE_IDS[self.schedule_index]

    @property
    def caller(self) -> Caller:
        """The current user's credentials, which may have been revoked."""
        return self._environment.callers[self.user_index]

    @property
    def principal(self) -> Principal:
        """The principal that the current user's credentials name."""
        if self.caller.device:
            return Principal("device", self.caller.device)
        return Principal("cookie", self.caller.cookie or "")

    def get_or_open_client(self) -> OpenClient:
        """Return the current user's client. A new one first loads its snapshot, with no faults."""
        key = self.user_index, self.schedule_index
        if key not in self.clients:
            environment = self._environment
            self.clients[key] = environment.open_client(self.user_index, self.schedule_id)
            fault_injector = environment.service.fault_injector
            was_armed, fault_injector.is_armed = fault_injector.is_armed, False
            environment.start_user_action(self.clients[key], calls.UserRefresh())
            environment.run_until_idle()
            fault_injector.is_armed = was_armed
        return self.clients[key]

    def submit_control(self, action: actions.SubmitControl) -> bool:
        """Press the button that `action` names, even if the client has disabled it."""
        client = self.get_or_open_client()
        snapshot = client.state.snapshot
        if snapshot is None:
            return False
        starts = (name for name in snapshot.actions if name in ("play", "resume", "check"))
        control = next(starts, None) if action.action == "revive" else action.action
        if control is None:
            return False
        request_id = self.allocate_name()
        intent = Intent(LOCATION, self.schedule_id, request_id, snapshot.revision, control)
        self._environment.emit(events.ControlSubmitted(intent))
        self._environment.start_user_action(client, calls.UserSubmit(control, request_id))
        return True

    def resend_request(self, _: actions.ResendRequest) -> bool:
        """Ask the client to resend its unresolved request."""
        client = self.get_or_open_client()
        self._environment.start_user_action(client, calls.UserResend(self.allocate_name()))
        return True

    def refresh_client(self, _: actions.RefreshClient) -> bool:
        """Ask the client to refresh."""
        self._environment.start_user_action(self.get_or_open_client(), calls.UserRefresh())
        return True

    def close_client(self, _: actions.CloseClient) -> bool:
        """Close the client, if it is open."""
        client = self.clients.pop((self.user_index, self.schedule_index), None)
        if client is not None:
            self._environment.close_client(client)
        return client is not None

    def post_create(self, _: actions.PostCreate) -> bool:
        """Post the creation of the current schedule."""
        self.post_body("/create", CreateBody(LOCATION, build_create_command(self.schedule_id)))
        return True

    def post_edit(self, action: actions.PostEdit) -> bool:
        """Post the edit in `action`, if the client has a snapshot to take the revision from."""
        snapshot = self.get_or_open_client().state.snapshot
        if snapshot is not None:
            self.post_body("/edit", self.build_edit_body(snapshot.revision, action.has_blank_title))
        return snapshot is not None

    def post_delete(self, action: actions.PostDelete) -> bool:
        """Begin or cancel a deletion. A deletion keeps its ID until it is cancelled."""
        location = OTHER_LOCATION if action.other_location else LOCATION
        body = DeletionBody(location, self._deletion_ids.setdefault(location, self.allocate_name()))
        if action.cancel:
            del self._deletion_ids[location]
        self.post_body("/keep" if action.cancel else "/delete", body)
        return True

    def cancel_pending_deletions(self) -> None:
        """Cancel every deletion that the gateway has, including any whose cancellation was lost."""
        for location, deletion_id in sorted(self._environment.gateway_state.pending_deletions):
            self.post_body("/keep", DeletionBody(location, deletion_id))

    def revoke_login(self, action: actions.RevokeLogin) -> bool:
        """End the current user's login in the way that `action` names."""
        environment = self._environment
        logins = environment.logins
        [device] = logins.devices
        if self.caller.cookie:
            environment.logins = replace(logins, cookies=frozenset())
        elif action.cause == "disconnect":
            environment.logins = replace(logins, remote_connected=False)
        elif action.cause == "expire":
            expired = replace(device, expires_at=environment.gateway_now_ms - DAY_MS)
            environment.logins = replace(logins, devices=(expired,))
        else:
            environment.logins = replace(logins, devices=(replace(device, revoked=True),))
        environment.publish_access()
        return True

    def log_in(self, action: actions.LogIn) -> bool:
        """Give the current user a new login, or only reconnect Remote Control."""
        if action.reconnect_only:
            self._environment.logins = replace(self._environment.logins, remote_connected=True)
            self._environment.publish_access()
        else:
            self._grant_login(self.user_index, self.allocate_name())
        return True

    def post_body(self, path: str, body: RequestBody, caller: Caller | None = None) -> None:
        """Post `body` to `path` without a client, as `caller` or else as the current user."""
        if isinstance(body, ControlBody):
            self._environment.emit(events.ControlSubmitted(body.intent))
        request = Request(path, self.caller if caller is None else caller, json.encode(body))
        self._environment.post_request(request, body)

    def build_edit_body(self, expected_revision: int, has_blank_title: bool = False) -> EditBody:
        """Return an edit of the current schedule's title at `expected_revision`."""
        request_id = self.allocate_name()
        title = "" if has_blank_title else f"Edited by {request_id}"
        settings = title, _INSTRUCTIONS, _CLOCK, ()
        command = EditCommand(self.schedule_id, request_id, expected_revision, *settings)
        return EditBody(LOCATION, command)

    def allocate_name(self) -> str:
        """Return a unique ID for a request, an attempt, a deletion or a login."""
        return f"id-{self._environment.allocate_id()}"

    def _grant_login(self, user_index: int, login_id: str) -> None:
        environment = self._environment
        if user_index == self.device_user_index:
            device = Device(login_id, environment.gateway_now_ms + DEVICE_LIFETIME_MS)
            environment.logins = replace(
                environment.logins, devices=(device,), remote_connected=True
            )
            environment.callers[user_index] = Caller(device=login_id)
        else:
            environment.logins = replace(environment.logins, cookies=frozenset({login_id}))
            environment.callers[user_index] = Caller(cookie=login_id)
        environment.publish_access()
