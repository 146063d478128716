"""The ports of the continuation procedures, and the loop that runs their tick."""

import asyncio
import os
from dataclasses import replace
from typing import Any, cast

from onceward.continuation.decisions.document import Issue
from onceward.continuation.decisions.recovery import get_forced_ending
from onceward.continuation.decisions.settings import SchedulerSettings
from onceward.continuation.procedures.commands import handle_command
from onceward.continuation.procedures.storage import get_issue_key
from onceward.continuation.procedures.tick import run_tick
from onceward.ports import PortError
from onceward_service.clock import WallClock
from onceward_service.continuation.records import (
    IssueCompletion,
    get_completion_key,
    read_issue_launch,
)
from onceward_service.runtimes.run_directory import RunDirectory
from onceward_service.runtimes.run_records import CommandRun, RunEnd
from onceward_service.runtimes.runs import RunManager
from onceward_service.stores.batching import BatchingStore
from onceward_spec.continuation.calls import StartRun
from onceward_spec.continuation.commands import Cancel, Claim, Finish, RunError, Yielded


class CommandRunner:
    """Implements the continuation `Runner` port with local commands."""

    def __init__(self, store: BatchingStore, runs: RunManager, clock: WallClock) -> None:
        self._store, self._runs, self._clock = store, runs, clock

    async def start(self, run: StartRun) -> None:
        """Admit `run`, unless it was started or stopped before."""
        launch = await read_issue_launch(self._store, run.issue, run.agent_id)
        issue = await self._store.get(get_issue_key(run.issue), Issue)
        if launch is None or issue is None:
            raise PortError(f"there is no agent {run.agent_id} for issue {run.issue}")
        await self._runs.admit_run(
            CommandRun(
                run.run,
                "issue",
                run.issue,
                launch,
                stdin_text=run.prompt,
                ancestors=issue.ancestors,
            )
        )

    async def stop(self, run: str) -> None:
        """Return once the run with the ID `run` has no process and can never get one."""
        if await self._is_timeout_premature(run):
            raise PortError(f"run {run} spent part of its time in the queue")
        end = RunEnd("interrupted", "never started")
        await self._runs.stop_run(run, CommandRun(run, "issue", "", stop_requested=True, end=end))
        if not await self._runs.wait_for_end(run):
            raise PortError(f"run {run} has been told to stop, and has not yet")

    async def alive(self, runs: tuple[str, ...]) -> list[bool | None]:
        """Return whether each of `runs` is unfinished, with None for one on another machine."""
        records = await asyncio.gather(*map(self._runs.read_record, runs))
        return [self._runs.track_run(record) if record else False for record in records]

    async def _is_timeout_premature(self, run_id: str) -> bool:
        """Return whether `run_id` is being stopped only because it waited in the queue.

        The procedures time a run from its claim, which precedes that wait. So their decision is
        repeated with the real start time. If the stop is refused, the next tick tries again.
        """
        run = await self._runs.read_record(run_id)
        if run is None or run.stop_requested or not self._runs.track_run(run):
            return False
        issue = await self._store.get(get_issue_key(run.subject), Issue)
        if issue is None or issue.run is None or issue.run.id != run_id:
            return False
        now_ms = self._clock()
        started_at = self._runs.get_directory(run_id).read_start_time_ms() or now_ms
        return get_forced_ending(replace(issue.run, started_at=started_at), True, now_ms) is None


class ContinuationHost:
    """Implements `SchedulerPorts`."""

    def __init__(
        self, store: BatchingStore, runs: RunManager, settings: SchedulerSettings, clock: WallClock
    ) -> None:
        self.store, self.settings, self._clock = store, settings, clock
        self.runs, self.runner = runs, CommandRunner(store, runs, clock)

    @property
    def now_ms(self) -> int:
        """The wall clock, in Unix milliseconds."""
        return self._clock()

    async def run_ticks(self) -> None:
        """Run the scheduler's tick at its interval. Return at once if the scheduler is disabled."""
        while (sleep_ms := await run_tick(self)) is not None:
            await asyncio.sleep(sleep_ms / 1000)

    async def cancel_terminated_runs(self, runs: list[CommandRun]) -> None:
        """Record that a person cancelled the issue runs in `runs`, so that no tick retries them."""
        cancellations = (Cancel(run.subject, run.id) for run in runs if run.kind == "issue")
        await asyncio.gather(*(handle_command(self, command) for command in cancellations))

    async def record_result(self, run: CommandRun, end: RunEnd, directory: RunDirectory) -> None:
        """Pass the result of `run`, given its `end` and the reports in `directory`, to the arbiter.

        A run that was cut or interrupted has no result, and is left for a tick to reap.
        """
        if end.outcome in ("cut", "interrupted"):
            return
        error: RunError | None = None
        if end.outcome == "failed":
            error = "transient" if end.exit.code == os.EX_TEMPFAIL else "fatal"
        report = None if error else read_run_report(run, directory)
        if isinstance(report, Claim):
            await self.store.put(get_completion_key(run.subject), IssueCompletion(report.summary))
        reply = await handle_command(self, Finish(run.subject, run.id, report, error))
        if reply.outcome == "unknown":
            raise PortError(reply.detail or f"the result of run {run.id} was not recorded")


def read_run_report(run: CommandRun, directory: RunDirectory) -> Claim | Yielded | None:
    """Return the latest report that the successful `run` left in `directory`, if it is valid.

    Under `--report-on-exit`, a run that made no report claims completion with its last line.
    """
    if directory.read_report_rejection() is not None:
        return None
    reports: list[Claim | Yielded] = directory.read_spooled_reports(cast("Any", Claim | Yielded))
    if reports:
        return reports[-1]
    if run.launch and run.launch.report_on_exit:
        return Claim(directory.read_last_output_line() or "exit status 0")
    return None
