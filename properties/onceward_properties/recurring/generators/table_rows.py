"""Building the rows of a state table from its axes, and running one row."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from onceward_properties.recurring.actions import Setup
from onceward_properties.recurring.environment import Implementation
from onceward_properties.recurring.generators.action_generators import (
    Item,
)
from onceward_properties.recurring.generators.preparations import (
    ItemGenerator,
    join_parts,
)
from onceward_properties.recurring.generators.rounds import perform_items, run_rounds
from onceward_properties.recurring.generators.setups import generate_setup
from onceward_properties.recurring.simulation import RecurringSimulation

type _Part = Item | ItemGenerator
type Axis = Sequence[Sequence[_Part]]  # Alternatives, each of any number of parts.


class TableRow(NamedTuple):
    """The `cells` to run, under random setups with the values of `setup_fields`."""

    cells: tuple[ItemGenerator, ...]
    setup_fields: Mapping[str, object]


def run_table_row(
    row: TableRow, rng: Random, implementation: Implementation
) -> Iterator[RecurringSimulation]:
    """Run each cell of `row` on `implementation`, and yield each finished simulation."""

    def get_setup() -> Setup:
        setup = generate_setup(rng, two_schedules="two_schedules" in row.setup_fields)
        return replace(setup, **row.setup_fields)

    cells = rng.sample(row.cells, len(row.cells))
    rounds = (partial(perform_items, cell(rng)) for cell in cells)
    return run_rounds(rounds, get_setup, implementation)


def build_rows(row_axis: Axis, *axes: Axis, **setup_fields: object) -> list[TableRow]:
    """Return a row for each alternative of `row_axis`, with the product of `axes` as its cells."""
    return [
        TableRow(
            tuple(
                join_parts(*first, *(part for parts in others for part in parts))
                for others in product(*axes)
            ),
            frozendict(setup_fields),
        )
        for first in row_axis
    ]


def list_each(*parts: _Part) -> Axis:
    """Return the axis in which each of `parts` is an alternative by itself."""
    return [(part,) for part in parts]
