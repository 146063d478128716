"""Controls through the client, the gateway and the service, when messages are lost."""

import pytest
from gateway_driver import NOT_DISPATCHED, GatewayDriver

from onceward_properties.gateway.actions import (
    AdvanceClocks,
    ChangeOwner,
    CloseClient,
    Disconnect,
    PostCreate,
    PostDelete,
    Reconnect,
    RefreshClient,
    ReleaseMessage,
    ResendRequest,
    RestartSide,
    ShiftClock,
)


def create_unknown_play():
    driver = GatewayDriver().perform("play", faults=[("lose-reply", "job.start")])
    assert (driver.control_response, driver.permits) == ((202, None), [("play", "partial")])
    assert driver.get_client_state().snapshot.actions == ("pause", "stop")
    return driver


def create_partial_pause():
    return GatewayDriver().perform("play", "pause", faults=[("fail", "job.cancel")])


def test_revision_conflict_releases_the_request_and_refreshes_the_client():
    driver = GatewayDriver().perform(RefreshClient()).perform("play", user=1).perform("play")
    assert driver.control_response == (409, "recurrence-revision-conflict")
    assert (driver.outcome, driver.permits, driver.applied_actions) == ("no-effect", [], ["play"])
    assert driver.get_client_state().snapshot.state == "running"


def test_lost_reply_disables_controls_until_a_status_read_succeeds():
    faults = [("lose-reply", "bridge.control"), ("fail", "bridge.status"), ("fail", "route.status")]
    driver = GatewayDriver().perform("run-now", faults=faults)
    assert (driver.control_response, driver.outcome) == ((502, None), "held")
    assert driver.permits == [("run-now", "uncertain")]

    driver.perform("stop", RefreshClient())
    assert (driver.outcome, driver.permits, driver.applied_actions) == ("done", [], ["run-now"])
    assert driver.posted_actions == ["run-now"]


def test_timed_out_request_is_retired_and_stays_refused_after_a_clock_rollback():
    driver = GatewayDriver().perform("play", faults=[("time-out", "bridge.control")])
    driver.perform(AdvanceClocks(33), RefreshClient())
    assert (driver.outcome, driver.permits) == ("held", [("play", "uncertain")])
    driver.perform(AdvanceClocks(3), RefreshClient())
    assert (driver.outcome, driver.permits) == ("no-effect", [])
    assert driver.perform(ShiftClock("service", -36), ReleaseMessage()).applied_actions == []


def test_restarted_gateway_can_neither_retire_a_request_nor_prove_that_it_had_no_effect():
    driver = GatewayDriver().perform("play", faults=[("crash-before", "bridge.control")])
    assert driver.perform(AdvanceClocks(90), RefreshClient()).outcome == "held"
    driver.perform(Disconnect(), ResendRequest())
    assert (driver.control_response, driver.outcome) == ((503, NOT_DISPATCHED), "held")
    assert driver.perform(Reconnect(), ResendRequest()).outcome == "done"


def test_superseded_permit_is_restored_by_a_rejection_and_retired_by_a_commit():
    driver = create_unknown_play().perform("pause", faults=[("fail", "bridge.control")])
    assert driver.permits == [("play", "partial"), ("pause", "uncertain")]
    assert driver.perform(AdvanceClocks(), RefreshClient()).permits == [("play", "partial")]
    assert driver.perform("pause").permits == []
    assert driver.get_client_state().holds == ()


def test_third_control_inherits_the_permit_that_a_rejected_control_superseded():
    driver = create_unknown_play().perform("pause", faults=[("fail", "bridge.control")])
    driver.perform(AdvanceClocks(), "stop", user=1, faults=[("delay", "location.owner")])
    assert driver.perform(RefreshClient()).permits == [("play", "partial"), ("stop", "preparing")]
    assert driver.perform(ReleaseMessage()).permits == []
    assert driver.applied_actions == ["play", "stop"]


def test_partial_pause_blocks_stop_until_any_client_retries_it():
    driver = create_partial_pause().perform(CloseClient()).perform("stop", user=1)
    assert driver.control_response == (409, NOT_DISPATCHED)
    driver.perform(ResendRequest(), "stop", user=1)
    assert driver.applied_actions == ["play", "pause", "stop"]


@pytest.mark.parametrize(
    ("actions_before_retry", "expected_status"),
    [
        ((), 200),
        ((RestartSide("gateway"),), 200),
        ((RestartSide("service"),), 200),
        ((PostDelete(),), 200),
        ((Reconnect(), PostDelete()), 409),
        ((Reconnect("open"),), 409),
        ((Reconnect(), ChangeOwner("profile")), 409),
        ((Disconnect(),), 503),
    ],
)
def test_retry_finishes_a_partial_pause_or_keeps_its_permit(actions_before_retry, expected_status):
    driver = create_partial_pause().perform(*actions_before_retry, ResendRequest())
    assert driver.control_response == (expected_status, None)
    if expected_status == 200:
        assert (driver.permits, driver.outcome) == ([], "done")
    else:
        assert (driver.permits, driver.outcome) == ([("pause", "partial")], "held")


def test_deletion_waits_for_a_permit_whose_client_has_closed():
    driver = GatewayDriver().perform("play", faults=[("time-out", "bridge.control")])
    assert driver.perform(CloseClient(), PostDelete()).get_response("/delete") == (202, None)
    assert driver.perform("play", user=1).control_response == (409, NOT_DISPATCHED)
    assert driver.perform(AdvanceClocks(), PostDelete()).get_response("/delete") == (200, None)


def test_control_may_keep_reading_statuses_after_its_first_read_has_made_room():
    driver = GatewayDriver(small_table=True).perform("play", faults=[("lose-reply", "job.start")])
    driver.perform("stop", faults=[("time-out", "bridge.control")]).perform(ReleaseMessage())
    assert driver.perform(PostCreate(), "play", schedule=1).control_response == (200, None)


def test_full_table_refuses_a_control_until_a_status_read_makes_room():
    driver = GatewayDriver(small_table=True).perform("play", faults=[("fail", "bridge.control")])
    driver.perform(PostCreate(), "play", schedule=1)
    assert driver.control_response == (409, NOT_DISPATCHED)
    assert driver.perform(AdvanceClocks(), "play", schedule=1).control_response == (200, None)


def test_evicted_request_is_reported_as_forgotten_rather_than_without_effect():
    driver = GatewayDriver(few_records=True)
    driver.perform("play", faults=[("crash-after", "bridge.control"), ("fail", "route.status")])
    driver.perform(*("pause", "play") * 3, user=1).perform(RefreshClient())
    assert driver.outcome == "forgotten"


@pytest.mark.parametrize(
    ("delayed_read", "restarts"),
    [
        ("bridge.status", [RestartSide("service")]),
        ("route.status", [RestartSide("service"), RestartSide("gateway")]),
    ],
)
def test_rejection_from_a_process_that_has_since_restarted_is_ignored(delayed_read, restarts):
    # The service retires Play, and the gateway crashes before it receives the rejection.
    driver = GatewayDriver().perform("play", faults=[("fail", "bridge.control")])
    driver.perform(AdvanceClocks(), RefreshClient(), faults=[("crash-after", "bridge.status")])

    driver.perform(RefreshClient(), faults=[("delay-reply", delayed_read)]).perform(*restarts)
    lost_responses = [("lose-reply", "route.control"), ("fail", "route.status")]
    driver.perform(ResendRequest(), faults=lost_responses).perform(ReleaseMessage())
    assert (driver.outcome, driver.applied_actions) == ("held", ["play"])
    assert driver.perform(RefreshClient()).outcome == "done"
