"""The state of the client, the gateway and the human gate. The monitors may read all of it."""

from dataclasses import dataclass
from typing import Literal

from onceward_spec.recurring.commands import ControlAction, ScheduleSnapshot

PermitPhase = Literal["preparing", "in-flight", "uncertain", "partial"]
# "forgotten" means that the request can no longer apply, and its record may have been evicted.
HoldOutcome = Literal["done", "no-effect", "forgotten"]


@dataclass(frozen=True)
class Principal:
    """An authenticated user. Cookies and devices have separate ID spaces."""

    kind: Literal["cookie", "device"]
    id: str


@dataclass(frozen=True)
class Device:
    """A device that is paired over Remote Control. `expires_at` is in Unix milliseconds."""

    id: str
    expires_at: int
    revoked: bool = False


@dataclass(frozen=True)
class Logins:
    """The credentials that the gateway currently accepts."""

    cookies: frozenset[str] = frozenset()  # Empty if local authentication is disabled.
    devices: tuple[Device, ...] = ()
    remote_connected: bool = True  # Whether Remote Control is connected.
    open_answers: bool = False  # Whether a caller with no login may answer a form.


@dataclass(frozen=True)
class Connections:
    """The gateway's connections to the service, by number. A number is never reused."""

    current: int | None = None  # The connection for new calls, or None if disconnected.
    live: frozenset[int] = frozenset()  # All open connections.


@dataclass(frozen=True)
class LocationOwner:
    """The facts that tie a Location to its project. Two owners are the same only if all match."""

    workspace: str
    project: str
    path: str
    directory: str
    checkout: str
    root: str
    profile: str


@dataclass(frozen=True)
class Intent:
    """The identity of a control request, which all its attempts share. `request` is its ID."""

    location: str
    schedule: str
    request: str
    expected_revision: int
    action: ControlAction


@dataclass(frozen=True)
class Permit:
    """The gateway's entry for a request that may still have an effect.

    While it exists, the schedule accepts no conflicting control and the Location is not deleted.
    `serial` gives the order of arrival. `owner` and `issued_at` are set at dispatch.
    """

    serial: int
    intent: Intent
    connection: int
    phase: PermitPhase = "preparing"
    owner: LocationOwner | None = None
    issued_at: int | None = None


@dataclass(frozen=True)
class Hold:
    """The client's entry for a request that is not known to be finished."""

    intent: Intent
    attempt: str  # The ID of the latest attempt. The first attempt uses the request's ID.
    sending: bool = True  # Whether that attempt is still waiting for its response.
    recorded: bool = False  # Whether the service is known to have a record of the request.


@dataclass(frozen=True)
class ClientState:
    """What one client knows about one schedule."""

    location: str
    schedule: str
    snapshot: ScheduleSnapshot | None = None
    holds: tuple[Hold, ...] = ()  # Oldest first.
    released: tuple[Intent, HoldOutcome] | None = None  # The latest release, for display.


@dataclass(frozen=True)
class Mark:
    """A record of one attempt to answer a form through the user interface."""

    form: str
    session: str
    attempt: str
    answered_at: int
    confirmed: bool = False  # Whether the runtime has accepted this attempt's answer.
    via: Literal["ui"] = "ui"


@dataclass(frozen=True)
class Form:
    """A question that `session` has asked. The runtime does not record who gave the `answer`."""

    session: str
    answer: str | None = None


@dataclass(frozen=True)
class SessionOrigin:
    """The subagent `call` of the `parent` session that last prompted a child session."""

    parent: str
    call: str
    prompt: str
    fresh: bool  # Whether that call created the child, rather than resuming it.
