"""Each TLA-style model satisfies its properties, and violates one when an assumption is removed."""

import json
from functools import cache
from inspect import getmembers, isfunction

import pytest

from onceward_properties.model_checker.checker import ModelChecker
from onceward_properties.model_checker.itf import encode_value
from onceward_properties.model_checker.registry import ABSTRACT_MODELS, MODELS
from onceward_spec.models.tla import Role
from support import ROOT

STATE_COUNTS = {
    "passages": 3_828,
    "document": 11_130,
    "civil-time": 6_768,
    "family": 68,
    "controls": 27_963,
    "human-mark": 64,
    "continuation": 298,
}

# For each set of assumptions: its model, and the property that fails without it.
VIOLATIONS = {
    "turns-leave-a-trace": ("passages", "no-overlap"),
    "no-late-send": ("passages", "no-overlap"),
    "cut-turns-stay-cut": ("passages", "no-overlap"),
    "forms-get-answered": ("passages", "due-work-starts"),
    "messages-fit": ("passages", "due-work-starts"),
    "writes-are-serialized": ("document", "cas-non-overwrite"),
    "revision-is-compared": ("document", "cas-non-overwrite"),
    "every-outcome-settles-the-day": ("document", "once-per-day"),
    "only-completion-moves-cursors": ("document", "completed-only-cursors"),
    "cursors-follow-the-input": ("document", "completed-only-cursors"),
    "gap-is-due-at-its-end": ("civil-time", "no-day-is-dropped"),
    "skipped-day-is-never-due": ("civil-time", "civil-time"),
    "fold-is-due-once": ("civil-time", "once-per-day"),
    "only-the-latest-day-starts": ("civil-time", "no-backlog"),
    "earlier-days-are-not-new": ("civil-time", "rollback"),
    "second-look": ("family", "whole-family"),
    "one-process": ("controls", "no-effect-is-true"),
    "fresh-ids": ("controls", "at-most-once"),
    "copies-are-dropped": ("controls", "no-effect-is-true"),
    "rejections-are-kept": ("controls", "no-effect-is-true"),
    "halts-get-retried": ("controls", "no-orphan"),
    "two-phases": ("human-mark", "human-gate"),
    "no-shell-in-the-store": ("human-mark", "human-gate"),
    "reaped-runs-are-stopped": ("continuation", "one-run-at-a-time"),
    "claims-are-accepted recovery-is-bounded": ("continuation", "converges"),
}


@cache
def run_checker(name):
    checker = ModelChecker(ABSTRACT_MODELS[name]())
    return checker.run(), checker.states


@pytest.mark.parametrize("name", STATE_COUNTS)
def test_model_satisfies_its_properties(name):
    outcome, _ = run_checker(name)
    assert outcome == (STATE_COUNTS[name], True, [], None)


@pytest.mark.parametrize("assumptions", VIOLATIONS)
def test_property_fails_without_its_assumption(assumptions):
    name, violated_property = VIOLATIONS[assumptions]
    model = ABSTRACT_MODELS[name](without=frozenset(assumptions.split()))
    counterexamples = ModelChecker(model).run().counterexamples
    assert [counterexample.name for counterexample in counterexamples] == [violated_property]


def test_every_assumption_and_every_model_is_tested():
    declared = {name for model in ABSTRACT_MODELS.values() for name in model.get_assumptions()}
    assert {name for assumptions in VIOLATIONS for name in assumptions.split()} == declared
    assert {*STATE_COUNTS, "two-phase-commit"} == ABSTRACT_MODELS.keys()


def get_itf_types(path, encoded):
    """Yield (path, type) for `encoded` and for each value inside it."""
    match encoded:
        case {"#bigint": _}:
            yield path, "int"
        case {"#map": entries}:
            yield path, "map"
            for key, value in entries:
                yield from get_itf_types(f"{path}.key", key)
                yield from get_itf_types(f"{path}.value", value)
        case {"#set": items} | [*items]:
            yield path, type(encoded).__name__
            for item in items:
                yield from get_itf_types(f"{path}.item", item)
        case dict():
            yield path, "record"
            for field, value in encoded.items():
                yield from get_itf_types(f"{path}.{field}", value)
        case _:
            yield path, type(encoded).__name__


@pytest.mark.parametrize("name", STATE_COUNTS)
def test_each_variable_has_one_itf_type_in_every_state(name):
    model, (_, states) = ABSTRACT_MODELS[name](), run_checker(name)
    assignments = {item for state in states for item in model.get_variables(state).items()}
    types = {
        entry
        for variable, value in assignments
        for entry in get_itf_types(variable, encode_value(value))
    }
    assert sorted(types) == sorted(dict(types).items())


@pytest.mark.parametrize("name", MODELS)
def test_next_lists_every_action(name):
    methods = [method for _, method in getmembers(MODELS[name], isfunction)]
    declared = [method for method in methods if hasattr(method, "declaration")]
    actions = {method for method in declared if method.declaration.role is Role.ACTION}
    assert set(MODELS[name].NEXT) == actions


@pytest.mark.parametrize("name", ABSTRACT_MODELS)
def test_model_has_type_ok_and_a_tla_form_for_each_action_and_property(name):
    model_class = ABSTRACT_MODELS[name]
    assert model_class.type_ok.declaration.role is Role.INVARIANT
    for method_name, method in getmembers(model_class, isfunction):
        declaration = getattr(method, "declaration", None)
        if method_name == "init" or (declaration and declaration.role is not Role.WITNESS):
            operator = method_name.title().replace("_", "")
            assert f"\n{operator} ==" in method.__doc__ or f"\n{operator}(" in method.__doc__


RELEASED_NAMES = json.loads((ROOT / "tests/models/released_names.json").read_text("utf-8"))


@pytest.mark.parametrize("name", RELEASED_NAMES)
def test_released_names_keep_their_spelling(name):
    model = MODELS[name]()
    properties = model.get_properties(
        Role.INVARIANT, Role.ACTION_PROPERTY, Role.LEADS_TO, Role.WITNESS
    )
    actual = {
        "actions": [each.name for each in model.get_actions()],
        "properties": [each.name for each in properties],
        "variables": list(model.get_variables(next(iter(model.init())))),
        "assumptions": list(model.get_assumptions()),
    }
    for kind, released in RELEASED_NAMES[name].items():
        assert [each for each in actual[kind] if each in released] == released, kind
