"""`onceward prove`: run CrossHair on the conditions and on the reference's contracts."""

from collections.abc import Iterator
from functools import partial
from textwrap import fill

import click

from onceward_cli.command import (
    EXIT_STATUS,
    InputError,
    Subcommand,
    find_by_name,
    json_option,
    print_json,
    show_progress,
)
lazy from onceward import contracts
lazy from onceward_fuzz.campaign.workers import map_in_workers
lazy from onceward_fuzz.mutants import MUTANTS, Mutant
lazy from onceward_fuzz.proving import ProofLimits, TimedOutcome, prove_claim
lazy from onceward_fuzz.targets.patching import patch_reference
lazy from onceward_properties.proofs import CONDITIONS, Condition
lazy from onceward_properties.proofs.contracts import CONTRACTS, Contract
lazy from onceward_properties.proofs.zone_transitions import check_zone, group_identical_zones

_COLOUR_BY_STATUS = {"confirmed": "green", "refuted": "red", "unproved": "yellow"}
_MAX_PRINTED_MISMATCHES = 20


@click.command("prove", cls=Subcommand)
@click.argument("names", nargs=-1, metavar="[CONDITION|CONTRACT...]")
@click.option(
    "--mutant",
    "mutant_name",
    metavar="NAME",
    help="Apply this mutant. With no names, try the conditions that it is known to refute.",
)
@click.option(
    "--seconds",
    "cpu_seconds",
    type=click.FloatRange(0, 86_400, min_open=True),
    default=300,
    show_default=True,
    help="The CPU time for each proof, after which it is unproved.",
)
@click.option(
    "--max-paths",
    type=click.IntRange(1),
    default=200,
    show_default=True,
    help="The number of paths for each contract, after which it is unproved.",
)
@click.option(
    "--only",
    "only_kind",
    type=click.Choice(["conditions", "contracts"]),
    help="Leave out the other kind of claim.",
)
@click.option(
    "--invariants",
    "with_invariants",
    is_flag=True,
    help="Also try to prove that each decision keeps the class invariants. This is slow.",
)
@click.option(
    "--zones", is_flag=True, help="Instead, check the clock at every transition of every zone."
)
@json_option
def run_prove(
    names: tuple[str, ...],
    mutant_name: str | None,
    cpu_seconds: float,
    max_paths: int,
    only_kind: str | None,
    with_invariants: bool,
    zones: bool,
    as_json: bool,
) -> None:
    """Prove the conditions and contracts of the reference's decisions, with CrossHair."""
    listing = "onceward mutants --list"
    mutant = find_by_name(mutant_name, MUTANTS, "mutant", listing) if mutant_name else None
    if zones:
        click.get_current_context().exit(EXIT_STATUS[_check_zones(mutant, as_json)])

    claims = _select_claims(names, mutant, only_kind, with_invariants)
    with show_progress() as on_progress:
        work = partial(prove_claim, mutant=mutant, limits=ProofLimits(cpu_seconds, max_paths))
        outcomes = map_in_workers(work, claims, partial(on_progress, "proofs"))
    results = list(zip(claims, outcomes, strict=True))
    verdict = _get_verdict(results, contracts_are_required=bool(names))
    conditions = [(claim, timed) for claim, timed in results if isinstance(claim, Condition)]
    contract_results = [(claim, timed) for claim, timed in results if isinstance(claim, Contract)]
    if as_json:
        print_json(
            {
                "verdict": verdict,
                "conditions": [_convert_to_json(*result) for result in conditions],
                "contracts": [_convert_to_json(*result) for result in contract_results],
            }
        )
    else:
        for claim, timed in results:
            click.echo("\n".join(_format_result(claim, timed)))
        counts = [
            f"{[timed.outcome.status for _, timed in group].count('confirmed')}"
            f" of {len(group)} {kind}"
            for kind, group in (("conditions", conditions), ("contracts", contract_results))
            if group
        ]
        click.echo(f"\n{click.style(verdict.upper(), bold=True)}: {' and '.join(counts)} confirmed")
    click.get_current_context().exit(EXIT_STATUS[verdict])


def _select_claims(
    names: tuple[str, ...], mutant: Mutant | None, only_kind: str | None, with_invariants: bool
) -> list[Condition | Contract]:
    available: dict[str, Condition | Contract] = {}
    if only_kind != "contracts":
        available |= CONDITIONS
    if only_kind != "conditions":
        available |= CONTRACTS
    if names:
        return [find_by_name(name, available, "condition", "onceward prove") for name in names]
    if mutant and only_kind != "contracts":
        if refuted := [each for each in CONDITIONS.values() if each.refuted_by == mutant.name]:
            return [*refuted]
        raise InputError(
            f"--mutant {mutant.name} is known to refute no condition: name those to try"
        )
    if only_kind != "conditions" and not contracts.ENABLED:
        raise InputError(
            "ONCEWARD_CONTRACTS=0 removes the contracts: unset it, or pass --only conditions"
        )
    return [claim for claim in available.values() if with_invariants or claim.rule is not None]


def _get_verdict(
    results: list[tuple[Condition | Contract, TimedOutcome]], contracts_are_required: bool
) -> str:
    """Some contracts are out of CrossHair's reach, so one is required only if the user names it."""
    if any(timed.outcome.status == "refuted" for _, timed in results):
        return "fail"
    unproved = [claim for claim, timed in results if timed.outcome.status == "unproved"]
    if len(unproved) == len(results):
        return "inconclusive"
    is_required = (contracts_are_required or isinstance(claim, Condition) for claim in unproved)
    return "inconclusive" if any(is_required) else "pass"


def _convert_to_json(claim: Condition | Contract, timed: TimedOutcome) -> dict[str, object]:
    if isinstance(claim, Condition):
        subject: dict[str, object] = {"claim": claim.claim}
    else:
        bound = timed.outcome.max_collection_length
        subject = {"function": claim.qualified_name, "max_collection_length": bound}
    return {
        "name": claim.name,
        "rule": claim.rule,
        **subject,
        "status": timed.outcome.status,
        "seconds": timed.duration_seconds,
        "detail": timed.outcome.detail,
    }


def _format_result(claim: Condition | Contract, timed: TimedOutcome) -> Iterator[str]:
    status, detail, max_collection_length = timed.outcome
    label = click.style(f"{status:>9}", fg=_COLOUR_BY_STATUS[status])
    if isinstance(claim, Condition):
        yield f"{label}  {claim.name:<46}{claim.rule:<26}{timed.duration_seconds:>6.1f} s"
        yield _indent(claim.claim)
    else:
        bound = f"collection length <= {max_collection_length}" if max_collection_length else ""
        yield f"{label}  {claim.name:<46}{bound:<26}{timed.duration_seconds:>6.1f} s"
    if detail:
        yield _indent(detail)


def _indent(text: str) -> str:
    return fill(text, 110, initial_indent=" " * 11, subsequent_indent=" " * 11)


def _check_zones(mutant: Mutant | None, as_json: bool) -> str:
    """Check every zone with `mutant` applied, print the result, and return the verdict."""
    with patch_reference(mutant.replacement if mutant else None), show_progress() as on_progress:
        on_fraction = partial(on_progress, "zones")
        results = map_in_workers(check_zone, group_identical_zones(), on_fraction)
    zone_count = sum(result.zone_count for result in results)
    transition_count = sum(result.transition_count for result in results)
    query_count = sum(result.query_count for result in results)
    mismatches = [result.mismatch for result in results if result.mismatch]
    verdict = "fail" if mismatches else "pass"
    if as_json:
        totals = {"zones": zone_count, "changes": transition_count, "questions": query_count}
        print_json({"verdict": verdict, **totals, "wrong": mismatches})
    else:
        for mismatch in mismatches[:_MAX_PRINTED_MISMATCHES]:
            click.echo(mismatch)
        figures = f"{zone_count:,} zones, {transition_count:,} transitions, {query_count:,} queries"
        click.echo(f"{click.style(verdict.upper(), bold=True)}: {figures}")
    return verdict
