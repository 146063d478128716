"""The continuation reference as a whole, with its contracts and the monitors on."""

import re

import msgspec
import pytest

from continuation_driver import IssueDriver
from onceward.continuation.decisions.document import Gates, Issue, IssueHistory, IssueReference
from onceward.continuation.decisions.prompt import redact_secrets
from onceward.continuation.decisions.settings import SchedulerSettings, parse_settings
from onceward.continuation.procedures.storage import read_all_runs
from onceward.hosts.continuation import ContinuationProcess
from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import EndRun
from onceward_properties.continuation.generators.fragments import NEXT_TICK, SKIP_UNTIL_DUE
from onceward_properties.continuation.reference import Reference
from onceward_properties.continuation.sample_data import SECRET
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import WaitRecord
from onceward_spec.zones import MINUTE_MS
from support import ROOT

RECOVERY_REASON = "issue_continuation_needed"


@pytest.mark.parametrize("comments", [False, True], ids=["paperclip-4327", "paperclip-4482"])
def test_successes_that_settle_nothing_are_throttled_and_then_escalated(comments):
    driver = IssueDriver().perform(EndRun(comments=comments, always=True))
    assert driver.wake_reasons == [RECOVERY_REASON] * 8
    assert driver.gaps_minutes == [0.5, 0.5, 2, 4, 8, 16, 30, 30]
    assert (driver.issue.status, driver.issue.recovery_action) == ("blocked", "no_progress")
    assert driver.issue.events[-1].kind == "escalated"
    assert driver.perform(actions.PostComment()).issue.status == "in_progress"


def test_paperclip_9867_a_future_monitor_gets_no_recovery_and_wakes_when_due():
    driver = IssueDriver().perform(
        actions.OpenIssueWait("monitor"), EndRun(), actions.AdvanceTime(5 * MINUTE_MS)
    )
    assert (driver.wake_reasons, driver.issue.events[-1].reason) == ([], "monitor_pending")
    assert driver.perform(SKIP_UNTIL_DUE).wake_reasons == ["monitor_due"]


def test_paperclip_10382_a_run_cancelled_at_dequeue_leaves_the_count():
    driver = IssueDriver().perform(
        EndRun(),
        NEXT_TICK,
        EndRun(),
        NEXT_TICK,
        EndRun(),
        NEXT_TICK,
        actions.PauseIssue(),
        SKIP_UNTIL_DUE,
    )
    assert driver.issue.runs[-1].status == "cancelled"
    driver.perform(actions.PauseIssue(False), NEXT_TICK, EndRun(), NEXT_TICK, SKIP_UNTIL_DUE)
    assert driver.gaps_minutes[-1] == 4


def test_paperclip_12039_a_success_that_leaves_todo_is_not_stranded():
    assert IssueDriver().perform(actions.MoveIssue("todo"), EndRun(), NEXT_TICK).wake_reasons == [
        "issue_assignment_recovery"
    ]


def test_paperclip_12671_a_deferred_wake_is_promoted_when_the_holder_dies():
    driver = IssueDriver().perform(actions.PostComment())
    assert driver.issue.wakes[-1].status == "deferred"
    assert driver.perform(EndRun("die"), NEXT_TICK).wake_reasons == ["issue_commented"]


def test_paperclip_2489_one_key_gives_one_run_even_after_its_records_have_left_the_document():
    driver = IssueDriver().perform(
        EndRun(), actions.RequestIssueWake(), EndRun(), actions.RequestIssueWake(same_key=True)
    )
    assert driver.wake_reasons == ["wake_requested"]
    driver.perform(
        *[actions.PostComment(), EndRun()] * 15,
        actions.Restart(),
        EndRun(),
        actions.RequestIssueWake(same_key=True),
    )
    assert driver.wake_reasons.count("wake_requested") == 1


def test_paperclip_10598_racing_wakes_at_two_schedulers_give_one_run_at_a_time():
    driver = IssueDriver().perform(
        EndRun(), actions.PauseIssue(), actions.StartSecondProcess(), actions.PauseIssue(False)
    )
    driver.perform(actions.PostComment(), fault=("delay", "store.begin"))
    driver.perform(actions.RequestIssueWake(), actions.ReleaseDelayedCall(), second=True)
    assert driver.wake_reasons == ["wake_requested"]
    assert driver.perform(EndRun()).wake_reasons == ["wake_requested", "issue_commented"]


def test_paperclip_4630_an_issue_that_is_done_between_scan_and_write_stays_done():
    driver = (
        IssueDriver()
        .perform(EndRun(), NEXT_TICK, fault=("delay", "store.begin"))
        .perform(actions.MoveIssue(), actions.ReleaseDelayedCall(), NEXT_TICK)
    )
    assert (driver.issue.status, driver.wake_reasons) == ("done", [])


def test_paperclip_10656_a_cancelled_run_is_not_replaced_and_the_issue_says_so():
    driver = IssueDriver().perform(actions.CancelRun(), NEXT_TICK, actions.Restart(), NEXT_TICK)
    assert (driver.wake_reasons, driver.issue.recovery_action) == ([], "operator_cancelled")
    assert driver.perform(actions.RequestIssueWake()).issue.recovery_action is None


def test_a_cancel_whose_stop_failed_keeps_the_lock_until_a_tick_finishes_it():
    driver = IssueDriver().perform(actions.CancelRun(), fault=("fail", "run.stop"))
    assert driver.issue.runs[-1].status == "running"
    assert (driver.perform(NEXT_TICK).issue.runs[-1].status, driver.environment.processes) == (
        "cancelled",
        {},
    )


def test_a_recovery_run_has_the_contracts_fields():
    driver = IssueDriver("governed").perform(EndRun(), NEXT_TICK, EndRun("done"))
    first, second, _ = msgspec.to_builtins(driver.issue.runs)
    assert second["invocationSource"] == "automation"
    assert second["retryOfRunId"] == first["id"]
    assert second["contextSnapshot"] == {
        "wakeReason": RECOVERY_REASON,
        "retryReason": RECOVERY_REASON,
        "source": "issue.continuation_recovery",
    }
    assert second["resultJson"] == {
        "authoritativeDecision": "in_progress",
        "issueStatusAfter": "in_progress",
    }


@pytest.mark.parametrize("kind", ["same_agent", "retry", "delegated_issue", "response_wake"])
def test_a_yield_continues_at_once_with_its_summary_even_with_the_scheduler_off(kind):
    driver = IssueDriver(disabled=True).perform(EndRun("yield", kind))
    assert (driver.wake_reasons, driver.gaps_minutes) == (["issue_status_changed"], [0])
    assert "Half way." in driver.last_prompt


def test_a_yield_that_waits_on_a_child_continues_when_the_child_is_done():
    driver = (
        IssueDriver(disabled=True)
        .perform(actions.CreateIssue(child=True), issue=1)
        .perform(EndRun("yield", "delegated_issue"))
    )
    assert driver.issue.runs[-1].status == "queued"
    assert driver.perform(EndRun("done"), issue=1).issue.runs[-1].status == "running"


def test_yields_that_wait_on_monitors_are_not_bounded_and_others_are():
    driver = IssueDriver().perform(
        *[actions.OpenIssueWait("monitor"), EndRun("yield", "monitor"), SKIP_UNTIL_DUE] * 10
    )
    assert (driver.wake_reasons, set(driver.gaps_minutes)) == (["monitor_due"] * 10, {10})
    driver.perform(EndRun("yield", "monitor", always=True))
    assert (len(driver.wake_reasons), driver.issue.status) == (18, "blocked")


def test_progress_resets_the_count():
    driver = IssueDriver().perform(*[actions.RecordProduct(), EndRun("yield")] * 12)
    assert driver.gaps_minutes == [0] * 12


@pytest.mark.parametrize(("outcome", "gaps"), [("transient", [0, 1, 2]), ("fatal", [0])])
def test_failures_are_retried_and_then_block(outcome, gaps):
    driver = IssueDriver().perform(EndRun(outcome, always=True))
    assert (driver.gaps_minutes, driver.issue.status) == (gaps, "blocked")


@pytest.mark.parametrize(("outcome", "minutes"), [("quota", 60), ("quota-with-reset", 90)])
def test_a_quota_is_waited_for(outcome, minutes):
    assert IssueDriver().perform(EndRun(outcome), NEXT_TICK, SKIP_UNTIL_DUE).gaps_minutes == [
        minutes
    ]


def test_a_deferred_monitor_wake_is_not_taken_for_the_end_of_a_quota_wait():
    driver = IssueDriver().perform(
        EndRun("quota"),
        actions.PostComment(),
        actions.OpenIssueWait("monitor"),
        SKIP_UNTIL_DUE,
        SKIP_UNTIL_DUE,
    )
    assert driver.wake_reasons == ["issue_commented", "monitor_due"]
    assert driver.issue.runs[-1].retry_of_run_id is None


def test_a_hung_run_is_stopped_and_an_unknown_one_is_not():
    driver = IssueDriver().perform(EndRun("die"), NEXT_TICK, fault=("unknown", "run.alive"))
    assert driver.issue.runs[-1].status == "running"
    driver.perform(NEXT_TICK, EndRun("hang"))
    assert [run.status for run in driver.issue.runs] == ["interrupted", "timed_out", "running"]


@pytest.mark.parametrize(
    ("risk", "before", "outcome", "status"),
    [
        ("low", (), "done", "done"),
        ("low", (), "done-malformed", "in_progress"),
        ("low", (actions.OpenIssueWait("approval"),), "done", "in_review"),
        ("low", (actions.OpenIssueWait("blocker"),), "done", "blocked"),
        (
            "low",
            (actions.OpenIssueWait("blocker"), actions.OpenIssueWait("stage")),
            "quiet",
            "in_review",
        ),
        ("low", (actions.OpenIssueWait("approval"),), "yield", "in_progress"),
        ("low", (actions.MoveIssue("backlog"),), "done", "backlog"),
        ("governed", (actions.RecordProduct(),), "done", "in_progress"),
        ("governed", (actions.RecordProduct(),), "done-with-evidence", "done"),
    ],
)
def test_a_result_gives_the_status_that_the_waits_and_the_claim_call_for(
    risk, before, outcome, status
):
    assert IssueDriver(risk).perform(*before, EndRun(outcome)).issue.status == status


def test_an_agents_stage_wakes_that_agent():
    driver = IssueDriver().perform(actions.OpenIssueWait("agent-stage"), EndRun("done"), NEXT_TICK)
    assert (driver.wake_reasons, driver.starts[-1][1].agent_id) == (
        ["issue_review_recovery"],
        "bob",
    )


def test_a_comment_overtakes_a_retry_is_redacted_and_reaches_even_a_done_issue():
    driver = IssueDriver().perform(EndRun("transient"), EndRun("transient"), actions.PostComment())
    assert (driver.wake_reasons[-1], driver.gaps_minutes[-1]) == ("issue_commented", 0)
    assert "See comment 1 of task 1, and sign with [redacted]." in driver.last_prompt
    driver.perform(actions.PostComment(), EndRun("done"))
    assert "comment 2 of" in driver.last_prompt and "comment 1 of" not in driver.last_prompt
    assert driver.perform(EndRun("yield")).issue.status == "done"


def test_a_comment_on_a_done_issue_survives_a_crash_before_its_run_starts():
    driver = IssueDriver().perform(
        EndRun("done"), actions.PostComment(), fault=("crash-before", "run.start")
    )
    assert (driver.wake_reasons, driver.issue.status) == (["issue_commented"], "done")
    assert "comment 1 of" in driver.last_prompt


def test_a_comment_on_a_done_issue_is_repeated_twice_at_most():
    driver = IssueDriver().perform(
        EndRun("done"), actions.PostComment(), *[EndRun("die"), NEXT_TICK] * 3, NEXT_TICK
    )
    assert driver.wake_reasons == ["issue_commented"] * 3
    assert driver.issue.events[-1].reason == "comment_undelivered"


def test_a_secret_inside_another_leaves_nothing_behind():
    assert redact_secrets(f"a {SECRET}-x b", (SECRET, f"{SECRET}-x", "")) == "a [redacted] b"


def test_settings_have_defaults_and_a_minimum_interval():
    enabled, interval = "HEARTBEAT_SCHEDULER_ENABLED", "HEARTBEAT_SCHEDULER_INTERVAL_MS"
    assert parse_settings({}) == SchedulerSettings(True, 30_000)
    assert parse_settings({enabled: "false", interval: "5"}) == SchedulerSettings(False, 10_000)
    assert parse_settings({enabled: "0", interval: "45000"}) == SchedulerSettings(True, 45_000)
    with pytest.raises(ValueError, match=f"{interval} is a whole number of milliseconds"):
        parse_settings({interval: "30s"})


@pytest.mark.parametrize(
    ("command", "reason", "detail"),
    [
        (commands.Create("a/b", "Title", ""), "invalid", "1 to 100 characters"),
        (commands.Create("x", "", ""), "invalid", "`title` has 0 characters; expected 1 to 200"),
        (commands.Create("x", "Title", "." * 16_385), "invalid", "16,384"),
        (commands.Create("x", "Title", "", parent="x"), "not-found", "no issue 'x'"),
        (commands.Create("DOT-1", "Another", ""), "conflict", "already"),
        (commands.Move("nothing", "done"), "not-found", "no issue 'nothing'"),
        (commands.RequestWake("DOT-1", ""), "invalid", "`idempotencyKey` has 0"),
        (commands.OpenWait("DOT-1", WaitRecord("w", "monitor")), "invalid", "dueAt"),
        (commands.OpenWait("DOT-1", WaitRecord("w", "quota", 5)), "invalid", "only the scheduler"),
        (commands.Resolve("DOT-1", "w"), "not-found", "no open wait"),
        (commands.Cancel("DOT-1", "other"), "conflict", "does not hold"),
        (commands.SetAgent("ada", budget=-1), "invalid", "0 or more"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(command, reason, detail):
    driver = IssueDriver()
    stored = dict(driver.environment.store.values)
    reply = driver.send_command(command)
    assert (reply.outcome, reply.reason, driver.environment.store.values) == (
        "refused",
        reason,
        stored,
    )
    assert detail in reply.detail


@pytest.mark.parametrize(
    ("build_command", "accepted_count"),
    [
        (lambda index: commands.OpenWait("DOT-1", WaitRecord(f"w{index}", "blocker")), 64),
        (lambda index: commands.AddComment("DOT-1", f"c{index}", "Hello"), 64),
        (
            lambda index: commands.Create(
                f"n{index}", "T", "", parent=f"n{index - 1}" if index else "DOT-1"
            ),
            15,
        ),
    ],
)
def test_a_document_is_bounded(build_command, accepted_count):
    driver = IssueDriver()
    outcomes = [
        driver.send_command(build_command(index)).outcome for index in range(accepted_count + 1)
    ]
    assert outcomes == ["completed"] * accepted_count + ["refused"]


def test_an_idle_measure_ticks_the_same_after_a_long_history_and_writes_nothing():
    def measure_tick(driver):
        environment, rows = (
            driver.environment,
            [key for key in driver.environment.store.values if "open" in key],
        )
        calls, writes = environment.call_count, environment.store.write_count
        environment.advance_time(30_000, timers_on_time=True)
        environment.run_until_idle()
        return environment.call_count - calls, len(rows), environment.store.write_count - writes

    new_store, old_store = (
        IssueDriver(),
        IssueDriver().perform(*[actions.PostComment(), EndRun()] * 40),
    )
    for index in range(200):
        old_store.send_command(commands.Create(f"closed-{index}", "Title", ""))
        old_store.send_command(commands.Move(f"closed-{index}", "done"))
    assert measure_tick(old_store) == measure_tick(new_store) == (4, 1, 0)
    assert len(msgspec.json.encode(old_store.environment.store.values["issue/DOT-1"])) < 8_000


def test_history_that_left_the_document_is_kept():
    class ExportingProcess(ContinuationProcess):
        def _create_procedure(self, request):
            if request == "export":
                return read_all_runs(self.ports, "DOT-1")
            return super()._create_procedure(request)

    class ExportingReference(Reference):
        def get_continuation_process(self, index):
            return ExportingProcess()

    driver = IssueDriver(implementation=ExportingReference()).perform(
        *[actions.PostComment(), EndRun()] * 30
    )
    assert len(driver.issue.runs) < 13
    assert [run.id for run in driver.send_command("export")] == [
        call.run for _, call in driver.starts
    ]


def test_a_corrupt_document_delays_no_other_issue():
    driver = IssueDriver().perform(actions.CreateIssue(), EndRun(), issue=1)
    driver.environment.store.values["issue/DOT-1"] = {"format": 2}
    driver.environment.advance_time(30_000, timers_on_time=True)
    driver.environment.run_until_idle()
    assert driver.wake_reasons[-1] == RECOVERY_REASON
    assert driver.send_command(commands.Move("DOT-1", "done")) == commands.ContinuationReply(
        "unknown", detail="corrupt"
    )


def test_a_store_of_format_1_still_opens():
    stored = msgspec.json.decode((ROOT / "tests/data/issues-format-1.json").read_bytes())
    kinds = {"issue": Issue, "issue-gates": Gates, "issue-history": IssueHistory}
    for key, value in stored.items():
        assert msgspec.convert(value, kinds.get(re.sub("/.*", "", key), IssueReference)).format == 1
    driver = IssueDriver()
    driver.environment.store.values = stored
    [issue] = driver.send_command(commands.Show(("DOT-1",))).snapshot.issues
    assert (issue.status, issue.paused, issue.waits[0].kind) == ("in_progress", True, "approval")
    assert driver.send_command(commands.Resolve("DOT-1", issue.waits[0].id)).outcome == "completed"
    assert driver.send_command(commands.Move("DOT-1", "cancelled")).outcome == "completed"
