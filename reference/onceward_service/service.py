"""The service: both schedulers and their gateway, for as long as this process owns the project.

`run_service` takes the project's locks, opens the store, and starts the background loops and the
socket. The reference's procedures run on three hosts, which implement their ports:
`RecurringServiceHost`, `ContinuationHost` and `GatewayHost`. The first two start agents through one
`RunManager`. Commands and the page reach the service only through its socket.
"""

import asyncio
import fcntl
import gc
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO

from onceward.continuation.decisions.settings import SchedulerSettings, parse_settings
from onceward.ports import PortError
from onceward_service.clock import WallClock, detect_clock_jumps, get_wall_time_ms
from onceward_service.continuation import views as issue_views
from onceward_service.continuation.host import ContinuationHost
from onceward_service.continuation.migration import migrate_issues
from onceward_service.errors import ServiceError
from onceward_service.gateway.access import AccessRegistry
from onceward_service.gateway.host import GatewayHost
from onceward_service.gateway.messages import HealthReport, Overview, Problem
from onceward_service.gateway.routes import handle_socket_request
from onceward_service.gateway.socket import listen_on_socket
from onceward_service.project import ProjectDirectory, write_private_file
from onceward_service.recurring import problems as schedule_problems
from onceward_service.recurring import views as schedule_views
from onceward_service.recurring.host import RecurringServiceHost
from onceward_service.retention import DEFAULT_MAX_OUTPUT_BYTES, RetentionEnforcer
from onceward_service.runtimes.runs import RunManager
from onceward_service.runtimes.sessions import SessionRouter
from onceward_service.stores.batching import BatchingStore
from onceward_service.stores.database import Database
from onceward_service.stores.sqlite import SqliteDatabase
from onceward_service.tasks import BackgroundTasks, logger
lazy from onceward_service.runtimes.opencode import OpenCodeClient, parse_opencode_url
lazy from onceward_service.stores.postgres import PostgresDatabase

STANDBY_POLL_INTERVAL_S = 0.5


@dataclass(frozen=True)
class ServiceOptions:
    """The options of `onceward serve`. Without `store_url`, the store is SQLite."""

    project: ProjectDirectory
    store_url: str | None = None
    opencode_url: str | None = None
    max_concurrent_runs: int = 4
    max_output_bytes: int = DEFAULT_MAX_OUTPUT_BYTES
    clock: WallClock = get_wall_time_ms


class Service:
    """The parts of a running service, connected to each other."""

    runs: RunManager
    sessions: SessionRouter
    recurring: RecurringServiceHost
    continuation: ContinuationHost

    def __init__(self, options: ServiceOptions, store: BatchingStore) -> None:
        project, clock = options.project, options.clock
        password = os.environ.get("OPENCODE_SERVER_PASSWORD", "")
        self.store = store
        self.tool_token = project.load_secret("tool-token")
        secrets = (project.load_secret("token"), self.tool_token, password, options.store_url or "")
        opencode = OpenCodeClient(options.opencode_url, project) if options.opencode_url else None
        self.runs = RunManager(project, store, clock, options.max_concurrent_runs)
        self.sessions = SessionRouter(store, clock, self.runs, opencode)
        self.recurring = RecurringServiceHost(project.name, store, self.sessions, clock, opencode)
        self.continuation = ContinuationHost(store, self.runs, _read_settings(secrets), clock)
        self.access = AccessRegistry(project, clock)
        self.gateway = GatewayHost(self.recurring, self.access)
        self.runs.result_handlers = {
            "schedule": self.recurring.record_reports,
            "issue": self.continuation.record_result,
        }
        self.runs.on_run_ended = lambda run: self.recurring.jobs.deliver_hint(run.subject)

    async def read_overview(self) -> Overview:
        """Return every schedule and issue, and what needs attention among them."""
        schedules = await schedule_views.list_schedules(self.recurring)
        issues = await issue_views.list_issues(self.continuation)
        problems = await schedule_problems.find_problems(self.recurring, self.runs, schedules)
        problems += issue_views.find_problems(self.runs, issues)
        problems += [Problem(run, "stuck", error, "run") for run, error in self.runs.errors.items()]
        if self.store.commit_error:
            problems.append(Problem("store", "down", self.store.commit_error))
        health = HealthReport(
            len(schedules.schedules),
            len(issues.issues),
            [problem for problem in problems if not problem.is_warning],
            [problem for problem in problems if problem.is_warning],
        )
        return Overview(self.recurring.address[0], health, schedules, issues)

    async def read_health(self) -> HealthReport:
        """Return what `onceward status` shows."""
        return (await self.read_overview()).health


@asynccontextmanager
async def run_service(
    options: ServiceOptions, on_lock_lost: Callable[[], object]
) -> AsyncIterator[Service]:
    """Wait until this process owns the project, and run the service until the block ends.

    `on_lock_lost` is called, on any thread, if another service takes over the database's lock.
    """
    if sys.platform != "linux":
        raise ServiceError(
            f"the platform is {sys.platform}; the service needs Linux to track agents' processes"
        )
    database = _create_database(options, on_lock_lost)
    _validate_options(options)
    options.project.create()
    async with AsyncExitStack() as stack:
        lock_file = stack.enter_context((options.project.path / "lock").open("a"))
        await _wait_for_lock(partial(_try_lock_file, lock_file))
        store = BatchingStore(database)
        stack.push_async_callback(store.close)
        await _wait_for_lock(store.try_acquire)
        await _check_store_identity(options.project, store)
        service, loops = Service(options, store), BackgroundTasks()
        jobs, opencode = service.recurring.jobs, service.recurring.opencode
        if opencode:
            stack.push_async_callback(opencode.close)
            loops.spawn(opencode.listen_for_hints(jobs.deliver_hint))
        for component in (service.runs, jobs, loops):
            stack.push_async_callback(component.close)
        await migrate_issues(store, service.runs)
        await service.continuation.cancel_terminated_runs(
            await service.runs.list_unrecorded_stops()
        )
        await service.runs.adopt_surviving_runs()
        await service.sessions.retain_watched_files()
        options.project.allocate_disk_reserve()
        retention = RetentionEnforcer(
            options.project, store, service.runs, options.max_output_bytes
        )
        loops.spawn(retention.run_forever())
        loops.spawn(service.sessions.retained_files.poll_forever())
        loops.spawn(detect_clock_jumps(options.clock, jobs.wake_all))
        loops.spawn(service.continuation.run_ticks())
        handler = partial(handle_socket_request, service)
        await stack.enter_async_context(listen_on_socket(options.project, handler))
        yield service


async def serve_forever(options: ServiceOptions, on_start: Callable[[HealthReport], None]) -> None:
    """Run the service until SIGTERM or SIGINT, calling `on_start` each time it has started.

    A service that loses the database's lock stands by, and restarts when it regains the lock.
    """
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    loop.add_signal_handler(signal.SIGTERM, task.cancel)
    raise_gc_threshold()
    lock_lost = asyncio.Event()
    while True:
        async with run_service(
            options, partial(loop.call_soon_threadsafe, lock_lost.set)
        ) as service:
            on_start(await service.read_health())
            await lock_lost.wait()
        lock_lost.clear()


def raise_gc_threshold() -> None:
    """Collect cycles less often. Documents have none, and the search slows a burst of wakes."""
    gc.set_threshold(100_000)


def _read_settings(secrets: tuple[str, ...]) -> SchedulerSettings:
    try:
        return parse_settings(os.environ, secrets)
    except ValueError as error:
        raise ServiceError(str(error)) from None


def _validate_options(options: ServiceOptions) -> None:
    """Reject an invalid option now, so that a standby does not fail when it takes over."""
    _read_settings(())
    if options.opencode_url:
        parse_opencode_url(options.opencode_url)


async def _check_store_identity(project: ProjectDirectory, store: BatchingStore) -> None:
    """Refuse an empty store for a project that has had one, as after a forgotten `--store`."""
    machine_key = f"machine/{project.load_secret('machine')}"
    marker_path = project.path / "bound"
    if await store.get(machine_key, bool) is None:
        if marker_path.exists():
            raise ServiceError(
                f"this is not the store that {project.path} was served from. Give the same --store"
                " as before, or restore the database. To start again, delete that directory."
            )
        await store.put(machine_key, True)
    if not marker_path.exists():
        write_private_file(marker_path, b"")


async def _wait_for_lock(try_acquire: Callable[[], Awaitable[bool]]) -> None:
    if await try_acquire():
        return
    logger.warning("Another service owns this project. Standing by to take over.")
    logged_error = None
    while True:
        await asyncio.sleep(STANDBY_POLL_INTERVAL_S)
        try:
            if await try_acquire():
                return
        except PortError as error:  # A standby must survive a restart of the database.
            if logged_error != error.code:
                logger.warning("%s. Still standing by.", error.code)
            logged_error = error.code


async def _try_lock_file(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _create_database(options: ServiceOptions, on_lock_lost: Callable[[], object]) -> Database:
    if options.store_url is None:
        return SqliteDatabase(options.project.path / "store.sqlite")
    if not options.store_url.startswith(("postgresql://", "postgres://")):
        # The value is left out, because it may contain a password.
        raise ServiceError(
            "--store must be a URL that begins with postgresql://; omit it for SQLite"
        )
    return PostgresDatabase(options.store_url, options.project.name, on_lock_lost)
