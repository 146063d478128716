"""Running one scenario of the default check with some mutants applied."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple, NoReturn

from coverage import Coverage
from msgspec import ValidationError

from mutation.generation import GeneratedMutant, get_module_name, list_source_files
from mutation.outcomes import Outcome
from mutation.patching import apply_mutants
from mutation.traces import OutputDigests, record_output
from onceward_fuzz.campaign.runner import run_generated_scenario
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.base import Target
from onceward_spec.rules import RULES

MAX_CPU_SECONDS_PER_RUN = 5.0  # The reference needs about 0.01 for a typical scenario.
ScenarioKey = tuple[str, int]  # A profile's name, and the index of one of its scenarios.


class TrialResult(NamedTuple):
    """An `outcome` and its `cause` if a rule or an error ended the trial, or else `digests`."""

    outcome: Outcome | None
    cause: str = ""
    digests: OutputDigests | None = None


class _CpuTimeExceeded(BaseException):
    """Not an `Exception`, so that the reference cannot catch it."""


def list_default_scenarios(max_count: int | None) -> list[ScenarioKey]:
    """Return the first `max_count` scenarios, or all, of each profile that runs in process."""
    keys = [
        (profile.name, index)
        for profile in PROFILES.values()
        if not profile.uses_real_time
        for index in range(profile.default_scenario_count)[:max_count]
    ]
    return sorted(keys, key=lambda key: key[1])


def run_trial(
    target: Target,
    seed: int,
    scenario: ScenarioKey,
    mutants: Sequence[GeneratedMutant],
    records_output: bool,
) -> TrialResult:
    """Run `scenario` of the campaign `seed` on `target`, with `mutants` applied."""
    profile_name, index = scenario
    differing_rule = None
    signal.signal(signal.SIGVTALRM, _raise_cpu_time_exceeded)
    with apply_mutants(mutants), record_output() if records_output else nullcontext() as recording:
        try:
            _set_cpu_timer(MAX_CPU_SECONDS_PER_RUN)
            for result in run_generated_scenario(PROFILES[profile_name], target, seed, index):
                _set_cpu_timer(MAX_CPU_SECONDS_PER_RUN)
                for rule in result.results.violations:
                    if RULES[rule].is_required:
                        return TrialResult(Outcome.DETECTED, rule)
                    differing_rule = rule
        except _CpuTimeExceeded, MemoryError:
            return TrialResult(Outcome.TIMED_OUT)
        except ValidationError:
            return TrialResult(Outcome.INVALID_MESSAGE)
        except Exception as error:
            return TrialResult(Outcome.CRASHED, type(error).__name__)
        finally:
            _set_cpu_timer(0)
    if differing_rule:
        return TrialResult(Outcome.IMPLEMENTATION_DEFINED, differing_rule)
    return TrialResult(None, digests=recording.compute_digests() if recording else None)


def _set_cpu_timer(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)


def _raise_cpu_time_exceeded(*_: object) -> NoReturn:
    raise _CpuTimeExceeded


class LineCoverage:
    """Measures which lines of the mutated files a scenario executes."""

    def __init__(self) -> None:
        self._module_by_path = {str(path): get_module_name(path) for path in list_source_files()}
        self._coverage = Coverage(data_file=None, include=list(self._module_by_path))
        # The default core reports a line only the first time that it runs.
        self._coverage.set_option("run:core", "ctrace")

    @contextmanager
    def measure(self) -> Iterator[dict[str, set[int]]]:
        """Yield a dictionary that holds each module's executed lines once the context has ended."""
        lines_by_module: dict[str, set[int]] = {}
        self._coverage.erase()
        with self._coverage.collect():
            yield lines_by_module
        data = self._coverage.get_data()
        for path, module in self._module_by_path.items():
            lines_by_module[module] = set(data.lines(path) or ())
