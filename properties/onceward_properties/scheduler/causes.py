"""Which fault of a scenario caused a violation.

One bug shows in many scenarios, most of which also have faults that it does not need. Shrinking
removes those. The last fault that remains is the violation's variant, and a report has one trace
for each variant.
"""

from collections.abc import Iterator
from itertools import chain

from onceward_properties.oracle.calendar import get_first_day_after
from onceward_properties.recurring.actions import Restart
from onceward_properties.scheduler.scenario import (
    MAX_WRITE_INDEX,
    InterceptWrite,
    MissDueTimes,
    PassDueTime,
    ResumeSchedule,
    SchedulerSetup,
    SchedulerStep,
    StartSecondProcess,
)
from onceward_spec.rules import RULES
from onceward_spec.scheduler.rule_ids import SchedulerRule
from onceward_spec.zones import DAY_MS

type Steps = tuple[SchedulerStep, ...]

# Only for these can the kind of day be a cause.
_CALENDAR_RULES = ("civil-time", "once-per-day", "effect-once", "due-work-starts")
_DAYS_NEAR_START = 5  # A scenario's zone transition, if it has one, is within this many days.


def get_variant(rule: str, setup: SchedulerSetup, steps: Steps) -> str:
    """Return what led to the violation of `rule`, so that each cause gets its own trace."""
    if rule == SchedulerRule.MISSED_DAY_RUNS:
        steps = tuple(step for step in steps if isinstance(step, MissDueTimes))
        if not steps:
            return "restart"
    elif not RULES[rule].is_required:
        return ""
    if causes := [cause for step in steps if (cause := _get_cause(step))]:
        return causes[-1]
    if setup.cron:
        return "cron"
    if rule not in _CALENDAR_RULES:
        return "plain"
    instants = (setup.start + day_index * DAY_MS for day_index in range(_DAYS_NEAR_START))
    kinds = (get_first_day_after(setup.time, setup.zone, at)[1].kind for at in instants)
    return next((kind for kind in kinds if kind != "plain"), "plain")


def generate_steps_with_fewer_faults(steps: Steps) -> Iterator[Steps]:
    """Yield `steps` without any of their faults, and then without each one in turn."""
    replacements = [_remove_fault(step) for step in steps]
    indices = [index for index, step in enumerate(steps) if replacements[index] != (step,)]
    if len(indices) > 1:
        yield tuple(chain.from_iterable(replacements))
    for index in reversed(indices):
        yield (*steps[:index], *replacements[index], *steps[index + 1 :])


def _remove_fault(step: SchedulerStep) -> Steps:
    """Return the steps that pass the same due times as `step`, with no fault."""
    match step:
        case PassDueTime() if _get_cause(step):
            return (PassDueTime(),)
        case MissDueTimes(days=days):
            return (PassDueTime(),) * days
        case Restart():
            return ()
    return (step,)


def _get_cause(step: SchedulerStep) -> str | None:
    match step:
        case InterceptWrite(index=index, fault=fault) if index < MAX_WRITE_INDEX:
            return "crash at a write" if fault.startswith("kill") else "race at a write"
        case PassDueTime(run_fault="kill-at-end"):
            return "crash after the effect"
        case PassDueTime(run_fault="kill-at-start" | "kill-while-running"):
            return "crash"
        case PassDueTime(run_fault="fail"):
            return "failed run"
        case Restart() | MissDueTimes(down=True):
            return "restart"
        case MissDueTimes():
            return "suspend"
        case ResumeSchedule():
            return "resume"
        case StartSecondProcess():
            return "second process"
    return None
