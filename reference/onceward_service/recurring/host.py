"""The ports of the recurring procedures, and of the service's end of the bridge."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from onceward.ports import PortError
from onceward.recurring.decisions.journal import Journal, JournalEntry
from onceward.recurring.decisions.request_status import RetiredRequests
from onceward.recurring.decisions.timing import JobState, Sleep
from onceward.recurring.ports import SessionRuntime
from onceward.recurring.procedures.commands import handle_command
from onceward.recurring.procedures.wake import run_wake
from onceward_service.clock import WallClock
from onceward_service.recurring.jobs import AsyncioJobRegistry
from onceward_service.recurring.time_limit import OpenCodeTimeLimiter
from onceward_service.runtimes.run_directory import RunDirectory
from onceward_service.runtimes.run_records import CommandRun, RunEnd
from onceward_service.stores.batching import BatchingStore
from onceward_spec.gateway.state import Form, Principal, SessionOrigin
from onceward_spec.recurring.calls import JobRole
from onceward_spec.recurring.commands import ReportToolCall
from onceward_spec.recurring.lockstep import Limits
lazy from onceward_service.runtimes.opencode import OpenCodeClient


class RecurringServiceHost:
    """Implements `RecurringPorts` and the gateway's `ServicePorts` for `project_name`."""

    limits = Limits()
    hints = True
    revalidate_principal: Callable[[Principal], Awaitable[bool]]  # Set by `GatewayHost`.

    def __init__(
        self,
        project_name: str,
        store: BatchingStore,
        runtime: SessionRuntime,
        clock: WallClock,
        opencode: OpenCodeClient | None = None,
    ) -> None:
        self.store, self.runtime, self.opencode = store, runtime, opencode
        self.jobs = AsyncioJobRegistry(self._run_wake)
        self._time_limiter = OpenCodeTimeLimiter(self, opencode) if opencode else None
        self.memory: RetiredRequests = ()
        self.address = project_name, project_name  # The project, and its only Location.
        self.secret = secrets.token_bytes(32)  # Both ends of the bridge are in this process.
        self._clock = clock
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def now_ms(self) -> int:
        """The wall clock, in Unix milliseconds."""
        return self._clock()

    def get_effects_lock(self, schedule: str) -> asyncio.Lock:
        """Return the lock that orders this process's effects on `schedule`."""
        return self._locks.setdefault(schedule, asyncio.Lock())

    async def read_form(self, form: str) -> Form | None:
        """Return the OpenCode form with the ID `form`, or None if it does not exist."""
        return await self.opencode.read_form(form) if self.opencode else None

    async def read_origin(self, session: str) -> SessionOrigin | None:
        """Return the subagent call that ran the OpenCode `session`, or None if there is none."""
        return await self.opencode.read_origin(session) if self.opencode else None

    async def record_reports(self, run: CommandRun, end: RunEnd, directory: RunDirectory) -> None:
        """Record the reports that `run` spooled in `directory`, and then any that `end` implies.

        Under `--report-on-exit`, exit status 0 is a final report of completion. It is not if the
        agent's latest report said otherwise or was rejected.
        """
        for report in directory.read_spooled_reports(ReportToolCall):
            if report.session == run.id:
                await self._record_report(report)
        if (
            run.launch is not None
            and run.launch.report_on_exit
            and end.exit.code == 0
            and directory.read_report_rejection() is None
            and await self.read_unresolved_report(run.id) is None
        ):
            summary = directory.read_last_output_line()
            await self._record_report(ReportToolCall(run.id, "exit", "completed", summary, True))

    async def read_unresolved_report(self, session: str) -> JournalEntry | None:
        """Return the latest report of `session`, if it is blocked or failed, and not final."""
        journal = await self.store.get(f"journal/{session.removeprefix('ses_')}", Journal)
        if journal is None or journal.final or not journal.progress:
            return None
        return None if journal.progress[-1].outcome == "completed" else journal.progress[-1]

    async def _run_wake(self, schedule_id: str, role: JobRole, state: JobState) -> Sleep | None:
        sleep = await run_wake(self, schedule_id, role, state)
        if sleep and self._time_limiter:
            return await self._time_limiter.enforce_after_wake(schedule_id, sleep)
        return sleep

    async def _record_report(self, report: ReportToolCall) -> None:
        """Record `report`. A refusal, as of a second final report, is not an error."""
        if (reply := await handle_command(self, report)).outcome == "unknown":
            raise PortError(reply.detail or f"the report of {report.session} was not recorded")
