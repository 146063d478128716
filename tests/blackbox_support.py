"""Helpers for the tests of the tracer and of the `scheduler` profile."""

import shlex
import sys
from pathlib import Path

from onceward_fuzz.blackbox.options import BlackboxOptions
from onceward_fuzz.targets.command import build_command_factory
from onceward_fuzz.targets.timeouts import DEFAULT_TIMEOUTS
from onceward_properties.scheduler.policy import parse_policy

# Without `site`, the interpreter starts in half the time.
SAMPLE_COMMAND = [sys.executable, "-S", str(Path(__file__).parent / "blackbox/sample_scheduler.py")]
ROUTES = ("blackbox", "adapter")
# For each bug of the sample scheduler: the rule that it violates, and its corrected version.
BUGS = {
    "truncates-state": ("restarts-after-crash", "conforming"),
    "separate-outbox": ("once-per-day", "outbox"),
    "last-run-first": ("due-work-starts", "conforming"),
    "sqlite-two-commits": ("once-per-day", "sqlite"),
    "jobs-overwrite": ("once-per-day", "conforming"),
    "tick-overwrites-pause": ("pause-holds", "conforming"),
    "run-overwrites-pause": ("pause-holds", "conforming"),
    "retries-forever": ("once-per-day", "conforming"),
}


def build_sample_factory(variant, route, policies=()):
    """Return the target factory for `variant` of the sample scheduler on `route`."""
    command, options = [*SAMPLE_COMMAND, variant], None
    if route == "blackbox":
        controls = (shlex.join([*command, role]) for role in ("pause", "resume"))
        options = BlackboxOptions(*controls, features=("cron", "two-processes"))
    command.append("run" if options else "adapter")
    return build_command_factory(command, DEFAULT_TIMEOUTS, parse_policy(policies), options)


def is_running(process_id):
    """Return whether `process_id` exists and is not a zombie."""
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False
