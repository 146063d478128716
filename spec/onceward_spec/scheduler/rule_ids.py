"""The IDs of the rules in `rules.toml`, as constants. A test keeps the two lists equal."""

from onceward_spec.rule_id import RuleId


class SchedulerRule(RuleId):
    """The ID of a rule of the `scheduler` component."""

    RESTARTS_AFTER_CRASH = "restarts-after-crash"
    MISSED_DAY_RUNS = "missed-day-runs"
    WAITS_FOR_RESUME = "waits-for-resume"
    CRASH_LOSES_NO_RUN = "crash-loses-no-run"
    EFFECT_ONCE = "effect-once"
    ONCE_PER_SLOT = "once-per-slot"
    SLOT_TIME = "slot-time"
    WILDCARD_SKIPS_GAP = "wildcard-skips-gap"
    WILDCARD_REPEATS_FOLD = "wildcard-repeats-fold"
