"""`onceward explore`: run the model checker."""

import json
from collections.abc import Iterator
from pathlib import Path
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
lazy from onceward_fuzz.exploration import (
    FormattedCounterexample,
    ModelCheckRequest,
    ModelCheckResult,
    check_models,
    combine_verdicts,
)
lazy from onceward_fuzz.mutants import MUTANTS
lazy from onceward_properties.model_checker.checker import SearchLimits
lazy from onceward_properties.model_checker.registry import MODELS, REFINEMENT_MODELS
lazy from onceward_properties.oracle.trace import format_trace_lines

_COLOUR_BY_VERDICT = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_LABEL_BY_VERDICT = {"pass": "ok", "fail": "FAIL", "inconclusive": "unsure"}


@click.command("explore", cls=Subcommand)
@click.argument("names", nargs=-1, metavar="[MODEL...]")
@click.option("--deep", is_flag=True, help="Use larger bounds. This takes several minutes.")
@click.option("--without", multiple=True, metavar="ASSUMPTION", help="Switch this assumption off.")
@click.option("--mutant", metavar="NAME", help="Apply this mutant to the reference.")
@click.option(
    "--max-states",
    type=click.IntRange(1),
    default=5_000_000,
    show_default=True,
    help="The limit for each model.",
)
@click.option(
    "--max-memory",
    "max_memory_mib",
    type=click.IntRange(1),
    default=4096,
    show_default=True,
    metavar="MIB",
    help="The limit for each model. One model is checked on each core.",
)
@click.option(
    "--out",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".onceward",
    show_default=True,
    help="The directory for counterexamples in ITF JSON.",
)
@click.option("--list", "list_only", is_flag=True, help="Describe the models and assumptions.")
@json_option
def run_explore(
    names: tuple[str, ...],
    deep: bool,
    without: tuple[str, ...],
    mutant: str | None,
    max_states: int,
    max_memory_mib: int,
    output_directory: Path,
    list_only: bool,
    as_json: bool,
) -> None:
    """Check every state of the models, and of the reference within small bounds."""
    model_names, assumptions_off = select_models(names, without, has_mutant=bool(mutant))
    if list_only:
        _print_models(model_names, deep, as_json)
        return
    if mutant:
        mutant = find_by_name(mutant, MUTANTS, "mutant", "onceward mutants --list").name
    limits = SearchLimits(max_states, max_memory_mib)
    requests = [
        ModelCheckRequest(name, deep, assumptions_off, limits, mutant) for name in model_names
    ]
    with show_progress() as on_progress:
        results = check_models(requests, on_progress)

    reports = [(result, _save_traces(result, output_directory)) for result in results]
    verdict = combine_verdicts(results)
    if as_json:
        models = [result.to_json(itf_paths) for result, itf_paths in reports]
        print_json({"verdict": verdict, "models": models})
    else:
        for result, itf_paths in reports:
            click.echo("\n".join(_format_result(result, itf_paths)))
        label = click.style(verdict.upper(), fg=_COLOUR_BY_VERDICT[verdict], bold=True)
        click.echo(f"\n{label}: {_format_state_total(results)}")
    click.get_current_context().exit(EXIT_STATUS[verdict])


def select_models(
    names: tuple[str, ...], without: tuple[str, ...], has_mutant: bool
) -> tuple[list[str], frozenset[str]]:
    """Return the models to check and the assumptions to switch off, from the user's spellings.

    With no `names`, the models are those that `without` or the mutant affects, or else all.
    """
    listing = "onceward explore --list"
    assumptions = {
        assumption: (assumption, name)
        for name, model in MODELS.items()
        for assumption in model.get_assumptions()
    }
    owner_by_assumption = dict(
        find_by_name(spelling, assumptions, "assumption", listing) for spelling in without
    )
    named = [find_by_name(spelling, MODELS, "model", listing).name for spelling in names]
    default = REFINEMENT_MODELS if has_mutant else MODELS
    selected = list(dict.fromkeys(named or owner_by_assumption.values() or default))
    for assumption, owner in owner_by_assumption.items():
        if owner not in selected:
            raise InputError(
                f"--without {assumption} is an assumption of {owner}, which is not being checked"
            )
    if has_mutant and REFINEMENT_MODELS.keys().isdisjoint(selected):
        raise InputError(
            f"--mutant changes the reference, which {', '.join(selected)} does not run:"
            " name a reference-… model"
        )
    return selected, frozenset(owner_by_assumption)


def format_counterexample(counterexample: FormattedCounterexample) -> Iterator[str]:
    """Yield the lines that show `counterexample` in a terminal."""
    title = f"{'UNSEEN' if counterexample.kind == 'witness' else 'FAIL'} {counterexample.name}"
    yield f"{click.style(title, fg='red', bold=True)}   {counterexample.claim}"
    if counterexample.itf:
        yield from format_trace_lines(counterexample.trace, counterexample.conclusion)


def _print_models(model_names: list[str], deep: bool, as_json: bool) -> None:
    models = [MODELS[name](deep) for name in model_names]
    if as_json:
        descriptions = [
            {
                "name": model.name,
                "bounds": model.describe_bounds(),
                "reductions": model.reductions,
                "assumptions": model.get_assumptions(),
            }
            for model in models
        ]
        print_json({"models": descriptions})
        return
    for model in models:
        click.secho(model.name, bold=True)
        click.echo(_indent(model.describe_bounds()))
        for name, description in model.get_assumptions().items():
            click.echo(_indent(f"assumes {name}: {description}"))


def _save_traces(result: ModelCheckResult, output_directory: Path) -> list[Path | None]:
    """Write each counterexample of `result` as ITF, and return its path, or None if it has none."""
    paths: list[Path | None] = []
    for counterexample in result.counterexamples:
        paths.append(None)
        if counterexample.itf is None:
            continue
        path = output_directory / f"{result.name}-{counterexample.name}.itf.json"
        try:
            output_directory.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(counterexample.itf, indent=1) + "\n", "utf-8")
            paths[-1] = path
        except OSError as error:
            click.echo(f"cannot save a trace in {output_directory}: {error.strerror}", err=True)
    return paths


def _format_result(result: ModelCheckResult, itf_paths: list[Path | None]) -> Iterator[str]:
    label = click.style(
        f"{_LABEL_BY_VERDICT[result.verdict]:>6}", fg=_COLOUR_BY_VERDICT[result.verdict]
    )
    figures = f"{result.state_count:>9,} states {result.duration_seconds:>5.1f} s"
    yield f"{label}  {result.name:<26}{figures}"
    yield _indent(f"bounds: {result.bounds}")
    if result.reductions:
        yield _indent(f"reductions: {'; '.join(result.reductions)}")
    if result.verdict == "pass":
        yield _indent(f"holds: {', '.join(result.property_names)}")
    if result.exceeded_limit:
        yield _indent(
            f"stopped at the limit of {result.exceeded_limit}, so no property is confirmed"
        )
    for counterexample, path in zip(result.counterexamples, itf_paths, strict=True):
        yield ""
        yield from format_counterexample(counterexample)
        if path:
            yield f"  trace: {path}"


def _format_state_total(results: list[ModelCheckResult]) -> str:
    total = sum(result.state_count for result in results if not result.is_calibration)
    calibration_total = sum(result.state_count for result in results if result.is_calibration)
    if not calibration_total:
        return f"{total:,} states"
    calibration = f"{calibration_total:,} states that calibrate the model checker"
    return f"{total:,} states, not counting {calibration}" if total else calibration


def _indent(text: str) -> str:
    return fill(
        text, 100, initial_indent=" " * 8, subsequent_indent=" " * 10, break_on_hyphens=False
    )
