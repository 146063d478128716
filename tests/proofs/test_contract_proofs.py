"""CrossHair finds no counterexample to the reference's own contracts."""

import sys
from dataclasses import replace
from inspect import unwrap
from types import SimpleNamespace

import pytest

from onceward.recurring.decisions import passages
from onceward_fuzz.proving import prove_claim
from onceward_properties.proofs.contracts import CONTRACTS, stub_calendar
from support import ROOT

# Each of these is confirmed with the default limits. Add a name when another one is.
CONFIRMED_NAMES = (ROOT / "tests/proofs/confirmed_contracts.txt").read_text("utf-8").split()
POSTCONDITION_NAMES = [name for name, contract in CONTRACTS.items() if contract.rule]


def test_every_ensure_in_the_source_is_collected():
    sources = [path.read_text("utf-8") for path in (ROOT / "reference/onceward").rglob("*.py")]
    assert len(POSTCONDITION_NAMES) == sum(source.count("@ensure(") for source in sources)
    assert CONTRACTS.keys() >= set(CONFIRMED_NAMES)


def test_no_contract_is_proved_of_a_stub():
    with stub_calendar():
        for contract in CONTRACTS.values():
            module = sys.modules[contract.function.__module__]
            assert unwrap(getattr(module, contract.function.__name__)) is contract.function


def test_class_invariant_is_confirmed_and_a_decision_that_breaks_it_is_refuted():
    def reserve_while_stopped(original, schedule, now_ms):
        return replace(original(replace(schedule, state="running"), now_ms), state=schedule.state)

    contract = CONTRACTS["reserve-daily-passage/invariants"]
    mutant = SimpleNamespace(replacement=(passages.reserve_daily_passage, reserve_while_stopped))
    assert prove_claim(contract).outcome.status == "confirmed"
    assert prove_claim(contract, mutant).outcome.status == "refuted"


@pytest.mark.slow
@pytest.mark.parametrize("name", POSTCONDITION_NAMES)
def test_postcondition_is_not_refuted_and_stays_confirmed(name):
    outcome = prove_claim(CONTRACTS[name]).outcome
    allowed = ["confirmed"] if name in CONFIRMED_NAMES else ["confirmed", "unproved"]
    assert outcome.status in allowed, outcome.detail
