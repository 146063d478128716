"""A small scheduler that conforms, unless VARIANT names a bug or a policy.

    python sample_scheduler.py VARIANT run|pause|resume    # for --blackbox
    python sample_scheduler.py VARIANT adapter

The variants `outbox` and `sqlite` are conforming designs with a queue.
"""

import fcntl
import json
import os
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

VARIANT, ROLE = sys.argv[1:3]


def expand_field(field, values):
    if field.startswith("*"):
        return values[:: int(field[2:] or 1)]
    bounds = [part.split("-") for part in field.split(",")]
    return [value for each in bounds for value in range(int(each[0]), int(each[-1]) + 1)]


def get_next_due(job, after):
    zone = ZoneInfo(job["zone"])
    ranges = range(60), range(24), range(1, 32), range(1, 13), range(7)
    minutes, hours, days, _, weekdays = map(expand_field, job["cron"].split(), ranges, strict=True)
    day = datetime.fromtimestamp(after, zone).replace(second=0, microsecond=0, fold=0)
    day -= timedelta(days=1)
    while True:
        if day.day in days and day.isoweekday() % 7 in weekdays:
            slots = [day.replace(hour=hour, minute=minute) for hour in hours for minute in minutes]
            if VARIANT == "skips-gaps":
                slots = [s for s in slots if datetime.fromtimestamp(s.timestamp(), zone) == s]
            instants = [slot.timestamp() for slot in slots]
            if VARIANT == "repeats-folds":
                instants += [slot.replace(fold=1).timestamp() for slot in slots]
            if later := [instant for instant in instants if instant > after]:
                return min(later)
        day += timedelta(days=1)


class FileStore:
    """Keeps each table as a JSON file. The jobs and the queue share one, unless that is the bug."""

    def __init__(self, directory):
        self.directory = directory

    def load(self, name="state"):
        if not os.path.exists(f"{self.directory}/{name}.json"):
            return {"jobs": {}, "queue": []}
        with open(f"{self.directory}/{name}.json") as file:
            return json.load(file)

    def save(self, state, name="state"):
        path = f"{self.directory}/{name}.json"
        temporary_path = path if VARIANT == "truncates-state" else f"{path}.{os.getpid()}"
        with open(temporary_path, "w") as file:
            json.dump(state, file)
        if temporary_path != path:
            os.replace(temporary_path, path)


class SqliteStore:
    def __init__(self, directory):
        import sqlite3

        self.database = sqlite3.connect(f"{directory}/state.db", check_same_thread=False)

    def load(self, name="state"):
        self.database.execute("CREATE TABLE IF NOT EXISTS documents (name PRIMARY KEY, json)")
        row = self.database.execute("SELECT json FROM documents WHERE name = ?", [name]).fetchall()
        return json.loads(row[0][0]) if row else {"jobs": {}, "queue": []}

    def save(self, state, name="state"):
        with self.database:
            self.database.execute("REPLACE INTO documents VALUES (?, ?)", [name, json.dumps(state)])


class Scheduler:
    def __init__(self, directory, get_time, execute_job):
        self.directory, self.get_time, self.execute_job = directory, get_time, execute_job
        self.store = (SqliteStore if "sqlite" in VARIANT else FileStore)(directory)
        self.threads = []

    @contextmanager
    def lock(self):
        with open(f"{self.directory}/lock", "a") as file:
            if VARIANT != "tick-overwrites-pause" or not self.is_pausing:
                fcntl.flock(file, fcntl.LOCK_EX)
            yield

    is_pausing = False

    def add(self, name, cron, zone):
        with self.lock():
            state = self.store.load()
            if name not in state["jobs"]:
                job = state["jobs"][name] = {"cron": cron, "zone": zone, "paused": False}
                job.update(due=get_next_due(job, self.get_time()), last=None)
                self.store.save(state)

    def update(self, name, **changes):
        with self.lock():
            state = self.store.load()
            state["jobs"][name].update(changes)
            self.store.save(state)

    def set_paused(self, name, is_paused):
        self.is_pausing = True
        self.update(name, paused=is_paused)

    def tick(self):
        with self.lock():
            stale_states = {name: self.store.load() for name in self.store.load()["jobs"]}
            for name, stale_state in stale_states.items():
                state = stale_state if VARIANT == "jobs-overwrite" else self.store.load()
                self.start_if_due(name, state)

    def start_if_due(self, name, state):
        job, now = state["jobs"][name], self.get_time()
        queue_name = "queue" if VARIANT in ("separate-outbox", "sqlite-two-commits") else "state"
        has_queue = "outbox" in VARIANT or "sqlite" in VARIANT
        is_due = job["due"] <= now and job["last"] != job["due"]
        is_queued = has_queue and name in self.store.load(queue_name)["queue"]
        if job["paused"] or not (is_due or is_queued) or not (run_lock := self.lock_job(name)):
            return
        due = job["due"]
        if is_due:
            if queue_name == "queue":
                self.store.save({"queue": [*self.store.load("queue")["queue"], name]}, "queue")
            elif has_queue and not is_queued:
                state["queue"].append(name)
            job["last"] = due
            if VARIANT == "last-run-first":
                self.store.save(state)
            job["due"] = get_next_due(job, due if VARIANT == "catches-up-all" else now)
            self.store.save(state)
        if has_queue:
            queue = self.store.load(queue_name)
            queue["queue"].remove(name)
            self.store.save(queue, queue_name)
        self.threads.append(threading.Thread(target=self.run, args=(name, state, due, run_lock)))
        self.threads[-1].start()

    def lock_job(self, name):
        file = open(f"{self.directory}/{os.path.basename(name)}.lock", "a")  # noqa: SIM115
        try:
            fcntl.flock(
                file, fcntl.LOCK_NB | (fcntl.LOCK_SH if VARIANT == "overlaps" else fcntl.LOCK_EX)
            )
        except BlockingIOError:
            return file.close()
        return file

    def run(self, name, state, due, run_lock):
        with run_lock:
            attempt_count = 3 if VARIANT == "retries-twice" else 1
            has_succeeded = any(self.execute_job(name, due) for _ in range(attempt_count))
            if VARIANT == "run-overwrites-pause":
                with self.lock():
                    current = self.store.load()
                    current["jobs"][name] = state["jobs"][name]
                    self.store.save(current)
            elif VARIANT == "retries-forever" and not has_succeeded:
                self.update(name, due=due, last=None)


def execute_program(path, _due):
    return os.waitpid(os.posix_spawn(path, [path], {}), 0)[1] == 0


def run_program():
    scheduler = Scheduler(os.environ["ONCEWARD_STATE_DIR"], time.time, execute_program)
    if ROLE != "run":
        return scheduler.set_paused(os.environ["ONCEWARD_JOB"], ROLE == "pause")
    with open(os.environ["ONCEWARD_CRONTAB"]) as crontab:
        for line in crontab:
            cron, path = line.strip().rsplit(" ", 1)
            scheduler.add(path, cron, os.environ["TZ"])
    while True:
        scheduler.tick()
        time.sleep(10)


class Adapter:
    def set_clock(self, now):
        self.now = now / 1000

    def open(self, directory, time, zone, is_first):
        self.scheduler = Scheduler(directory, lambda: self.now, self.execute_job)
        if is_first:
            self.add("first", time, zone)

    def add(self, name, time, zone):
        self.scheduler.add(name, time if " " in time else f"{time[3:]} {time[:2]} * * *", zone)

    def execute_job(self, name, due):
        try:
            harness.run(scheduled_for=int(due * 1000) if due <= self.now else None, job=name)
        except harness.RunFailedError:
            return False
        return True

    def tick(self):
        self.scheduler.tick()
        harness.settle(lambda: sum(thread.is_alive() for thread in self.scheduler.threads))

    def pause(self, name="first"):
        self.scheduler.set_paused(name, True)

    def resume(self, name="first"):
        self.scheduler.set_paused(name, False)


if ROLE == "adapter":
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "../../examples/scheduler"))
    import harness

    adapter = Adapter()
    features = ["pause", "pause-process", "two-processes", "several-jobs", "run-failure", "cron"]
    harness.serve(VARIANT, adapter, adapter.set_clock, features)
else:
    run_program()
