"""The recurring contract's acceptance journeys 1 to 4, run on the reference."""

from onceward_properties.recurring import events
from onceward_properties.recurring.actions import (
    ChangeFamily,
    EndTurn,
    FinishWork,
    PostMessage,
    Restart,
    RetryRequest,
    SendControl,
    SubmitReport,
    SuspendUntilDue,
    WaitForChange,
)
from onceward_spec.recurring.calls import CreateSession
from support import ScheduleDriver


def test_daily_passages_start_settle_and_advance_cursors_on_completion():
    driver = ScheduleDriver(watches=("chat-a",))
    assert (driver.snapshot.state, driver.job_roles) == ("paused", ())

    driver.perform("play", PostMessage(), SuspendUntilDue())
    assert (driver.started_days, driver.job_roles) == (["2018-06-05"], ("daily",))

    # A final report does not settle the passage while a shell and a child are running.
    driver.perform(ChangeFamily("shell"), ChangeFamily("spawn"))
    driver.perform(SubmitReport("completed"), EndTurn(), WaitForChange())
    assert driver.snapshot.pending.status == "running"
    driver.perform(PostMessage(), FinishWork(), WaitForChange(3000))
    assert (driver.snapshot.pending, driver.results) == (None, [("completed", None)])

    driver.perform(SuspendUntilDue(), FinishWork("failed"), WaitForChange(), SuspendUntilDue())
    assert driver.started_days == ["2018-06-05", "2018-06-06", "2018-06-07"]
    assert driver.job_roles == ("daily",)

    # The second passage failed, so the third receives the second message again.
    texts = [event.text for event in driver.get_events(events.StartMessageAdmitted)]
    assert ["MARKA1X" in text for text in texts] == [True, False, False]
    assert ["MARKA2X" in text for text in texts] == [False, True, True]
    calls = [event.call for event in driver.get_events(events.RuntimeCallIssued)]
    assert [call.profile for call in calls if isinstance(call, CreateSession)] == ["planner"] * 3


def test_resume_after_restart_settles_pending_passage_without_second_message():
    driver = ScheduleDriver().perform("play", SuspendUntilDue(), Restart(), WaitForChange())
    snapshot = driver.snapshot
    assert (snapshot.state, snapshot.interruption_reason) == ("interrupted", "service-restart")
    assert (snapshot.pending.status, snapshot.pending.reason) == ("uncertain", "not-observed")
    assert driver.job_roles == ()

    driver.perform("resume", fault=("unknown", "session.status"))
    assert driver.snapshot.pending is not None, "an unknown status must not settle the passage"
    driver.perform(WaitForChange(30_000))
    assert driver.results == [("ended-without-report", "interrupted")]
    assert driver.started_days == ["2018-06-05"]

    driver.perform(SuspendUntilDue())
    assert driver.started_days == ["2018-06-05", "2018-06-06"]


def test_run_now_starts_one_manual_passage_despite_lost_reply_and_retries():
    driver = ScheduleDriver().perform("run-now", fault=("lose-reply", "store.commit"))
    assert driver.last_reply.outcome == "unknown"
    assert driver.snapshot.pending.trigger == "manual", "the intent was committed"

    driver.perform(RetryRequest())
    assert (driver.last_reply.outcome, driver.started_days) == ("partial", [])
    driver.perform("check", RetryRequest(request_offset=1))
    assert (driver.last_reply.outcome, driver.started_days) == ("completed", ["manual"])

    driver.perform("run-now")
    assert driver.last_reply.reason == "control-conflict"
    driver.perform(FinishWork("completed"), WaitForChange())
    assert (driver.snapshot.state, driver.job_roles) == ("paused", ())
    assert driver.results == [("completed", None)]

    driver.perform("play", SuspendUntilDue())
    assert driver.started_days == ["manual", "2018-06-05"], "a manual passage replaces no day"


def test_pause_and_stop_prevent_later_passages_and_keep_the_pending_one():
    driver = ScheduleDriver().perform("play", SuspendUntilDue(), ChangeFamily("spawn"))
    driver.perform(SendControl("pause", revision="stale"))
    assert (driver.last_reply.reason, driver.snapshot.state) == ("revision-conflict", "running")

    driver.perform("pause", fault=("fail", "session.interrupt"))
    assert driver.last_reply.outcome == "partial"
    assert (driver.snapshot.state, driver.job_roles) == ("paused", ())
    driver.perform(RetryRequest())
    assert driver.last_reply.outcome == "completed"
    assert len(driver.get_events(events.SessionInterrupted)) == 1

    driver.perform(SuspendUntilDue(), WaitForChange())
    assert driver.started_days == ["2018-06-05"]
    assert driver.snapshot.pending is not None, "the child session is still running"

    driver.perform("resume", "stop")
    assert (driver.snapshot.state, driver.job_roles) == ("stopped", ("observer",))
    driver.perform(FinishWork(), WaitForChange(), "resume")
    assert driver.last_reply.outcome == "refused"
    assert driver.results == [("ended-without-report", None)]
    driver.perform(SuspendUntilDue(), WaitForChange())
    assert driver.started_days == ["2018-06-05"]
    assert (driver.job_roles, driver.snapshot.actions) == ((), ())
