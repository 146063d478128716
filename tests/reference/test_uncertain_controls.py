"""Status reads, retirement, unknown starts and tools on the reference, at the contract's limits."""

from contextlib import nullcontext
from dataclasses import replace

import pytest

from onceward.recurring.procedures.tools import MAX_ANCESTOR_COUNT
from onceward_fuzz.campaign.check import run_check
from onceward_fuzz.campaign.runner import CampaignConfig
from onceward_fuzz.targets.local import open_local_target
from onceward_properties.recurring.actions import (
    ChangeFamily,
    ReadRequestStatus,
    ReleaseCall,
    Restart,
    RetryRequest,
    SendControl,
    SetOutage,
    ShiftClock,
    SuspendUntilDue,
    WaitForChange,
)
from onceward_properties.simulator.errors import AdapterError
from onceward_spec.protocol.wire import HelloResult
from onceward_spec.recurring.commands import (
    AttachCommand,
    ControlCommand,
    DelegateToolCall,
    InspectToolCall,
    StatusQuery,
)
from support import ScheduleDriver

SCHEDULE_KEY = "schedule/alpha"
RETIREMENT_AGE_MS = 36_000
RETIRE_LOST_PLAY = (
    SendControl("play", lost=True),
    WaitForChange(RETIREMENT_AGE_MS),
    ReadRequestStatus(proof=True),
)


def get_stored_schedule(driver):
    return driver.environment.store.values[SCHEDULE_KEY]


def read_verdict(driver, request_id, *, schedule_id="alpha", issued_at=None):
    """Return the verdict on a Play with `request_id` that expected revision 0."""
    query = StatusQuery(schedule_id, request_id, 0, "play", issued_at)
    return driver.send_command(query).fate.verdict


def test_65th_control_evicts_first_record_and_sets_eviction_bound():
    driver = ScheduleDriver().perform(*("play", "pause") * 32, ReadRequestStatus(63))
    assert driver.last_reply.fate.verdict == "committed"
    assert get_stored_schedule(driver).evicted_control_revision is None
    driver.perform("play", ReadRequestStatus(64))
    assert driver.last_reply.fate.verdict == "unknown"
    assert get_stored_schedule(driver).evicted_control_revision == 128


def test_missing_record_is_unknown_if_records_are_full_without_eviction_bound():
    driver = ScheduleDriver().perform(*("play", "pause") * 33)
    without_bound = replace(get_stored_schedule(driver), evicted_control_revision=None)
    driver.environment.store.values[SCHEDULE_KEY] = without_bound
    assert read_verdict(driver, "alpha-1") == "unknown"


@pytest.mark.parametrize(("age_ms", "expected"), [(35_000, "unknown"), (35_001, "rejected")])
def test_lost_request_is_rejected_after_35_seconds(age_ms, expected):
    driver = ScheduleDriver()
    driver.perform(
        SendControl("play", lost=True), WaitForChange(age_ms), ReadRequestStatus(proof=True)
    )
    assert driver.last_reply.fate.verdict == expected


@pytest.mark.parametrize(("delay_ms", "expected_state"), [(30_000, "running"), (30_001, "paused")])
def test_proof_is_checked_inside_delayed_transaction(delay_ms, expected_state):
    driver = ScheduleDriver().perform("play", fault=("delay", "store.begin"))
    assert driver.perform(WaitForChange(delay_ms), ReleaseCall()).snapshot.state == expected_state


def test_retired_request_stays_refused_after_rollback_and_with_new_proof():
    driver = ScheduleDriver().perform(*RETIRE_LOST_PLAY, ShiftClock(-RETIREMENT_AGE_MS))
    driver.perform(RetryRequest(old_proof=True), RetryRequest(), ReadRequestStatus())
    status = driver.last_reply.fate
    assert (status.verdict, status.reason) == ("rejected", "control-conflict")
    assert driver.snapshot.state == "paused"


@pytest.mark.parametrize(
    ("rollback_ms", "expected_state"), [(0, "paused"), (RETIREMENT_AGE_MS, "running")]
)
def test_second_process_refuses_retired_request_only_by_proof_age(rollback_ms, expected_state):
    driver = ScheduleDriver().perform(*RETIRE_LOST_PLAY, ShiftClock(-rollback_ms))
    driver.perform(RetryRequest(second_process=True, old_proof=True))
    assert get_stored_schedule(driver).state == expected_state


def test_process_remembers_last_4096_retired_requests():
    driver = ScheduleDriver()
    issued_at = driver.environment.now - RETIREMENT_AGE_MS
    for index in range(4097):
        read_verdict(driver, f"lost-{index}", issued_at=issued_at)
    assert read_verdict(driver, "lost-0") == "unknown"
    assert read_verdict(driver, "lost-1") == "rejected"
    late_play = ControlCommand("alpha", "lost-1", 0, "play")
    assert driver.send_command(late_play).reason == "control-conflict"


def test_request_for_missing_schedule_can_be_retired():
    driver = ScheduleDriver()
    issued_at = driver.environment.now - RETIREMENT_AGE_MS
    assert read_verdict(driver, "lost", schedule_id="missing") == "unknown"
    assert read_verdict(driver, "lost", schedule_id="missing", issued_at=issued_at) == "rejected"


def test_failed_job_start_completes_as_interrupted_in_one_revision():
    driver = ScheduleDriver().perform("play", fault=("fail", "job.start"))
    snapshot = driver.snapshot
    assert driver.last_reply.outcome == "completed"
    assert (snapshot.revision, snapshot.unresolved) == (2, ())
    assert (snapshot.state, snapshot.interruption_reason) == ("interrupted", "error")
    assert driver.perform("resume", Restart()).snapshot.interruption_reason == "service-restart"


def test_status_read_resolves_unknown_start_after_fatal_job_exit():
    driver = ScheduleDriver().perform("play", fault=("lose-reply", "job.start"))
    driver.perform(ReadRequestStatus())
    assert not driver.last_reply.fate.complete
    assert driver.snapshot.actions == ("pause", "stop")
    driver.perform(SetOutage("location"), SuspendUntilDue(), ReadRequestStatus())
    assert driver.last_reply.fate.complete


def test_pause_of_unsent_passage_completes_during_runtime_outage():
    driver = ScheduleDriver(watches=("chat-a",))
    driver.perform("play", SetOutage("runtime"), SuspendUntilDue(), "pause")
    assert (driver.last_reply.outcome, driver.snapshot.pending.day) == ("completed", "2018-06-05")


def test_check_does_not_resolve_pause_and_retried_pause_does_not_resolve_later_resume():
    driver = ScheduleDriver().perform("play", SuspendUntilDue(), ChangeFamily("spawn"))
    driver.perform("pause", fault=("fail", "session.interrupt")).perform("check")
    assert [control.action for control in driver.snapshot.unresolved] == ["pause"]
    driver.perform("resume", fault=("lose-reply", "job.start")).perform(RetryRequest(2))
    assert [control.action for control in driver.snapshot.unresolved] == ["resume"]


@pytest.mark.parametrize(
    ("caller_id", "expected_outcome"),
    [
        (f"depth-{MAX_ANCESTOR_COUNT}", "completed"),
        (f"depth-{MAX_ANCESTOR_COUNT + 1}", "refused"),
        ("own-parent", "refused"),
    ],
)
def test_search_for_one_time_coordinator_is_bounded(caller_id, expected_outcome):
    driver = ScheduleDriver()
    parents = driver.environment.runtime.external_parents
    parents["own-parent"] = "own-parent"
    for depth in range(MAX_ANCESTOR_COUNT + 1):
        parents[f"depth-{depth + 1}"] = f"depth-{depth}"
    assert driver.send_command(AttachCommand("depth-1")).outcome == "refused"
    assert driver.send_command(AttachCommand("depth-0")).outcome == "completed"
    assert driver.send_command(InspectToolCall(caller_id, "call")).outcome == expected_outcome


@pytest.mark.parametrize(
    ("is_independent", "caller_index", "expected_outcome"),
    [(True, 0, "completed"), (True, 1, "refused"), (False, 0, "refused")],
)
def test_only_coordinator_of_independent_mission_may_delegate(
    is_independent, caller_index, expected_outcome
):
    driver = ScheduleDriver(independent=is_independent).perform("run-now", ChangeFamily("spawn"))
    coordinator_and_child_ids = list(driver.environment.runtime.sessions)
    call = DelegateToolCall(coordinator_and_child_ids[caller_index], "call", "worker", "Go.")
    assert driver.send_command(call).outcome == expected_outcome


def test_feature_without_its_prerequisite_is_an_adapter_error():
    with open_local_target() as target:
        target.hello = HelloResult("mine", ("recurring",), ("proofs",))
        with pytest.raises(AdapterError, match=r"proofs.*status"):
            run_check(lambda: nullcontext(target), CampaignConfig(1))
