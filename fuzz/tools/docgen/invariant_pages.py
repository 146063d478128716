"""The generated parts of docs/invariants.md: everything that states or checks each invariant.

Each entry refers to the objects themselves, so a renamed one fails on import.
"""

from collections.abc import Callable
from textwrap import fill
from typing import Any, NamedTuple

from docgen.markdown import format_table
from docgen.model_pages import find_counterexample, format_source_link, render_counterexample
from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.proving import prove_claim
from onceward_properties.invariants import continuation, gateway, recurring
from onceward_properties.machines.continuation import ContinuationMachine
from onceward_properties.machines.gateway import GatewayMachine
from onceward_properties.machines.recurring import RecurringMachine
from onceward_properties.model_checker.registry import ABSTRACT_MODELS
from onceward_properties.proofs import CONDITIONS
from onceward_spec.coverage import load_requirements
from onceward_spec.models.tla import Model, ModelProperty, Role
from onceward_spec.rules import RULES


class InvariantLinks(NamedTuple):
    """Where one invariant is stated and checked."""

    predicate: Callable[..., str | None]
    machine_method: Callable[..., Any]
    requirement_keyword: str  # Selects one of the contract's requirements that cite the rule.
    condition_names: tuple[str, ...]
    # The counterexample removes these assumptions. With none, it refutes the first condition.
    assumptions: tuple[str, ...] = ()
    property_name: str | None = None  # If it differs from the rule's ID.


LINKS_BY_RULE = {
    "once-per-day": InvariantLinks(
        recurring.find_duplicate_passage,
        RecurringMachine.no_duplicate_passage,
        "a new day is due",
        ("an-archive-spends-its-day", "no-control-renews-a-day"),
        ("every-outcome-settles-the-day",),
    ),
    "no-backlog": InvariantLinks(
        recurring.find_backlog_passage,
        RecurringMachine.no_backlog,
        "latest missed day",
        ("only-the-latest-day-is-reserved",),
        ("only-the-latest-day-starts",),
    ),
    "cas-non-overwrite": InvariantLinks(
        recurring.find_overwrite,
        RecurringMachine.cas_non_overwrite,
        "one guarded write",
        ("a-stale-control-changes-nothing",),
        ("writes-are-serialized",),
    ),
    "completed-only-cursors": InvariantLinks(
        recurring.find_cursor_error,
        RecurringMachine.completed_only_cursors,
        "only on completion",
        ("cursors-advance-on-completion-only",),
        ("only-completion-moves-cursors",),
    ),
    "civil-time": InvariantLinks(
        recurring.find_civil_time_error,
        RecurringMachine.dst_follows_civil_time,
        "saved zone",
        ("only-a-skipped-day-is-never-due", "due-at-the-first-instant"),
        ("skipped-day-is-never-due",),
    ),
    "rollback": InvariantLinks(
        recurring.find_rollback_repeat,
        RecurringMachine.no_repeat_after_rollback,
        "clock rollback",
        ("a-reserved-day-is-after-the-last",),
        ("earlier-days-are-not-new",),
    ),
    "never-stranded": InvariantLinks(
        continuation.find_stranded_issue,
        ContinuationMachine.never_stranded,
        "visible disposition",
        ("the-reconciler-leaves-nothing-stranded",),
    ),
    "one-run-at-a-time": InvariantLinks(
        continuation.find_overlapping_runs,
        ContinuationMachine.one_run_at_a_time,
        "execution lock",
        ("only-the-lock-holder-decides",),
        ("reaped-runs-are-stopped",),
    ),
    "one-wake-per-key": InvariantLinks(
        continuation.find_duplicate_wake,
        ContinuationMachine.one_wake_per_decision,
        "is idempotent",
        ("a-yield-wakes-at-most-once",),
    ),
    "bounded-recovery": InvariantLinks(
        continuation.find_unbounded_recovery,
        ContinuationMachine.bounded_recovery,
        "escalates",
        ("each-recovery-run-is-counted",),
        ("claims-are-accepted", "recovery-is-bounded"),
        property_name="converges",
    ),
    "done-stays-done": InvariantLinks(
        continuation.find_reopened_issue,
        ContinuationMachine.done_stays_done,
        "no longer reconciled",
        ("no-result-reopens-an-issue",),
    ),
    "at-most-once": InvariantLinks(
        gateway.find_repeated_effect,
        GatewayMachine.at_most_once,
        "repeated request",
        ("a-repeat-changes-nothing",),
        ("fresh-ids",),
    ),
    "no-effect-is-true": InvariantLinks(
        gateway.find_false_no_effect_report,
        GatewayMachine.no_false_no_effect,
        "means no effect",
        ("only-a-first-refusal-releases", "a-rejected-request-cannot-apply"),
        ("copies-are-dropped",),
    ),
    "human-gate": InvariantLinks(
        gateway.find_gate_bypass,
        GatewayMachine.human_gate,
        "confirmed mark",
        ("the-gate-needs-everything",),
        ("two-phases",),
    ),
}


def find_model_properties(rule_id: str) -> list[tuple[type[Model[Any]], ModelProperty]]:
    """Return each model that states the invariant `rule_id`, with that property."""
    property_name = LINKS_BY_RULE[rule_id].property_name or rule_id
    roles = Role.INVARIANT, Role.ACTION_PROPERTY, Role.LEADS_TO
    return [
        (model_class, model_property)
        for model_class in ABSTRACT_MODELS.values()
        for model_property in model_class().get_properties(*roles)
        if model_property.name == property_name
    ]


def render_invariant(rule_id: str) -> str:
    """Return the table of links for the invariant `rule_id`, followed by its counterexample."""
    links, component = LINKS_BY_RULE[rule_id], RULES[rule_id].component
    contract = "continuation" if component == "continuation" else "recurring"
    [statement] = [
        requirement.statement
        for requirement in load_requirements(contract)
        if rule_id in requirement.rules and links.requirement_keyword in requirement.statement
    ]
    model_links = [
        f"`{model_property.name}` in {format_source_link(model_class.name, model_class)}"
        for model_class, model_property in find_model_properties(rule_id)
    ]
    conditions = [CONDITIONS[name] for name in links.condition_names]
    rows = [
        ("Requirement", f"[{statement.removesuffix('.')}](../spec/{contract}-coverage.md)"),
        ("Rule", f"[`{rule_id}`](../spec/{component}.md#{rule_id})"),
        ("Predicate", format_source_link(links.predicate.__name__, links.predicate)),
        ("Machine", format_source_link(links.machine_method.__qualname__, links.machine_method)),
        ("Model property", ", ".join(model_links) or "No model states it."),
        ("Proof", ", ".join(format_source_link(each.name, each.predicate) for each in conditions)),
    ]
    if links.assumptions:
        counterexample = render_counterexample(*links.assumptions)
    else:
        counterexample = _render_refutation(links.condition_names[0])
    return f"{format_table(('', 'Where'), rows)}\n{counterexample}"


def render_guards(*model_names: str) -> str:
    """Return a table of the assumptions of `model_names`, with what fails without each."""
    rows = []
    for model_name in model_names:
        for name, description in ABSTRACT_MODELS[model_name].get_assumptions().items():
            counterexample = find_counterexample(name)
            step_count = str(len(counterexample.trace.steps))
            rows.append(
                (f"`--without {name}`", description, f"`{counterexample.name}`", step_count)
            )
    return format_table(("Option", "The guard that it removes", "Violated property", "Steps"), rows)


def _render_refutation(condition_name: str) -> str:
    condition = CONDITIONS[condition_name]
    mutant = MUTANTS[condition.refuted_by]
    outcome = prove_claim(condition, mutant).outcome
    assert outcome.status == "refuted", outcome
    # The solver chooses the arguments, and they vary between runs, so the page leaves them out.
    text = (
        f"`onceward prove {condition_name} --mutant {mutant.name}` prints arguments that refute the"
        f" proof for this mistake: {mutant.mistake}"
    )
    return fill(text, 120, break_on_hyphens=False) + "\n"
