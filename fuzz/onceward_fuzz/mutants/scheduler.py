"""Mutants that differ from the reference on the `scheduler` profile's implementation-defined rules.

Three of them reuse a mutant of the `recurring` profile, whose contract requires the behaviour.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from onceward.recurring.decisions import passages
from onceward.recurring.decisions.document import Passage, PassageResult, Schedule
from onceward.recurring.procedures import commands, controls
from onceward_fuzz.mutants.recurring.due_days import drop_late_day
from onceward_fuzz.mutants.recurring.passages import prompt_again_on_resume
from onceward_fuzz.mutants.recurring.snapshots import restart_job_on_snapshot
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets import state_file
from onceward_fuzz.targets.patching import Function
from onceward_spec.scheduler.rule_ids import SchedulerRule

register_mutant(
    "skips-a-missed-day", SchedulerRule.MISSED_DAY_RUNS, passages.get_due_day, profile="scheduler"
)(drop_late_day)
register_mutant(
    "resumes-by-itself", SchedulerRule.WAITS_FOR_RESUME, commands.read_snapshot, profile="scheduler"
)(restart_job_on_snapshot)
register_mutant(
    "enters-a-cut-run-again", SchedulerRule.EFFECT_ONCE, controls.apply_effects, profile="scheduler"
)(prompt_again_on_resume)


@register_mutant(
    "forgets-a-cut-run",
    SchedulerRule.CRASH_LOSES_NO_RUN,
    passages.archive_passage,
    profile="scheduler",
)
def discard_interrupted_run(
    original: Function, schedule: Schedule, passage: Passage, result: PassageResult, limit: int
) -> Any:
    """A run that a restart interrupted is cleared without a history entry."""
    archived = original(schedule, passage, result, limit)
    return replace(archived, history=schedule.history) if result.reason else archived


@register_mutant(
    "overwrites-its-state-file",
    SchedulerRule.RESTARTS_AFTER_CRASH,
    state_file.save_state,
    profile="scheduler",
)
def overwrite_in_place(original: Function, path: Path, data: bytes) -> None:
    """The state file is truncated and then written, so a kill in between leaves it empty."""
    path.write_bytes(data)
