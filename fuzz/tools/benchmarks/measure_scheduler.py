"""Measures onceward's service, APScheduler or DBOS, and prints the figures as a line of JSON.

Usage: measure_scheduler.py MEASUREMENT DIRECTORY SCHEDULE_COUNT, where MEASUREMENT is a key of
`MEASUREMENTS`. `test_service_speed.py` starts a new process for each measurement.

All three schedulers use SQLite with WAL and `synchronous=FULL`, and jobs that do nothing. Set-up is
not timed. Imports are lazy, so a process has only the measured scheduler in memory.
"""

import asyncio
import json
import logging
import os
import sqlite3
import sys
import threading
import time
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil
lazy import sqlalchemy
lazy from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
lazy from apscheduler.schedulers.background import BackgroundScheduler
lazy from dbos import DBOS

lazy from onceward.recurring.decisions.document import Schedule
lazy from onceward.recurring.procedures.commands import handle_command
lazy from onceward_service.project import ProjectDirectory
lazy from onceward_service.recurring.host import RecurringServiceHost
lazy from onceward_service.service import ServiceOptions, raise_gc_threshold, run_service
lazy from onceward_service.stores.batching import BatchingStore
lazy from onceward_service.stores.sqlite import SqliteDatabase
lazy from onceward_spec.recurring import commands
lazy from onceward_spec.recurring.calls import SessionStatus

MEASUREMENT_NAME, DIRECTORY, SCHEDULE_COUNT = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
DAY_MS = 86_400_000
IDLE_DURATION_S = 5
fired_jobs = threading.Semaphore(0)


class NoOpRuntime:
    """A runtime whose every session has succeeded as soon as it is prompted."""

    async def create(self, *_):
        """Accept a new session or a prompt, and do nothing."""

    prompt = create

    async def read_statuses(self, sessions):
        """Report each of `sessions` as idle, after one successful turn."""
        return [SessionStatus(endings=("succeeded",))] * len(sessions)

    async def read_lists(self, kind, sessions):
        """Report the list `kind` as empty for each of `sessions`."""
        return [()] * len(sessions)


def make_sqlalchemy_durable():
    """Give every SQLite connection of SQLAlchemy the durability settings of onceward's store."""

    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
    def configure_connection(connection, record):
        if isinstance(connection, sqlite3.Connection):
            connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")


def measure_idle_usage():
    """Return this process's share of a core over `IDLE_DURATION_S`, and its resident memory."""
    cpu_before_s = time.process_time()
    time.sleep(IDLE_DURATION_S)
    cpu_fraction = (time.process_time() - cpu_before_s) / IDLE_DURATION_S
    return {"cpu_fraction": cpu_fraction, "megabytes": psutil.Process().memory_info().rss / 1e6}


def record_firing():
    """Count one run. This is the body of each APScheduler job."""
    fired_jobs.release()


def measure_apscheduler():
    """Return the seconds that APScheduler takes to fire `SCHEDULE_COUNT` jobs that are all due."""
    make_sqlalchemy_durable()
    store = SQLAlchemyJobStore(f"sqlite:///{DIRECTORY}/jobs.sqlite")
    scheduler = BackgroundScheduler(jobstores={"default": store}, timezone="UTC")
    scheduler.start(paused=True)
    now = datetime.now(UTC)
    for _ in range(SCHEDULE_COUNT):
        scheduler.add_job(record_firing, "cron", hour=7, next_run_time=now, misfire_grace_time=None)
    started_at = time.perf_counter()
    scheduler.resume()
    for _ in range(SCHEDULE_COUNT):
        fired_jobs.acquire()
    return {"fired_s": time.perf_counter() - started_at}


def launch_dbos():
    """Launch DBOS, and return a workflow that does nothing."""
    make_sqlalchemy_durable()

    @DBOS.workflow()
    def run_daily(scheduled_at, context):
        pass

    DBOS(config={"name": "daily", "system_database_url": f"sqlite:///{DIRECTORY}/dbos.sqlite"})
    DBOS.launch()
    return run_daily


def measure_dbos():
    """Return the seconds that DBOS takes to complete `SCHEDULE_COUNT` workflows.

    The workflow is called directly, which spares DBOS the polling of its scheduler and queue.
    """
    workflow = launch_dbos()
    started_at = time.perf_counter()
    for _ in range(SCHEDULE_COUNT):
        workflow(None, None)
    return {"completed_s": time.perf_counter() - started_at}


def measure_idle_dbos():
    """Return the idle usage of DBOS with `SCHEDULE_COUNT` schedules that are due in 12 hours."""
    hour = (datetime.now(UTC).hour + 12) % 24
    settings = {"workflow_fn": launch_dbos(), "schedule": f"0 {hour} * * *", "context": None}
    DBOS.apply_schedules(
        [{"schedule_name": f"s{index}", **settings} for index in range(SCHEDULE_COUNT)]
    )
    time.sleep(40)  # DBOS looks for new schedules every 30 seconds.
    return measure_idle_usage()


async def create_running_schedules(host):
    """Create and play `SCHEDULE_COUNT` schedules on `host`, each due in about 12 hours."""
    clock = commands.ClockSetting(f"{(host.now_ms // 3_600_000 + 12) % 24:02}:00", "UTC")
    settings = (), (commands.RoleProfile("coordinator", "none"),), "native", "custom"

    async def create_and_play(index):
        name = f"s{index:05}"
        await handle_command(
            host, commands.CreateCommand(name, "create", "Daily", "Work", clock, *settings)
        )
        reply = await handle_command(host, commands.ControlCommand(name, "play", 0, "play"))
        assert reply.outcome == "completed"

    for start in range(0, SCHEDULE_COUNT, 100):
        await asyncio.gather(*map(create_and_play, range(start, min(start + 100, SCHEDULE_COUNT))))
    await host.jobs.wake_tasks.join()


async def measure_onceward(history_length):
    """Time a day on which every schedule is due, after `history_length` earlier days.

    Return the seconds until every passage is pending, and until every one is archived.
    """

    class TimedDatabase(SqliteDatabase):
        def write(self, rows):
            super().write(rows)
            commits.append((time.perf_counter(), list(rows)))

    raise_gc_threshold()
    commits, now_ms = [], 1_900_000_000_000
    store = BatchingStore(TimedDatabase(DIRECTORY / "store.sqlite"))
    await store.try_acquire()
    host = RecurringServiceHost("bench", store, NoOpRuntime(), lambda: now_ms)
    await create_running_schedules(host)
    for _ in range(history_length + 1):
        now_ms += DAY_MS
        commits.clear()
        started_at = time.perf_counter()
        for _ in range(2):  # At the due time, and after the hint that the turn has ended.
            host.jobs.wake_all()
            await host.jobs.wake_tasks.join()
        archived_s = time.perf_counter() - started_at
    # A schedule's first write of the day is its pending record.
    first_write_times = {key: time_s for time_s, keys in reversed(commits) for key in keys}
    schedules = await store.scan("schedule/", Schedule)
    assert len(schedules) == SCHEDULE_COUNT
    for schedule in schedules:
        assert not schedule.pending and len(schedule.history) == min(history_length + 1, 30)
    pending_at = max(first_write_times[f"overlay/schedule/{schedule.id}"] for schedule in schedules)
    return {"pending_s": pending_at - started_at, "archived_s": archived_s}


async def measure_idle_onceward():
    """Return the idle usage of the whole service, with `SCHEDULE_COUNT` running schedules."""
    import_module("onceward_service.cli.serve")  # `onceward serve` has this in memory too.
    raise_gc_threshold()
    async with run_service(
        ServiceOptions(ProjectDirectory(DIRECTORY / "project")), print
    ) as service:
        await create_running_schedules(service.recurring)
        return await asyncio.to_thread(measure_idle_usage)


MEASUREMENTS = {
    "apscheduler": measure_apscheduler,
    "dbos": measure_dbos,
    "dbos-idle": measure_idle_dbos,
    "onceward-empty-history": partial(measure_onceward, 0),
    "onceward-full-history": partial(measure_onceward, 30),
    "onceward-idle": measure_idle_onceward,
}
os.environ["ONCEWARD_CONTRACTS"] = "0"  # As in `onceward serve`.
logging.disable(logging.WARNING)
result = MEASUREMENTS[MEASUREMENT_NAME]()
print(json.dumps(asyncio.run(result) if asyncio.iscoroutine(result) else result), flush=True)
os._exit(0)  # The libraries' threads would delay a normal exit.
