"""The recurring and clock machines pass the reference, and each invariant detects its mutants."""

import shlex
from pathlib import Path

import pytest
from hypothesis.stateful import run_state_machine_as_test

from detection.machines import MAX_MEDIAN_STEPS, detect_with_machine
from onceward_fuzz.campaign.check import run_replay
from onceward_fuzz.formats.replay_file import load_replay_file
from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.testing.machines import build_machine_settings, build_state_machine
from onceward_properties.machines.base import InvariantViolationError
from onceward_properties.machines.clock import ClockMachine
from onceward_properties.machines.recurring import RecurringMachine

INVARIANT_MUTANTS = {
    "no_duplicate_passage": (
        "failed-day-stays-new",
        "new-clock-renews-the-day",
        "resume-forgets-the-last-day",
    ),
    "no_backlog": (
        "replays-every-missed-day",
        "previous-missed-day-runs-too",
        "first-passage-is-the-oldest-day",
    ),
    "cas_non_overwrite": (
        "revision-not-compared",
        "future-revision-is-accepted",
        "pause-skips-the-revision-check",
    ),
    "completed_only_cursors": (
        "any-outcome-advances-cursors",
        "admission-advances-cursors",
        "cursors-never-advance",
    ),
    "dst_follows_civil_time": (
        "date-alone-is-due",
        "offset-is-fixed-at-creation",
        "days-are-24-hours-apart",
    ),
    "no_repeat_after_rollback": (
        "any-other-day-is-new",
        "wake-lowers-the-last-day",
        "large-rollback-resets-the-last-day",
    ),
}


class ExactPreconditionMachine(RecurringMachine):
    def teardown(self):
        assert self.skipped_steps == []
        super().teardown()


def test_reference_satisfies_the_recurring_machine_and_no_step_is_skipped():
    settings = build_machine_settings(max_examples=60)
    run_state_machine_as_test(ExactPreconditionMachine, settings=settings)


def test_reference_satisfies_the_clock_machine():
    settings = build_machine_settings(max_examples=100, stateful_step_count=10)
    run_state_machine_as_test(ClockMachine, settings=settings)


@pytest.mark.parametrize("invariant", RecurringMachine.INVARIANT_RULES)
def test_invariant_alone_detects_a_mutant(invariant):
    mutant = MUTANTS[INVARIANT_MUTANTS[invariant][0]]
    detection = detect_with_machine(mutant, seed=1, invariant=invariant, shrink=False)
    assert str(detection.error).startswith(f"invariant {invariant} (rule {mutant.rule})")


@pytest.mark.slow
@pytest.mark.parametrize("invariant", RecurringMachine.INVARIANT_RULES)
def test_invariant_alone_detects_three_mutants_and_shrinks_them(invariant):
    step_counts = [
        detect_with_machine(MUTANTS[name], seed=1, invariant=invariant).step_count
        for name in INVARIANT_MUTANTS[invariant]
    ]
    assert sorted(step_counts)[1] <= MAX_MEDIAN_STEPS


def test_only_invariant_disables_every_other_check():
    machine = RecurringMachine.with_only_invariant("no_backlog")
    assert [each.function.__name__ for each in machine().invariants] == ["no_backlog"]
    assert not machine.monitors_enabled


def test_only_invariant_refuses_an_unknown_name():
    with pytest.raises(ValueError, match=r"'backlog'.*no_backlog"):
        RecurringMachine.with_only_invariant("backlog")


def test_scheduler_that_does_nothing_fails_the_liveness_phase():
    mutant = MUTANTS["nothing-is-ever-due"]
    detection = detect_with_machine(mutant, seed=1, shrink=False)
    assert detection.error.violation.rule == mutant.rule


@pytest.mark.parametrize("name", ["repeated-hour-fires-twice", "gap-skips-the-day"])
def test_clock_machine_detects_a_mutant(name):
    mutant = MUTANTS[name]
    assert detect_with_machine(mutant, seed=1).error.violation.rule == mutant.rule


@pytest.mark.slow
def test_failure_has_runnable_steps_a_trace_and_one_replay_file():
    mutant = MUTANTS["first-passage-is-the-oldest-day"]
    machine = build_state_machine(None).with_only_invariant("no_backlog")
    with mutant.open_target(), pytest.raises(InvariantViolationError) as failure:
        run_state_machine_as_test(machine, settings=build_machine_settings())
    message = str(failure.value)
    assert message.startswith("invariant no_backlog (rule no-backlog) is violated")
    assert "Mon 04 Jun 12:00 UTC   create: shows paused" in message

    printed = "\n".join(failure.value.__notes__)
    steps = printed[printed.index("state = ") : printed.index("state.teardown()")]
    assert steps.count("no_backlog") == 1
    exec(steps, {"RecurringMachine": machine})
    with mutant.open_target(), pytest.raises(InvariantViolationError, match="no_backlog"):
        exec(steps, {"RecurringMachine": machine})

    [replay_path] = Path(".onceward").iterdir()
    assert f"Replay: onceward replay {shlex.quote(str(replay_path))}\n" in message
    replay = load_replay_file(replay_path)
    report = run_replay(mutant.open_target, replay.scenario, replay.rule)
    assert [each.violation.rule for each in report.failures] == ["no-backlog"]
