"""Which schedules need attention, and why. Nothing here writes."""

import asyncio
from contextlib import suppress

from onceward.clock import BadClock, latest_due
from onceward.ports import PortError
from onceward.recurring.procedures.storage import load_schedule
from onceward_service.gateway.messages import Problem, ScheduleList
from onceward_service.recurring.host import RecurringServiceHost
from onceward_service.recurring.parked import find_parked_messages
from onceward_service.recurring.views import describe_passage
from onceward_service.runtimes.runs import RunManager
from onceward_service.runtimes.sessions import SessionRecord, get_session_key
from onceward_spec.recurring.commands import HistoryEntry, ScheduleSnapshot
from onceward_spec.zones import DAY_MS


async def find_problems(
    host: RecurringServiceHost, runs: RunManager, listing: ScheduleList
) -> list[Problem]:
    """Return the problems and warnings of the schedules in `listing`."""
    problems = [Problem(entry.id, "damaged", entry.error, "schedule") for entry in listing.damaged]
    searches = (_find_schedule_problems(host, runs, snapshot) for snapshot in listing.schedules)
    return problems + [problem for found in await asyncio.gather(*searches) for problem in found]


async def _find_schedule_problems(
    host: RecurringServiceHost, runs: RunManager, snapshot: ScheduleSnapshot
) -> list[Problem]:
    problems, latest = [], snapshot.latest_result
    if snapshot.state == "interrupted":
        cause = "a restart" if snapshot.interruption_reason == "service-restart" else "an error"
        problems.append(Problem(snapshot.id, "interrupted", f"by {cause}: resume it", "schedule"))
    elif stuck_reason := await _find_stuck_reason(host, snapshot):
        problems.append(Problem(snapshot.id, "stuck", stuck_reason, "schedule"))
    if latest is None or snapshot.state == "stopped":
        return problems
    session = f"ses_{latest.passage}"
    if latest.outcome != "completed" and not await _was_ended_by_user(runs, session, latest):
        note = await describe_passage(host, runs, session, latest.reason)
        cause = latest.summary or note or latest.reason or "the agent gave no final report"
        message = (
            f"{latest.passage if latest.day else 'The manual passage'} {latest.outcome}: {cause}"
        )
        output = runs.get_directory(session).read_output_tail()
        problems.append(Problem(snapshot.id, "failed", message, "schedule", output))
    with suppress(PortError):
        record = await host.store.get(get_session_key(session), SessionRecord)
        for notice in record.watch_notices if record else ():
            problems.append(Problem(snapshot.id, notice.kind, notice.message, "schedule"))
    return problems


async def _was_ended_by_user(runs: RunManager, session: str, result: HistoryEntry) -> bool:
    with suppress(PortError):
        run = await runs.read_record(session)
        is_interrupted = (
            run is not None and run.end is not None and run.end.outcome == "interrupted"
        )
        return is_interrupted and result.outcome == "ended-without-report"
    return False


async def _find_stuck_reason(host: RecurringServiceHost, snapshot: ScheduleSnapshot) -> str | None:
    pending = snapshot.pending
    if snapshot.last_error and snapshot.last_error.code == "unknown-coverage":
        return "its pending passage is on another machine, where a service must settle it"
    if snapshot.last_error:
        return snapshot.last_error.code
    if pending is None:
        return None
    if pending.status == "uncertain":
        return "nothing observes its pending passage: check or resume it"
    try:
        if parked_messages := await find_parked_messages(host, snapshot.id):
            parked_session, _ = parked_messages[0]
            return (
                f"a message is parked in {parked_session}: continue that session in OpenCode,"
                f" or run `onceward schedule discard-parked {snapshot.id}`"
            )
        schedule = await load_schedule(host, snapshot.id)
        session = await host.store.get(get_session_key(pending.session), SessionRecord)
        started_at = session.created_at if session else host.now_ms
        latest_due_at = latest_due(schedule.plan.clock, host.now_ms).at
    except (PortError, BadClock) as error:
        return str(error)
    if pending.trigger == "daily" and latest_due_at > started_at:
        return f"{pending.passage} is still pending, and delays a later day"
    if host.now_ms - started_at > DAY_MS:
        return f"{pending.passage} has been pending for over a day"
    return None
