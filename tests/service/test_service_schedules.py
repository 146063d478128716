"""Schedules as a user meets them: the command, a real service and real agents."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from service_fixtures import DAY_MS, RUN_FOREVER, build_wait_script, wait_for_pid, wait_until

from onceward.ports import PortError
from onceward_service.gateway import client, schedule_actions
from onceward_service.gateway.socket import send_request


def test_daily_passages_with_late_and_skipped_days(project, store_url):
    project.start_service(store=store_url)
    Path("chat.jsonl").write_text('{"text": "first"}\n')
    script = "cat >> inputs; printf 'all \\033[2Jdone'"
    project.create_schedule("digest", script, "--report-on-exit", "--watch", "chat.jsonl")
    assert project.run_json("schedule", "play", "digest")["state"] == "running"
    project.advance_clock(DAY_MS)  # As after a suspend: no timer has fired.
    schedule = project.wait_for_archive("digest")
    assert schedule["latestResult"]["outcome"] == "completed"
    assert 12 * 3_600_000 <= schedule["passages"][0]["lateMs"] < 13 * 3_600_000
    with open("chat.jsonl", "a") as chat:
        chat.write('{"text": "second"}\n')
    project.advance_clock(3 * DAY_MS)
    assert len(set(project.wait_for_archive("digest", 2)["passages"][1]["passedOver"])) == 2
    inputs = Path("inputs").read_text()
    assert [inputs.count(text) for text in ("Do the work.", "first", "second")] == [2, 1, 1]
    assert "passed over" in project.run_cli("schedule", "show", "digest").output
    assert project.run_cli("schedule", "logs", "digest").output == "all \\x1b[2Jdone\n"
    assert project.run_json("schedule", "pause", "digest")["state"] == "paused"
    assert project.run_json("schedule", "resume", "digest")["state"] == "running"
    assert project.run_json("status")["problems"] == []
    assert (
        project.run_json("schedule", "edit", "digest", "--time", "7:05")["clock"]["time"] == "07:05"
    )
    assert project.run_json("schedule", "stop", "digest")["actions"] == []
    assert "offers nothing" in project.run_json("schedule", "play", "digest", status=2)["error"]


@pytest.mark.slow
def test_standby_takes_over_as_a_restart_and_no_report_is_lost(project):
    project.start_service()
    report = "onceward mission report --summary 'while down'"
    script = f"echo x >> starts; {build_wait_script('go')}; {report}; touch reported"
    project.create_schedule("job", script)
    project.run_json("schedule", "play", "job")
    project.run_json("schedule", "run-now", "job")
    wait_until(Path("starts").exists)
    project.kill_service()
    assert project.read_problems().keys() == {("service", "down")}
    Path("go").touch()
    wait_until(Path("reported").exists)
    project.start_service()
    standby = project.spawn_service(stderr=subprocess.PIPE)
    assert b"Standing by" in standby.stderr.readline()
    project.kill_service()
    [problem] = json.loads(standby.stdout.readline())["problems"]
    assert (problem["subject"], problem["kind"]) == ("job", "interrupted")
    assert project.run_cli("status").exit_code == 1
    assert len(project.run_json("schedule", "resume", "--all")["schedules"]) == 1
    assert project.wait_for_archive("job")["latestResult"]["summary"] == "while down"
    assert Path("starts").read_text() == "x\n"


def test_passage_lasts_for_its_whole_process_tree_until_the_time_limit(project):
    project.start_service("--concurrency", "1")
    daemon = f"(setsid sh -c 'touch up; {build_wait_script('go')}; touch last' >/dev/null 2>&1 &)"
    project.create_schedule("tree", daemon, "--report-on-exit")
    project.create_schedule(
        "hung", "ls last; sleep 600 & echo $! > pid; wait", "--time-limit", "1s"
    )
    project.run_json("schedule", "run-now", "tree")
    wait_until(Path("up").exists)
    project.run_json("schedule", "run-now", "hung")
    assert project.show_schedule("tree")["pending"]["status"] == "running"
    wait_until(lambda: "--concurrency" in str(project.show_schedule("hung")["passages"][0]["note"]))
    Path("go").touch()
    assert project.wait_for_archive("tree")["latestResult"]["outcome"] == "completed"
    [passage] = project.wait_for_archive("hung")["passages"]
    assert passage["note"] == "ended by its time limit"
    assert passage["output"] == "last"  # It started only after the other passage had ended.
    assert not psutil.pid_exists(wait_for_pid())
    assert project.read_problems().keys() == {("hung", "failed")}
    assert "| last\n" in project.run_cli("status").output


@pytest.mark.parametrize(
    ("script", "options", "expected_outcome"),
    [
        ("true", ["--report-on-exit"], "completed"),
        pytest.param(
            "onceward mission report --summary done", [], "completed", marks=pytest.mark.slow
        ),
        pytest.param("exit 3", [], "failed", marks=pytest.mark.slow),
    ],
)
def test_daemon_is_ended_once_the_result_is_known(project, script, options, expected_outcome):
    project.start_service()
    script = f"setsid sleep 600 & echo $! > pid; {script}"
    project.create_schedule("job", script, "--background-limit", "0.1s", *options)
    assert project.run_passage("job")["latestResult"]["outcome"] == expected_outcome
    assert not psutil.pid_exists(wait_for_pid())


@pytest.mark.slow
def test_background_process_may_report_after_a_silent_exit(project):
    project.start_service()
    script = "(sleep 2; onceward mission report --summary late) &"
    project.create_schedule("job", script, "--background-limit", "1s")
    assert project.run_passage("job")["latestResult"]["summary"] == "late"


@pytest.mark.parametrize(
    ("report_options", "expected_note"),
    [
        ("--outcome blocked --summary 'no key'", "the agent reported blocked: no key"),
        pytest.param(
            "--outcome failed --progress --summary x", "reported failed: x", marks=pytest.mark.slow
        ),
        pytest.param(
            "--outcome blocked --final --summary x", "was rejected", marks=pytest.mark.slow
        ),
        pytest.param("--outcome blocked", "was rejected", marks=pytest.mark.slow),
    ],
)
def test_exit_status_does_not_complete_a_passage_that_reported_otherwise(
    project, report_options, expected_note
):
    project.start_service()
    Path("chat.jsonl").write_text('{"text": "unread"}\n')
    script = f"cat > input; [ -e fixed ] || onceward mission report {report_options}; true"
    project.create_schedule("job", script, "--report-on-exit", "--watch", "chat.jsonl")
    assert project.run_passage("job")["latestResult"]["outcome"] == "ended-without-report"
    assert expected_note in project.read_problems()["job", "failed"]
    Path("fixed").touch()
    assert project.run_passage("job")["latestResult"]["outcome"] == "completed"
    assert "unread" in Path("input").read_text()


@pytest.mark.parametrize("is_playing", [True, False])
def test_pause_ends_and_archives_the_pending_passage(project, is_playing):
    project.start_service()
    project.create_schedule("job", RUN_FOREVER)
    if is_playing:
        project.run_json("schedule", "play", "job")
    project.run_json("schedule", "run-now", "job")
    pid = wait_for_pid()
    assert project.run_json("schedule", "pause", "job")["state"] == "paused"
    schedule = project.wait_for_archive("job")
    assert schedule["latestResult"]["outcome"] == "ended-without-report"
    assert schedule["passages"][0]["note"] == "stopped"
    assert not psutil.pid_exists(pid)
    assert project.read_problems() == {}


def test_identity_works_only_for_its_own_passage(project, monkeypatch, tmp_path):
    project.start_service()
    for name in ("one", "two"):
        script = f"printenv ONCEWARD_IDENTITY > .{name}; mv .{name} {name}; sleep 600"
        project.create_schedule(name, script)
        project.run_json("schedule", "run-now", name)
        wait_until(Path(name).exists)
    own_run, own_signature = Path("one").read_text().split()
    other_run, _ = Path("two").read_text().split()
    with monkeypatch.context() as agent:
        agent.setenv("ONCEWARD_RUN", str(tmp_path))
        agent.setenv("ONCEWARD_SCHEDULE", "one")
        agent.setenv("ONCEWARD_IDENTITY", f"{other_run} {own_signature}")
        project.run_json("mission", "report", "--summary", "not mine", status=2)
        agent.setenv("ONCEWARD_IDENTITY", f"{own_run} {own_signature}")
        project.run_json("schedule", "stop", "two", status=2)
        project.run_json("mission", "report", "--summary", "half", "--progress")
        assert project.run_json("mission", "inspect")["reports"] == ["half"]
    project.run_json("schedule", "stop", "one")
    assert project.wait_for_archive("one")["passages"][0]["note"] == "stopped"
    assert project.show_schedule("two")["pending"]["status"] == "running"
    monkeypatch.setenv("ONCEWARD_IDENTITY", f"{own_run} {own_signature}")
    assert "has ended" in project.run_json("schedule", "list", status=2)["error"]


def test_commands_survive_lost_replies_and_lost_requests(project, monkeypatch):
    project.start_service()
    request_ids, is_delivered = [], True

    async def lose_writes(directory, request):
        if request.path not in ("/create", "/edit", "/control", "/run-now"):
            return await send_request(directory, request)
        request_ids.append(json.loads(request.body).get("request"))
        if is_delivered:
            await send_request(directory, request)
        raise PortError("the service's reply was lost")

    monkeypatch.setattr(client, "send_request", lose_writes)
    project.create_schedule("job", "echo x >> starts", "--report-on-exit")
    assert project.run_json("schedule", "edit", "job", "--title", "New")["title"] == "New"
    assert project.run_json("schedule", "resume", "job")["state"] == "running"
    assert len(request_ids) == 3
    is_delivered = False
    with monkeypatch.context() as patch:
        patch.setattr(client, "RESOLUTION_TIMEOUT_S", 0)
        assert "unknown" in project.run_json("schedule", "run-now", "job", status=3)["error"]
    is_delivered = True
    project.run_json("schedule", "run-now", "job")
    assert request_ids[3:] == [request_ids[3]] * 2
    project.wait_for_archive("job")
    assert Path("starts").read_text() == "x\n"


def test_repeating_a_creation_with_an_unknown_outcome_makes_one_schedule(project, monkeypatch):
    async def lose_replies(directory, request):
        response = await send_request(directory, request)
        if request.path != "/launch":
            raise PortError("the service's reply was lost")
        return response

    project.start_service()
    command = "schedule create --title T --time 07:00 --zone UTC --instructions x -- true"
    with monkeypatch.context() as patch:
        patch.setattr(client, "RESOLUTION_TIMEOUT_S", 0)
        patch.setattr(client, "send_request", lose_replies)
        project.run_json(*command.split(), status=3)
    schedule_id = project.run_json(*command.split())["id"]
    assert [entry["id"] for entry in project.run_json("schedule", "list")["schedules"]] == [
        schedule_id
    ]


def test_resume_all_sends_batches_and_makes_up_for_a_lost_one(project, monkeypatch):
    async def lose_second_batch(directory, request):
        paths.append(request.path)
        if request.path == "/controls" and paths.count("/controls") == 2:
            raise PortError("the service's reply was lost")
        return await send_request(directory, request)

    project.start_service()
    playing_ids, paths = ["one", "six", "ten"], []
    project.create_schedule("two", "true")
    for schedule_id in playing_ids:
        project.create_schedule(schedule_id, "true")
        project.run_json("schedule", "play", schedule_id)
    project.kill_service()
    project.start_service()
    monkeypatch.setattr(schedule_actions, "MAX_CONTROL_BATCH_SIZE", 2)
    monkeypatch.setattr(client, "send_request", lose_second_batch)
    resumed = project.run_json("schedule", "resume", "--all")["schedules"]
    assert {entry["id"]: entry["state"] for entry in resumed} == dict.fromkeys(
        playing_ids, "running"
    )
    assert paths.count("/control") == 1
    assert project.show_schedule("two")["state"] == "paused"


@pytest.mark.parametrize(
    ("arguments", "expected_cause"),
    [
        (["--", "no-such-agent"], "no executable command 'no-such-agent'"),
        (["--", "echo hello"], "no shell"),
        (["--time", "25:00", "--", "true"], "25:00"),
        (["--time-limit", "soon", "--", "true"], "--time-limit is 'soon'"),
        (["--background-limit", "0", "--", "true"], "--background-limit is '0'"),
        (["--time-limit", "99999h", "--", "true"], "over a year"),
        (["--watch", "absent.jsonl", "--", "true"], "no file 'absent.jsonl'"),
        (["--title", "\udcff", "--", "true"], "UTF-8"),
        ([], "the agent's command"),
        (["--", "true"], "start `onceward serve`"),
    ],
)
def test_bad_input_names_its_cause(project, arguments, expected_cause):
    settings = ["--title", "T", "--time", "07:00", "--zone", "UTC", "--instructions", "x"]
    error = project.run_json("schedule", "create", *settings, *arguments, status=2)["error"]
    assert expected_cause in error


def test_serve_imports_no_checker_and_turns_contracts_off(monkeypatch):
    monkeypatch.delenv("ONCEWARD_CONTRACTS", raising=False)
    code = """
import os, sys
from onceward_service.cli import serve
serve._disable_contracts()
import onceward.contracts, onceward_service.service
print(onceward.contracts.ENABLED, "ONCEWARD_CONTRACTS" in os.environ)
print({"onceward_fuzz", "hypothesis", "litestar"} & set(sys.modules))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\nset()\n"
    )
