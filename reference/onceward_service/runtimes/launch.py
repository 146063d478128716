"""How an agent is started. A schedule's frozen profile is the name of a `LaunchConfig`."""

from hashlib import sha256
from typing import Annotated, Literal

from msgspec import Meta, field, json

from onceward_spec.protocol.wire import Message

RUN_DIRECTORY_VARIABLE = "ONCEWARD_RUN"
IDENTITY_VARIABLE = "ONCEWARD_IDENTITY"
DEFAULT_TIME_LIMIT_S = 23 * 3600  # A passage that starts on time ends before the next is due.
DEFAULT_BACKGROUND_LIMIT_S = 60
MAX_LIMIT_S = 366 * 86_400

OsString = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]
LimitSeconds = Annotated[float, Meta(gt=0, le=MAX_LIMIT_S)]


class LaunchConfig(Message, frozen=True, omit_defaults=False):
    """A command and its settings. With no `command`, the agent is a session on OpenCode."""

    directory: OsString
    command: tuple[OsString, ...] = ()
    # The creator's PATH, since that of a service is usually different.
    search_path: OsString = field(default="", name="path")
    report_on_exit: bool = False
    time_limit_s: LimitSeconds | None = None
    # How long other processes may run after the command has exited with a known result.
    # With None, only the time limit ends them.
    background_limit_s: LimitSeconds | None = None
    format: Literal[1] = 1

    @property
    def name(self) -> str:
        """A name derived from the content."""
        return sha256(json.encode(self)).hexdigest()[:24]

    @property
    def effective_time_limit_s(self) -> float:
        """The time after which all of a run's processes are terminated."""
        return self.time_limit_s or DEFAULT_TIME_LIMIT_S


def get_launch_key(name: str) -> str:
    """Return the store key of the `LaunchConfig` called `name`."""
    return f"launch/{name}"
