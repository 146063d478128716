"""The service against APScheduler and DBOS, and its commands on a large project."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from click.testing import CliRunner

from onceward_fuzz.cli import main

PENDING_GOAL = 2  # Times as fast as APScheduler fires.
ARCHIVE_GOAL = 5  # Times as fast as DBOS completes.
MAX_COMMAND_SLOWDOWN = 5  # With ten times the schedules and issues.


def run_measurement(name, schedule_count):
    """Run the measurement `name` on `schedule_count` schedules, and return its figures."""
    script = Path(__file__).with_name("measure_scheduler.py")
    with tempfile.TemporaryDirectory(dir=".") as directory:
        command = [sys.executable, script, name, Path(directory).absolute(), str(schedule_count)]
        return json.loads(subprocess.check_output(command).splitlines()[-1])


def test_thousand_schedules_due_at_once(publish):
    """The service meets both goals, whether each history is empty or has its full 30 passages."""
    names = "apscheduler", "dbos", "onceward-empty-history", "onceward-full-history"
    rounds = [{name: run_measurement(name, 1000) for name in names} for _ in range(3)]

    def get_shortest_seconds(name, key):
        return min(results[name][key] for results in rounds)

    fired_s = get_shortest_seconds("apscheduler", "fired_s")
    completed_s = get_shortest_seconds("dbos", "completed_s")
    publish(f"APScheduler fires in {fired_s:.3f} s, DBOS completes in {completed_s:.3f} s")
    missed_goals = []
    for history in ("empty", "full"):
        pending_s = get_shortest_seconds(f"onceward-{history}-history", "pending_s")
        archived_s = get_shortest_seconds(f"onceward-{history}-history", "archived_s")
        line = (
            f"1,000 schedules with {history} histories: pending in {pending_s:.3f} s"
            f" ({fired_s / pending_s:.1f}x APScheduler, goal {PENDING_GOAL}), archived in"
            f" {archived_s:.3f} s ({completed_s / archived_s:.1f}x DBOS, goal {ARCHIVE_GOAL})"
        )
        publish(line)
        if fired_s < PENDING_GOAL * pending_s or completed_s < ARCHIVE_GOAL * archived_s:
            missed_goals.append(line)
    assert missed_goals == []


def test_ten_thousand_idle_schedules(publish):
    """The idle service uses less memory than DBOS, and under 1% of a core."""
    onceward_usage = run_measurement("onceward-idle", 10_000)
    dbos_usage = run_measurement("dbos-idle", 10_000)
    for name, usage in (("onceward", onceward_usage), ("DBOS", dbos_usage)):
        megabytes, cpu_fraction = usage["megabytes"], usage["cpu_fraction"]
        publish(f"10,000 idle, {name}: {megabytes:.0f} MB, {cpu_fraction:.2%} of a core")
    assert onceward_usage["megabytes"] < dbos_usage["megabytes"]
    assert onceward_usage["cpu_fraction"] < 0.01


def test_commands_with_ten_times_the_schedules_and_issues(
    compare_durations, publish, monkeypatch, tmp_path
):
    """No command is over `MAX_COMMAND_SLOWDOWN` times slower on a project ten times as large."""
    monkeypatch.setenv("ONCEWARD_HOME", str(tmp_path / "home"))
    executable = Path(sys.executable).with_name("onceward")
    settings = "--title Job --time 07:00 --zone UTC --instructions Work -- true"
    command_lines = {
        "status": "status",
        "schedule list": "schedule list",
        "schedule show": "schedule show job0",
        "schedule create": f"schedule create {settings}",
        "issue list": "issue list",
        "issue show": "issue show fix0",
        "issue comment": "issue comment fix0 Hello",
    }

    def run_command(command_line):
        subprocess.run([executable, *command_line.split()], check=True, stdout=subprocess.DEVNULL)

    def create_schedule_and_issue(index):
        for command_line in (
            f"schedule create --id job{index} {settings}",
            f"issue create --id fix{index} --title Fix",
        ):
            result = CliRunner().invoke(main, command_line.split())
            assert result.exit_code == 0, result.output

    workloads = {name: partial(run_command, line) for name, line in command_lines.items()}
    seconds_by_count = {}
    with subprocess.Popen([executable, "serve", "--json"], stdout=subprocess.PIPE) as service:
        try:
            service.stdout.readline()
            for first_index, count in ((0, 100), (100, 1000)):
                for index in range(first_index, count):
                    create_schedule_and_issue(index)
                seconds_by_count[count] = seconds = compare_durations(workloads, 3)
                durations = ", ".join(f"{name} {value:.2f}" for name, value in seconds.items())
                publish(f"seconds with {count:,} schedules and issues: {durations}")
        finally:
            service.terminate()
    for name in command_lines:
        slowdown = seconds_by_count[1000][name] / seconds_by_count[100][name]
        assert slowdown <= MAX_COMMAND_SLOWDOWN, name
