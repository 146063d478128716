"""OpenCode is only ever started in a network namespace, so one test runs the others in one."""

import asyncio
import json
import re
import threading
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner
from opencode_server import OPENCODE_BINARY, OpenCodeServer
from runtime_contract import check_service_runtime
from service_fixtures import DAY_MS, is_in_namespace, run_in_namespace, wait_for_pid, wait_until

from onceward_fuzz.cli import main
from onceward_service.gateway.client import ServiceClient
from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.service import ServiceOptions
from onceward_spec.zones import HOUR_MS
from support import open_browser_page

pytestmark = pytest.mark.slow
FINAL_REPORT = "mission_report", {"outcome": "completed", "summary": "All done", "final": True}
BACKGROUND_SHELL = (
    "shell",
    {"command": "echo $$ > p; /bin/mv p pid; exec /bin/sleep 600", "background": True},
)


def test_suite_passes_against_the_real_server():
    if not OPENCODE_BINARY.exists():
        pytest.skip("needs OpenCode: make .venv/opencode")
    run_in_namespace(__file__, "--net", "ip link set lo up")


test_suite_passes_against_the_real_server.__test__ = not is_in_namespace()


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """One server for every test. Its plugin reaches a test's project through a symbolic link."""
    directory = tmp_path_factory.mktemp("opencode")
    (directory / "work").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONCEWARD_HOME", str(directory))
        patch.setenv("ONCEWARD_PROJECT", "project")
        plugin_source = CliRunner().invoke(main, ["opencode-plugin"]).stdout
    with OpenCodeServer(directory, plugin_source) as server:
        yield server


@pytest.fixture
def server(shared_server, project, monkeypatch):
    monkeypatch.setenv("OPENCODE_SERVER_PASSWORD", "pw")
    monkeypatch.chdir(shared_server.directory / "work")  # OpenCode is slow to open a new one.
    link = shared_server.directory / "project"
    link.symlink_to(project.directory.path)
    yield shared_server
    for path in (link, *Path().iterdir()):
        path.unlink()
    shared_server.scripts.clear()
    shared_server.messages_by_session.clear()


def build_subagent_call(prompt, **arguments):
    return "subagent", {"agent": "general", "description": "Help", "prompt": prompt, **arguments}


def build_blocking_step(calls, event):
    """Return a step that appends to `calls`, and then blocks until `event` is set."""

    def block(messages):
        calls.append(messages)
        event.wait(60)
        return "Helped."

    return block


def start_passage(project, schedule_id, instructions):
    project.create_schedule(schedule_id, None, "--opencode", "--instructions", instructions)
    project.run_json("schedule", "run-now", schedule_id)


class TestInNamespace:
    __test__ = is_in_namespace()

    def test_runtime_meets_the_contract(self, project, server):
        calls, finished = [], threading.Event()
        server.scripts["work"] = [build_blocking_step(calls, finished)]
        options = ServiceOptions(project.directory, opencode_url=server.url)
        launch = LaunchConfig(str(Path.cwd()))
        asyncio.run(check_service_runtime(options, launch, lambda: len(calls), finished.set))

    def test_daily_passage_with_background_work_a_watch_and_a_failure(self, project, server):
        project.start_service("--opencode", server.url)
        chat = {"id": "ses_chat", "title": "Chat", "location": {"directory": str(Path.cwd())}}
        server.http.post("/api/session", json=chat).raise_for_status()
        server.http.post("/api/session/ses_chat/prompt", json={"text": "the build is red"})
        wait_until(lambda: "ses_chat" in server.messages_by_session)
        child_may_end = threading.Event()
        background_script = "until [ -e go ]; do /bin/sleep 0.05; done; echo > last"
        server.scripts["HELP"] = [build_blocking_step([], child_may_end)]
        server.scripts["BREAK"] = [400]
        server.scripts["Do the work."] = [
            ("shell", {"command": "echo real >> shell-ran"}),
            ("shell", {"command": background_script, "background": True}),
            build_subagent_call("HELP", background=True),
            ("mission_delegate", {"role": "critic", "text": "CRITICISE"}),
            FINAL_REPORT,
        ]
        project.create_schedule(
            "daily", None, "--opencode", "--watch", "ses_chat", "--role", "critic"
        )
        project.run_json("schedule", "play", "daily")
        project.advance_clock(DAY_MS)
        session = wait_until(lambda: project.show_schedule("daily").get("pending"))["session"]
        wait_until(lambda: "Recorded." in server.get_transcript(session))
        assert "the build is red" in server.get_transcript(session)
        start_passage(project, "broken", "BREAK")
        assert project.wait_for_archive("broken")["latestResult"]["reason"] == "execution-failed"
        child_may_end.set()
        wait_until(lambda: "Helped." in server.get_transcript(session))
        assert project.show_schedule("daily")["history"] == []
        Path("go").touch()
        assert project.wait_for_archive("daily")["latestResult"]["summary"] == "All done"
        openings = [messages[:2] for messages in server.messages_by_session.values()]
        assert "CRITICISE" in json.dumps(openings)
        assert Path("last").exists()
        assert Path("shell-ran").read_text() == "real\n"
        project.advance_clock(DAY_MS)
        second_session = project.wait_for_archive("daily", 2)["passages"][1]["session"]
        assert "the build is red" not in server.get_transcript(second_session)

    def test_time_limit_ends_turns_and_background_shells(self, project, server):
        calls = []
        server.scripts["Do the work."] = [
            BACKGROUND_SHELL,
            *[build_blocking_step(calls, threading.Event())] * 3,
        ]
        project.start_service("--opencode", server.url)
        project.create_schedule("job", None, "--opencode", "--time-limit", "1h")
        project.run_json("schedule", "run-now", "job")
        pid = wait_for_pid()
        wait_until(lambda: calls)
        # The count starts at the end of a wake, which may come after the first advance.
        wait_until(lambda: project.advance_clock(HOUR_MS) or not psutil.pid_exists(pid))
        assert project.wait_for_archive("job")["latestResult"]["outcome"] == "ended-without-report"
        assert "ended by its time limit" in project.read_problems()["job", "failed"]

    def test_stop_ends_the_whole_family_with_or_without_the_service(
        self, project, server, monkeypatch
    ):
        def start_family(schedule_id):
            calls.clear()
            Path("pid").unlink(missing_ok=True)
            options = "--opencode", "--role", "critic"
            project.create_schedule(schedule_id, None, *options)
            project.run_json("schedule", "run-now", schedule_id)
            wait_until(lambda: len(calls) == 3)
            return wait_for_pid()

        def assert_family_has_ended(pid):
            assert not server.http.get("/api/session/active").json()["data"]
            wait_until(lambda: not psutil.pid_exists(pid))

        calls = []
        block = build_blocking_step(calls, threading.Event())
        server.scripts["HELP"] = [block] * 3
        server.scripts["Do the work."] = [
            BACKGROUND_SHELL,
            build_subagent_call("HELP", background=True),
            ("mission_delegate", {"role": "critic", "text": "HELP"}),
            *[block] * 5,
        ]
        project.start_service("--opencode", server.url)
        pid = start_family("first")
        project.run_json("schedule", "stop", "first")
        assert_family_has_ended(pid)
        project.wait_for_archive("first")

        pid = start_family("second")
        project.kill_service()
        with monkeypatch.context() as patch:
            patch.delenv("OPENCODE_SERVER_PASSWORD")
            error = project.run_json("schedule", "stop", "second", status=3)["error"]
        assert "may still be running" in error and "OPENCODE_SERVER_PASSWORD" in error
        assert "terminated" in project.run_json("schedule", "stop", "second", status=3)["error"]
        assert_family_has_ended(pid)

    def test_restart_prompts_no_cut_turn_again_and_parks_a_queued_message(self, project, server):
        project.start_service("--opencode", server.url)
        calls = []
        server.scripts["SLOW"] = [build_blocking_step(calls, threading.Event())]
        start_passage(project, "cut", "SLOW")
        start_passage(project, "parked", "SLOW")
        wait_until(lambda: len(calls) == 2)
        session = project.show_schedule("parked")["pending"]["session"]
        queued = {"text": "And another thing", "delivery": "queue"}
        server.http.post(f"/api/session/{session}/prompt", json=queued).raise_for_status()
        assert project.run_json("schedule", "discard-parked", "parked")["discarded"] == 0  # Active.

        server.kill()
        project.kill_service()
        project.start_service("--opencode", server.url)
        for schedule_id in ("cut", "parked"):
            project.run_json("schedule", "check", schedule_id)
        last_error = wait_until(lambda: project.show_schedule("cut").get("lastError"))
        assert "unreachable" in last_error["code"]
        server.start()
        result = project.wait_for_archive("cut")["latestResult"]
        assert (result["outcome"], result["reason"]) == ("ended-without-report", "interrupted")

        wait_until(lambda: "discard-parked" in project.read_problems().get(("parked", "stuck"), ""))
        assert project.show_schedule("parked")["history"] == []
        assert project.run_json("schedule", "discard-parked", "parked")["discarded"] == 1
        result = project.wait_for_archive("parked")["latestResult"]
        assert (result["outcome"], len(calls)) == ("ended-without-report", 2)

    def test_only_an_answer_from_the_page_passes_the_human_gate(self, project, server):
        def build_decide_call(messages):
            child = re.findall(r"ses_[0-9A-Za-z]{20,}", messages[-1]["content"])[0]
            return "mission_decide", {"child": child, "assignment": "Ship it?"}

        def get_gate_result(schedule_id):
            session = project.wait_for_archive(schedule_id)["passages"][0]["session"]
            messages = server.messages_by_session[session]
            return [message["content"] for message in messages if message["role"] == "tool"][1]

        options = [{"label": "Yes", "description": "Ship"}, {"label": "No", "description": "Wait"}]
        question = {"question": "Ship it?", "header": "Release", "options": options}
        server.scripts["ASK"] = [("question", {"questions": [question]})]
        ask_call = build_subagent_call("ASK: Ship it?", agent="asker")
        server.scripts["GATE"] = [ask_call, build_decide_call, FINAL_REPORT]
        project.start_service("--opencode", server.url)

        start_passage(project, "robot", "GATE")
        client = ServiceClient.from_environment(project.directory)
        [asked] = wait_until(lambda: asyncio.run(client.call("/questions", {}, list)))
        reply_path = f"/api/session/{asked['session']}/form/{asked['form']}/reply"
        server.http.post(reply_path, json={"answer": {"q0": "Yes"}}).raise_for_status()
        assert "Human decision required" in get_gate_result("robot")

        start_passage(project, "person", "GATE")
        with open_browser_page() as page:
            page.goto(project.start_ui()["url"])
            page.get_by_label("Ship it?").select_option("Yes")
            page.get_by_role("button", name="Answer").click()
            assert get_gate_result("person") == "Recorded."
