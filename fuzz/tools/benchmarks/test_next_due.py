"""`next_due` beside three libraries, each with its schedule parsed beforehand where it can be."""

from datetime import datetime
from random import Random

import pytest
from apscheduler.triggers.cron import CronTrigger
from croniter import croniter
from cronsim import CronSim

from onceward import DailyClock, next_due
from onceward_properties.clock import zone_transitions
from onceward_spec.zones import DAY_MS, get_zone_names, load_zone

ZONES = sorted(get_zone_names())
CASE_COUNT = 5000  # Enough distinct cases that no library can answer from a cache.


def generate_any_day(rng):
    """Return a random time of day, zone and instant from `rng`."""
    after = rng.randrange(14_610 * DAY_MS, 22_280 * DAY_MS)  # 2010 to 2030
    return f"{rng.randrange(24):02}:{rng.randrange(60):02}", rng.choice(ZONES), after


def generate_day_near_transition(rng):
    """Return a time of day near a gap or a fold, its zone, and an instant shortly before it."""
    zone, transition = zone_transitions.choose_stable_transition(rng)
    return (
        zone_transitions.choose_time_near_transition(rng, transition),
        zone,
        transition.at - rng.randrange(DAY_MS),
    )


def format_daily_cron(time):
    """Return the cron expression that is due every day at `time` (HH:MM)."""
    return f"{int(time[3:])} {int(time[:2])} * * *"


@pytest.mark.parametrize("generate_case", [generate_any_day, generate_day_near_transition])
def test_next_due(generate_case, compare_throughput, publish):
    """On cases from `generate_case`, `next_due` is five times as fast as the fastest library."""
    rng = Random(1)
    cases = [generate_case(rng) for _ in range(CASE_COUNT)]
    clock_cases = [(DailyClock(time, zone), after) for time, zone, after in cases]
    cron_cases = [
        (format_daily_cron(time), datetime.fromtimestamp(at // 1000, load_zone(zone)))
        for time, zone, at in cases
    ]
    iterators = [(croniter(expression), at) for expression, at in cron_cases]
    triggers = [
        (CronTrigger.from_crontab(expression, at.tzinfo), at) for expression, at in cron_cases
    ]
    rates = compare_throughput(
        {
            "onceward": lambda: len([next_due(clock, after) for clock, after in clock_cases]),
            "croniter": lambda: len([each.get_next(datetime, at) for each, at in iterators]),
            "cronsim": lambda: len(
                [next(CronSim(expression, at)) for expression, at in cron_cases]
            ),
            "APScheduler": lambda: len([t.get_next_fire_time(None, at) for t, at in triggers]),
        }
    )
    assert [next_due(*case).at > case[1] for case in clock_cases] == [True] * CASE_COUNT
    ratio = rates.pop("onceward") / max(rates.values())
    library_rates = ", ".join(f"{name} {rate:,.0f}/s" for name, rate in rates.items())
    publish(
        f"next_due, {generate_case.__name__}: {ratio:.1f} times the fastest of "
        f"{library_rates} (goal: 5)"
    )
    assert ratio >= 5
