"""Edits of the Node examples get their correct verdicts. The sets are model-labelled.

A bug is replayed from its recorded counterexample. A conforming variant runs a short campaign, and
any scenario in which it was wrongly failed.
`make variants` runs a whole default check on each, and with `ARGS=--record` renews the recordings.
"""

from functools import partial

import pytest

from onceward_fuzz.campaign.check import run_replay
from onceward_fuzz.campaign.runner import CampaignConfig, run_campaign
from onceward_fuzz.formats.replay_file import load_replay_file
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.stdio import open_stdio_target
from onceward_spec.rules import RULES
from support import needs_node
from variants.sets import SET_DIRECTORY, build_variant, get_replay_path, load_set

pytestmark = [needs_node, pytest.mark.slow]


def list_variants(predicate):
    return [
        pytest.param(path, variant, id=f"{path.stem}-{variant.name}")
        for path in sorted(SET_DIRECTORY.glob("*.json"))
        for variant in load_set(path)
        if predicate(path, variant)
    ]


def is_replayed(set_path, variant):
    return variant.expect == "fail" or get_replay_path(set_path, variant).exists()


@pytest.mark.parametrize(("set_path", "variant"), list_variants(is_replayed))
def test_recorded_scenario_gets_the_correct_verdict(set_path, variant):
    saved = load_replay_file(get_replay_path(set_path, variant))
    with build_variant(variant) as command:
        report = run_replay(partial(open_stdio_target, command), saved.scenario, saved.rule)
    assert report.verdict == variant.expect


@pytest.mark.parametrize(
    ("set_path", "variant"), list_variants(lambda _, variant: variant.expect == "pass")
)
def test_conforming_variant_violates_no_required_rule(set_path, variant):
    config = CampaignConfig(seed=1, scenario_count=30)
    with build_variant(variant) as command:
        profile = PROFILES[variant.profiles[-1]]
        stats = run_campaign(profile, partial(open_stdio_target, command), config)
    assert [key for key in stats.candidates if RULES[key.rule].is_required] == []
