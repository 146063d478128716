"""The table of mutants that model a public bug report."""

from docgen.markdown import format_table
from onceward_fuzz.mutants import MUTANTS


def render_table(profile: str) -> str:
    """Return a row for each mutant of `profile` that has a bug report."""
    rows = (
        (mutant.mistake, mutant.report, f"`{mutant.name}`", f"`{mutant.rule}`")
        for mutant in MUTANTS.values()
        if mutant.profile == profile and mutant.report
    )
    return format_table(("Bug", "Report", "Mutant", "Rule"), rows)
