"""Runs the model checker on named models, and returns the results that `onceward explore` prints.

Each model is checked in a worker process, so a result is plain data that can be pickled. A
counterexample is formatted twice: as a trace for people, and in the Informal Trace Format (ITF),
which is the JSON format for TLA+ traces that Apalache and Quint use.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from onceward_fuzz.campaign.workers import (
    exit_on_sigterm,
    get_core_count,
    report_status,
    run_in_workers,
)
from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.reports.report import Verdict
from onceward_fuzz.targets.patching import patch_reference
from onceward_properties.model_checker import itf, traces
from onceward_properties.model_checker.checker import (
    Counterexample,
    CounterexampleKind,
    ModelChecker,
    SearchLimits,
)
from onceward_properties.model_checker.registry import MODELS, REFINEMENT_MODELS
from onceward_properties.oracle.trace import Trace, TraceStep
from onceward_spec.models.tla import Model, Role


class ModelCheckRequest(NamedTuple):
    """A request to check the model `name` within `limits`.

    `deep` selects the model's larger bounds, and `without` names the assumptions to switch off.
    `mutant` is the ID of a mutant to apply to the reference.
    """

    name: str
    deep: bool = False
    without: frozenset[str] = frozenset()
    limits: SearchLimits = SearchLimits()
    mutant: str | None = None


class FormattedCounterexample(NamedTuple):
    """A counterexample to the property `name`, whose statement is `claim`.

    `loop_index` is the step of `trace` at which the cycle of a lasso begins, and `itf` is the same
    trace in ITF. A witness that no state satisfies has no steps and no ITF.
    """

    kind: CounterexampleKind
    name: str
    claim: str
    trace: Trace
    conclusion: str
    loop_index: int | None
    itf: dict[str, object] | None


class ModelCheckResult(NamedTuple):
    """The outcome of one `ModelCheckRequest`.

    `is_calibration` marks a model whose state count is known from elsewhere. Such a model tests the
    model checker itself, and no total includes it. `is_complete` means that every reachable state
    was visited. `exceeded_limit` names the limit that ended the search, if one did. `reductions`
    describes what the model leaves out to keep its state space small.
    """

    name: str
    is_calibration: bool
    state_count: int
    is_complete: bool
    duration_seconds: float
    exceeded_limit: str | None
    bounds: str
    reductions: tuple[str, ...]
    without: list[str]
    property_names: list[str]
    counterexamples: list[FormattedCounterexample]

    @property
    def verdict(self) -> Verdict:
        """`fail` if a property is violated, and otherwise `pass` or `inconclusive`.

        An incomplete search is inconclusive. So is a witness that no state satisfies, because the
        other properties might then hold vacuously.
        """
        if any(counterexample.kind != "witness" for counterexample in self.counterexamples):
            return "fail"
        return "pass" if self.is_complete and not self.counterexamples else "inconclusive"

    def to_json(self, itf_paths: Sequence[Path | None]) -> dict[str, object]:
        """Return this result for `explore --json`.

        `itf_paths` has the path of each counterexample's ITF file, or None if it has none.
        """
        return {
            "name": self.name,
            "calibration": self.is_calibration,
            "states": self.state_count,
            "complete": self.is_complete,
            "seconds": self.duration_seconds,
            "limit": self.exceeded_limit,
            "bounds": self.bounds,
            "reductions": self.reductions,
            "without": self.without,
            "properties": self.property_names,
            "violations": [
                {
                    "kind": counterexample.kind,
                    "name": counterexample.name,
                    "claim": counterexample.claim,
                    "loop": counterexample.loop_index,
                    "steps": len(counterexample.trace.steps),
                    "story": [step.text for step in counterexample.trace.steps],
                    "file": str(path) if path else None,
                }
                for counterexample, path in zip(self.counterexamples, itf_paths, strict=True)
            ],
            "verdict": self.verdict,
        }


def combine_verdicts(results: Sequence[ModelCheckResult]) -> Verdict:
    """Return `fail` if any of `results` fails, `pass` if all pass, and `inconclusive` otherwise."""
    verdicts = {result.verdict for result in results}
    if "fail" in verdicts:
        return "fail"
    return "pass" if verdicts == {"pass"} else "inconclusive"


def check_model(request: ModelCheckRequest) -> ModelCheckResult:
    """Check the model that `request` names, in this process.

    An assumption in `request.without` that this model does not declare is ignored.
    """
    started_at = monotonic()
    model_class = MODELS[request.name]
    with patch_reference(MUTANTS[request.mutant].replacement if request.mutant else None):
        without = request.without.intersection(model_class.get_assumptions())
        model = model_class(request.deep, without)
        outcome = ModelChecker(model).run(
            request.limits, lambda count: report_status(f"{model.name}: {count:,} states")
        )
        counterexamples = [_format_counterexample(model, each) for each in outcome.counterexamples]
    properties = model.get_properties(Role.INVARIANT, Role.ACTION_PROPERTY, Role.LEADS_TO)
    return ModelCheckResult(
        name=model.name,
        is_calibration=model.is_calibration,
        state_count=outcome.state_count,
        is_complete=outcome.is_complete,
        duration_seconds=round(monotonic() - started_at, 3),
        exceeded_limit=outcome.exceeded_limit,
        bounds=model.describe_bounds(),
        reductions=model.reductions,
        without=sorted(without),
        property_names=[model_property.name for model_property in properties],
        counterexamples=counterexamples,
    )


def check_models(
    requests: Sequence[ModelCheckRequest], on_progress: Callable[[str, float], None] | None = None
) -> list[ModelCheckResult]:
    """Carry out `requests` on every core, and call `on_progress` with a status and a fraction.

    Each model gets a new process, so that the memory limit applies to that model alone.
    """
    exit_on_sigterm()
    # The refinement models take longest. Starting them first keeps every core busy to the end.
    ordered = sorted(requests, key=lambda request: request.name not in REFINEMENT_MODELS)
    results: dict[str, ModelCheckResult] = {}

    def show_status(text: str) -> None:
        if on_progress:
            on_progress(text, len(results) / len(requests))

    for result in run_in_workers(
        _check_each_model, ordered, get_core_count(), isolate=True, on_status=show_status
    ):
        results[result.name] = result
    return [results[request.name] for request in requests]


def _check_each_model(requests: Iterator[ModelCheckRequest]) -> Iterator[ModelCheckResult]:
    """Yield the result of each of the `requests` that a worker process is given."""
    for request in requests:
        yield check_model(request)


def _format_counterexample(
    model: Model[Any], counterexample: Counterexample
) -> FormattedCounterexample:
    """Return `counterexample` of `model` as a trace in words, and in ITF."""
    loop_index = counterexample.loop_index
    steps = [
        TraceStep("loop" if loop_index is not None and index >= loop_index else "", text)
        for index, text in enumerate(traces.format_steps(model, counterexample))
    ]
    setting = f"the model {model.name}"
    itf_trace = None
    if counterexample.states:
        itf_trace = itf.encode_trace(model, counterexample)
        if choices := traces.format_initial_choices(model, counterexample):
            setting += f", with {choices}"
    return FormattedCounterexample(
        counterexample.kind,
        counterexample.name,
        counterexample.claim,
        Trace(setting, steps),
        traces.format_conclusion(counterexample),
        loop_index,
        itf_trace,
    )
