"""Jobs on asyncio. A sleeping Job has a timer and no task, so ten thousand take little memory."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from onceward.recurring.decisions.timing import JobState, Sleep, get_sleep_ms_after_hint
from onceward_service.tasks import BackgroundTasks
from onceward_spec.recurring.calls import JobRole

WakeProcedure = Callable[[str, JobRole, JobState], Awaitable[Sleep | None]]


@dataclass(slots=True, eq=False)
class _AsyncioJob:
    schedule_id: str
    role: JobRole
    state: JobState
    timer: asyncio.TimerHandle | None = None  # None during a wake.
    # What has happened since the latest wake began.
    received_hint: bool = False
    clock_jumped: bool = False


class AsyncioJobRegistry:
    """Implements `JobRegistry`. Each wake of a Job is one call of `run_wake`."""

    def __init__(self, run_wake: WakeProcedure) -> None:
        self.wake_tasks = BackgroundTasks()
        self._run_wake = run_wake
        self._jobs: dict[str, _AsyncioJob] = {}

    async def start(self, schedule: str, role: JobRole) -> None:
        """Replace the Job of `schedule`, if any, with one in `role` that wakes at once."""
        self._remove_job(schedule)
        self._jobs[schedule] = job = _AsyncioJob(schedule, role, JobState())
        self._start_wake(job)

    async def cancel(self, schedule: str) -> None:
        """Remove the Job of `schedule`. A wake in flight continues, guarded by the document."""
        self._remove_job(schedule)

    async def read(self, schedule: str) -> JobRole | None:
        """Return the role of the Job of `schedule`, or None if it has none."""
        job = self._jobs.get(schedule)
        return job.role if job else None

    def deliver_hint(self, schedule_id: str | None = None) -> None:
        """Tell the Job of `schedule_id`, or with None every Job, that a turn has ended."""
        for job in self._jobs.values() if schedule_id is None else [self._jobs.get(schedule_id)]:
            if job is None:
                continue
            job.received_hint = True
            if job.timer:
                # The timer only moves earlier, so a stream of hints cannot starve the Job.
                remaining_ms = int((job.timer.when() - asyncio.get_running_loop().time()) * 1000)
                if (sleep_ms := get_sleep_ms_after_hint(job.state, remaining_ms)) < remaining_ms:
                    self._set_timer(job, sleep_ms)

    def wake_all(self) -> None:
        """Wake every Job, because the wall clock has jumped since their sleeps were computed."""
        for job in self._jobs.values():
            if job.timer:
                self._start_wake(job)
            else:
                job.clock_jumped = True

    async def close(self) -> None:
        """Remove every Job, and cancel the wakes in flight."""
        for schedule_id in list(self._jobs):
            self._remove_job(schedule_id)
        await self.wake_tasks.close()

    def _remove_job(self, schedule_id: str) -> None:
        if (job := self._jobs.pop(schedule_id, None)) and job.timer:
            job.timer.cancel()

    def _start_wake(self, job: _AsyncioJob) -> None:
        if job.timer:
            job.timer.cancel()
        job.timer, job.received_hint, job.clock_jumped = None, False, False
        self.wake_tasks.spawn(self._wake_job(job))

    async def _wake_job(self, job: _AsyncioJob) -> None:
        sleep = None
        try:
            sleep = await self._run_wake(job.schedule_id, job.role, job.state)
        finally:  # An unexpected exception removes the Job, so its schedule shows as Interrupted.
            if self._jobs.get(job.schedule_id) is job:
                self._schedule_next_wake(job, sleep)

    def _schedule_next_wake(self, job: _AsyncioJob, sleep: Sleep | None) -> None:
        if sleep is None:
            self._remove_job(job.schedule_id)
            return
        job.state = sleep.job_state
        if job.clock_jumped:
            self._start_wake(job)
        elif job.received_hint:
            self._set_timer(job, get_sleep_ms_after_hint(job.state, sleep.duration_ms))
        else:
            self._set_timer(job, sleep.duration_ms)

    def _set_timer(self, job: _AsyncioJob, sleep_ms: int) -> None:
        if job.timer:
            job.timer.cancel()
        job.timer = asyncio.get_running_loop().call_later(sleep_ms / 1000, self._start_wake, job)
