"""The mutation score as a Markdown table."""

from collections import Counter
from collections.abc import Collection

from docgen.markdown import format_table
from mutation.evaluator import MutantRecord
from mutation.outcomes import Outcome

COMPONENTS = ("clock", "recurring", "gateway", "continuation")
_ROW_LABELS = {
    Outcome.DETECTED: "Violates a required rule",
    Outcome.IMPLEMENTATION_DEFINED: "Differs only on an implementation-defined rule",
    Outcome.SURVIVED: "Has other observable output, and no rule notices",
    Outcome.CRASHED: "Raises an exception",
    Outcome.INVALID_MESSAGE: "Sends a message that the schema rejects",
    Outcome.TIMED_OUT: "Does not terminate",
    Outcome.PROSE_DIFFERS: "Differs only in text for people",
    Outcome.STORE_CALLS_DIFFER: "Differs only in store calls or the permit table",
    Outcome.SAME_OUTPUT: "Has the same output",
    Outcome.UNREACHED: "Is on a line that no scenario executes",
}
# The denominator of both scores: mutants that run to the end and behave differently.
_OBSERVABLE = (Outcome.DETECTED, Outcome.IMPLEMENTATION_DEFINED, Outcome.SURVIVED)
_SCORES = {
    "**Score of required rules**": (Outcome.DETECTED,),
    "Score of all rules": (Outcome.DETECTED, Outcome.IMPLEMENTATION_DEFINED),
}


def format_score_table(records: dict[str, MutantRecord]) -> str:
    """Return the count of each outcome in `records`, and both scores, by component and in total."""
    columns = [
        Counter(record.outcome for name, record in records.items() if name.startswith(prefix))
        for prefix in (*COMPONENTS, "")
    ]
    rows = [["All mutants", *(f"{column.total():,}" for column in columns)]]
    for outcome, label in _ROW_LABELS.items():
        rows.append([label, *(f"{column[outcome]:,}" for column in columns)])
    for label, outcomes in _SCORES.items():
        rows.append([label, *(f"{_get_score(column, outcomes):.1%}" for column in columns)])
    return format_table(["The mutant", *COMPONENTS, "all"], rows)


def format_survivors(records: dict[str, MutantRecord]) -> str:
    """List each mutant in `records` that no rule noticed, with a scenario in which it differs."""
    survivors = (item for item in records.items() if item[1].outcome == Outcome.SURVIVED)
    return "".join(f"{record.scenario}: {name}\n" for name, record in survivors)


def _get_score(counts: Counter[Outcome], outcomes: Collection[Outcome]) -> float:
    observable_count = sum(counts[each] for each in _OBSERVABLE)
    return sum(counts[each] for each in outcomes) / (observable_count or 1)
