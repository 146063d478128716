"""Generates the scenarios of the `scheduler` profile.

Every restart costs a process start, so scenarios are short. A campaign begins with the directed
scenarios, on days that the seed chooses. Then it takes each template once, and from there on mixes
templates with random walks.

A scenario with an `InterceptWrite` that has no index is a sweep: the profile runs it once to
find the writes of the next step, and then once for each of them.
"""

from random import Random
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from onceward_properties.clock import zone_transitions
from onceward_properties.clock.cron_expressions import generate_cron_expression
from onceward_properties.oracle.calendar import (
    ZoneTransition,
    format_time_of_day,
    get_wall_ms,
    parse_day,
)
from onceward_properties.recurring.actions import Restart, ShiftClock
from onceward_properties.scheduler.scenario import (
    Elapse,
    FixedSchedule,
    InterceptWrite,
    MissDueTimes,
    PassDueTime,
    PauseSchedule,
    ResumeSchedule,
    RunFault,
    SchedulerScenario,
    SchedulerSetup,
    SchedulerStep,
    StartFirstProcess,
    StartSecondProcess,
)
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

# What the zone does around the first due time.
DayKind = Literal["plain", "gap", "fold", "day-end-gap", "missing-day", "short-day"]
# One daily job, one with a cron expression, or several daily jobs.
JobKind = Literal["daily", "cron", "together", "apart"]
WRITES = "writes"  # Not a wire feature: the target's writes can be intercepted.
BLACKBOX = "blackbox"  # Likewise: the target registers its jobs at every start.


class Template(NamedTuple):
    """The `steps` of a scenario, for a target that has all of `features`."""

    steps: tuple[SchedulerStep, ...]
    features: tuple[str, ...] = ()
    day_kind: DayKind = "plain"
    job_kind: JobKind = "daily"


_NEXT_DAY = PassDueTime()
_PAUSE, _RESUME, _JOIN = PauseSchedule(), ResumeSchedule(), StartSecondProcess()
_ROLLBACK = ShiftClock(-2 * DAY_MS)
_KILL_SWEEP = InterceptWrite("kill-before")
# The first day after a kill may wait for a resume, so only the second one must run.
_TWO_DAYS = (_NEXT_DAY, _NEXT_DAY)
_LEAD_TIME_MS = 5 * HOUR_MS  # From the start of a scenario to its zone transition.

# The IDs of the exported vectors depend on this list.
DIRECTED_SCENARIOS: tuple[tuple[DayKind, tuple[SchedulerStep, ...]], ...] = (
    ("plain", (_NEXT_DAY, Restart(30 * MINUTE_MS), _NEXT_DAY, _NEXT_DAY)),
    ("fold", _TWO_DAYS),
    ("gap", _TWO_DAYS),
    # The first of equally short traces is reported, and this one shows an effect that repeats.
    ("plain", (PassDueTime("kill-at-end"), *_TWO_DAYS)),
    ("plain", (PassDueTime("kill-at-start"), *_TWO_DAYS)),
    ("plain", (PassDueTime("kill-while-running"), *_TWO_DAYS)),
    ("plain", (_NEXT_DAY, MissDueTimes(3, down=True), *_TWO_DAYS)),
    ("plain", (_NEXT_DAY, MissDueTimes(3), _NEXT_DAY)),
    ("plain", (*_TWO_DAYS, _ROLLBACK, Restart(), *_TWO_DAYS)),
    ("plain", (_PAUSE, _NEXT_DAY, Restart(), _NEXT_DAY, _RESUME, _NEXT_DAY)),
    ("plain", (PassDueTime("hold"), _NEXT_DAY)),
    ("plain", (_JOIN, *_TWO_DAYS)),
    ("day-end-gap", _TWO_DAYS),
    ("missing-day", _TWO_DAYS),
    ("short-day", _TWO_DAYS),
    ("plain", (Restart(), _NEXT_DAY, _PAUSE, _RESUME, Restart(), _NEXT_DAY)),
    ("plain", (*_TWO_DAYS, _ROLLBACK, _NEXT_DAY, _PAUSE, _RESUME, _NEXT_DAY)),
)
TEMPLATES = (
    # The last restart reads what was written on top of the kill's remains, as in a journal.
    Template((_KILL_SWEEP, _NEXT_DAY, *_TWO_DAYS, Restart()), (WRITES,)),
    Template((InterceptWrite("pause"), *_TWO_DAYS), (WRITES, "pause")),
    Template((_JOIN, InterceptWrite("delay"), *_TWO_DAYS), (WRITES, "two-processes")),
    Template((_KILL_SWEEP, StartFirstProcess(), *_TWO_DAYS), (BLACKBOX,)),
    Template((_KILL_SWEEP, _PAUSE, _NEXT_DAY, _RESUME, _NEXT_DAY), (WRITES, "pause")),
    Template((PassDueTime("pause-while-running"), _NEXT_DAY, Restart(), _NEXT_DAY), ("pause",)),
    Template((PassDueTime("fail"), Elapse(HOUR_MS), *_TWO_DAYS), ("run-failure",)),
    Template((PassDueTime("slow"), _NEXT_DAY), ("several-jobs",), job_kind="together"),
    Template((_NEXT_DAY, Restart(), *_TWO_DAYS), ("several-jobs",), job_kind="together"),
    Template((PassDueTime("hold"), *_TWO_DAYS, *_TWO_DAYS), ("several-jobs",), job_kind="apart"),
    Template(
        (_PAUSE, *_TWO_DAYS, _RESUME, *_TWO_DAYS), ("several-jobs", "pause"), "plain", "apart"
    ),
    # A restart after the first occurrence of a repeated time: before the transition, and after it.
    Template((Elapse(_LEAD_TIME_MS - 10 * MINUTE_MS), Restart(), _NEXT_DAY), day_kind="fold"),
    Template((Elapse(_LEAD_TIME_MS + 10 * MINUTE_MS), Restart(), _NEXT_DAY), day_kind="fold"),
    Template((_NEXT_DAY, ShiftClock(-10 * MINUTE_MS), Elapse(HOUR_MS), _NEXT_DAY)),
    Template((_NEXT_DAY, ShiftClock(3 * DAY_MS + HOUR_MS), *_TWO_DAYS)),
    Template((Elapse(8 * HOUR_MS), *_TWO_DAYS), ("cron",), "fold", "cron"),
    Template((Elapse(8 * HOUR_MS), *_TWO_DAYS), ("cron",), "gap", "cron"),
    Template((_NEXT_DAY, MissDueTimes(3, down=True), *_TWO_DAYS), ("cron",), job_kind="cron"),
)
# These sweeps cost the most process starts, and so are not among the first scenarios.
_LATER_TEMPLATES = (
    Template((_NEXT_DAY, _KILL_SWEEP, _NEXT_DAY, *_TWO_DAYS), (WRITES,)),
    Template((_KILL_SWEEP, _NEXT_DAY, *_TWO_DAYS), (WRITES, "several-jobs"), job_kind="together"),
    Template((_NEXT_DAY, _KILL_SWEEP, MissDueTimes(2, down=True), *_TWO_DAYS), (WRITES,)),
    Template((_PAUSE, _KILL_SWEEP, _RESUME, *_TWO_DAYS), (WRITES, "pause")),
    Template((_KILL_SWEEP, PassDueTime("fail"), *_TWO_DAYS), (WRITES, "run-failure")),
    Template((InterceptWrite("delay"), *_TWO_DAYS), (WRITES, "several-jobs"), job_kind="together"),
)
FIRST_LATER_INDEX = len(DIRECTED_SCENARIOS) + len(TEMPLATES)
# A step's weight in a random walk is the number of times that it is listed.
_RANDOM_WALK_STEPS: tuple[SchedulerStep, ...] = (
    *(_NEXT_DAY,) * 6,
    *(PassDueTime(fault) for fault in get_args(RunFault) if fault != "finish"),
    *(MissDueTimes(), MissDueTimes(2), MissDueTimes(down=True), MissDueTimes(3, down=True)),
    *(Restart(), Restart(80_000), Elapse(5 * HOUR_MS)),
    *(ShiftClock(-HOUR_MS), ShiftClock(-26 * HOUR_MS), ShiftClock(3 * HOUR_MS)),
    *(_PAUSE, _RESUME, _RESUME, _JOIN),
)
_JOB_KIND_FEATURES: dict[JobKind, str] = {
    "cron": "cron",
    "together": "several-jobs",
    "apart": "several-jobs",
}
_ZONES = ("America/New_York", "Europe/Berlin", "Australia/Sydney", "Europe/London")


def generate_scenario(
    rng: Random,
    index: int,
    features: frozenset[str] = frozenset(),
    fixed_schedule: FixedSchedule | None = None,
) -> SchedulerScenario:
    """Return scenario number `index` for a target with `features`, and perhaps `fixed_schedule`."""
    template = _choose_template(rng, index)
    if template and features.issuperset(template.features):
        steps, day_kind, job_kind = template.steps, template.day_kind, template.job_kind
        setup, transition = _generate_setup(rng, day_kind)
    else:
        zone, transition = zone_transitions.choose_stable_transition(rng)
        start = transition.at - rng.choice((0, DAY_MS)) - _LEAD_TIME_MS
        time = zone_transitions.choose_time_near_transition(rng, transition)
        setup, day_kind = SchedulerSetup(start, time, zone), rng.choice(("gap", "fold"))
        steps = (*rng.choices(_RANDOM_WALK_STEPS, k=rng.randrange(2, 6)), _NEXT_DAY)
        job_kinds = [kind for kind, feature in _JOB_KIND_FEATURES.items() if feature in features]
        job_kind = rng.choice(["daily", "daily", "daily", *job_kinds])
    if fixed_schedule:
        return SchedulerScenario(_apply_fixed_schedule(rng, setup, day_kind, fixed_schedule), steps)
    return SchedulerScenario(_add_jobs(rng, setup, job_kind, transition), steps)


def _choose_template(rng: Random, index: int) -> Template | None:
    if index < len(DIRECTED_SCENARIOS):
        day_kind, steps = DIRECTED_SCENARIOS[index]
        return Template(steps, day_kind=day_kind)
    templates, position = (*TEMPLATES, *_LATER_TEMPLATES), index - len(DIRECTED_SCENARIOS)
    if position < len(templates):
        return templates[position]
    return rng.choice(templates) if index % 3 == 0 else None


def _generate_setup(rng: Random, day_kind: DayKind) -> tuple[SchedulerSetup, ZoneTransition]:
    zone, year = rng.choice(_ZONES), rng.choice(zone_transitions.STABLE_YEARS)
    if day_kind == "plain":
        midnight = (parse_day(f"{year}-06-01") + rng.randrange(60)) * DAY_MS
        time = f"{rng.randrange(24):02}:{rng.choice((0, 30)):02}"
        # The start is not on a quarter of an hour, so creation never coincides with a due time.
        return SchedulerSetup(midnight + 10 * MINUTE_MS, time, zone), ZoneTransition(midnight, 0, 0)
    if day_kind in ("missing-day", "day-end-gap"):
        zone, iso = (
            zone_transitions.SKIPPED_DAY_TRANSITION
            if day_kind == "missing-day"
            else zone_transitions.DAY_END_GAP_TRANSITION
        )
        transition = zone_transitions.find_transition_near(zone, iso)
    else:
        transition = _choose_transition(rng, zone, year, day_kind)
    if day_kind == "short-day":  # An ordinary time, on the days before and after the transition.
        return SchedulerSetup(transition.at - 24 * HOUR_MS, "09:00", zone), transition
    middle_wall_ms = transition.at + (transition.old_offset_ms + transition.new_offset_ms) // 2
    time = format_time_of_day(middle_wall_ms)
    return SchedulerSetup(transition.at - _LEAD_TIME_MS, time, zone), transition


def _choose_transition(rng: Random, zone: str, year: int, day_kind: DayKind) -> ZoneTransition:
    """Choose a fold if `day_kind` is one and otherwise a gap, if `zone` has that in `year`."""
    for _ in range(32):
        transition = zone_transitions.choose_transition_in_year(rng, zone, year)
        if (transition.new_offset_ms < transition.old_offset_ms) == (day_kind == "fold"):
            break
    return transition


def _add_jobs(
    rng: Random, setup: SchedulerSetup, job_kind: JobKind, transition: ZoneTransition
) -> SchedulerSetup:
    if job_kind == "cron":
        # As above, creation must not coincide with a due time.
        cron = generate_cron_expression(rng, transition)
        return replace(setup, cron=cron, start=setup.start + 7 * MINUTE_MS)
    if job_kind == "together":
        return replace(setup, other_times=(setup.time,) * rng.choice((1, 2)))
    if job_kind == "apart":
        offset_ms = rng.choice((5 * MINUTE_MS, 6 * HOUR_MS))
        other_time = format_time_of_day(get_wall_ms(setup.time, 0) + offset_ms)
        return replace(setup, other_times=(other_time,))
    return setup


def _apply_fixed_schedule(
    rng: Random, setup: SchedulerSetup, day_kind: DayKind, schedule: FixedSchedule
) -> SchedulerSetup:
    start = setup.start
    if day_kind != "plain":
        year = rng.choice(zone_transitions.STABLE_YEARS)
        start = _choose_transition(rng, schedule.zone, year, day_kind).at - _LEAD_TIME_MS
    # Any minute may be due, so the start is inside one.
    return SchedulerSetup(start + 20_000, schedule.time, schedule.zone, schedule.cron)
