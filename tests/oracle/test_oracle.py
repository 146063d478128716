"""The recurring oracle has no false positive on the reference, and no output can crash it."""

from collections import Counter
from random import Random

import pytest
from msgspec import ValidationError, convert, json, structs

from onceward.hosts.lockstep import LockstepProcess
from onceward_fuzz.campaign.runner import run_generated_scenario
from onceward_fuzz.formats.replay_file import load_replay_file
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.profiles.base import get_profile_name
from onceward_fuzz.targets.local import open_local_target
from onceward_fuzz.targets.patching import patch_reference
from onceward_properties.recurring import actions
from onceward_properties.recurring.reference import ReferenceImplementation
from onceward_properties.simulator.errors import ProtocolError
from onceward_spec.recurring.lockstep import FEATURES, RecurringStepOutput
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.rules import RULES
from support import ROOT

RECURRING = PROFILES["recurring"]
# Required rules that promise progress in the absence of faults, so a fault postpones them.
LIVENESS_RULES = {
    RecurringRule.EVENT_WAKE,
    RecurringRule.FALLBACK_POLLING,
    RecurringRule.JOURNAL,
    RecurringRule.NO_POLLING,
    RecurringRule.STATUS_DECIDES,
    RecurringRule.PAUSE_INTERRUPTS,  # After a fault, the same check is `partial-controls`.
}
CORRUPT_VALUES = (
    *(None, True, 0, -1, 2**62, "", "x", "alpha", "beta", [], {}, "daily", "manual", "running"),
    *("stopped", "completed", "refused", "0001-01-01", "9999-12-31", "2011-12-30"),
)
ONE_PASSAGE = actions.Scenario(
    actions.Setup(),
    tuple(
        actions.Step(action)
        for action in (
            actions.CreateSchedule(),
            actions.SendControl("play"),
            actions.SuspendUntilDue(),
            actions.ReadAllStatuses(),
            actions.FinishWork("completed"),
            actions.WaitForChange(),
            actions.SendControl("run-now"),
        )
    ),
)


def build_target(create_process=LockstepProcess, features=FEATURES):
    """Return the reference, declaring `features`, with each process from `create_process`."""
    target = ReferenceImplementation()
    target.features = frozenset(features)
    target.get_recurring_process = lambda index: create_process()
    return target


@pytest.mark.parametrize("features", [(), FEATURES], ids=["no features", "all features"])
def test_reference_violates_no_rule_and_no_contract(features):
    target = build_target(features=features)
    for index in range(12):
        for result in run_generated_scenario(RECURRING, target, 1, index):
            assert not result.results.violations, result.scenario


def build_faulted_scenario(fault_kind, *steps):
    """Return a scenario of `steps` on a running schedule, with a store fault in the last step."""
    *preparation, last = (actions.CreateSchedule(), actions.SendControl("play"), *steps)
    faulted = actions.Step(last, (actions.Fault(fault_kind, "store."),))
    all_steps = (*map(actions.Step, preparation), faulted, actions.Step(actions.ReleaseCall()))
    return actions.Scenario(actions.Setup(small_limits=True), all_steps)


# Situations that generated scenarios seldom combine with a fault.
RARE_SCENARIOS = (
    build_faulted_scenario(
        "delay", actions.SendControl("pause", lost=True), actions.ReadRequestStatus(proof=True)
    ),
    build_faulted_scenario(
        "delay", actions.SuspendUntilDue(), actions.CallTool("report"), actions.CallTool("inspect")
    ),
    build_faulted_scenario(
        "fail", actions.SuspendUntilDue(), actions.ChangeFamily("overflow"), actions.WaitForChange()
    ),
    actions.Scenario(
        actions.Setup(few_records=True),
        (
            actions.Step(actions.CreateSchedule()),
            *(actions.Step(actions.SendControl(action)) for action in ("play", "pause") * 4),
            actions.Step(actions.ReadAllStatuses(), (actions.Fault("fail", "store.", skip=2),)),
        ),
    ),
)


@pytest.mark.slow
def test_every_safety_rule_is_evaluated_under_faults():
    unevaluated = {
        rule.id
        for rule in RULES.values()
        if rule.is_required and "recurring" in rule.profiles and rule.id not in LIVENESS_RULES
    }
    with patch_reference():
        for scenario in RARE_SCENARIOS:
            results = RECURRING.run_scenario(scenario, build_target()).results
            unevaluated -= set(+results.reached_under_fault)
        for index in range(1000):
            for result in run_generated_scenario(RECURRING, build_target(), 1, index):
                assert not result.results.violations, result.scenario
                unevaluated -= set(+result.results.reached_under_fault)
            if not unevaluated:
                break
    assert unevaluated == set()


def test_fault_is_counted_as_an_exemption_only_for_the_rule_that_it_explains():
    play = actions.Step(actions.SendControl("play"), (actions.Fault("fail", "store.commit"),))
    scenario = actions.Scenario(actions.Setup(), (actions.Step(actions.CreateSchedule()), play))
    results = RECURRING.run_scenario(scenario, build_target()).results
    assert results.exempted == {RecurringRule.CONTROL_EFFECT: 1}
    assert results.reached_under_fault[RecurringRule.HONEST_SNAPSHOT] == 1


def list_value_slots(value):
    """Yield (container, key) for every value nested in the decoded JSON `value`."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from list_value_slots(value[key])


class CorruptingProcess(LockstepProcess):
    """Sometimes replaces one value in a command's result with another that fits the schema."""

    def __init__(self, rng):
        super().__init__()
        self._rng = rng

    def send(self, message):
        output = super().send(message)
        if not output.done or self._rng.random() > 0.2:
            return output
        decoded = json.decode(json.encode(output))
        container, key = self._rng.choice(list(list_value_slots(decoded["done"])))
        container[key] = self._rng.choice(CORRUPT_VALUES)
        try:
            corrupt_output = convert(decoded, RecurringStepOutput)
        except ValidationError:
            return output
        return structs.replace(output, done=corrupt_output.done)


def test_corrupt_reply_never_raises_an_unexpected_exception():
    verdict_counts = Counter()
    with patch_reference():
        for seed in range(200):
            rng = Random(seed)
            target = build_target(lambda rng=rng: CorruptingProcess(rng))
            try:
                result, _ = RECURRING.run_with_trace(ONE_PASSAGE, target)
            except ProtocolError:
                verdict_counts["protocol error"] += 1
            else:
                verdict_counts["violation" if result.results.has_violation else "pass"] += 1
    assert verdict_counts.keys() == {"protocol error", "violation", "pass"}


def test_empty_lists_in_an_output_may_be_null():
    class NullingProcess(LockstepProcess):
        def send(self, message):
            fields = structs.asdict(super().send(message))
            encoded = json.encode({name: value or None for name, value in fields.items()})
            return json.decode(encoded, type=RecurringStepOutput)

    results = RECURRING.run_scenario(ONE_PASSAGE, build_target(NullingProcess)).results
    assert results.violations == {}
    assert results.reached[RecurringRule.SETTLES] == 1


@pytest.mark.parametrize(
    "replay_path", sorted((ROOT / "tests/data/conforming").iterdir()), ids=lambda path: path.stem
)
def test_conforming_scenario_reports_no_violation(replay_path):
    scenario = load_replay_file(replay_path).scenario
    with open_local_target() as target:
        result = PROFILES[get_profile_name(scenario)].run_scenario(scenario, target)
    assert (result.scenario, result.results.violations) == (scenario, {})
