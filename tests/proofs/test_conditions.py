"""Every condition is confirmed on the reference, and refuted on its mutant."""

import pytest

from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.proving import prove_claim
from onceward_properties.proofs import CONDITIONS
from onceward_properties.proofs.zone_transitions import check_zone
from support import ROOT, run_cli_json

RELEASED_NAMES = (ROOT / "tests/proofs/released_conditions.txt").read_text("utf-8").split()


def test_released_conditions_keep_their_names():
    assert CONDITIONS.keys() >= set(RELEASED_NAMES)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONDITIONS)
def test_condition_is_confirmed_without_a_bound(name):
    assert prove_claim(CONDITIONS[name]).outcome == ("confirmed", None, None)


@pytest.mark.parametrize("name", CONDITIONS)
def test_condition_is_refuted_on_its_mutant(name):
    condition = CONDITIONS[name]
    assert prove_claim(condition, MUTANTS[condition.refuted_by]).outcome.status == "refuted"


@pytest.mark.parametrize(
    "mutant", ["gap-skips-the-day", "missing-day-fires", "fold-takes-the-second"]
)
def test_zone_check_detects_a_wrong_clock(mutant):
    assert check_zone(["Pacific/Apia"]).mismatch is None
    with MUTANTS[mutant].open_target():
        assert "Pacific/Apia" in check_zone(["Pacific/Apia"]).mismatch


@pytest.mark.slow
def test_clock_is_correct_at_every_transition_of_every_zone():
    status, report = run_cli_json("prove", "--zones")
    assert (status, report["wrong"]) == (0, [])
    assert report["zones"] > 590
    assert report["changes"] > 15_000
