"""A real service in a process of its own, and a temporary PostgreSQL server."""

import asyncio
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from onceward_fuzz.cli import main
from onceward_service.project import find_project_directory, write_private_file
from onceward_service.runtimes.run_directory import list_run_directories
from onceward_service.runtimes.supervisor import PID_FIELD_BYTES

DAY_MS = 86_400_000
WAIT_TIMEOUT_S = 60
# Shell for an agent that publishes its PID in the file `pid`, and then runs until it is killed.
RUN_FOREVER = "echo $$ > pid.new; mv pid.new pid; exec sleep 600"


def wait_until(condition):
    """Poll `condition`, and return its first true result."""
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {WAIT_TIMEOUT_S} s: {result!r}"
        time.sleep(0.05)
    return result


async def wait_until_async(read, condition=bool):
    """Poll the coroutine function `read`, and return its first result that meets `condition`."""
    async with asyncio.timeout(WAIT_TIMEOUT_S):
        while not condition(value := await read()):
            await asyncio.sleep(0.02)
    return value


def wait_for_pid(path="pid"):
    """Return the PID that an agent publishes in `path`."""
    wait_until(Path(path).exists)
    return int(Path(path).read_text())


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def build_wait_script(file_name):
    """Return shell that blocks until the test creates `file_name`."""
    return f"until [ -e {file_name} ]; do sleep 0.05; done"


def is_in_namespace():
    return os.environ.get("ONCEWARD_TEST_ISOLATED") == "1"


def run_in_namespace(test_file, unshare_flag, setup_script="true"):
    """Run the tests of `test_file` in a new namespace, after the shell `setup_script`."""
    unshare = ["unshare", unshare_flag, *(["-r"] if os.geteuid() else [])]
    pytest_command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    command = [*unshare, "sh", "-c", f'{setup_script} && exec "$@"', "sh", *pytest_command]
    environment = os.environ | {"ONCEWARD_TEST_ISOLATED": "1"}
    result = subprocess.run([*command, test_file], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


class ProjectDriver:
    """A new project under `home`, with helpers that use it as a person would."""

    def __init__(self, home, monkeypatch):
        monkeypatch.setenv("ONCEWARD_HOME", str(home))
        monkeypatch.setenv("ONCEWARD_PROJECT", f"p{uuid.uuid4().hex[:8]}")
        monkeypatch.delenv("ONCEWARD_STORE", raising=False)
        self.directory, self.processes = find_project_directory(), []
        self.clock_offset_ms = 0
        self.advance_clock(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.communicate()
        for run in list_run_directories(self.directory):
            if run.has_live_supervisor():
                with suppress(psutil.Error, OSError, ValueError):
                    pid = int((run.path / "state").read_bytes()[:PID_FIELD_BYTES])
                    supervisor = psutil.Process(pid)
                    for process in (*supervisor.children(recursive=True), supervisor):
                        process.kill()

    def advance_clock(self, duration_ms):
        """Move the wall clock that `serve_for_tests.py` gives the service."""
        self.clock_offset_ms += duration_ms
        path = self.directory.path.parent / "clock-offset"
        write_private_file(path, str(self.clock_offset_ms).encode())

    def spawn_python(self, *arguments, **options):
        process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, **options)
        self.processes.append(process)
        return process

    def spawn_service(self, *arguments, store=None, **options):
        arguments += ("--store", store) if store else ()
        script = Path(__file__).with_name("serve_for_tests.py")
        return self.spawn_python(script, "--json", *arguments, **options)

    def start_service(self, *arguments, **options):
        """Start the service, and return what it prints at start-up."""
        self.service = self.spawn_service(*arguments, **options)
        return json.loads(self.service.stdout.readline())

    def kill_service(self):
        self.service.kill()
        self.service.communicate()
        self.processes.remove(self.service)

    def start_ui(self, *arguments):
        """Start `onceward ui`, and return the links that it prints."""
        self.ui = self.spawn_python(
            "-m", "onceward_fuzz", "ui", "--port", "0", "--json", *arguments
        )
        return json.loads(self.ui.stdout.readline())

    def run_cli(self, *arguments):
        with ThreadPoolExecutor(1) as executor:  # Playwright has an event loop on this thread.
            invoke = CliRunner().invoke
            return executor.submit(invoke, main, arguments, catch_exceptions=False).result()

    def run_json(self, *arguments, status=0):
        """Run a command with --json, check its exit `status` unless None, and parse its output."""
        index = arguments.index("--") if "--" in arguments else len(arguments)
        result = self.run_cli(*arguments[:index], "--json", *arguments[index:])
        assert status in (None, result.exit_code), result.output
        return json.loads(result.stdout)

    def create_schedule(self, schedule_id, script, *options):
        """Create a schedule that runs the shell `script`, and is due in twelve hours."""
        due_time = time.strftime("%H:%M", time.gmtime(time.time() + 12 * 3600))
        settings = "--title", schedule_id, "--time", due_time, "--zone", "UTC"
        settings += "--instructions", "Do the work."
        command = ("--", "sh", "-c", script) if script else ()
        return self.run_json(
            "schedule", "create", "--id", schedule_id, *settings, *options, *command
        )

    def show_schedule(self, schedule_id):
        return self.run_json("schedule", "show", schedule_id)

    def wait_for_archive(self, schedule_id, count=1):
        """Return the schedule once it has archived `count` passages."""
        wait_until(lambda: len(self.show_schedule(schedule_id)["history"]) >= count)
        return self.show_schedule(schedule_id)

    def run_passage(self, schedule_id):
        """Start a manual passage, and return the schedule once that is archived."""
        count = len(self.run_json("schedule", "run-now", schedule_id)["history"])
        return self.wait_for_archive(schedule_id, count + 1)

    def create_issue(self, issue_id, script, *options, status=0):
        options = "--id", issue_id, "--title", issue_id, *options
        command = ("--", "sh", "-c", script) if script else ()
        return self.run_json("issue", "create", *options, *command, status=status)

    def show_issue(self, issue_id):
        return self.run_json("issue", "show", issue_id)

    def wait_for_issue(self, issue_id, explanation):
        """Return the issue once its `why` contains `explanation`."""
        return wait_until(
            lambda: explanation in (view := self.show_issue(issue_id))["why"] and view
        )

    def read_problems(self):
        """Return the message of each problem in `onceward status`, by subject and kind."""
        problems = self.run_json("status", status=None)["problems"]
        return {(problem["subject"], problem["kind"]): problem["message"] for problem in problems}

    def open_sqlite(self):
        path = self.directory.path / "store.sqlite"
        return closing(sqlite3.connect(path, isolation_level=None))


class PostgresServer:
    def __init__(self):
        installations = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
        if not installations:
            pytest.skip("needs Debian's package postgresql")
        self.bin_directory, self.port = installations[-1], find_free_port()
        self.directory = tempfile.mkdtemp(prefix="onceward-postgres-")
        self.user = "postgres" if os.geteuid() == 0 else None
        self.url = f"postgresql://test@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        if self.user:
            shutil.chown(self.directory, self.user)
        self._run_program(
            "initdb", "--auth=trust", "--username=test", "--encoding=UTF8", "--no-sync"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.directory}"
        self._run_program("pg_ctl", "start", "-o", options, "-l", f"{self.directory}/log")

    def stop(self):
        self._run_program("pg_ctl", "stop", "--mode=immediate")

    def _run_program(self, program, *arguments):
        command = [self.bin_directory / program, "-D", f"{self.directory}/data", *arguments]
        subprocess.run(command, user=self.user, cwd="/", check=True, stdout=subprocess.DEVNULL)
