"""The service on the `scheduler` profile: onceward check -- python scheduler_adapter.py

Its store, Jobs, gateway and admissions are the real ones. The harness's job has to run inside this
process, so a thread replaces the supervisor.
"""

import asyncio
import sys
import threading
from contextlib import AsyncExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "scheduler"))
import harness

from onceward_service.gateway.client import ServiceClient
from onceward_service.gateway.control_sender import ControlSender
from onceward_service.gateway.messages import IdBody, ScheduleView
from onceward_service.project import ProjectDirectory
from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.runtimes.run_records import RunExit
from onceward_service.runtimes.runs import RunManager
from onceward_service.runtimes.sessions import SessionRecord, get_session_key
from onceward_service.service import ServiceOptions, run_service
from onceward_spec.gateway.messages import CreateBody
from onceward_spec.recurring.commands import ClockSetting, CreateCommand, RoleProfile

LAUNCH = LaunchConfig("/", ("harness",), report_on_exit=True)


async def execute_in_thread(manager, run, directory, stop_event):
    if directory.path.exists():  # A crash cut the run, and the service will archive it as cut.
        await asyncio.to_thread(harness._send_run_request, "run.end", {"run": run.id})
        return RunExit()
    directory.path.mkdir(parents=True)
    session = await adapter.service.store.get(get_session_key(run.id), SessionRecord)
    await asyncio.to_thread(harness.run, run.id, session.due_at)
    return RunExit(code=0)


class ServiceAdapter:
    now_ms = 0

    def __init__(self):
        self.loop, self.stack = asyncio.new_event_loop(), AsyncExitStack()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def open(self, directory, time, zone, is_first):
        project = ProjectDirectory(Path(directory, "project"))
        self._run_until_idle(self._start_service(project, ClockSetting(time, zone), is_first))

    def tick(self):
        self._run_until_idle(asyncio.sleep(0))

    def pause(self):
        self._run_until_idle(self._send_control("pause", "paused"))

    def resume(self):
        self._run_until_idle(self._send_control("resume", "running"))

    def _run_until_idle(self, coroutine):
        for step in (coroutine, self._wake_until_idle()):
            asyncio.run_coroutine_threadsafe(step, self.loop).result()

    async def _start_service(self, project, clock, is_first):
        options = ServiceOptions(project, clock=lambda: self.now_ms)
        self.service = await self.stack.enter_async_context(run_service(options, print))
        self.client = ServiceClient.from_environment(project)
        if is_first:
            profiles = (RoleProfile("coordinator", await self.client.call("/launch", LAUNCH, str)),)
            command = CreateCommand(
                "daily", "req", "Daily", "Work", clock, (), profiles, "native", "custom"
            )
            await self.client.call("/create", CreateBody(project.name, command), type(None))
            await self._send_control("resume", "running")

    async def _send_control(self, action, target_state):
        view = await self.client.call("/schedule", IdBody("daily"), ScheduleView)
        if view.snapshot.state != target_state:
            await ControlSender(self.client, "daily", action).send()

    async def _wake_until_idle(self):
        """Wake the Job, as the service does after a clock jump, until no further run ends."""
        jobs, runs = self.service.recurring.jobs, self.service.runs
        ended_runs = [None]
        runs.on_run_ended = ended_runs.append
        while ended_runs:
            ended_runs.clear()
            jobs.wake_all()
            await jobs.wake_tasks.join()
            while len(runs._monitored) > harness.held():
                await asyncio.sleep(0.001)


RunManager._execute_run = execute_in_thread
adapter = ServiceAdapter()
harness.serve("onceward serve", adapter, lambda now: setattr(adapter, "now_ms", now), ["pause"])
