"""Mutants that only a race, a large count or a fault at one particular call exposes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onceward.ports import capture_port_error, require_known
from onceward.recurring.decisions import start_input, timing
from onceward.recurring.decisions.document import Cursor
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures import settlement, storage, wake
from onceward_fuzz.mutants.registry import register_mutant
from onceward_fuzz.targets.patching import Function
from onceward_spec.recurring.calls import WatchedMessage
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.zones import HOUR_MS


@register_mutant("failed-prompt-waits-an-hour", RecurringRule.WAKE_BACKOFF, wake.run_wake)
async def sleep_an_hour_after_failed_start(
    original: Function, ports: RecurringPorts, schedule_id: str, *rest: Any
) -> timing.Sleep | None:
    """Only a wake that cannot read the document backs off. Any other failure waits an hour."""
    sleep: timing.Sleep | None = await original(ports, schedule_id, *rest)
    if sleep is None or sleep.job_state.backoff_index == 0:
        return sleep
    is_unreadable = await capture_port_error(storage.load_schedule(ports, schedule_id))
    return sleep if is_unreadable else replace(sleep, duration_ms=HOUR_MS)


@register_mutant(
    "inbox-is-read-before-shells", RecurringRule.CONFIRMED_QUIET, settlement.are_queues_empty
)
async def read_inbox_before_shells(
    _: Function, ports: RecurringPorts, session_ids: tuple[str, ...]
) -> bool:
    """Inboxes are read before shells, so a shell that exits in between is missed by both reads."""
    for queue in ("inbox", "shells", "forms", "permissions"):
        if any(require_known(await ports.runtime.read_lists(queue, session_ids))):
            return False
    return True


@register_mutant(
    "truncated-input-skips-the-rest",
    RecurringRule.COMPLETED_ONLY_CURSORS,
    start_input.build_start_input,
)
def advance_past_omitted_messages(
    original: Function,
    instructions: str,
    unread: Mapping[str, Sequence[WatchedMessage]],
    *rest: Any,
) -> Any:
    """The cursor moves to the last message that was read, even if it did not fit in the input."""
    built = original(instructions, unread, *rest)
    cursors = tuple(Cursor(name, messages[-1].id) for name, messages in unread.items() if messages)
    return built and replace(built, cursors=cursors)
