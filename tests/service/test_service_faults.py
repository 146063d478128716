"""Each fault gives a clear message, loses nothing, and leaves the rest running."""

import resource
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import psycopg
import pytest
from service_fixtures import (
    DAY_MS,
    build_wait_script,
    find_free_port,
    wait_for_pid,
    wait_until,
)

from onceward_service.gateway import client
from onceward_service.runtimes.supervisor import MAX_OUTPUT_FILE_BYTES
from onceward_service.stores.postgres import PostgresDatabase


@pytest.fixture(autouse=True)
def disable_resolution_polling(monkeypatch):
    monkeypatch.setattr(client, "RESOLUTION_TIMEOUT_S", 0)


def test_broken_schedule_leaves_the_others_running(project):
    project.start_service("--opencode", f"http://127.0.0.1:{find_free_port()}")
    Path("agent").write_text("#!/bin/sh\n")
    Path("agent").chmod(0o755)
    project.create_schedule("missing", None, "--", "./agent")
    project.create_schedule("remote", None, "--opencode")
    project.create_schedule("corrupt", "true")
    project.create_schedule("healthy", "yes | head -c 3000000; echo end", "--report-on-exit")
    for schedule_id in ("missing", "remote", "corrupt", "healthy"):
        project.run_json("schedule", "play", schedule_id)
    Path("agent").unlink()
    with project.open_sqlite() as store:
        store.execute("UPDATE entries SET value = '{\"id\":' WHERE key = 'schedule/corrupt'")
    project.advance_clock(DAY_MS)
    assert project.wait_for_archive("healthy")["latestResult"]["summary"] == "end"
    output = project.run_json("schedule", "logs", "healthy")["output"]
    assert MAX_OUTPUT_FILE_BYTES // 2 < len(output) <= 2 * MAX_OUTPUT_FILE_BYTES
    assert "No such file" in project.wait_for_archive("missing")["passages"][0]["note"]
    wait_until(lambda: len(project.read_problems()) == 3)
    problems = project.read_problems()
    assert "unreachable" in problems["remote", "stuck"]
    assert "schedule/corrupt is corrupt" in problems["corrupt", "damaged"]
    assert "No such file" in problems["missing", "failed"]
    with project.open_sqlite() as store:
        assert store.execute("SELECT 1 FROM entries WHERE value = '{\"id\":'").fetchall()


@pytest.mark.parametrize("cause", ["database is locked", "disk", "No such file"])
def test_unwritable_store_acknowledges_nothing(project, cause):
    project.start_service()
    project.create_schedule("job", "true")
    path, service = project.directory.path / "store.sqlite", psutil.Process(project.service.pid)
    original_limits = service.rlimit(resource.RLIMIT_FSIZE)
    with project.open_sqlite() as other_connection:
        if cause == "database is locked":
            other_connection.execute("BEGIN IMMEDIATE")
        elif cause == "disk":
            service.rlimit(resource.RLIMIT_FSIZE, (1, original_limits[1]))
        else:
            path.rename("elsewhere")
        assert cause in project.run_json("schedule", "play", "job", status=None)["error"]
        assert cause in " ".join(project.read_problems().values())
        if not path.exists():
            Path("elsewhere").rename(path)
    service.rlimit(resource.RLIMIT_FSIZE, original_limits)
    assert project.show_schedule("job")["state"] == "paused"
    project.advance_clock(36_000)  # Only an expired proof shows that the first Play cannot apply.
    assert project.run_json("schedule", "play", "job")["state"] == "running"
    assert project.read_problems() == {}


def test_lost_store_is_not_replaced_by_an_empty_one(project):
    project.start_service()
    project.kill_service()
    for path in project.directory.path.glob("store.sqlite*"):
        path.unlink()
    assert "restore the database" in project.start_service()["error"]


@pytest.mark.slow
def test_standby_rejects_an_invalid_option_at_once(project):
    project.start_service()
    for option in ("--store", "--opencode"):
        output, _ = project.spawn_service(option, "typo").communicate(timeout=60)
        assert f"{option} must be a URL".encode() in output


def test_processes_that_outlive_their_supervisor_are_waited_for(project):
    project.start_service()
    project.create_schedule(
        "job", f"echo $PPID > p; mv p pid; {build_wait_script('go')}; touch last"
    )
    project.run_json("schedule", "run-now", "job")
    supervisor = psutil.Process(wait_for_pid())
    supervisor.kill()
    wait_until(lambda: not supervisor.is_running())
    assert project.show_schedule("job")["history"] == []
    Path("go").touch()
    assert project.wait_for_archive("job")["latestResult"]["reason"] == "interrupted"
    assert Path("last").exists()


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["LATIN1", "EUC_JP", "SQL_ASCII"])
def test_database_is_accepted_only_if_its_encoding_holds_all_text(project, postgres, encoding):
    database = encoding.lower()
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(
            f"CREATE DATABASE {database} ENCODING {encoding} LOCALE 'C' TEMPLATE template0"
        )
    started = project.start_service(store=f"{postgres.url.rpartition('/')[0]}/{database}")
    if encoding == "SQL_ASCII":
        project.create_schedule("job", "true", "--title", "日本語 🙂")
        assert [entry["title"] for entry in project.run_json("schedule", "list")["schedules"]] == [
            "日本語 🙂"
        ]
    else:
        assert f"{database} has encoding {encoding}" in started["error"]


@pytest.mark.slow
def test_passage_on_another_machine_stays_pending_until_that_machine_serves(
    project, postgres, monkeypatch
):
    project.start_service(store=postgres.url)
    script = f"echo x >> starts; {build_wait_script('go')}"
    project.create_schedule("job", script, "--report-on-exit")
    project.run_json("schedule", "play", "job")
    postgres.stop()
    assert "PostgreSQL failed" in project.read_problems()["service", "down"]
    postgres.start()
    assert project.run_json("schedule", "run-now", "job")["state"] == "running"
    wait_until(Path("starts").exists)
    with monkeypatch.context() as other_machine:
        Path("other").mkdir()
        Path("other/clock-offset").write_text("0")
        other_machine.setenv("ONCEWARD_HOME", str(Path("other").absolute()))
        standby = project.spawn_service(store=postgres.url, stderr=subprocess.PIPE)
        assert b"Standing by" in standby.stderr.readline()
        project.kill_service()
        assert b"interrupted" in standby.stdout.readline()
        Path("go").touch()
        project.run_json("schedule", "resume", "job")
        assert "another machine" in wait_until(project.read_problems)["job", "stuck"]
        assert project.show_schedule("job")["history"] == []
        standby.kill()
    project.start_service(store=postgres.url)
    project.run_json("schedule", "resume", "job")
    assert project.wait_for_archive("job")["latestResult"]["outcome"] == "completed"
    assert Path("starts").read_text() == "x\n"


@pytest.mark.slow
def test_standby_survives_a_restart_of_the_database(project, postgres):
    with closing(PostgresDatabase(postgres.url, project.directory.name, print)) as owner:
        assert owner.try_acquire()
        standby = project.spawn_service(store=postgres.url, stderr=subprocess.PIPE)
        assert b"Standing by" in standby.stderr.readline()
        postgres.stop()
        assert b"Still standing by" in standby.stderr.readline()
        postgres.start()
        assert b"problems" in standby.stdout.readline()


@pytest.mark.slow
def test_service_passes_the_scheduler_profile(project):
    adapter = sys.executable, str(Path(__file__).with_name("scheduler_adapter.py"))
    check = project.spawn_python(
        "-m", "onceward_fuzz", "check", "--seed=1", "--scenarios=17", "--", *adapter
    )
    report = check.stdout.read().decode()
    assert check.wait() == 0, report
