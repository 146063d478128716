"""Paperclip's DOT-2 loop, on the reference with its fixes and its bounds removed.

    python examples/dot2.py

A person asks a question in a comment. Every run then reports done, with evidence that is not a work
product. No monitor checks the scheduler here: the program only counts the runs in one day.
"""

from contextlib import ExitStack
from typing import NamedTuple

from onceward_fuzz.mutants import MUTANTS
from onceward_properties.continuation.actions import Setup
from onceward_properties.continuation.environment import ContinuationEnvironment
from onceward_properties.continuation.reference import Reference
from onceward_spec.continuation import commands
from onceward_spec.zones import DAY_MS

ISSUE_ID = "DOT-2"
QUESTION = "Which branch did you use?"
NO_FIXES = ("prompt-omits-the-comment", "every-claim-needs-evidence")
NO_BOUNDS = ("rejected-claim-loops", "progress-renews-the-budget")
# A label, the mutants to apply, and the interval between ticks in milliseconds.
TRIALS = (
    ("no fixes, no bounds", NO_FIXES + NO_BOUNDS, 30_000),
    ("no fixes, no bounds", NO_FIXES + NO_BOUNDS, 300_000),
    ("no fixes, no bounds", NO_FIXES + NO_BOUNDS, 3_600_000),
    ("the bounds alone", NO_FIXES, 30_000),
    ("the reference", (), 30_000),
)


class DaySummary(NamedTuple):
    """How many runs a day had, how many of them were given the comment, and the final status."""

    run_count: int
    informed_run_count: int
    status: str


def simulate_day(mutant_names: tuple[str, ...], interval_ms: int) -> DaySummary:
    """Run one day on the reference with `mutant_names` applied, ticking every `interval_ms`."""
    with ExitStack() as applied_mutants:
        for name in mutant_names:
            applied_mutants.enter_context(MUTANTS[name].open_target())
        setup = Setup(interval_ms=interval_ms)
        environment = ContinuationEnvironment(Reference(), setup, lambda *_: None)

        def send_command(command: commands.Command) -> None:
            command_id, host = environment.allocate_id(), environment.hosts[0]
            environment.send_command(command_id, command, lambda reply: None, host)
            environment.run_until_idle()

        environment.boot()
        environment.register_issue(ISSUE_ID)
        send_command(commands.Create(ISSUE_ID, "Say hello", "Reply with a greeting.", "ada"))
        send_command(commands.AddComment(ISSUE_ID, "question", QUESTION))
        claim, prompts = commands.Claim("Hello.", ("my reply",)), []
        while environment.uptime_ms < DAY_MS:
            while run_id := environment.get_live_run_id(ISSUE_ID):
                prompts.append(environment.processes[run_id].prompt)
                environment.end_process(run_id)
                send_command(commands.Finish(ISSUE_ID, run_id, claim))
            environment.advance_time(interval_ms, timers_on_time=True)
            environment.run_until_idle()
        [issue] = environment.run_fault_free_command(commands.Show((ISSUE_ID,))).snapshot.issues
    return DaySummary(len(prompts), sum(QUESTION in prompt for prompt in prompts), issue.status)


def format_table() -> str:
    """Simulate each of `TRIALS`, and return the results as a Markdown table."""
    rows = ["| Scheduler | Interval | Runs in a day | Of those, given the comment | Status then |"]
    rows.append("|---|---|---|---|---|")
    for label, mutant_names, interval_ms in TRIALS:
        day = simulate_day(mutant_names, interval_ms)
        cells = f"{day.run_count:,} | {day.informed_run_count} | `{day.status}`"
        rows.append(f"| {label} | {interval_ms // 1000:,} s | {cells} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(format_table())
