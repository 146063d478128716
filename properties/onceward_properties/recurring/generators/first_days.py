"""Scenarios about a schedule's first days: its creation, and irregular days after it."""

from functools import partial
from itertools import product
from random import Random

from msgspec.structs import replace

from onceward_properties.clock.zone_transitions import (
    STABLE_IRREGULAR_TRANSITIONS,
    find_transition_near,
)
from onceward_properties.oracle.calendar import format_time_of_day, parse_day
from onceward_properties.recurring import actions as a
from onceward_properties.recurring.actions import Scenario, Step
from onceward_properties.recurring.generators.action_generators import (
    LONG_WAIT,
    NEXT_DUE,
    ONE_WAKE,
    REVIVE,
    Item,
    add_fault,
    build_step,
)
from onceward_properties.recurring.generators.large_counts import ScenarioGenerator
from onceward_properties.recurring.generators.setups import generate_setup
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

_CREATE = a.CreateSchedule()
_CREATION_FAULTS: tuple[a.FaultKind, ...] = ("fail", "lose-reply", "crash-after", "delay")
_TRANSITIONS = (
    *STABLE_IRREGULAR_TRANSITIONS,
    ("America/Sao_Paulo", "2016-10-15"),  # Midnight is skipped.
    ("America/Sao_Paulo", "2017-02-18"),  # The last hour of a day repeats.
    ("Australia/Lord_Howe", "2016-09-30"),  # Half an hour is skipped.
    ("Europe/Berlin", "2016-10-29"),
)


def _perturb_creation(kind: a.FaultKind, call_index: int, rng: Random) -> Scenario:
    """A creation meets a fault and is retried, and the schedule is used before the first ends.

    A second schedule is never played, so nothing that happens to the first may show in it.
    """
    items: list[Item] = [
        *(Step(_CREATE, (a.Fault(kind, "", call_index),)), a.RetryRequest(), a.ReadSnapshot()),
        *(REVIVE, a.ReleaseCall(), REVIVE, Step(_CREATE, schedule=1)),
        *(add_fault(NEXT_DUE, "fail", "session.prompt"), ONE_WAKE),
        *map(a.RetryRequest, (1, 2)),
    ]
    return Scenario(generate_setup(rng, two_schedules=True), tuple(map(build_step, items)))


def _cross_transition(zone: str, iso_date: str, resumes: bool, rng: Random) -> Scenario:
    """A daily time lies in a gap or a fold. If `resumes`, a new Job looks at it every 20 min."""
    at, old_offset_ms, new_offset_ms = find_transition_near(zone, iso_date)
    wall_ms = at + (old_offset_ms + new_offset_ms) // 2
    setup = replace(
        generate_setup(rng), start=at - 29 * HOUR_MS, time=format_time_of_day(wall_ms), zone=zone
    )
    finish: list[Item] = [a.FinishWork("completed"), LONG_WAIT]
    finish_soon: list[Item] = [finish[0], a.WaitForChange(MINUTE_MS)]
    items: list[Item] = [_CREATE, REVIVE, NEXT_DUE, *finish]
    if resumes:
        items.append(a.SuspendUntilDue(offset_ms=-HOUR_MS))
        items += [a.Restart(20 * MINUTE_MS), REVIVE, *finish_soon] * 8
    items += [a.WaitForChange(50 * HOUR_MS), *finish] * 2
    return Scenario(setup, tuple(map(build_step, items)))


def _cross_month_end(iso_date: str, rng: Random) -> Scenario:
    """Four days run from the date `iso_date`, at a time of day when the UTC date is another."""
    zone, time = rng.choice((("Pacific/Kiritimati", "00:00"), ("Pacific/Pago_Pago", "23:59")))
    setup = replace(generate_setup(rng), start=parse_day(iso_date) * DAY_MS, time=time, zone=zone)
    day: list[Item] = [a.WaitForChange(50 * HOUR_MS), a.FinishWork("completed"), LONG_WAIT]
    return Scenario(setup, tuple(map(build_step, (_CREATE, REVIVE, *day * 4))))


FIRST_DAY_GENERATORS: tuple[ScenarioGenerator, ...] = (
    *(partial(_perturb_creation, *fault) for fault in product(_CREATION_FAULTS, range(2))),
    *(partial(_cross_month_end, date) for date in ("2016-02-27", "2016-09-29", "2016-12-30")),
    *(
        partial(_cross_transition, *transition, resumes)
        for transition, resumes in product(_TRANSITIONS, (False, True))
    ),
)
