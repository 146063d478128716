"""Evaluation of JMESPath on columns, compared with the library's evaluation of each row."""

from random import Random

import jmespath
import pytest

from onceward_fuzz.audit.reading.column_evaluator import evaluate_column

SCALARS = (None, True, False, 0, 1, 2, "", "x", "1")


def generate_value(rng, depth):
    kind = rng.choice(("scalar", "object", "array")) if depth else "scalar"
    if kind == "object":
        return {key: generate_value(rng, depth - 1) for key in rng.sample("abc", rng.randrange(4))}
    if kind == "array":
        return [generate_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return rng.choice(SCALARS)


@pytest.mark.parametrize(
    "path",
    [
        "a.b[0].c",
        "a[-1] || b[:1] || `null`",
        "a && b || c",
        "!a && (b == `1` || c != 'x')",
        "(!(to_number(a) > `1`) && b) || c",
        "a[?b].c",
        "a[?b == 'x' || !c].a | [0]",
        "a[?@ == `0`]",
        "a.b == c",
        "to_string(a)",
        "a[*].b",
    ],
)
@pytest.mark.parametrize("depth", [0, 3])
def test_column_has_the_value_that_the_library_gives_each_row(path, depth):
    rng, expression = Random(path), jmespath.compile(path)
    rows = [{key: generate_value(rng, depth) for key in "abc"} for _ in range(300)]
    expected = list(map(expression.search, rows))
    assert repr(evaluate_column(expression.parsed, rows)) == repr(expected)  # As 1 == True.
