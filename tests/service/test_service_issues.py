"""Issues as a user meets them: the command, a real service and real agents."""

import asyncio
from pathlib import Path

import psutil
import pytest
from service_fixtures import RUN_FOREVER, build_wait_script, wait_for_pid, wait_until_async

from onceward.continuation.procedures.tick import run_tick
from onceward.ports import PortError
from onceward_service.continuation.requests import apply_issue_request
from onceward_service.continuation.views import read_issue_view
from onceward_service.gateway import client
from onceward_service.gateway.messages import IssueRequest
from onceward_service.gateway.socket import send_request
from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.runtimes.run_records import CommandRun
from onceward_service.service import ServiceOptions, run_service
from onceward_spec.continuation.commands import Create

ASKING_AGENT = """
cat > prompt
if [ ! -e asked ]; then
  touch asked
  onceward issue ask "$ONCEWARD_ISSUE" 'May I merge?'
  onceward issue approve "$ONCEWARD_ISSUE" 2> refusal
  onceward issue report yielded --summary 'The patch is ready.'
else
  echo merged
fi
"""


@pytest.fixture
def lose_next_reply(monkeypatch):
    """Return a function that drops the reply to the next issue request, after `on_loss()`."""

    def install(on_loss=lambda: None):
        remaining_losses = [on_loss]

        async def send_lossily(project, request):
            response = await send_request(project, request)
            if request.path == "/issue-request" and remaining_losses:
                remaining_losses.pop()()
                raise PortError("the service's reply was lost")
            return response

        monkeypatch.setattr(client, "send_request", send_lossily)

    return install


@pytest.mark.slow
def test_issue_waits_for_approval_finishes_and_passes_the_audit(project):
    project.start_service()
    project.create_issue("fix", None)
    project.wait_for_issue("fix", "no assignee")
    assert (
        "no agent" in project.run_json("issue", "assign", "fix", "--agent", "al", status=2)["error"]
    )
    project.run_json("issue", "assign", "fix", "--report-on-exit", "--", "sh", "-c", ASKING_AGENT)
    assert project.wait_for_issue("fix", "approval pending")["comments"][0][1] == "May I merge?"
    assert "may not do this" in Path("refusal").read_text()
    project.kill_service()
    project.start_service()
    [warning] = project.run_json("status")["warnings"]
    assert (warning["kind"], warning["message"]) == ("approval", "May I merge?")
    project.run_json("issue", "approve", "fix")
    finished = project.wait_for_issue("fix", "done")
    assert [run["status"] for run in finished["runs"]] == ["succeeded"] * 2
    assert finished["result"] == "merged"
    assert "The patch is ready." in Path("prompt").read_text()
    assert project.run_json("issue", "logs", "fix")["output"] == "merged\n"
    for options in ((), ("--json",)):
        Path("runs.json").write_text(project.run_cli("issue", "export", "fix", *options).stdout)
        assert project.run_json("audit", "runs.json")["findings"] == []


@pytest.mark.parametrize(
    ("verb", "expected", "unexpected"),
    [("approve", "granted", "declined"), ("decline", "declined", "granted")],
)
def test_next_prompt_has_the_question_and_its_answer(project, verb, expected, unexpected):
    project.start_service()
    script = "cat > prompt; [ -e asked ] || { touch asked; onceward issue ask job 'May I merge?'; }"
    project.create_issue("job", script, "--report-on-exit")
    project.wait_for_issue("job", "approval pending")
    project.run_json("issue", verb, "job", "--message", "Friday is a holiday.")
    project.wait_for_issue("job", "done")
    prompt = Path("prompt").read_text()
    assert "May I merge?" in prompt and "Friday is a holiday." in prompt
    assert expected in prompt and unexpected not in prompt


def test_failure_blocks_until_a_comment_and_cancel_ends_the_process(project):
    project.start_service()
    project.create_issue("bad", f"grep -q again || {{ echo no API key; exit 1; }}; {RUN_FOREVER}")
    project.wait_for_issue("bad", "blocked: retries exhausted")
    [problem] = project.run_json("status", status=1)["problems"]
    assert (problem["subject"], problem["kind"], problem["output"]) == (
        "bad",
        "stuck",
        "no API key",
    )
    project.run_json("issue", "comment", "bad", "Try again")
    pid = wait_for_pid()
    cancelled = project.run_json("issue", "cancel", "bad")
    assert cancelled["status"] == cancelled["runs"][-1]["status"] == "cancelled"
    assert not psutil.pid_exists(pid)
    assert [issue["id"] for issue in project.run_json("issue", "list")["issues"]] == ["bad"]


def test_issue_keeps_its_directory_and_command_when_its_agent_is_defined_elsewhere(
    project, tmp_path, monkeypatch
):
    def run_again(issue_id):
        project.run_json("issue", "move", issue_id, "todo")
        return project.wait_for_issue(issue_id, "done")["result"]

    project.start_service()
    for name, script in (("one", "echo A ${PWD##*/}"), ("two", "echo B ${PWD##*/}"), ("six", None)):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        project.create_issue(
            name, script, "--agent", "coder", *(["--report-on-exit"] if script else [])
        )
        assert project.wait_for_issue(name, "done")["directory"] == str(tmp_path / name)
    assert [run_again(name) for name in ("one", "two", "six")] == ["A one", "B two", "B six"]
    assert str(tmp_path / "one") in project.run_cli("issue", "show", "one").output

    project.create_issue("child", None, "--agent", "coder", "--parent", "one")
    assert project.wait_for_issue("child", "done")["result"] == "A one"
    redefinition = "--agent", "coder", "--report-on-exit", "--", "sh", "-c", "echo C ${PWD##*/}"
    project.run_json("issue", "assign", "one", *redefinition)
    assert [run_again(name) for name in ("one", "two")] == ["C one", "B two"]
    project.run_json("issue", "assign", "one", "--agent", "coder", "--directory", "../two")
    assert run_again("one") == "B two"


def test_completion_stands_when_the_time_limit_ends_a_background_process(project):
    project.start_service()
    script = "echo x >> runs; sleep 600 & echo $! > pid; echo finished"
    project.create_issue("job", script, "--report-on-exit", "--time-limit", "2s")
    assert project.wait_for_issue("job", "done")["result"] == "finished"
    assert Path("runs").read_text() == "x\n"
    assert not psutil.pid_exists(wait_for_pid())


@pytest.mark.slow
def test_exit_status_does_not_complete_an_issue_whose_report_was_rejected(project):
    project.start_service()
    project.create_issue("job", "onceward issue report yielded; true", "--report-on-exit")
    view = project.wait_for_issue("job", "waiting: for the next tick")
    assert (view["status"], view["runs"][0]["status"]) == ("in_progress", "succeeded")


def test_lost_reply_doubles_nothing_even_if_the_user_repeats_the_command(
    project, monkeypatch, lose_next_reply
):
    def run_with_lost_replies(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(client, "RESOLUTION_TIMEOUT_S", 0)
            lose_next_reply()
            error = project.run_json("issue", *arguments, status=3)["error"]
            assert "Repeating the command is safe" in error
        lose_next_reply()
        assert "nothing was done twice" in project.run_cli("issue", *arguments).output

    project.start_service()
    run_with_lost_replies("create", "--title", "Once")
    [issue_id] = [issue["id"] for issue in project.run_json("issue", "list")["issues"]]
    run_with_lost_replies("comment", issue_id, "Hello")
    run_with_lost_replies("ask", issue_id, "May I?")
    assert [*project.show_issue(issue_id)["approvals"].values()] == ["May I?"]
    run_with_lost_replies("approve", issue_id)
    project.run_json("issue", "comment", issue_id, "Hello")  # A deliberate second comment.
    view = project.show_issue(issue_id)
    assert [text for _, text in view["comments"]] == ["Hello", "May I?", "Hello"]
    assert view["waits"] == []


def test_resent_move_does_not_reopen_an_issue_that_was_done_since(project, lose_next_reply):
    project.start_service()
    project.create_issue("job", "echo x >> runs", "--report-on-exit")
    project.wait_for_issue("job", "done")
    lose_next_reply(lambda: project.wait_for_issue("job", "done"))
    assert project.run_json("issue", "move", "job", "todo")["status"] == "done"
    assert Path("runs").read_text() == "x\nx\n"


def test_cancel_does_not_undo_a_completion_that_overtakes_it(project, monkeypatch):
    async def send_after_completion(directory, request):
        if request.path == "/issue-request":
            Path("go").touch()
            project.wait_for_issue("job", "done")
        return await send_request(directory, request)

    project.start_service()
    project.create_issue("job", build_wait_script("go"), "--report-on-exit")
    monkeypatch.setattr(client, "send_request", send_after_completion)
    assert "job is done" in project.run_json("issue", "cancel", "job", status=2)["error"]


def test_refused_command_changes_nothing(project):
    def get_error(*arguments):
        return project.run_json("issue", *arguments, status=2)["error"]

    project.start_service()
    project.create_issue("job", "echo first", "--agent", "al", "--report-on-exit")
    project.wait_for_issue("job", "done")
    duplicate = project.create_issue("job", "echo second", "--agent", "al", status=2)
    assert "exists already" in duplicate["error"]
    assert "an hour" in get_error("create", "--title", "T", "--time-limit", "2h", "--", "true")
    assert "16,384" in get_error("ask", "job", "")
    assert "no command" in get_error("logs", "job", "--run", "zz")
    project.run_json("issue", "move", "job", "todo")
    view = project.wait_for_issue("job", "done")
    assert (view["waits"], view["result"]) == ([], "first")


def test_question_is_shown_with_its_line_breaks_after_many_comments(project):
    project.start_service()
    project.create_issue("job", None)
    project.run_json("issue", "ask", "job", "May I?\n- one\n- two")
    for index in range(12):
        project.run_json("issue", "comment", "job", f"Note {index}")
    assert [*project.show_issue("job")["approvals"].values()] == ["May I?\n- one\n- two"]
    assert "  - one\n" in project.run_cli("issue", "show", "job").output
    project.run_json("issue", "cancel", "job")
    assert "no approval" in project.run_json("issue", "approve", "job", status=2)["error"]


def test_run_timeout_excludes_the_time_in_the_queue(project, tmp_path):
    now_ms = 0
    launch = LaunchConfig(str(tmp_path), ("/bin/sh", "-c", ": > started; exec /bin/sleep 600"))

    async def tick_after(service, minutes):
        nonlocal now_ms
        now_ms += minutes * 60_000
        await run_tick(service.continuation)
        return await read_issue_view(service.continuation, "job")

    async def wait_for_start():
        await wait_until_async(lambda: asyncio.to_thread(Path("started").exists))
        Path("started").unlink()

    async def check():
        options = ServiceOptions(project.directory, max_concurrent_runs=1, clock=lambda: now_ms)
        async with run_service(options, print) as service:
            await service.runs.admit_run(CommandRun("occupant", "schedule", "other", launch))
            await wait_for_start()
            request = IssueRequest("req", (Create("job", "Job", "", "al"),), launch=launch)
            await apply_issue_request(service.continuation, request)
            view = await tick_after(service, 90)
            assert view.issue.runs[0].status == "running"
            assert "--concurrency" in view.explanation
            await service.runs.stop_run("occupant")
            await wait_for_start()
            assert (await tick_after(service, 59)).issue.runs[0].status == "running"
            assert (await tick_after(service, 1)).issue.runs[0].status == "timed_out"
            await service.runs.stop_run("job.2")  # The same tick may have started another run.
            assert await service.runs.wait_for_end("job.2")

    asyncio.run(check())


def test_refusal_tells_an_agent_how_to_create_an_issue(project):
    project.start_service()
    script = "onceward issue create --id other --title other 2> error; echo done"
    project.create_issue("job", script, "--report-on-exit")
    project.wait_for_issue("job", "done")
    assert "create --parent $ONCEWARD_ISSUE" in Path("error").read_text()
