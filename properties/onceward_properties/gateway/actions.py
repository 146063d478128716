"""The scenario types of the `gateway` profile. A step that does not apply is skipped.

Replay files store these types as JSON, so each `tag` and each field's `name` is a released format.
"""

from typing import Annotated, Literal

from msgspec import Meta, field

from onceward_properties.gateway.events import EnvelopeFlaw
from onceward_properties.simulator.actions import BaseAction, Fault, ScenarioPart, SmallCount
from onceward_spec.recurring.commands import ControlAction

PairIndex = Literal[0, 1]
INDEXES: tuple[PairIndex, ...] = (0, 1)
Side = Literal["gateway", "service"]
RevocationCause = Literal["revoke", "expire", "disconnect"]
InvalidCaller = Literal[
    "nobody", "stale-cookie", "device-as-cookie", "cookie-as-device", "cookie-over-remote"
]
RequestFlaw = Literal[
    "garbled",  # Truncated JSON.
    "oversized",
    "bad-id",
    "run-now-as-control",
    "own-proof",  # A status read with an `issuedAt` that the client chose.
    "control-as-run-now",
    "retry-of-a-start",  # A recorded Play or Resume, resent with the `retry` flag.
]
ChildKind = Literal["fresh", "reused", "grandchild"]
AnswerSource = Literal["interface", "flag", "script", "agent"]
GateArgument = Literal["call", "assignment", "blank-assignment", "form"]
OwnerField = Literal["workspace", "project", "path", "directory", "checkout", "root", "profile"]


class SubmitControl(BaseAction, frozen=True, tag="press"):
    """The user presses the button for `action`.

    The value "revive" stands for whichever of Play, Resume and Check is available.
    """

    action: ControlAction | Literal["revive"]


class ResendRequest(BaseAction, frozen=True, tag="sendagain"):
    """The user asks the client to resend its unresolved request."""


class RefreshClient(BaseAction, frozen=True, tag="refresh"):
    """The user asks the client to read the status of its requests, and a new snapshot."""


class CloseClient(BaseAction, frozen=True, tag="close"):
    """The user closes the client, which loses its holds. The next user action opens a new one."""


class PostCreate(BaseAction, frozen=True, tag="create"):
    """The user creates the step's schedule."""


class PostEdit(BaseAction, frozen=True, tag="edit"):
    """The user edits the schedule at the client's revision. The service refuses a blank title."""

    has_blank_title: bool = field(default=False, name="blank")


class PostDelete(BaseAction, frozen=True, tag="delete"):
    """The user asks to delete the Location, or with `cancel` cancels that deletion."""

    cancel: bool = False
    # Address a second Location, which has no schedules.
    other_location: bool = field(default=False, name="spare")


class SendUnauthenticated(BaseAction, frozen=True, tag="intrude"):
    """A `caller` with invalid credentials posts a well-formed request to `path`."""

    caller: InvalidCaller = field(default="nobody", name="who")
    path: Literal["/control", "/delete", "/snapshot", "/create", "/edit"] = "/control"


class SendMalformed(BaseAction, frozen=True, tag="botch"):
    """A user with a valid login posts a request that has `flaw`."""

    flaw: RequestFlaw = "garbled"


class SendInvalidEnvelope(BaseAction, frozen=True, tag="forge"):
    """Another local process sends the service an envelope that has `flaw`."""

    flaw: EnvelopeFlaw = "unsigned"
    is_read: bool = field(default=False, name="reads")  # A snapshot query in place of a control.


class RevokeLogin(BaseAction, frozen=True, tag="revoke"):
    """The user's login ends. `cause` matters only if the user is on a device."""

    cause: RevocationCause = field(default="revoke", name="how")


class LogIn(BaseAction, frozen=True, tag="login"):
    """The user logs in under a new ID. With `reconnect_only`, only Remote Control reconnects."""

    reconnect_only: bool = field(default=False, name="same")


class Reconnect(BaseAction, frozen=True, tag="reconnect"):
    """The gateway opens a new connection to the service."""

    old_connection: Literal["closed", "open"] = field(default="closed", name="old")


class Disconnect(BaseAction, frozen=True, tag="disconnect"):
    """The gateway loses every connection to the service."""


class ChangeOwner(BaseAction, frozen=True, tag="move"):
    """One field of the Location's owner changes. "disowned" removes it, and "back" restores it."""

    change: OwnerField | Literal["disowned", "back"] = field(default="back", name="part")


class RestartSide(BaseAction, frozen=True, tag="restart"):
    """The process of `side` is killed, and boots again."""

    side: Side


class AdvanceClocks(BaseAction, frozen=True, tag="wait"):
    """Time passes. The default is just long enough for the service to retire a request."""

    seconds: Annotated[int, Meta(ge=0, le=600)] = 36


class ShiftClock(BaseAction, frozen=True, tag="jump"):
    """The wall clock of `side` is set forward by `seconds`, or back if that is negative."""

    side: Side
    seconds: Annotated[int, Meta(ge=-600, le=600)]


class ReleaseMessage(BaseAction, frozen=True, tag="release"):
    """The delayed message or service call at `index`, modulo their number, continues."""

    index: SmallCount = field(default=0, name="which")


class FinishPassageWork(BaseAction, frozen=True, tag="finish"):
    """The agents of the pending passage finish their work."""


class OpenForm(BaseAction, frozen=True, tag="ask"):
    """The coordinator of `mission` starts a `child` session, which opens a form."""

    mission: Literal["one-time", "passage", "none"] = "one-time"
    child: ChildKind = "fresh"


class AnswerForm(BaseAction, frozen=True, tag="answer"):
    """The latest form is answered.

    With `via` "interface" the request has a login and the `human` flag, with "flag" only the flag,
    and with "script" only the login. An "agent" answers through the runtime, not the gateway.
    """

    via: AnswerSource = "interface"
    names_coordinator: bool = False  # Wrongly name the coordinator as the form's session.


class CallGate(BaseAction, frozen=True, tag="decide"):
    """The coordinator calls the human gate for the latest form, with at most one wrong argument."""

    wrong_argument: GateArgument | None = field(default=None, name="wrong")


class RunLivenessPhase(BaseAction, frozen=True, tag="calm"):
    """Faults stop, and the users take the available actions until no permit or hold remains."""


Action = (
    SubmitControl
    | ResendRequest
    | RefreshClient
    | CloseClient
    | PostCreate
    | PostEdit
    | PostDelete
    | SendUnauthenticated
    | SendMalformed
    | SendInvalidEnvelope
    | RevokeLogin
    | LogIn
    | Reconnect
    | Disconnect
    | ChangeOwner
    | RestartSide
    | AdvanceClocks
    | ShiftClock
    | ReleaseMessage
    | FinishPassageWork
    | OpenForm
    | AnswerForm
    | CallGate
    | RunLivenessPhase
)


class Step(ScenarioPart, frozen=True):
    """One `action` with its `faults`, for the user at index `client`, on the given `schedule`."""

    action: Action
    faults: tuple[Fault, ...] = ()
    client: PairIndex = 0
    schedule: PairIndex = 0


class Setup(ScenarioPart, frozen=True):
    """The initial state. One user has a cookie and the other a device. Schedule 0 is paused."""

    device_first: bool = False  # User 0 is the one with the device.
    equal_ids: bool = field(default=False, name="twin_ids")  # Of the cookie and the device.
    small_table: bool = False  # The permit table has room for only one schedule.
    few_records: bool = False  # The service keeps only six control records.
    open_answers: bool = False  # A caller with no login may answer a form.

    @property
    def max_schedule_count(self) -> int:
        """The capacity of the gateway's permit table."""
        return 1 if self.small_table else 64


class Scenario(ScenarioPart, frozen=True, tag_field="profile", tag="gateway"):
    """A `setup`, and the `steps` to run from it."""

    setup: Setup
    steps: tuple[Step, ...]
