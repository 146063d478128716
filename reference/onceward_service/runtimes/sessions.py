"""The runtime port. It records each session of a passage, and routes calls to its backend."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, Protocol

from msgspec.structs import replace

from onceward.clock import due_on
from onceward.ports import PortError
from onceward.recurring.decisions.document import Schedule
from onceward.recurring.procedures.storage import get_schedule_key
from onceward_service.clock import WallClock
from onceward_service.gateway.messages import WatchNotice
from onceward_service.runtimes.launch import LaunchConfig, get_launch_key
from onceward_service.runtimes.local import LocalBackend
from onceward_service.runtimes.retained_files import RetainedFiles
from onceward_service.runtimes.runs import RunManager
from onceward_service.runtimes.watches import (
    WatchBaseline,
    WatchBatch,
    read_baseline,
    read_watched_file,
)
from onceward_service.stores.batching import BatchingStore
from onceward_spec.protocol.wire import Message
from onceward_spec.recurring.calls import (
    CreateSession,
    ListKind,
    PassageClaim,
    SessionStatus,
    WatchedMessage,
)
from onceward_spec.recurring.lockstep import Limits

MAX_NOTICES_PER_WATCH = 5


class SessionRecord(Message, frozen=True, omit_defaults=False):
    """What the service stores about a session that it created for a passage."""

    claim: PassageClaim
    launch: LaunchConfig
    created_at: int
    due_at: int | None  # Stored because an edit may later change the schedule's clock.
    watch_notices: tuple[WatchNotice, ...] = ()
    timed_out: bool = False  # Whether the time limit ended this passage on OpenCode.
    format: Literal[1] = 1


class SessionBackend(Protocol):
    """What runs sessions. A read returns None if the answer is unknown."""

    async def create_session(self, session: str, claim: PassageClaim, launch: LaunchConfig) -> None:
        """Create `session` unless it exists."""

    async def send_prompt(
        self, session: str, claim: PassageClaim, launch: LaunchConfig, message_id: str, text: str
    ) -> None:
        """Admit `text` to `session`. The first admission of `message_id` wins."""

    async def terminate_sessions(self, sessions: Sequence[str]) -> object:
        """End the current turns of `sessions`, and all the work that they started."""

    async def read_status(self, session: str) -> SessionStatus | None:
        """Return whether `session` is active, and how its turns ended."""

    async def read_list(self, kind: ListKind, session: str) -> Sequence[str] | None:
        """Return the IDs in the list `kind` of `session`."""


class ConversationBackend(SessionBackend, Protocol):
    """A backend that also has sessions of its own, which a schedule can watch."""

    async def read_conversation(
        self, session: str, cursor: str | None
    ) -> list[WatchedMessage] | None:
        """Return the messages of `session` after `cursor`, or None if it is deleted."""


def get_session_key(session: str) -> str:
    """Return the store key of the `SessionRecord` of `session`."""
    return f"session/{session}"


class SessionRouter:
    """Implements the recurring `SessionRuntime` over local commands and an optional `server`."""

    def __init__(
        self,
        store: BatchingStore,
        clock: WallClock,
        runs: RunManager,
        server: ConversationBackend | None,
    ) -> None:
        self._store, self._clock, self._runs, self._server = store, clock, runs, server
        self._local = LocalBackend(runs)
        self.retained_files = RetainedFiles()

    async def create(self, request: CreateSession) -> None:
        """Record the session of `request`, and create it in its backend. The first call wins."""
        launch = await self._store.get(get_launch_key(request.profile), LaunchConfig)
        schedule = await self._store.get(get_schedule_key(request.claim.schedule), Schedule)
        if launch is None or schedule is None:
            raise PortError(f"the store has no profile {request.profile}")
        await self._delete_expired_sessions(schedule)
        day = schedule.pending.passage.day if schedule.pending else None
        due_at = None if day is None else due_on(schedule.plan.clock, day)
        notices = await self._collect_watch_notices(schedule, request.session)
        new_record = SessionRecord(request.claim, launch, self._clock(), due_at, notices)
        key = get_session_key(request.session)
        record = await self._store.transact(key, SessionRecord, lambda old: old or new_record)
        backend = self._select_backend(record.launch)
        await backend.create_session(request.session, record.claim, record.launch)

    async def prompt(self, session: str, message: str, text: str) -> None:
        """Admit `text` to `session` under the message ID `message`."""
        record, backend = await self._find_session(session)
        if record is None:
            raise PortError(f"there is no session {session}")
        await backend.send_prompt(session, record.claim, record.launch, message, text)

    async def interrupt(self, session: str) -> None:
        """End the work of the coordinator `session` and of its actors."""
        _, backend = await self._find_session(session)
        suffixes = await self._store.list_key_suffixes(get_session_key(f"{session}."))
        await backend.terminate_sessions([session, *(f"{session}.{each}" for each in suffixes)])

    async def read_statuses(self, sessions: tuple[str, ...]) -> list[SessionStatus | None]:
        """Return the status of each of `sessions`, with the claim that it was created for."""
        statuses = []
        for session in sessions:
            record, backend = await self._find_session(session)
            status = await backend.read_status(session)
            statuses.append(replace(status, claim=record.claim) if status and record else status)
        return statuses

    async def read_lists(
        self, kind: ListKind, sessions: tuple[str, ...]
    ) -> list[Sequence[str] | None]:
        """Return the list `kind` of each of `sessions`."""
        lists = []
        for session in sessions:
            _, backend = await self._find_session(session)
            lists.append(await backend.read_list(kind, session))
        return lists

    async def read_conversation(
        self, conversation: str, after: str | None
    ) -> list[WatchedMessage] | None:
        """Return the messages of `conversation` that follow `after`, or None if it is gone."""
        unread = await self._read_watch(conversation, after)
        return None if unread is None else unread.messages

    async def record_watch_baselines(self, watches: Sequence[str], overwrite: bool) -> None:
        """Store a `WatchBaseline` for each file in `watches`. `overwrite` replaces any."""
        for watch in filter(_is_file_watch, watches):
            with suppress(OSError, ValueError, PortError):
                self.retained_files.retain_file(Path(watch))
                key = _get_baseline_key(watch)
                if overwrite or await self._store.get(key, WatchBaseline) is None:
                    await self._store.put(key, await asyncio.to_thread(read_baseline, Path(watch)))

    async def retain_watched_files(self) -> None:
        """Retain the files that the stored schedules watch, and release any others."""
        paths: set[Path] = set()
        for schedule_id in await self._store.list_key_suffixes(get_schedule_key("")):
            with suppress(PortError, ValueError):  # `status` reports a damaged document.
                schedule = await self._store.get(get_schedule_key(schedule_id), Schedule)
                watches = schedule.plan.watches if schedule and schedule.state != "stopped" else ()
                for path in map(Path, filter(_is_file_watch, watches)):
                    self.retained_files.retain_file(path)
                    paths.add(path)
        self.retained_files.release_other_paths(paths)

    async def _read_watch(self, watch: str, cursor: str | None) -> WatchBatch | None:
        if _is_file_watch(watch):
            baseline = await self._store.get(_get_baseline_key(watch), WatchBaseline)
            earlier_files = self.retained_files.retain_file(Path(watch))
            return await asyncio.to_thread(
                lambda: read_watched_file(
                    Path(watch), cursor, baseline, [file.path for file in earlier_files]
                )
            )
        if (messages := await self._require_server().read_conversation(watch, cursor)) is None:
            return None
        unread = WatchBatch()
        for message in messages:
            unread.add_message(message, f"the message {message.id} of {watch}")
        return unread

    async def _collect_watch_notices(
        self, schedule: Schedule, session: str
    ) -> tuple[WatchNotice, ...]:
        """Return what the input of the coordinator `session` lacks.

        The port that builds the input does not say which schedule is reading, so the watches are
        read again here, up to the cursors that were frozen with the input.
        """
        pending = schedule.pending
        if pending is None or pending.input is None or pending.passage.session != session:
            return ()
        start_cursors = {cursor.conversation: cursor.message for cursor in schedule.cursors}
        end_cursors = {cursor.conversation: cursor.message for cursor in pending.input.cursors}
        notices: list[WatchNotice] = []
        for watch in schedule.plan.watches:
            with suppress(PortError):
                if unread := await self._read_watch(watch, start_cursors.get(watch)):
                    notices += _list_notices(watch, unread, end_cursors.get(watch))
        return tuple(notices)

    async def _find_session(self, session: str) -> tuple[SessionRecord | None, SessionBackend]:
        record = await self._store.get(get_session_key(session), SessionRecord)
        if record is not None:
            return record, self._select_backend(record.launch)
        # A passage's session has a dot in its ID, and one that the server created has none.
        return None, self._local if "." in session else self._require_server()

    def _select_backend(self, launch: LaunchConfig) -> SessionBackend:
        return self._local if launch.command else self._require_server()

    def _require_server(self) -> ConversationBackend:
        if self._server is None:
            raise PortError("this needs OpenCode, and the service was started without --opencode")
        return self._server

    async def _delete_expired_sessions(self, schedule: Schedule) -> None:
        """Delete the sessions, journals and output of passages that have left the history."""
        if schedule.pending is None or len(schedule.history) < Limits().history:
            return
        passages = [*(entry.passage for entry in schedule.history), schedule.pending.passage]
        # An actor's session ID is its coordinator's, a dot and a suffix.
        retained_prefixes = tuple(f"{passage.session}." for passage in passages)
        prefix = f"ses_{schedule.id}."
        for suffix in await self._store.list_key_suffixes(get_session_key(prefix)):
            session = prefix + suffix
            if not f"{session}.".startswith(retained_prefixes):
                await self._runs.delete_run(session)
                await self._store.delete(f"journal/{session.removeprefix('ses_')}")
                await self._store.delete(get_session_key(session))


def _is_file_watch(watch: str) -> bool:
    return watch.startswith("/")


def _get_baseline_key(watch: str) -> str:
    return f"watch/{sha256(watch.encode()).hexdigest()}"


def _list_notices(watch: str, unread: WatchBatch, end_cursor: str | None) -> list[WatchNotice]:
    """Return the notices for an input that has the messages of `unread` up to `end_cursor`."""
    message_ids = [message.id for message in unread.messages]
    delivered_count = message_ids.index(end_cursor) + 1 if end_cursor in message_ids else 0
    notices = list(filter(None, map(unread.notice_by_message.get, message_ids[:delivered_count])))
    if (omitted_count := len(notices) - MAX_NOTICES_PER_WATCH) > 0:
        summary = f"{omitted_count:,} more messages of {watch} were not delivered intact"
        notices[MAX_NOTICES_PER_WATCH:] = [WatchNotice("undelivered", summary)]
    if unread.gap_notice:
        notices.append(unread.gap_notice)
    if delivered_count < len(message_ids):
        notices.append(WatchNotice("watch", f"{watch} has more messages, for a later passage"))
    return notices
