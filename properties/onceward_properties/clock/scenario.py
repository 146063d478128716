"""The scenarios of the `clock` profile, and their generator.

A scenario asks one schedule for its next due instant many times. It first follows the answers
across a zone transition, and then asks from new instants around it, as a restarted process would.
"""

from random import Random
from typing import Annotated

from msgspec import Meta, Struct, field

from onceward_properties.clock import zone_transitions
from onceward_properties.clock.cron_expressions import generate_cron_expression
from onceward_properties.oracle.calendar import DueWindow, ZoneTransition, get_first_day_after
from onceward_properties.oracle.slots import parse_cron
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS, get_zone_names

Time = Annotated[str, Meta(pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]\Z")]
Instant = Annotated[int, Meta(ge=0, le=4_000_000_000_000)]
_QUERY_OFFSETS_MS = (0, 0, -1000, 1000, -MINUTE_MS, MINUTE_MS, 20 * MINUTE_MS, -HOUR_MS, HOUR_MS)
_STABLE_PROBABILITY = 0.4


class ClockSetup(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A schedule in `zone`, which is either daily at `time` or the cron expression `cron`."""

    time: Time | None
    zone: str
    # Whether every time zone database agrees on the days of the scenario.
    is_stable: bool = field(name="settled")
    cron: str | None = None

    def __post_init__(self) -> None:
        if (self.time is None) == (self.cron is None):
            raise ValueError("exactly one of `time` and `cron` must have a value")
        if self.cron is not None:
            parse_cron(self.cron, self.zone)


class ClockScenario(
    Struct, frozen=True, forbid_unknown_fields=True, tag_field="profile", tag="clock"
):
    """Each step is an instant to ask from, or None to ask from the previous answer."""

    setup: ClockSetup
    steps: tuple[Instant | None, ...]


def generate_scenario(rng: Random, can_compare_offsets: bool) -> ClockScenario:
    """Generate a daily schedule. Its days are stable unless `can_compare_offsets` is true."""
    zone, transition, is_stable = _choose_transition(rng, can_compare_offsets)
    time = zone_transitions.choose_time_near_transition(rng, transition)
    _, window = get_first_day_after(time, zone, transition.at - DAY_MS // 2)
    restart_queries = _generate_restart_queries(rng, transition, window)
    first_query = transition.at - rng.choice((30, 40)) * HOUR_MS
    steps = (first_query, None, None, None, *restart_queries)
    return ClockScenario(ClockSetup(time, zone, is_stable), steps)


def generate_cron_scenario(rng: Random, can_compare_offsets: bool) -> ClockScenario:
    """Generate a cron schedule. Its days are stable unless `can_compare_offsets` is true."""
    zone, transition, is_stable = _choose_transition(rng, can_compare_offsets)
    expression = generate_cron_expression(rng, transition)
    schedule = parse_cron(expression, zone)
    shift_ms = abs(transition.new_offset_ms - transition.old_offset_ms)
    # Start one slot before the gap or fold, and follow enough answers to pass it.
    before_transition_ms = transition.at - min(shift_ms, 2 * HOUR_MS) - 1
    first_query = next(schedule.iter_slots_before(before_transition_ms)).window.first - MINUTE_MS
    follow_count = 20 if len(schedule.times_ms) > 24 else 6
    window = next(schedule.iter_slots_after(before_transition_ms)).window
    restart_queries = _generate_restart_queries(rng, transition, window)
    steps = (first_query, *(None,) * follow_count, *restart_queries)
    return ClockScenario(ClockSetup(None, zone, is_stable, expression), steps)


def _choose_transition(rng: Random, can_compare_offsets: bool) -> tuple[str, ZoneTransition, bool]:
    """Return a zone, one of its transitions, and whether that transition is stable."""
    if rng.random() < _STABLE_PROBABILITY or not can_compare_offsets:
        return *zone_transitions.choose_stable_transition(rng), True
    if rng.random() < zone_transitions.IRREGULAR_PROBABILITY:
        zone, iso_date = rng.choice(zone_transitions.RECENT_IRREGULAR_TRANSITIONS)
        return zone, zone_transitions.find_transition_near(zone, iso_date), False
    zone = rng.choice(sorted(get_zone_names()))
    year = rng.choice(zone_transitions.RECENT_YEARS)
    return zone, zone_transitions.choose_transition_in_year(rng, zone, year), False


def _generate_restart_queries(
    rng: Random, transition: ZoneTransition, window: DueWindow
) -> list[int]:
    """Return instants to ask from, near `transition` and near the two ends of `window`."""
    boundaries = (transition.at, window.first, window.last)
    queries = [rng.choice(boundaries) + rng.choice(_QUERY_OFFSETS_MS) for _ in range(6)]
    return [*queries, transition.at + rng.randrange(-DAY_MS, DAY_MS)]
