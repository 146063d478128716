"""The session backend for local commands. A session is one run, active until it has no process."""

from collections.abc import Sequence

from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.runtimes.run_records import CommandRun
from onceward_service.runtimes.runs import RunManager
from onceward_spec.recurring.calls import ListKind, PassageClaim, SessionStatus


class LocalBackend:
    """Implements `SessionBackend` with `runs`."""

    def __init__(self, runs: RunManager) -> None:
        self._runs = runs

    async def create_session(self, session: str, claim: PassageClaim, launch: LaunchConfig) -> None:
        """Do nothing: a command cannot start before it has its input."""

    async def send_prompt(
        self, session: str, claim: PassageClaim, launch: LaunchConfig, message_id: str, text: str
    ) -> None:
        """Admit the run of `session`, with `text` on its stdin."""
        run = CommandRun(session, "schedule", claim.schedule, launch, message_id, text)
        await self._runs.admit_run(run)

    async def terminate_sessions(self, sessions: Sequence[str]) -> None:
        """Terminate the run of each of `sessions` that has one."""
        for session in sessions:
            await self._runs.stop_run(session)

    async def read_status(self, session: str) -> SessionStatus | None:
        """Return the status of `session`, or None if it is running on another machine."""
        run = await self._runs.read_record(session)
        if run is None:
            return SessionStatus()
        if run.end is None:
            return SessionStatus(active=True) if self._runs.track_run(run) else None
        if run.end.outcome == "cut":
            return SessionStatus(cut=True)
        return SessionStatus(endings=(run.end.outcome,))

    async def read_list(self, kind: ListKind, session: str) -> Sequence[str]:
        """Return the start message for `messages`. A command has no children or queues."""
        run = await self._runs.read_record(session) if kind == "messages" else None
        return (run.message_id,) if run else ()
