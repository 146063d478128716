"""Markdown building blocks for the other generators."""

from collections.abc import Iterable, Sequence


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with the columns `headings` and one line for each of `rows`."""
    heading_line, *row_lines = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    separator = "|---" * len(headings) + "|"
    return "\n".join((heading_line, separator, *row_lines)) + "\n"
