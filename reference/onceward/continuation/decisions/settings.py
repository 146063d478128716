"""The scheduler's settings, read from the environment variables that Paperclip defines."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from onceward.contracts import ensure
from onceward_spec.continuation.lockstep import ENABLED_VARIABLE, INTERVAL_VARIABLE
from onceward_spec.continuation.rule_ids import ContinuationRule

DEFAULT_INTERVAL_MS = 30_000
MIN_INTERVAL_MS = 10_000
DEFAULT_TREE_RUN_LIMIT = 50


@dataclass(frozen=True)
class SchedulerSettings:
    """Whether the scheduler ticks and how often, and the `secrets` that no prompt may contain."""

    enabled: bool = True
    interval_ms: int = DEFAULT_INTERVAL_MS
    secrets: tuple[str, ...] = ()
    tree_run_limit: int = DEFAULT_TREE_RUN_LIMIT  # Runs in a tree between two inputs of a person.


@ensure(lambda result: result.interval_ms >= MIN_INTERVAL_MS, ContinuationRule.TICK_INTERVAL)
def parse_settings(env: Mapping[str, str], secrets: tuple[str, ...] = ()) -> SchedulerSettings:
    """Read the settings from `env`. Raise `ValueError` if the interval is not an integer."""
    interval_text = env.get(INTERVAL_VARIABLE, "").strip() or str(DEFAULT_INTERVAL_MS)
    if not re.fullmatch(r"-?[0-9]{1,12}", interval_text):
        raise ValueError(
            f"{INTERVAL_VARIABLE} is a whole number of milliseconds, not {interval_text[:40]!r}"
        )
    enabled = env.get(ENABLED_VARIABLE) != "false"
    return SchedulerSettings(enabled, max(int(interval_text), MIN_INTERVAL_MS), secrets)
