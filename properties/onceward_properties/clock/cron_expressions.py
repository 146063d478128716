"""Generates cron expressions on whose meaning the dialects agree.

The expressions use only numbers, `*`, lists, ascending ranges and `*/N` with an N that divides the
field's range. They never restrict both the day of the month and the day of the week, and they
write Sunday as 0.
"""

from random import Random
from typing import Literal, get_args

from onceward_properties.clock.zone_transitions import choose_wall_time_near_transition
from onceward_properties.oracle.calendar import ZoneTransition, get_date
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

CronKind = Literal["weekly", "weekdays", "monthly", "several-a-day", "hourly", "quarter-hourly"]


def generate_cron_expression(
    rng: Random, transition: ZoneTransition, kind: CronKind | None = None
) -> str:
    """Return an expression of `kind`, or of a random kind, with a slot near `transition`."""
    wall_ms = choose_wall_time_near_transition(rng, transition)
    hour, minute = divmod(wall_ms % DAY_MS // MINUTE_MS, 60)
    transition_wall_ms = transition.at + min(transition.old_offset_ms, transition.new_offset_ms)
    # The date on which that time of day is nearest to the gap or fold.
    slot_date = get_date((transition_wall_ms - wall_ms % DAY_MS + 12 * HOUR_MS) // DAY_MS)
    match kind or rng.choice(get_args(CronKind)):
        case "weekly":
            return f"{minute} {hour} * * {slot_date.isoweekday() % 7}"
        case "weekdays":
            return f"{minute} {hour} * * 1-5"
        case "monthly":  # Not every month has a 31st.
            return f"{minute} {hour} {rng.choice((slot_date.day, slot_date.day, 31))} * *"
        case "several-a-day":
            # The hours are further apart than any gap is long, so no two slots share an instant.
            hours = {hour, *((hour + rng.choice((4, 8, 12, 20))) % 24 for _ in range(2))}
            return f"{minute} {','.join(map(str, sorted(hours)))} * * *"
        case "hourly":
            return f"{minute} {rng.choice(('*', '*', '*/2'))} * * *"
        case _:
            return "*/15 * * * *"
