"""Registering a mutant for the `continuation` profile."""

from collections.abc import Callable

from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.continuation.rule_ids import ContinuationRule


def register_continuation_mutant(
    name: str, rule: ContinuationRule, original: Function, paperclip_issue: int | None = None
) -> Callable[[Function], Function]:
    """Like `register_mutant`. `paperclip_issue` is the number of a report of the same mistake."""
    report = f"paperclipai/paperclip#{paperclip_issue}" if paperclip_issue else None
    return register_mutant(name, rule, original, report, "continuation")
