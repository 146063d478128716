"""What an earlier release stored still opens, and what a later one stored is left unchanged."""

import json
from pathlib import Path

import psycopg
import pytest
from service_fixtures import PostgresServer

SAMPLE_STORE = Path(__file__).parents[1] / "data" / "service-store-1.sql"


def execute_sql(project, script):
    project.directory.create()
    with project.open_sqlite() as store:
        store.executescript(script)


def test_store_of_the_first_release_opens(project):
    execute_sql(project, SAMPLE_STORE.read_text())
    assert project.start_service()["problems"] == []
    digest, flaky = project.show_schedule("digest"), project.show_issue("flaky")
    assert digest["latestResult"]["summary"] == "3 commits"
    assert digest["launch"]["reportOnExit"]
    assert digest["passages"][0]["startedAt"]
    assert (flaky["status"], flaky["comments"]) == ("done", [["a person", "Thanks."]])
    assert project.create_issue("next", None, "--agent", "coder")["assignee"] == "coder"
    with project.open_sqlite() as store:
        assert store.execute("PRAGMA user_version").fetchone() == (2,)


def test_issue_of_schema_1_gets_its_directory_result_and_question(project, tmp_path):
    for name in ("first", "second"):
        Path(name).mkdir()
    project.start_service()
    for name in ("first", "second"):
        options = "--agent", "coder", "--directory", name, "--report-on-exit"
        project.create_issue(name, f"cat > prompt; echo {name} in $PWD", *options)
        project.wait_for_issue(name, "done")
    project.run_json("issue", "move", "second", "blocked")
    project.run_json("issue", "ask", "second", "May I merge?")
    project.kill_service()
    remove_question = "json_remove(value, '$.waits[0].question')"
    execute_sql(project, f"UPDATE entries SET value = {remove_question} WHERE key = 'issue/second'")
    added_keys = "key LIKE 'issue-directory/%' OR key LIKE 'issue-result/%' OR key LIKE 'agent/%/%'"
    execute_sql(project, f"DELETE FROM entries WHERE {added_keys}")

    project.start_service()
    expected_result = f"first in {tmp_path / 'first'}"
    view = project.show_issue("first")
    assert (view["directory"], view["result"]) == (str(tmp_path / "first"), expected_result)
    project.run_json("issue", "move", "first", "todo")
    assert len(project.wait_for_issue("first", "done")["runs"]) == 2
    assert project.run_json("issue", "logs", "first")["output"] == f"{expected_result}\n"
    project.run_json("issue", "move", "second", "in_review")
    project.run_json("issue", "approve", "second")
    project.wait_for_issue("second", "done")
    assert "May I merge?" in Path("second/prompt").read_text()


def test_every_document_states_its_format(project):
    project.start_service()
    Path("chat.jsonl").touch()
    project.create_schedule("job", "true", "--report-on-exit", "--watch", "chat.jsonl")
    project.create_issue("job", "true", "--report-on-exit")
    project.run_passage("job")
    project.wait_for_issue("job", "done")
    with project.open_sqlite() as store:
        rows = store.execute("SELECT value FROM entries WHERE key NOT LIKE 'machine/%'")
        assert {json.loads(value)["format"] for (value,) in rows} == {1}


def test_later_document_format_asks_for_an_upgrade(project):
    execute_sql(project, SAMPLE_STORE.read_text())
    update = """UPDATE entries SET value = '{"id": [], "format": 2}'"""
    execute_sql(project, f"{update} WHERE key IN ('schedule/digest', 'issue/flaky')")
    problems = project.start_service()["problems"]
    assert [problem["subject"] for problem in problems] == ["digest", "flaky"]
    for problem in problems:
        assert "format 2, and this release reads only 1: upgrade" in problem["message"]


@pytest.mark.slow
def test_later_format_of_holds_or_logins_asks_for_an_upgrade(project):
    project.start_service()
    project.create_schedule("job", "true")
    (project.directory.path / "holds").mkdir()
    for file_name in ("holds/job", "logins.json"):
        (project.directory.path / file_name).write_text('{"format": 2}')
    assert "upgrade" in project.run_json("schedule", "play", "job", status=2)["error"]
    project.kill_service()
    assert "upgrade" in project.start_service()["error"]


def test_later_sqlite_schema_is_refused(project):
    execute_sql(project, "PRAGMA user_version = 99")
    assert "schema 99, and this release reads only" in project.start_service()["error"]


@pytest.mark.slow
def test_earlier_postgres_schema_is_upgraded_and_a_later_one_is_refused(project):
    with PostgresServer() as server, psycopg.connect(server.url, autocommit=True) as connection:
        project.start_service(store=server.url)
        project.kill_service()
        connection.execute("UPDATE onceward_schema SET version = 1")
        assert project.start_service(store=server.url)["problems"] == []
        project.kill_service()
        assert connection.execute("SELECT version FROM onceward_schema").fetchall() == [(2,)]
        connection.execute("UPDATE onceward_schema SET version = 99")
        assert "schema 99" in project.start_service(store=server.url)["error"]
