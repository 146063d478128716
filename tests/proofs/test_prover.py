"""The prover, on claims whose truth is known. A false claim must never be confirmed."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal

import pytest
from icontract import ViolationError, require

from onceward_properties.proofs.prover import Obligation, check_obligation
from onceward_properties.proofs.symbolic_values import get_field_types

Colour = Literal["red", "green", "blue", "black"]
PRIMARY_COLOURS = frozenset({"red", "green", "blue"})


@dataclass(frozen=True)
class Inner:
    name: str
    colour: Colour = "red"
    count: int | None = None


@dataclass(frozen=True)
class Outer:
    inner: Inner
    items: tuple[Inner, ...] = ()
    flag: bool = False


def check(predicate, max_paths=500, **options):
    obligation = Obligation(
        predicate, get_field_types(predicate), lambda **_: nullcontext(), **options
    )
    return check_obligation(obligation, cpu_seconds=60, max_paths=max_paths)


def replace_keeps_other_fields(outer: Outer):
    return replace(outer, flag=True).inner == outer.inner


def text_equality_is_transitive(first: str, second: str, third: str):
    return not (first == second and second == third) or first == third


def literal_is_one_of_its_options(colour: Colour):
    return colour in PRIMARY_COLOURS or colour == "black"


def slice_keeps_the_last_item(count: int):
    return count <= 0 or (1, 2, 3)[-count:][-1] == 3


def empty_text_is_false(text: str):
    return bool(text) == (text != "")


@pytest.mark.parametrize(
    "predicate",
    [
        replace_keeps_other_fields,
        text_equality_is_transitive,
        literal_is_one_of_its_options,
        slice_keeps_the_last_item,
        empty_text_is_false,
    ],
)
def test_true_claim_is_confirmed(predicate):
    assert check(predicate) == ("confirmed", None, None)


def nested_field_is_never_rare(outer: Outer):
    return outer.inner.count != 918_273


def replace_changes_nothing(outer: Outer):
    return replace(outer, flag=True) == outer


def records_are_equal(first: Inner, second: Inner):
    return first.name != second.name or first == second


def text_is_never_a_constant(text: str):
    return text not in ("one", "two")


def literal_is_always_in_a_set(colour: Colour):
    return colour in PRIMARY_COLOURS


def literal_lookup_is_always_zero(colour: Colour):
    return {"red": 0, "green": 0, "blue": 1, "black": 0}[colour] == 0


def slice_never_has_two_items(start: int):
    return len((1, 2, 3)[start:]) != 2 or start > 0


def names_are_distinct(outer: Outer):
    return len({item.name for item in outer.items}) == len(outer.items)


@pytest.mark.parametrize(
    ("predicate", "in_counterexample"),
    [
        (nested_field_is_never_rare, "count=918273"),
        (replace_changes_nothing, "outer=Outer("),
        (records_are_equal, "second=Inner("),
        (text_is_never_a_constant, "text='"),
        (literal_is_always_in_a_set, "colour='black'"),
        (literal_lookup_is_always_zero, "colour='blue'"),
        (slice_never_has_two_items, "start=-2"),
        (names_are_distinct, "), Inner("),
    ],
)
def test_false_claim_is_refuted_with_concrete_arguments(predicate, in_counterexample):
    outcome = check(predicate)
    assert outcome.status == "refuted"
    assert in_counterexample in outcome.detail


def text_is_never_in_a_set(text: str):
    return text not in PRIMARY_COLOURS


def text_is_never_long(text: str):
    return len(text) < 1000


def text_never_has_a_prefix(text: str):
    return not text.startswith("x")


def formatted_number_is_never_a_constant(number: int):
    return f"run.{number}" != "run.41"


def lone_formatted_number_is_never_a_constant(number: int):
    return f"{number}" != "41"


def division_is_always_defined(number: int):
    return 0 // number == 0


@pytest.mark.parametrize(
    "predicate",
    [
        text_is_never_in_a_set,
        text_is_never_long,
        text_never_has_a_prefix,
        formatted_number_is_never_a_constant,
        lone_formatted_number_is_never_a_constant,
        division_is_always_defined,
    ],
)
def test_false_claim_that_cannot_be_replayed_is_unproved(predicate):
    assert check(predicate).status == "unproved"


def test_invalid_records_are_not_counterexamples():
    def is_valid(record):
        return not isinstance(record, Inner) or record.count is None

    assert check(nested_field_is_never_rare, is_valid=is_valid).status == "confirmed"


def counts_are_never_their_successors(outer: Outer):
    return all(item.count is None or item.count != item.count + 1 for item in outer.items)


@pytest.mark.parametrize(
    ("max_paths", "expected"),
    [
        (2, ("unproved", "it has more than 2 paths", None)),
        (4, ("confirmed", None, 1)),
        (50, ("confirmed", None, 2)),
    ],
)
def test_confirmation_states_the_collection_length_that_fitted(max_paths, expected):
    assert check(counts_are_never_their_successors, max_paths) == expected


def test_importing_the_prover_leaves_contracts_on():
    @require(lambda count: count > 0)
    def checked(count):
        return count

    with pytest.raises(ViolationError):
        checked(0)
