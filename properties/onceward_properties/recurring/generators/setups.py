"""Random setups: the calendar, the environment's behaviour, and the IDs and texts to use."""

from random import Random

from onceward_properties.clock.zone_transitions import (
    choose_stable_transition,
    choose_time_near_transition,
)
from onceward_properties.recurring.actions import MAX_ID_LENGTH, Conversation, Setup
from onceward_spec.zones import HOUR_MS

# One is a prefix of the other, so an ID that is derived by concatenation can collide.
PREFIX_SCHEDULE_IDS = (("job", "job1"), ("job", "job-1"), ("job_", "job_2"))
_SCHEDULE_IDS = (
    *PREFIX_SCHEDULE_IDS,
    ("job1", "job"),
    ("Daily", "daily"),
    ("x" * (MAX_ID_LENGTH - 1) + "a", "x" * (MAX_ID_LENGTH - 1) + "b"),
    ("__proto__", "constructor"),  # Every JavaScript object seems to have these keys.
    ("007", "7e0"),  # They are equal as numbers.
)
_WATCH_LISTS: tuple[tuple[Conversation, ...], ...] = (
    (),
    ("chat-a",),
    ("chat-a",),
    ("chat-a", "chat-b"),
    ("chat-b", "chat-a"),
)
MULTIBYTE_TEXT_SAMPLE = " é 日本語 😀 e\u0301 ß İ"  # Characters of two, three and four bytes.
_TEXT_SAMPLES = (
    " $& $1 $$ ${x} {0} {{y}} %s \\1",  # Substitution patterns.
    " \"a\" 'b' `c` \\n \\ </x> &amp; --",  # Quotes and escapes.
    " one\ntwo\r\n\n\tthree  four",  # Whitespace.
    MULTIBYTE_TEXT_SAMPLE,
    ' $& "é"\n😀 {0} \\',  # Some of each.
)


def generate_setup(rng: Random, two_schedules: bool = False) -> Setup:
    """Return a setup that starts shortly before an offset transition of its zone."""
    zone, transition = choose_stable_transition(rng)
    has_plain_ids = rng.random() < (0.2 if two_schedules else 0.5)
    return Setup(
        start=transition.at - rng.choice((5, 5, 14, 29, 53)) * HOUR_MS,
        time=choose_time_near_transition(rng, transition),
        zone=zone,
        watches=rng.choice(_WATCH_LISTS),
        independent=rng.random() < 0.4,
        no_hints=rng.random() < 0.3,
        slow_inbox=rng.random() < 0.3,
        small_limits=rng.random() < 0.6,
        newest_call_first=rng.random() < 0.3,
        two_schedules=two_schedules,
        few_records=rng.random() < 0.3,
        schedule_ids=Setup().schedule_ids if has_plain_ids else rng.choice(_SCHEDULE_IDS),
        prefix_ids=rng.random() < 0.3,
        text_sample=rng.choice(_TEXT_SAMPLES) if rng.random() < 0.5 else "",
        long_instructions=rng.random() < 0.1,
        unusual_ids=rng.random() < 0.3,
        coordinator_last=rng.random() < 0.5,
        second_time=rng.choice((None, "12:00")) if two_schedules else None,
    )
