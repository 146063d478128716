"""The generated parts of docs/model-checking.md, docs/specification-gaps.md and docs/proofs.md."""

from inspect import getsourcefile, unwrap
from pathlib import Path
from typing import Any

from click import unstyle

from docgen.markdown import format_table
from onceward_fuzz.cli.explore import format_counterexample, select_models
from onceward_fuzz.exploration import FormattedCounterexample, ModelCheckRequest, check_model
from onceward_properties.model_checker.registry import ABSTRACT_MODELS, REFINEMENT_MODELS
from onceward_properties.proofs import CONDITIONS
from onceward_properties.refinement.base import RefinementModel
from onceward_spec.models.tla import Role

_REPOSITORY_ROOT = Path(__file__).parents[3]


def format_source_link(text: str, definition: Any) -> str:
    """Return a link with `text`, from a page in docs/ to the file that contains `definition`."""
    path = Path(getsourcefile(unwrap(definition)) or "").relative_to(_REPOSITORY_ROOT)
    return f"[`{text}`](../{path.as_posix()})"


def find_counterexample(*assumptions: str) -> FormattedCounterexample:
    """Return the first counterexample of the model that has `assumptions`, without them."""
    [name], without = select_models((), assumptions, has_mutant=False)
    return check_model(ModelCheckRequest(name, without=without)).counterexamples[0]


def render_counterexample(*assumptions: str) -> str:
    """Return a code block with the command that removes `assumptions`, and its output."""
    options = " ".join(f"--without {assumption}" for assumption in assumptions)
    lines = map(unstyle, format_counterexample(find_counterexample(*assumptions)))
    return "\n".join(("```", f"$ onceward explore {options}", *lines, "```\n"))


def render_abstract_models() -> str:
    """Return a table of the TLA-style models, with their bounds, sizes and properties."""
    rows = []
    for name, model_class in ABSTRACT_MODELS.items():
        if not model_class.is_calibration:
            result = check_model(ModelCheckRequest(name))
            properties = [f"`{each}`" for each in result.property_names if each != "type-ok"]
            link = format_source_link(name, model_class)
            rows.append((link, result.bounds, ", ".join(properties), f"{result.state_count:,}"))
    return format_table(("Model", "Bounds", "Properties", "States"), rows)


def render_refinement_models() -> str:
    """Return a table of the models that run the reference, with their bounds."""
    rows = []
    for name, model_class in REFINEMENT_MODELS.items():
        model = model_class()
        assert isinstance(model, RefinementModel)
        liveness = ", ".join(f"`{each.name}`" for each in model.get_properties(Role.LEADS_TO))
        link, refined = format_source_link(name, model_class), model.abstract_model.name
        rows.append((link, f"`{refined}`", model.describe_bounds(), liveness or "not checked"))
    return format_table(("Model", "Refines", "Bounds", "Liveness"), rows)


def render_conditions() -> str:
    """Return a table of every condition, with the mutant that refutes it."""
    rows = (
        (f"`{each.name}`", f"`{each.rule}`", each.claim, f"`{each.refuted_by}`")
        for each in CONDITIONS.values()
    )
    return format_table(("Condition", "Rule", "Claim", "Refuted by the mutant"), rows)
