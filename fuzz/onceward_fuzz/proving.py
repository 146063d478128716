"""Proving a condition or a contract of the reference, optionally with a mutant applied."""

from time import monotonic
from typing import NamedTuple

from onceward_fuzz.mutants import Mutant
from onceward_fuzz.targets.patching import patch_reference
from onceward_properties.proofs import Condition
from onceward_properties.proofs.contracts import Contract, satisfies_invariants, stub_calendar
from onceward_properties.proofs.prover import Obligation, ProofOutcome, check_obligation
from onceward_properties.proofs.symbolic_values import get_field_types


class ProofLimits(NamedTuple):
    """When a proof is given up. Only a contract has a limit on paths, as some have very many."""

    cpu_seconds: float = 300
    max_contract_paths: int = 200


class TimedOutcome(NamedTuple):
    """The `outcome` of a proof, and how long it took."""

    outcome: ProofOutcome
    duration_seconds: float


def prove_claim(
    claim: Condition | Contract, mutant: Mutant | None = None, limits: ProofLimits | None = None
) -> TimedOutcome:
    """Try to prove `claim` within `limits`, of the reference with `mutant` applied."""
    started_at, limits = monotonic(), limits or ProofLimits()
    with patch_reference(mutant.replacement if mutant else None):
        if isinstance(claim, Condition):
            parameter_types = get_field_types(claim.predicate)
            obligation = Obligation(claim.predicate, parameter_types, claim.create_stubs)
            outcome = check_obligation(obligation, limits.cpu_seconds)
        else:
            parameter_types = get_field_types(claim.function)
            obligation = Obligation(
                claim.holds_for, parameter_types, stub_calendar, satisfies_invariants
            )
            outcome = check_obligation(obligation, limits.cpu_seconds, limits.max_contract_paths)
    return TimedOutcome(outcome, round(monotonic() - started_at, 3))
