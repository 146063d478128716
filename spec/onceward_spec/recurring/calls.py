"""The port calls of the `recurring` profile, and the values that they return."""

from typing import Literal

from onceward_spec.protocol.store import StoreCall
from onceward_spec.protocol.wire import Message, TaggedMessage
from onceward_spec.recurring.commands import CivilDate, Trigger, check_trigger

JobRole = Literal["daily", "observer"]
ListKind = Literal["children", "inbox", "messages", "shells", "forms", "permissions"]
TurnOutcome = Literal["succeeded", "failed", "interrupted"]


class PassageClaim(Message, frozen=True, cache_hash=True):
    """The passage that a session works for. A daily one has `day`, and a manual one `request`."""

    schedule: str
    trigger: Trigger
    day: CivilDate | None = None
    request: str | None = None

    def __post_init__(self) -> None:
        check_trigger(self.trigger, self.day, self.request)


class SessionStatus(Message, frozen=True, omit_defaults=False):
    """The state of one session. A session that does not exist has every default.

    `active` means that a turn is running, and `cut` that a restart ended the latest turn. `endings`
    has the outcome of each finished turn, oldest first.
    """

    active: bool = False
    cut: bool = False
    endings: tuple[TurnOutcome, ...] = ()
    parent: str | None = None
    claim: PassageClaim | None = None


class WatchedMessage(Message, frozen=True):
    """A message of a watched conversation."""

    id: str
    text: str


class CreateSession(TaggedMessage, frozen=True, tag="session.create"):
    """Creates `session` to work for the passage in `claim`. Repeating it has no effect."""

    session: str
    claim: PassageClaim
    role: str
    profile: str
    task_mode: str
    template: str


class Prompt(TaggedMessage, frozen=True, tag="session.prompt"):
    """Sends `text` to `session`. The runtime admits only the first with the ID `message`."""

    session: str
    message: str
    text: str


class Interrupt(TaggedMessage, frozen=True, tag="session.interrupt"):
    """Ends the current turn of `session`, if any. It affects no other session."""

    session: str


class ReadStatus(TaggedMessage, frozen=True, tag="session.status"):
    """Returns the status of each of `sessions`, or null where it is unknown."""

    sessions: tuple[str, ...]


class ReadList(TaggedMessage, frozen=True, tag="session.list"):
    """Returns the IDs in the list `what` for each of `sessions`, or null where it is unknown."""

    what: ListKind
    sessions: tuple[str, ...]


class ReadConversation(TaggedMessage, frozen=True, tag="conversation.read"):
    """Returns the messages of `conversation` after the ID `after`, or null if it is deleted."""

    conversation: str
    after: str | None = None


class StartJob(TaggedMessage, frozen=True, tag="job.start"):
    """Starts a Job with `role` for `schedule`, and replaces any other that is named `job`."""

    job: str
    schedule: str
    role: JobRole


class CancelJob(TaggedMessage, frozen=True, tag="job.cancel"):
    """Ends the Job named `job`, if it is live."""

    job: str


class ReadJob(TaggedMessage, frozen=True, tag="job.read"):
    """Returns the role of the Job named `job`, or null if it is not live."""

    job: str


RuntimeCall = CreateSession | Prompt | Interrupt | ReadStatus | ReadList | ReadConversation
JobCall = StartJob | CancelJob | ReadJob
PortCall = StoreCall | RuntimeCall | JobCall
