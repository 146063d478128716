"""A person can always end an agent's work, and an agent cannot run without bound."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from service_fixtures import (
    RUN_FOREVER,
    ProjectDriver,
    is_in_namespace,
    run_in_namespace,
    wait_for_pid,
    wait_until,
)

from onceward.ports import PortError
from onceward_service.gateway import client, termination
from onceward_service.gateway.socket import send_request

# The agent of `root` creates `child`, whose agent then publishes its PID.
TREE_AGENT = f"""
if [ $ONCEWARD_ISSUE = root ]; then
  onceward issue create --id child --title Child --parent root --agent coder
  [ -e root-exits ] || exec sleep 600
else
  {RUN_FOREVER}
fi
"""
STOP_COMMANDS = [("schedule", "pause"), ("schedule", "stop"), ("issue", "cancel")]


def start_endless_run(project, kind):
    """Start a schedule or an issue called `job`, and return its agent's PID."""
    if kind == "issue":
        project.create_issue("job", RUN_FOREVER)
    else:
        project.create_schedule("job", RUN_FOREVER)
        project.run_json("schedule", "play", "job")
        project.run_json("schedule", "run-now", "job")
    return wait_for_pid()


def wait_for_exit(pid):
    wait_until(lambda: not psutil.pid_exists(pid))


@pytest.mark.parametrize(("action", "expected_state"), [("pause", "paused"), ("stop", "stopped")])
def test_run_now_lost_in_a_kill_blocks_neither_pause_nor_stop(
    project, monkeypatch, action, expected_state
):
    async def lose_run_now(directory, request):
        if request.path == "/run-now":
            raise PortError("the service's reply was lost")
        return await send_request(directory, request)

    project.start_service()
    project.create_schedule("job", "touch started")
    project.run_json("schedule", "play", "job")
    with monkeypatch.context() as patch:
        patch.setattr(client, "RESOLUTION_TIMEOUT_S", 0)
        patch.setattr(client, "send_request", lose_run_now)
        project.run_json("schedule", "run-now", "job", status=3)
    snapshot = project.run_json("schedule", action, "job")
    assert (snapshot["state"], snapshot.get("pending")) == (expected_state, None)
    if action == "pause":  # The Pause has proved that the Run now can never apply.
        assert project.run_json("schedule", "play", "job")["state"] == "running"
    assert not Path("started").exists()


@pytest.mark.slow
def test_stop_waits_for_the_permit_of_a_failed_control(project, monkeypatch):
    monkeypatch.setattr(client, "RESOLUTION_TIMEOUT_S", 0)
    project.start_service()
    project.create_schedule("job", "true")
    with project.open_sqlite() as other_connection:
        other_connection.execute("BEGIN IMMEDIATE")
        project.run_json("schedule", "run-now", "job", status=3)

    async def expire_proof_after_refusal(directory, request):
        response = await send_request(directory, request)
        if request.path == "/control" and response.status == 409:
            refusals.append(response.code)
            project.advance_clock(36_000)
        return response

    refusals = []
    monkeypatch.setattr(client, "send_request", expire_proof_after_refusal)
    assert project.run_json("schedule", "stop", "job")["state"] == "stopped"
    assert refusals == ["recurrence-not-dispatched"]


@pytest.mark.parametrize(("kind", "action"), STOP_COMMANDS[1:])
def test_run_is_terminated_while_the_service_is_down(project, kind, action):
    project.start_service()
    project.create_issue("job-2", "echo $$ > p; mv p other-pid; exec sleep 600")
    pid, other_pid = start_endless_run(project, kind), wait_for_pid("other-pid")
    project.kill_service()
    error = project.run_json(kind, action, "job", status=3)["error"]
    assert "terminated the processes" in error and "no service runs" in error
    wait_for_exit(pid)
    assert psutil.pid_exists(other_pid)
    if kind == "issue":
        project.start_service()
        project.wait_for_issue("job", "operator cancelled")
        assert project.run_json("issue", "cancel", "job")["status"] == "cancelled"
        assert int(Path("pid").read_text()) == pid


@pytest.mark.slow
def test_run_is_terminated_while_the_service_is_hung(project, monkeypatch):
    def terminate_and_continue(*arguments, terminate_runs=termination.terminate_runs):
        run_ids = terminate_runs(*arguments)
        wait_for_exit(pid)
        project.service.send_signal(signal.SIGCONT)
        return run_ids

    project.start_service()
    pid = start_endless_run(project, "schedule")
    monkeypatch.setattr(termination, "RECORDING_TIMEOUT_S", 0.1)
    monkeypatch.setattr(termination, "terminate_runs", terminate_and_continue)
    project.service.send_signal(signal.SIGSTOP)
    assert project.run_json("schedule", "pause", "job")["state"] == "paused"
    assert project.wait_for_archive("job")["passages"][0]["note"] == "stopped"


@pytest.mark.parametrize(
    "situation",
    ["running", *(pytest.param(name, marks=pytest.mark.slow) for name in ("done", "service down"))],
)
def test_cancel_ends_the_runs_of_sub_issues(project, situation):
    project.start_service()
    if situation == "done":
        Path("root-exits").touch()
    project.create_issue("root", TREE_AGENT, "--agent", "coder")
    pid = wait_for_pid()
    if situation == "done":
        project.run_json("issue", "move", "root", "done")
    if situation == "service down":
        project.kill_service()
        assert "child.1, root.1" in project.run_json("issue", "cancel", "root", status=3)["error"]
        wait_for_exit(pid)
        project.start_service()
    project.run_json("issue", "cancel", "root")
    issues = project.run_json("issue", "list")["issues"]
    expected_root_status = "done" if situation == "done" else "cancelled"
    assert [issue["status"] for issue in issues] == ["cancelled", expected_root_status]
    assert [issue.get("executionRunId") for issue in issues] == [None, None]
    assert not psutil.pid_exists(pid)


def test_failing_agent_is_blocked_although_it_claims_progress(project):
    project.start_service()
    project.create_issue("job", 'onceward issue product job "commit $(date +%s%N)"; exit 1')
    assert len(project.wait_for_issue("job", "retries exhausted")["runs"]) == 2
    assert project.read_problems().keys() == {("job", "stuck")}


@pytest.mark.slow
def test_multiplying_agent_stops_at_the_tree_budget(project):
    create = "onceward issue create --title Sub --parent $ONCEWARD_ISSUE --agent coder"
    project.start_service()
    project.create_issue("root", f"echo x >> runs; {create}; {create}", "--agent", "coder")

    def is_idle():
        issues = project.run_json("issue", "list")["issues"]
        return not any(
            issue["why"].startswith("running") or "is queued" in issue["why"] for issue in issues
        )

    wait_until(lambda: project.read_problems() and is_idle())
    assert (
        Path("runs").read_text() == "x\n" * 6
    )  # The first run is the person's, and is not charged.
    assert all("run budget" in message for message in project.read_problems().values())


@pytest.mark.slow
def test_full_disk_suite_passes_in_a_mount_namespace():
    run_in_namespace(f"{__file__}::TestFullDisk", "--mount")


class TestFullDisk:
    __test__ = is_in_namespace()

    @pytest.fixture
    def project(self, tmp_path, monkeypatch):
        (disk := tmp_path / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
        with ProjectDriver(disk / "home", monkeypatch) as driver:
            yield driver

    @pytest.mark.parametrize(("kind", "action"), STOP_COMMANDS)
    def test_request_is_recorded_and_the_run_ends(self, project, kind, action):
        project.start_service()
        pid = start_endless_run(project, kind)
        with suppress(OSError), open("disk/filler", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert os.statvfs("disk").f_bavail == 0
        result = project.run_cli("issue", "create", "--title", "New", "--json")
        assert "No space left on device" in json.loads(result.stdout)["error"]
        state = project.run_json(kind, action, "job")
        expected_state = {"pause": "paused", "stop": "stopped", "cancel": "cancelled"}[action]
        assert state["status" if kind == "issue" else "state"] == expected_state
        wait_for_exit(pid)
        os.unlink("disk/filler")
        project.create_issue("later", None)
        wait_until((project.directory.path / "reserve").exists)


def test_pause_of_a_paused_schedule_ends_a_passage_that_runs_or_is_queued(project):
    project.start_service("--concurrency", "1")
    project.create_schedule("running", RUN_FOREVER)
    project.create_schedule("waiting", "touch started")
    project.run_json("schedule", "run-now", "running")
    pid = wait_for_pid()
    project.run_json("schedule", "run-now", "waiting")
    for schedule_id in ("waiting", "running"):
        project.run_json("schedule", "pause", schedule_id)
        schedule = project.wait_for_archive(schedule_id)
        assert schedule["state"] == "paused"
        assert schedule["latestResult"]["outcome"] == "ended-without-report"
    wait_for_exit(pid)
    assert not Path("started").exists()


def test_repeated_pause_and_stop_succeed(project):
    project.start_service()
    project.create_schedule("job", "true")
    states = [
        project.run_json("schedule", action, "job")["state"] for action in ("pause", "stop", "stop")
    ]
    assert states == ["paused", "stopped", "stopped"]
    assert "offers nothing" in project.run_json("schedule", "pause", "job", status=2)["error"]
