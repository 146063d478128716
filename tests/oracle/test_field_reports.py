"""The reference is correct in situations in which other schedulers were reported to fail."""

from onceward_properties.recurring import actions
from onceward_spec.zones import DAY_MS, MINUTE_MS
from support import ScheduleDriver, parse_instant

FINISH_AND_ARCHIVE = (actions.FinishWork("completed"), actions.WaitForChange())


def test_repeated_hour_runs_once():
    driver = ScheduleDriver(
        time="02:00", zone="Europe/Berlin", start=parse_instant("2023-10-28T12:00Z")
    )
    driver.perform(
        "play",
        actions.SuspendUntilDue(),
        *FINISH_AND_ARCHIVE,
        actions.WaitForChange(),
        actions.WaitForChange(),
    )
    assert driver.started_days == ["2023-10-29"]


def test_clock_that_jumps_over_several_days_starts_one_run():
    driver = ScheduleDriver().perform(
        "play",
        actions.ShiftClock(4 * DAY_MS),
        actions.WaitForChange(),
        *FINISH_AND_ARCHIVE,
        actions.WaitForChange(),
    )
    assert driver.started_days == ["2018-06-08"]


def test_restart_after_a_finished_run_starts_no_second_run():
    driver = ScheduleDriver().perform(
        "play",
        actions.SuspendUntilDue(),
        *FINISH_AND_ARCHIVE,
        actions.Restart(30 * MINUTE_MS),
        "resume",
    )
    assert driver.perform(actions.WaitForChange()).started_days == ["2018-06-05"]


def test_short_downtime_across_the_due_time_starts_one_late_run():
    driver = ScheduleDriver().perform(
        "play", actions.SuspendUntilDue(offset_ms=-40_000), actions.Restart(80_000)
    )
    assert "2018-06-05 was missed" in driver.snapshot.notice
    assert driver.perform("resume").started_days == ["2018-06-05"]
    assert "2018-06-05 was missed" in driver.last_reply.detail


def test_pause_between_the_read_and_the_write_of_a_wake_is_not_overwritten():
    driver = ScheduleDriver().perform(
        "play", actions.SuspendUntilDue(), fault=("delay", "store.begin")
    )
    driver.perform("pause", actions.ReleaseCall())
    assert (driver.snapshot.state, driver.snapshot.pending, driver.started_days) == (
        "paused",
        None,
        [],
    )


def test_two_processes_on_one_store_start_one_run():
    driver = ScheduleDriver().perform(
        "play", actions.SendControl("resume", second_process=True), actions.SuspendUntilDue()
    )
    assert [len(host.jobs) for host in driver.environment.hosts] == [1, 1]
    assert driver.started_days == ["2018-06-05"]


def test_start_that_fails_stays_pending_until_it_is_sent():
    driver = ScheduleDriver().perform(
        "play", actions.SuspendUntilDue(), fault=("fail", "session.prompt")
    )
    assert (driver.snapshot.pending.reason, driver.results) == ("admission-failing", [])
    assert driver.perform(actions.WaitForChange(30_000)).started_days == ["2018-06-05"]
    assert driver.snapshot.last_error is None


def test_timer_that_outlives_stop_starts_nothing():
    driver = ScheduleDriver().perform("play", "stop", fault=("fail", "job.cancel"))
    assert driver.job_roles == ("daily",)
    driver.perform(actions.SuspendUntilDue())
    assert (driver.started_days, driver.job_roles) == ([], ())
