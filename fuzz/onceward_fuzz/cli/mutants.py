"""`onceward mutants`: run a default campaign on each mutant, and show the rule that detects it."""

from functools import partial
lazy from statistics import median

import click

from onceward_cli.command import Subcommand, json_option, print_json, show_progress
from onceward_fuzz.cli.target_options import find_mutant
lazy from onceward_fuzz.campaign.detection import DetectionResult, detect_mutant
lazy from onceward_fuzz.campaign.workers import map_in_workers
lazy from onceward_fuzz.mutants import MUTANTS, Mutant


@click.command("mutants", cls=Subcommand)
@click.argument("names", nargs=-1, metavar="[NAME...]")
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--list", "list_only", is_flag=True, help="Describe them without running anything.")
@click.option("--stdio", is_flag=True, help="Go through `onceward adapter --mutant`.")
@json_option
def mutants_command(
    names: tuple[str, ...], seed: int, list_only: bool, stdio: bool, as_json: bool
) -> None:
    """Show that each mutant (a deliberate bug in the reference) is detected, and by which rule."""
    mutants = [find_mutant(name) for name in names] or list(MUTANTS.values())
    if list_only:
        _print_mutants(mutants, as_json)
        return
    with show_progress() as progress:
        detect = partial(detect_mutant, seed=seed, stdio=stdio)
        results = map_in_workers(detect, mutants, partial(progress, "mutants"))
    if as_json:
        print_json({"seed": seed, "mutants": [_encode_result(result) for result in results]})
    else:
        _print_results(results, seed)
    click.get_current_context().exit(0 if all(result.failure for result in results) else 1)


def _print_mutants(mutants: list[Mutant], as_json: bool) -> None:
    if as_json:
        entries = [
            {"name": each.name, "rule": each.rule, "mistake": each.mistake, "report": each.report}
            for each in mutants
        ]
        print_json({"mutants": entries})
        return
    for mutant in mutants:
        source = f" ({mutant.report})" if mutant.report else ""
        click.echo(f"{mutant.name:<34} {mutant.rule:<23} {mutant.mistake}{source}")


def _encode_result(result: DetectionResult) -> dict[str, object]:
    return {
        "name": result.name,
        "caught_by": result.failure and result.failure.violation.rule,
        "seconds": round(result.total_seconds, 3),
        "steps": result.step_count or None,
        "scenarios": result.search_cost.scenario_count,
    }


def _print_results(results: list[DetectionResult], seed: int) -> None:
    click.secho(f"{'mutant':<34} {'detected by':<23} scenarios  seconds  steps", bold=True)
    for result in results:
        rule = result.failure.violation.rule if result.failure else "NOT DETECTED"
        click.echo(
            f"{result.name:<34} {rule:<23} {result.search_cost.scenario_count:>9}"
            f"  {result.total_seconds:>7.1f}  {result.step_count or '-':>5}"
        )
    step_counts = [result.step_count for result in results if result.failure]
    summary = f"{len(step_counts)} of {len(results)} detected with seed {seed}"
    if step_counts:
        summary += f"; the median counterexample has {median(step_counts):g} steps"
    click.echo(summary)
