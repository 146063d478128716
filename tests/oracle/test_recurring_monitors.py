"""Directed scenarios for checks that need no `jobs` feature, or that apply past a bound."""

from dataclasses import replace

import pytest

from onceward.recurring.decisions import request_status, timing
from onceward.recurring.procedures import controls, storage, wake
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.local import open_local_target
from onceward_properties.recurring import actions
from onceward_properties.recurring.reference import ReferenceImplementation

RETIRE_ONE_REQUEST = (
    actions.SendControl("pause", lost=True),
    actions.WaitForChange(36_000),
    actions.ReadRequestStatus(proof=True),
)


def call_original(original, *arguments):
    return original(*arguments)


def clear_retired_requests_when_full(original, retired, identity, max_count):
    return original(retired[:0] if len(retired) >= max_count else retired, identity, max_count)


def restart_backoff_after_last_interval(original, job_state):
    sleep = original(job_state)
    if sleep.job_state.backoff_index > job_state.backoff_index:
        return sleep
    return replace(sleep, job_state=replace(sleep.job_state, backoff_index=0))


def get_violated_rules(replacement, *steps):
    """Run `steps` on a running schedule of the reference with `replacement`, and without `jobs`."""
    all_actions = (actions.CreateSchedule(), actions.SendControl("play"), *steps)
    scenario = actions.Scenario(
        actions.Setup(few_records=True), tuple(map(actions.Step, all_actions))
    )
    target = ReferenceImplementation()
    target.features = frozenset({"hints", "limits", "status", "proofs"})
    with open_local_target("variant", replacement):
        return set(PROFILES["recurring"].run_scenario(scenario, target).results.violations)


@pytest.mark.parametrize(
    ("variant", "expected_rules"),
    [(call_original, set()), (clear_retired_requests_when_full, {"retired-stays"})],
)
def test_only_the_oldest_retired_request_may_be_forgotten(variant, expected_rules):
    steps = (*RETIRE_ONE_REQUEST * 3, actions.ReadAllStatuses())  # The limit is 2.
    assert get_violated_rules((request_status.retire_request, variant), *steps) == expected_rules


@pytest.mark.parametrize(
    ("variant", "expected_rules"),
    [(call_original, set()), (restart_backoff_after_last_interval, {"wake-backoff"})],
)
def test_backoff_stays_at_its_last_interval(variant, expected_rules):
    steps = (actions.SetOutage("store-reads"), *[actions.WaitForChange(one_wake=True)] * 8)
    assert get_violated_rules((timing.get_sleep_after_failure, variant), *steps) == expected_rules


async def keep_observing_after_pause(original, ports, schedule):
    await ports.runtime.interrupt(schedule.pending.passage.session)
    await ports.jobs.start(schedule.id, "observer")


async def interrupt_before_revision_check(original, ports, command):
    schedule = await storage.load_schedule(ports, command.schedule)
    if schedule.pending:
        await ports.runtime.interrupt(schedule.pending.passage.session)
    return await original(ports, command)


async def change_revision_with_error(original, ports, schedule_id, error_code):
    await storage.update_schedule(ports, schedule_id, replace)
    await original(ports, schedule_id, error_code)


def debounce_for_ten_seconds(original, job_state, sleep_ms):
    return max(original(job_state, sleep_ms), 10_000)


def keep_observer_alive(original, schedule, role):
    return role == "observer" or original(schedule, role)


START_PASSAGE = actions.SuspendUntilDue()
FINISH_AND_ARCHIVE = (actions.FinishWork("completed"), actions.WaitForChange())


@pytest.mark.parametrize(
    ("function", "variant", "steps", "expected_rule"),
    [
        (
            controls.apply_stopping_effects,
            keep_observing_after_pause,
            (
                START_PASSAGE,
                actions.ChangeFamily("shell"),
                actions.SendControl("pause"),
                *FINISH_AND_ARCHIVE,
            ),
            "one-job",
        ),
        (
            controls.commit_intent,
            interrupt_before_revision_check,
            (START_PASSAGE, actions.SendControl("pause", "stale")),
            "pause-interrupts",
        ),
        (
            wake.store_error,
            change_revision_with_error,
            (
                START_PASSAGE,
                actions.SetOutage("runtime"),
                *[actions.WaitForChange(one_wake=True)] * 3,
            ),
            "last-error",
        ),
        (
            timing.get_sleep_ms_after_hint,
            debounce_for_ten_seconds,
            (START_PASSAGE, *FINISH_AND_ARCHIVE),
            "event-wake",
        ),
        (
            wake.has_work,
            keep_observer_alive,
            (
                actions.SendControl("pause"),
                actions.SendControl("run-now"),
                *FINISH_AND_ARCHIVE,
                *[actions.WaitForChange()] * 2,
            ),
            "observer",
        ),
    ],
)
def test_violation_is_reported_without_the_jobs_feature(function, variant, steps, expected_rule):
    assert get_violated_rules((function, call_original), *steps) == set()
    assert expected_rule in get_violated_rules((function, variant), *steps)
