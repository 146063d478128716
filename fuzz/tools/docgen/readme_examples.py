"""The code and the output that the README and the architecture page quote."""

from inspect import getsource
from pathlib import Path

from onceward_fuzz.campaign.check import run_replay
from onceward_fuzz.formats.replay_file import load_replay_file
from onceward_fuzz.mutants import MUTANTS
from onceward_properties.invariants.recurring import find_rollback_repeat
from onceward_properties.oracle.trace import format_trace_lines

_LOST_PAUSE_REPLAY = Path(__file__).parents[3] / "tests/data/lost-pause.json"


def render_invariant_source() -> str:
    """Return the source of one invariant's predicate, as a Markdown code block."""
    return f"```python\n{getsource(find_rollback_repeat)}```\n"


def render_lost_pause_trace() -> str:
    """Return the trace in which a mutant overwrites a Pause, as a Markdown code block."""
    saved = load_replay_file(_LOST_PAUSE_REPLAY)
    open_target = MUTANTS["tick-writes-its-old-copy"].open_target
    [failure] = run_replay(open_target, saved.scenario, saved.rule).failures
    lines = format_trace_lines(failure.trace, failure.violation.message)
    return "\n".join(("```", *lines, "```\n"))
