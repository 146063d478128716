"""The interfaces through which the recurring procedures perform all of their I/O."""

from collections.abc import Awaitable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from onceward.ports import Store
from onceward.recurring.decisions.request_status import RetiredRequests
from onceward_spec.recurring.calls import (
    CreateSession,
    JobRole,
    ListKind,
    SessionStatus,
    WatchedMessage,
)
from onceward_spec.recurring.lockstep import Limits


class SessionRuntime(Protocol):
    """The agent runtime, which runs sessions."""

    def create(self, request: CreateSession, /) -> Awaitable[None]:
        """Create the session that `request` describes. If its ID exists already, do nothing."""

    def prompt(self, session_id: str, message_id: str, text: str, /) -> Awaitable[None]:
        """Send `text` to `session_id`. Only the first message with `message_id` is admitted."""

    def interrupt(self, session_id: str, /) -> Awaitable[None]:
        """End the current turn of `session_id`, if any. Its descendants keep running."""

    def read_statuses(
        self, session_ids: tuple[str, ...], /
    ) -> Awaitable[Sequence[SessionStatus | None]]:
        """Return the status of each of `session_ids`, or None where it is unknown."""

    def read_lists(
        self, kind: ListKind, session_ids: tuple[str, ...], /
    ) -> Awaitable[Sequence[Sequence[str] | None]]:
        """Return the IDs in the list `kind` of each of `session_ids`, or None where unknown."""

    def read_conversation(
        self, conversation_id: str, after_message_id: str | None, /
    ) -> Awaitable[Sequence[WatchedMessage] | None]:
        """Return the messages of `conversation_id` after `after_message_id`, or all if it is None.

        Return None if the conversation has been deleted.
        """


class JobRegistry(Protocol):
    """The live Jobs of this process. A schedule has at most one, and none survives a restart."""

    def start(self, schedule_id: str, role: JobRole, /) -> Awaitable[None]:
        """Replace the Job of `schedule_id`, if any, with one that has `role` and wakes at once."""

    def cancel(self, schedule_id: str, /) -> Awaitable[None]:
        """End the Job of `schedule_id`, if any."""

    def read(self, schedule_id: str, /) -> Awaitable[JobRole | None]:
        """Return the role of the Job of `schedule_id`, or None if it has no live Job."""


class RecurringPorts(Protocol):
    """Everything that a host provides to a recurring procedure."""

    memory: RetiredRequests  # The only state that the process keeps outside the store and the Jobs.

    @property
    def store(self) -> Store:
        """The durable store, which other processes may share."""

    @property
    def runtime(self) -> SessionRuntime:
        """The agent runtime."""

    @property
    def jobs(self) -> JobRegistry:
        """This process's Jobs."""

    @property
    def limits(self) -> Limits:
        """The bounds on histories, control records, families and start inputs."""

    @property
    def hints(self) -> bool:
        """Whether the runtime sends a hint when a turn ends."""

    @property
    def now_ms(self) -> int:
        """The wall clock, which can be set forwards or backwards."""

    def get_effects_lock(self, schedule_id: str, /) -> AbstractAsyncContextManager[None]:
        """Return the lock that serializes this process's effects on `schedule_id`.

        Writes to the document do not rely on it, because it does not exclude another process.
        """
