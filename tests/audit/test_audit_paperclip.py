"""`onceward audit` on Paperclip's exported runs."""

import json
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from audit_support import DATA_DIRECTORY, list_findings, run_audit, write_file

LOOP_RUNS = json.loads((DATA_DIRECTORY / "runs-loop.json").read_text())
RECOVERY = "issue_continuation_needed"
STALLED = {}
DONE = {"decision": "done"}
COMMENTED = {"wake": "issue_commented"}
FAILED = {"status": "failed", "wake": "transient_failure_retry", "decision": None}
RESTARTED = FAILED | {"status": "interrupted", "retry": "server_restart"}
STORAGE_FAILED = FAILED | {"retry": "storage_unavailable_wait", "wait": 60}
YIELDED = {"wake": "issue_status_changed"}
REQUESTED = {"wake": "any", "source": "on_demand", "wait": 1}
TIMER = {"wake": "heartbeat_timer", "source": "timer"}
CANCELLED = {"status": "cancelled", "decision": None}


def build_runs(*steps):
    """Return a run for each step, which may give its `wait` and `duration` in seconds."""
    runs, at = [], datetime(2026, 9, 14, tzinfo=UTC)
    for index, step in enumerate(steps):
        start = at + timedelta(seconds=step.get("wait", 20))
        at = start + timedelta(seconds=step.get("duration", 10))
        decision = step.get("decision", "in_progress")
        runs.append(
            {
                "id": f"run-{index}",
                "status": step.get("status", "succeeded"),
                "invocationSource": step.get("source", "automation"),
                "scheduledRetryReason": step.get("retry"),
                "retryOfRunId": f"run-{index - 1}" if index else None,
                "errorCode": step.get("error"),
                "startedAt": start.isoformat(),
                "finishedAt": at.isoformat(),
                "contextSnapshot": {
                    "issueId": "issue",
                    "wakeReason": step.get("wake", RECOVERY),
                    "triggeredBy": step.get("requester"),
                },
                "resultJson": {"authoritativeDecision": decision, "issueStatusAfter": decision},
            }
        )
    return runs


def write_export(value, name="runs.json"):
    return write_file(json.dumps(value), name)


def convert_to_company_list(run):
    context = run["contextSnapshot"]
    summary = {"taskId": context["issueId"], "wakeReason": context["wakeReason"]}
    return {**run, "contextSnapshot": summary, "resultJson": None}


def convert_to_issue_list(run):
    common_fields = {
        key: run[key] for key in ("status", "invocationSource", "startedAt", "finishedAt")
    }
    return {
        "runId": run["id"],
        "contextIssueId": run["contextSnapshot"]["issueId"],
        **common_fields,
    }


def truncate_result(run):
    return {**run, "resultJson": {"truncated": True}}


def test_sample_loop_fails_and_sample_healthy_export_passes():
    status, report = run_audit(DATA_DIRECTORY / "runs-loop.json")
    assert (status, list_findings(report)) == (1, [("converges", "issue-b", None)])
    for fact in ("a loop of 12", "every 30 s", "authoritativeDecision=in_progress", "Fix the"):
        assert fact in report["findings"][0]["message"]
    assert "5 automatic runs" in report["thresholds"]
    assert run_audit(DATA_DIRECTORY / "runs-healthy.json")[0] == 0


def test_lines_and_single_objects_in_any_order_read_like_the_array():
    runs = Random(1).sample(LOOP_RUNS, len(LOOP_RUNS))
    expected = run_audit(DATA_DIRECTORY / "runs-loop.json")
    assert run_audit(write_file("\n".join(map(json.dumps, runs)))) == expected
    assert run_audit(*(write_export(run, run["id"]) for run in runs)) == expected


@pytest.mark.parametrize("shape", [convert_to_company_list, convert_to_issue_list, truncate_result])
def test_a_loop_is_suspected_until_the_runs_that_it_names_are_exported(shape):
    listing = write_export([shape(run) for run in reversed(LOOP_RUNS)])
    status, report = run_audit(listing)
    [finding] = report["findings"]
    assert (status, finding["subject"], finding["suspected"]) == (1, "issue-b", True)
    assert "run-11, run-12" in finding["message"]
    singles = [write_export(run, run["id"]) for run in LOOP_RUNS if run["id"] in finding["runs"]]
    confirmed = run_audit(DATA_DIRECTORY / "runs-loop.json")[1]["findings"]
    assert run_audit(listing, *singles)[1]["findings"] == confirmed
    assert run_audit(*singles, listing)[1]["findings"] == confirmed


def apply_throttle(step):
    return [step | {"wait": 60 * minutes} for minutes in (0, 0, 2, 4, 8, 16, 30, 30)]


CHAINS = {
    "four quick runs": ([STALLED] * 4, None),
    "five quick runs": ([STALLED] * 5, "converges"),
    "a longer interval": ([{"wait": 3600}] * 9, "converges"),
    "cancels between": ([STALLED, CANCELLED] * 5, "converges"),
    "failures between": ([STALLED, FAILED] * 5, "converges"),
    "ended by a person": ([*[STALLED] * 9, COMMENTED | DONE], "converges"),
    "an unknown decision": ([{"decision": "pondering"}] * 5, "converges"),
    "throttled": (apply_throttle(STALLED), None),
    "throttled so far": (apply_throttle(STALLED)[:5], None),
    "done in the end": ([*[STALLED] * 9, DONE], None),
    "a conversation": ([STALLED, STALLED, COMMENTED] * 5, None),
    "replies after a minute": ([COMMENTED | {"wait": 60}] * 30, None),
    "two agents comment in turn": ([COMMENTED | {"wait": 35}] * 25, "converges"),
    "a wake every five minutes": ([{"wake": "issue_reopened", "wait": 300}] * 25, "converges"),
    "a monitor every five minutes": ([{"wake": "issue_monitor_due", "wait": 300}] * 25, None),
    "a few deferred comments": ([COMMENTED | {"wait": 1}] * 8, None),
    "its own comments": ([COMMENTED | {"wait": 1, "duration": 900}] * 10, "converges"),
    "a person's own wakes": ([REQUESTED | {"requester": "board"}] * 20, None),
    "a person's chat": ([REQUESTED | COMMENTED] * 20, None),
    "an agent that wakes itself": ([REQUESTED | {"requester": "agent"}] * 10, "converges"),
    "a timer that fires on every tick": ([TIMER] * 10, "converges"),
    "a timer of one minute": ([TIMER | {"wait": 50}] * 30, None),
    "long runs on a timer": ([TIMER | {"wait": 1, "duration": 600}] * 30, None),
    "long runs back to back": ([{"wake": "issue_assigned", "duration": 900}] * 21, "converges"),
    "a few long runs back to back": ([{"wake": "issue_assigned", "duration": 900}] * 15, None),
    "long runs that yield": ([YIELDED | {"duration": 600}] * 20, None),
    "idle runs that yield": ([YIELDED] * 20, "converges"),
    "an hourly monitor": ([{"wake": "issue_monitor_due", "wait": 3600}] * 20, None),
    "an unknown reason": ([{"wake": "issue_reopened", "decision": None}] * 12, "converges"),
    "stays in review": ([{"decision": "in_review"}] * 20, "converges"),
    "rapid with progress": ([YIELDED] * 7 + [YIELDED | {"decision": "in_review"}] * 7, None),
    "six restarts": ([RESTARTED] * 6, None),
    "seven restarts in an hour": ([RESTARTED] * 7, "bounded-recovery"),
    "a restart every 15 minutes": ([RESTARTED | {"wait": 900}] * 20, None),
    "ten storage retries": ([STORAGE_FAILED] * 10, None),
    "eleven storage retries": ([STORAGE_FAILED] * 11, "bounded-recovery"),
    "three retries": ([FAILED] * 4, None),
    "a storm": ([FAILED] * 5, "bounded-recovery"),
    "a slow storm": ([FAILED | {"wait": 600}] * 9, "bounded-recovery"),
    "retries that back off": (apply_throttle(FAILED), None),
    "waits for a quota": ([FAILED | {"error": "provider_quota", "wait": 3600}] * 20, None),
    "hammers a quota": ([FAILED | {"error": "provider_quota"}] * 5, "bounded-recovery"),
    "an overlap": ([STALLED, {"wait": -5}], "one-run-at-a-time"),
    "back to back": ([STALLED, {"wait": 0}], None),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chain_of_runs(name):
    steps, rule = CHAINS[name]
    status, report = run_audit(write_export(build_runs(*steps)))
    assert (status, list_findings(report)) == ((1, [(rule, "issue", None)]) if rule else (0, []))


def test_a_running_run_overlaps_only_what_the_same_export_holds():
    first, second = build_runs(STALLED, DONE)
    running = {**first, "status": "running", "finishedAt": None}
    assert run_audit(write_export([running, second]))[0] == 1
    assert run_audit(write_export(running, "old"), write_export(second, "new"))[0] == 3
    assert run_audit(write_export(running, "old"), write_export([first, second], "new"))[0] == 0


def test_rapid_requests_are_inconclusive_until_an_export_names_the_requester():
    runs = build_runs(*[REQUESTED | {"requester": "agent"}] * 12)
    listing = write_export(list(map(convert_to_company_list, runs)), "list.json")
    status, report = run_audit(listing)
    assert (status, list_findings(report, "doubts")) == (3, [("converges", "issue", None)])
    assert run_audit(listing, write_export(runs))[0] == 1


def test_a_queued_run_overlaps_nothing():
    [run] = build_runs(STALLED)
    waiting = {"id": "q", "status": "queued", "createdAt": run["startedAt"]}
    assert (
        run_audit(write_export([run, run | waiting | {"startedAt": None, "finishedAt": None}]))[0]
        == 0
    )


@pytest.mark.parametrize(("wait_seconds", "expected_status"), [(5, 1), (3600, 0), (-5, 0)])
def test_runs_with_no_issue_are_checked_by_agent_for_pace_only(wait_seconds, expected_status):
    runs = build_runs(*[{"wait": wait_seconds}] * (3 if wait_seconds < 0 else 12))
    path = write_export([run | {"contextSnapshot": None, "agentId": "writer"} for run in runs])
    status, report = run_audit(path)
    assert status == expected_status
    assert all("writer" in finding["subject"] for finding in report["findings"])


def test_live_runs_name_their_issue_at_the_top_level():
    runs = [
        run | {"contextSnapshot": None, "issueId": "live"}
        for run in build_runs(STALLED, {"wait": -5})
    ]
    assert list_findings(run_audit(write_export(runs))[1]) == [("one-run-at-a-time", "live", None)]


@pytest.mark.parametrize("change", [{"id": None}, {"status": "fine"}, {"startedAt": "noon"}])
def test_a_bad_run_is_named_with_its_line(change):
    status, report = run_audit(
        write_file(f"[\n{json.dumps(LOOP_RUNS[0])},\n{json.dumps(LOOP_RUNS[1] | change)}]")
    )
    assert status == 2
    assert "line 3: " in report["error"]
    assert f"`{next(iter(change))}`" in report["error"]
