"""The recurring ports in lockstep. `onceward.recurring.ports` documents each method."""

from collections.abc import Awaitable, Sequence

from msgspec import convert

from onceward.hosts.lockstep_ports import LockRequest, LockstepStore, decode_value, yield_call
from onceward.hosts.tasks import ProcessContext
from onceward_spec.recurring import calls
from onceward_spec.recurring.calls import JobRole, ListKind, SessionStatus, WatchedMessage
from onceward_spec.recurring.lockstep import Boot


class LockstepRuntime:
    """The `SessionRuntime` port, as the protocol's `session.*` and `conversation.*` calls."""

    def create(self, request: calls.CreateSession) -> Awaitable[None]:
        """Issue `request`, which is a `session.create`."""
        return yield_call(request)

    def prompt(self, session_id: str, message_id: str, text: str) -> Awaitable[None]:
        """Issue `session.prompt`, which sends `text` to `session_id` as `message_id`."""
        return yield_call(calls.Prompt(session_id, message_id, text))

    def interrupt(self, session_id: str) -> Awaitable[None]:
        """Issue `session.interrupt` for `session_id`."""
        return yield_call(calls.Interrupt(session_id))

    async def read_statuses(self, session_ids: tuple[str, ...]) -> Sequence[SessionStatus | None]:
        """Issue `session.status` for `session_ids`, and decode each status."""
        statuses = await yield_call(calls.ReadStatus(session_ids))
        return [decode_value(status, SessionStatus) for status in statuses]

    def read_lists(
        self, kind: ListKind, session_ids: tuple[str, ...]
    ) -> Awaitable[Sequence[Sequence[str] | None]]:
        """Issue `session.list` for the list `kind` of each of `session_ids`."""
        return yield_call(calls.ReadList(kind, session_ids))

    async def read_conversation(
        self, conversation_id: str, after_message_id: str | None
    ) -> Sequence[WatchedMessage] | None:
        """Issue `conversation.read` for what follows `after_message_id` in `conversation_id`."""
        messages = await yield_call(calls.ReadConversation(conversation_id, after_message_id))
        return None if messages is None else convert(messages, tuple[WatchedMessage, ...])


class LockstepJobs:
    """The `JobRegistry` port, as the protocol's `job.*` calls.

    Each Job is registered under its schedule's ID, so a schedule cannot have two Jobs at once.
    """

    def start(self, schedule_id: str, role: JobRole) -> Awaitable[None]:
        """Issue `job.start` for a Job of `schedule_id` that has `role`."""
        return yield_call(calls.StartJob(job=schedule_id, schedule=schedule_id, role=role))

    def cancel(self, schedule_id: str) -> Awaitable[None]:
        """Issue `job.cancel` for the Job of `schedule_id`."""
        return yield_call(calls.CancelJob(schedule_id))

    def read(self, schedule_id: str) -> Awaitable[JobRole | None]:
        """Issue `job.read` for the Job of `schedule_id`."""
        return yield_call(calls.ReadJob(schedule_id))


class LockstepRecurringPorts(ProcessContext):
    """The `RecurringPorts` of a process that the input `boot` has started."""

    store = LockstepStore()
    runtime = LockstepRuntime()
    jobs = LockstepJobs()

    def __init__(self, boot: Boot) -> None:
        self.limits = boot.limits
        self.hints = boot.hints
        self.now_ms = boot.now
        self.memory = ()

    def get_effects_lock(self, schedule_id: str) -> LockRequest:
        """Return the lock of `schedule_id`, which the host implements without a port call."""
        return LockRequest(schedule_id)
