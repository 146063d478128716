"""The paragraphs of an edge case, which the manual and `onceward explain` both lay out."""

from itertools import dropwhile
from textwrap import fill
from typing import NamedTuple

from click import unstyle

from onceward_fuzz.edge_cases.comparison import TraceComparison
from onceward_fuzz.edge_cases.loader import EdgeCase
from onceward_properties.oracle.trace import LINE_WIDTH, format_trace_lines
from onceward_spec.rules import RULES


class Paragraph(NamedTuple):
    """A `label`, its `prose`, and preformatted lines that follow them."""

    label: str
    prose: str
    listing: tuple[str, ...] = ()


def build_paragraphs(case: EdgeCase, comparison: TraceComparison) -> list[Paragraph]:
    """Return the paragraphs of `case`, with the two traces of `comparison`."""
    rule = RULES[case.rule]
    kind = "required" if rule.is_required else "implementation-defined"
    reference_lines = tuple(format_trace_lines(comparison.reference_trace, None))
    mutant_lines = _format_mutant_trace(comparison)
    return [
        Paragraph("Situation", case.situation),
        Paragraph("Tempting mistake", case.mistake),
        Paragraph("Correct outcome", case.outcome),
        Paragraph("Rule", f"`{rule.id}` ({kind}). {rule.claim}"),
        Paragraph("The reference", "", reference_lines),
        Paragraph("With the mistake", f"The mutant `{case.mutant}`:", mutant_lines),
        Paragraph("To replay it", "", format_replay_commands(case)),
    ]


def format_replay_commands(case: EdgeCase) -> tuple[str, ...]:
    """Return the shell commands that save `case` and replay it on its mutant."""
    file_name = f"{case.id}.json"
    return (
        f"onceward explain {case.id} --save {file_name}",
        f"onceward replay {file_name} --mutant {case.mutant}",
    )


def wrap_text(text: str) -> str:
    """Wrap `text` to the width of reports, without breaking a word or an ID."""
    return fill(text, LINE_WIDTH, break_on_hyphens=False, break_long_words=False)


def _format_mutant_trace(comparison: TraceComparison) -> tuple[str, ...]:
    """Return the mutant's trace from the first step that differs from the reference's."""
    lines = format_trace_lines(comparison.mutant_trace, comparison.violation.message)
    step_prefix = f"{comparison.first_differing_step:>3}  "
    return tuple(dropwhile(lambda line: not line.startswith(step_prefix), map(unstyle, lines)))
