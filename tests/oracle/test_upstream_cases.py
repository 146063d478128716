"""The verdicts on behaviour that was observed in CodeNomad's implementation of the contract.

Each file in `data/upstream/` is the scenario that showed the behaviour. A mutant reproduces each
violation, and a variant of the reference reproduces each conforming behaviour.
"""

import pytest
from msgspec.structs import replace

from onceward.errors import CommandRefusedError
from onceward.recurring.decisions import records
from onceward.recurring.procedures import controls, status, storage
from onceward_fuzz.campaign.runner import run_generated_scenario
from onceward_fuzz.formats.replay_file import load_replay_file
from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.local import open_local_target
from onceward_properties.recurring import actions
from onceward_spec.recurring.commands import Reply
from support import ROOT

RECURRING = PROFILES["recurring"]
REPLAY_DIRECTORY = ROOT / "tests/data/upstream"


def load_scenario(name):
    return load_replay_file(REPLAY_DIRECTORY / f"{name}.json").scenario


def get_violated_rules(scenario, target):
    results = RECURRING.run_scenario(scenario, target, with_liveness=True).results
    return set(results.violations) if results.has_violation else set()


@pytest.mark.parametrize("name", sorted(path.stem for path in REPLAY_DIRECTORY.iterdir()))
def test_reference_conforms(name):
    with open_local_target() as target:
        assert get_violated_rules(load_scenario(name), target) == set()


@pytest.mark.parametrize(
    ("name", "mutant", "rule"),
    [
        ("second-observer", "observer-beside-the-daily-job", "one-job"),
        ("first-prompt-fails", "first-prompt-failure-is-ignored", "last-error"),
        ("first-prompt-fails", "failed-prompt-waits-an-hour", "wake-backoff"),
        ("run-now-no-hints", "run-now-leaves-the-job-asleep", "fallback-polling"),
        ("rollback-run-now", "run-now-refuses-an-earlier-clock", "control-effect"),
        ("rollback-while-pending", "archive-refuses-an-earlier-clock", "event-wake"),
        ("partial-stop-never-completes", "archived-stop-stays-partial", "partial-controls"),
    ],
)
def test_violation_is_reported(name, mutant, rule):
    with MUTANTS[mutant].open_target() as target:
        assert rule in get_violated_rules(load_scenario(name), target)


def test_pause_that_leaves_an_observer_alive_is_reported():
    # The reference does not offer Pause while paused, so its observer is that of a Run now on an
    # interrupted schedule.
    scenario = load_scenario("pause-observer-cancel-fails")
    create, *remaining_steps = scenario.steps
    interruption = actions.Step(actions.SendControl("play")), actions.Step(actions.Restart())
    scenario = replace(scenario, steps=(create, *interruption, *remaining_steps))
    with MUTANTS["observer-cancel-failure-is-ignored"].open_target() as target:
        assert "partial-controls" in get_violated_rules(scenario, target)


async def complete_if_job_is_alive(ports, schedule_id, request_id):
    """Complete the unresolved start `request_id` if a daily Job is alive, and return whether."""
    schedule = await storage.load_schedule(ports, schedule_id)
    if not records.is_unresolved_start(schedule, request_id):
        return False
    if await ports.jobs.read(schedule_id) != "daily":
        return False
    await storage.update_schedule(
        ports, schedule_id, lambda stored: records.record_completion(stored, request_id)
    )
    return True


async def resolve_start_in_status_read(original, ports, query):
    await complete_if_job_is_alive(ports, query.schedule, query.request)
    return await original(ports, query)


async def resolve_start_before_replying(original, ports, command):
    reply = await original(ports, command)
    is_partial = reply.outcome == "partial"
    if is_partial and await complete_if_job_is_alive(ports, command.schedule, command.request):
        return Reply("completed")
    return reply


async def answer_unknown_to_future_revision(original, ports, command):
    try:
        return await original(ports, command)
    except CommandRefusedError:
        schedule = await storage.load_schedule(ports, command.schedule)
        if command.expected_revision > schedule.revision:
            return Reply("unknown")
        raise


CONFORMING_VARIANTS = [
    ("status-resolves-unknown-start", status.read_request_status, resolve_start_in_status_read),
    ("status-resolves-unknown-start", controls.handle_control, resolve_start_before_replying),
    ("stop-with-future-revision", controls.handle_control, answer_unknown_to_future_revision),
]


@pytest.mark.parametrize(("name", "original", "variant"), CONFORMING_VARIANTS)
def test_conforming_variant_passes_its_scenario(name, original, variant):
    scenario = load_scenario(name)
    scenario = replace(scenario, steps=(*scenario.steps, actions.Step(actions.ReadAllStatuses())))
    with open_local_target(name, (original, variant)) as target:
        assert get_violated_rules(scenario, target) == set()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "original", "variant"), CONFORMING_VARIANTS)
def test_conforming_variant_passes_generated_scenarios(name, original, variant):
    with open_local_target(name, (original, variant)) as target:
        for index in range(60):
            for result in run_generated_scenario(RECURRING, target, 1, index):
                assert not result.results.has_violation, result.results.violations
