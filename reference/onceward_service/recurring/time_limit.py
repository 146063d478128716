"""The time limit of a passage on OpenCode. A local command's supervisor enforces its own.

Time is counted on the monotonic clock, from the first wake in this process that finds the passage
pending. So a suspend does not count, and the Resume after a restart starts the count again. So does
a limit that is reached while the passage awaits a person's answer, because it is spending nothing.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from onceward.ports import PortError, require_known
from onceward.recurring.decisions.journal import Journal
from onceward.recurring.decisions.timing import Sleep
from onceward.recurring.procedures.settlement import list_family_sessions
from onceward_service.runtimes.sessions import SessionRecord, get_session_key
lazy from onceward_service.recurring.host import RecurringServiceHost
lazy from onceward_service.runtimes.opencode import OpenCodeClient

# Ending a passage can fail, and a person can continue it, so an expired one is ended repeatedly.
RECHECK_INTERVAL_MS = 30_000


class _PassageTimer(NamedTuple):
    passage_id: str
    started_at_s: float


class OpenCodeTimeLimiter:
    """Ends the passages of `host` that have been on `opencode` for longer than their limit."""

    def __init__(self, host: RecurringServiceHost, opencode: OpenCodeClient) -> None:
        self._host, self._opencode = host, opencode
        self._timer_by_schedule: dict[str, _PassageTimer] = {}

    async def enforce_after_wake(self, schedule_id: str, sleep: Sleep) -> Sleep:
        """Enforce the limit on `schedule_id`, and return `sleep`, shortened to end at the limit."""
        if (passage_id := sleep.job_state.pending_passage_id) is None:
            self._timer_by_schedule.pop(schedule_id, None)
            return sleep
        timer = self._timer_by_schedule.get(schedule_id)
        if timer is None or timer.passage_id != passage_id:
            timer = self._start_timer(schedule_id, passage_id)
        remaining_ms = RECHECK_INTERVAL_MS
        with suppress(PortError):  # The wake itself reports a failing store or server.
            record = await self._host.store.get(get_session_key(f"ses_{passage_id}"), SessionRecord)
            if record is None or record.launch.command:
                return sleep
            limit_s = record.launch.effective_time_limit_s
            if (remaining_s := timer.started_at_s + limit_s - time.monotonic()) > 0:
                remaining_ms = int(remaining_s * 1000) + 1
            elif not await self._end_unless_awaiting_person(passage_id, record):
                self._start_timer(schedule_id, passage_id)
                remaining_ms = int(limit_s * 1000) + 1
        return replace(sleep, duration_ms=min(sleep.duration_ms, remaining_ms))

    def _start_timer(self, schedule_id: str, passage_id: str) -> _PassageTimer:
        self._timer_by_schedule[schedule_id] = timer = _PassageTimer(passage_id, time.monotonic())
        return timer

    async def _end_unless_awaiting_person(self, passage_id: str, record: SessionRecord) -> bool:
        """End every turn and shell of `passage_id`. Return False if it awaits a person instead."""
        host, coordinator = self._host, f"ses_{passage_id}"
        journal = await host.store.get(f"journal/{passage_id}", Journal) or Journal()
        roots = (coordinator, *journal.actors)
        sessions = await list_family_sessions(host, roots) or roots
        for queue in ("forms", "permissions"):
            if any(require_known(await host.runtime.read_lists(queue, sessions))):
                return False
        await host.store.put(get_session_key(coordinator), structs.replace(record, timed_out=True))
        await self._opencode.terminate_sessions(roots)
        if not record.timed_out:
            host.jobs.deliver_hint(record.claim.schedule)
        return True
