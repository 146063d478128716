"""Behaviour of the recurring procedures that the monitors allow to vary, or at the real limits."""

from dataclasses import replace

import pytest
from msgspec import json, structs

from onceward.recurring.decisions.document import Schedule
from onceward_properties.recurring import events
from onceward_properties.recurring.actions import (
    ChangeFamily,
    DelegateTask,
    DeleteConversation,
    EndTurn,
    FinishWork,
    PostMessage,
    Restart,
    RetryRequest,
    SetOutage,
    ShiftClock,
    SuspendUntilDue,
    WaitForChange,
)
from onceward_spec.recurring.commands import (
    ClockSetting,
    ControlCommand,
    EditCommand,
    SnapshotQuery,
)
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS
from support import ROOT, ScheduleDriver, parse_instant

SCHEDULE_KEY = "schedule/alpha"
COMPLETE_PASSAGE = (FinishWork("completed"), WaitForChange())


def overwrite_settings(driver, **changes):
    """Change the stored settings directly, without the validation that a command would apply."""
    values = driver.environment.store.values
    stored = values[SCHEDULE_KEY]
    values[SCHEDULE_KEY] = replace(stored, plan=replace(stored.plan, **changes))


def test_history_keeps_newest_30_results():
    driver = ScheduleDriver().perform("play", *(SuspendUntilDue(), *COMPLETE_PASSAGE) * 32)
    days = [entry.day for entry in driver.snapshot.history]
    assert (len(days), days[0], days[-1]) == (30, "2018-06-07", "2018-07-06")


@pytest.mark.parametrize(("session_count", "is_archived"), [(4096, True), (4097, False)])
def test_family_is_archived_only_up_to_4096_sessions(session_count, is_archived):
    driver = ScheduleDriver().perform("play", SuspendUntilDue())
    runtime = driver.environment.runtime
    [coordinator] = runtime.sessions.values()
    for _ in range(session_count - 1):
        runtime.spawn_children(coordinator)
    driver.perform(FinishWork("completed", hint_lost=True), WaitForChange())
    assert (driver.snapshot.pending is None) == is_archived


def test_actor_that_was_never_created_does_not_count_towards_family_limit():
    driver = ScheduleDriver(independent=True, small_limits=True).perform("run-now")
    driver.perform(DelegateTask(), fault=("fail", "session.create"))
    driver.perform(ChangeFamily("crowd"), *COMPLETE_PASSAGE)
    assert driver.results == [("completed", None)]


def test_retry_of_evicted_control_is_refused():
    driver = ScheduleDriver().perform(*("play", "pause") * 40, RetryRequest(request_offset=79))
    assert len(driver.environment.store.values[SCHEDULE_KEY].controls) == 64
    assert (driver.last_reply.reason, driver.snapshot.state) == ("revision-conflict", "paused")


def test_pause_and_stop_are_accepted_with_62_unresolved_controls():
    driver = ScheduleDriver()
    for _ in range(62):
        driver.perform(Restart(), "resume", fault=("lose-reply", "job.start"))
    assert driver.perform(Restart(), "resume").last_reply.reason == "control-conflict"
    assert driver.perform("pause", fault=("fail", "job.cancel")).last_reply.outcome == "partial"
    assert driver.perform("stop").last_reply.outcome == "completed"


def test_edit_may_keep_stored_title_of_120_characters():
    driver = ScheduleDriver()
    overwrite_settings(driver, title="t" * 120)
    clock = ClockSetting("08:00", "UTC")
    edit = EditCommand("alpha", "edit-1", driver.snapshot.revision, "u" * 61, "Work.", clock, ())
    assert driver.send_command(edit).reason == "invalid"
    assert driver.send_command(structs.replace(edit, title="t" * 120)).outcome == "completed"


def test_invalid_schedule_is_not_stored():
    driver = ScheduleDriver()
    command = structs.replace(driver.simulation.users[0].create_command, schedule="new", title="")
    assert driver.send_command(command).reason == "invalid"
    assert list(driver.environment.store.values) == [SCHEDULE_KEY]


def test_snapshot_explains_delay_after_forward_clock_jump_is_corrected():
    driver = ScheduleDriver().perform(
        "play", ShiftClock(30 * DAY_MS), WaitForChange(), *COMPLETE_PASSAGE
    )
    driver.perform(ShiftClock(-30 * DAY_MS))
    snapshot = driver.send_command(SnapshotQuery("alpha")).snapshot
    assert snapshot.next_due_at == parse_instant("2018-07-05T07:00Z")
    assert snapshot.notice.startswith("2018-07-04 has had its passage")


def test_zone_removed_from_tzdata_does_not_block_archive():
    driver = ScheduleDriver().perform("play", SuspendUntilDue(), FinishWork("completed"))
    overwrite_settings(driver, zone="Lost/Atlantis")
    driver.environment.advance_time(3000, timers_on_time=False)
    driver.environment.run_until_idle()
    snapshot = driver.send_command(SnapshotQuery("alpha")).snapshot
    assert snapshot.latest_result.outcome == "completed"
    assert snapshot.last_error.code == "unknown-zone"


def test_corrupt_document_is_reported_and_not_overwritten():
    driver = ScheduleDriver()
    values = driver.environment.store.values
    values[SCHEDULE_KEY] = {"revision": "many"}
    assert driver.send_command(ControlCommand("alpha", "play-1", 0, "play")).detail == "corrupt"
    assert values[SCHEDULE_KEY] == {"revision": "many"}


def test_format_1_document_loads_with_every_field_and_satisfies_invariants():
    stored_json = (ROOT / "tests/data/schedule-format-1.json").read_bytes()
    # Decoding bypasses the constructor, and `replace` calls it, which checks the invariants.
    schedule = replace(json.decode(stored_json, type=Schedule))
    assert json.decode(json.encode(schedule)).items() >= json.decode(stored_json).items()


def test_job_polls_pending_passage_and_then_backs_off_during_outage():
    driver = ScheduleDriver(no_hints=True).perform(
        "play", SuspendUntilDue(), WaitForChange(13 * MINUTE_MS)
    )
    driver.perform(SetOutage("store-reads"), *[WaitForChange()] * 6)
    sleeps_s = [event.duration_ms // 1000 for event in driver.get_events(events.JobSleepStarted)]
    idle_s, polls_s, backoff_s = [3600], [30, 120, 300, 300, 300], [30, 120, 300, 900, 3600, 3600]
    assert sleeps_s == idle_s + polls_s + backoff_s


def test_second_hint_does_not_postpone_wake():
    driver = ScheduleDriver().perform("play", SuspendUntilDue(), ChangeFamily("spawn"))
    driver.perform(EndTurn(), WaitForChange(2000), EndTurn(), WaitForChange(1000))
    assert driver.results == [("ended-without-report", None)]


def test_passage_shows_as_settling_while_archive_write_fails():
    driver = ScheduleDriver().perform("play", SuspendUntilDue(), FinishWork())
    driver.perform(WaitForChange(), fault=("fail", "store.begin", 1))
    assert driver.snapshot.pending.status == "settling"


def test_deleted_conversation_archives_day_as_not_started():
    driver = ScheduleDriver(watches=("chat-a",))
    driver.perform("play", DeleteConversation(), SuspendUntilDue(), WaitForChange(HOUR_MS))
    assert (driver.results, driver.started_days) == ([("failed", "not-started")], [])


def test_watches_take_turns_when_only_one_message_fits():
    driver = ScheduleDriver(watches=("chat-a", "chat-b"), small_limits=True)
    driver.perform(PostMessage("chat-a", "large", count=3), PostMessage("chat-b", "large", count=3))
    driver.perform(*("run-now", *COMPLETE_PASSAGE) * 4)
    texts = [event.text for event in driver.get_events(events.StartMessageAdmitted)]
    conversations = [json.decode(text.splitlines()[-1])["conversation"] for text in texts]
    assert conversations == ["chat-a", "chat-b", "chat-a", "chat-b"]


def test_pruned_message_with_unrecorded_admission_is_not_sent_again():
    driver = ScheduleDriver()
    driver.perform("play", SuspendUntilDue(), fault=("crash-after", "session.prompt"))
    driver.perform(ChangeFamily("prune"), "resume")
    assert driver.started_days == ["2018-06-05"]
    assert driver.results == [("ended-without-report", "interrupted")]
