"""Each contract's requirements, and the rules that check them.

A component's `coverage.toml` has a table for each section of its contract. A key restates one
requirement. Its value is either the list of rules for it, or the reason why it has none.
"""

from typing import NamedTuple

from onceward_spec.rules import read_table


class Requirement(NamedTuple):
    """One `statement` of a contract, with its `rules`, or with the reason why it has none."""

    section: str
    statement: str
    rules: tuple[str, ...]
    reason_unchecked: str | None


def load_requirements(component: str) -> list[Requirement]:
    """Read the requirements of the contract of `component`, in the contract's order."""
    return [
        Requirement(section, statement, (), value)
        if isinstance(value, str)
        else Requirement(section, statement, tuple(value), None)
        for section, table in read_table(component, "coverage.toml").items()
        for statement, value in table.items()
    ]
