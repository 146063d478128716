"""`make mutation`: generate mutants of the reference, and print the oracle's score on them."""

import resource
import sys
import warnings
from hashlib import sha1
from pathlib import Path

import click
from msgspec import json

from mutation import generation
from mutation.evaluator import MutantEvaluator, MutantRecord
from mutation.generation import GeneratedMutant
from mutation.report import format_score_table, format_survivors
from mutation.trials import ScenarioKey, list_default_scenarios
from onceward_fuzz.targets.local import LocalTarget
from onceward_fuzz.targets.patching import patch_reference

MAX_MEMORY_BYTES = 2 << 30  # A mutant may allocate without end.
CACHE_DIRECTORY = Path(".onceward/mutation")


@click.command()
@click.option("--seed", default=1, help="The seed of the scenarios.")
@click.option("--scenarios", type=click.IntRange(1), help="Run only this many of each profile.")
@click.option("--together", default=32, type=click.IntRange(1), help="Most mutants in one run.")
@click.option("--report-only", is_flag=True, help="Report the last complete run again.")
@click.option("--survivors", is_flag=True, help="Also list each mutant that no rule detected.")
def main(
    seed: int, scenarios: int | None, together: int, report_only: bool, survivors: bool
) -> None:
    """Print the share of generated mutants that the oracle detects."""
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    records_path = CACHE_DIRECTORY / f"records-{seed}-{scenarios or 'all'}.json"
    if not report_only:
        mutants = [each for path in generation.list_source_files() for each in _load_mutants(path)]
        records = _evaluate(mutants, seed, list_default_scenarios(scenarios), together)
        records_path.write_bytes(json.encode(records))
    elif not records_path.exists():
        raise click.UsageError(f"--report-only needs an earlier run, and {records_path} is missing")
    records = json.decode(records_path.read_bytes(), type=dict[str, MutantRecord])
    if survivors:
        print(format_survivors(records))
    print(format_score_table(records))


def _load_mutants(path: Path) -> list[GeneratedMutant]:
    """Return the mutants of `path`. They are cached until the file or the generator changes."""
    inputs = Path(generation.__file__), Path("constraints.txt"), path
    digest = sha1(b"".join(each.read_bytes() for each in inputs)).hexdigest()
    cache_path = CACHE_DIRECTORY / f"{generation.get_module_name(path)}-{digest}.json"
    if not cache_path.exists():
        cache_path.write_bytes(json.encode(list(generation.generate_mutants(path))))
    return json.decode(cache_path.read_bytes(), type=list[GeneratedMutant])


def _evaluate(
    mutants: list[GeneratedMutant], seed: int, scenarios: list[ScenarioKey], max_group_size: int
) -> dict[str, MutantRecord]:
    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    # Mutants abandon coroutines, which warn when they are garbage-collected.
    warnings.simplefilter("ignore", RuntimeWarning)
    sys.unraisablehook = lambda unraisable: None
    with patch_reference():
        evaluator = MutantEvaluator(LocalTarget(None), seed, mutants, max_group_size)
        for count, scenario in enumerate(scenarios, 1):
            evaluator.run_scenario(scenario)
            if count % 100 == 0:
                print(f"{count} of {len(scenarios)} scenarios", file=sys.stderr)
    return evaluator.records


main()
