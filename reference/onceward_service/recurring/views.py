"""What users are shown of schedules, beyond the contract's snapshot. Nothing here writes."""

import asyncio

from onceward.clock import BadClock, due_on, get_civil_date, next_due
from onceward.ports import PortError
from onceward.recurring.decisions.document import Passage, Schedule
from onceward.recurring.decisions.passages import NOT_STARTED
from onceward.recurring.procedures.commands import handle_command, read_snapshot
from onceward.recurring.procedures.storage import get_schedule_key, load_schedule
from onceward_service.gateway.messages import (
    DamagedDocument,
    PassageView,
    ScheduleList,
    ScheduleView,
)
from onceward_service.recurring.host import RecurringServiceHost
from onceward_service.runtimes.launch import LaunchConfig, get_launch_key
from onceward_service.runtimes.run_records import TIME_LIMIT_NOTE
from onceward_service.runtimes.runs import QUEUED_NOTE, RunManager
from onceward_service.runtimes.sessions import SessionRecord, get_session_key
from onceward_spec.recurring.commands import COORDINATOR_ROLE, SnapshotQuery


async def list_schedules(host: RecurringServiceHost) -> ScheduleList:
    """Return the snapshot of every schedule of `host`, and the errors of unreadable ones."""
    schedule_ids = await host.store.list_key_suffixes(get_schedule_key(""))
    queries = map(SnapshotQuery, schedule_ids)
    replies = await asyncio.gather(*(handle_command(host, query) for query in queries))
    damaged = [
        DamagedDocument(schedule_id, reply.detail or "")
        for schedule_id, reply in zip(schedule_ids, replies, strict=True)
        if reply.snapshot is None
    ]
    return ScheduleList([reply.snapshot for reply in replies if reply.snapshot], damaged)


async def read_schedule_view(
    host: RecurringServiceHost, runs: RunManager, schedule_id: str
) -> ScheduleView:
    """Return the settings and the passages of `schedule_id`."""
    snapshot = (await read_snapshot(host, schedule_id)).snapshot
    schedule = await load_schedule(host, schedule_id)
    assert snapshot is not None
    passages = [entry.passage for entry in (*schedule.history, schedule.pending) if entry]
    # Once the history is full, nothing records what came before its oldest day.
    is_history_complete = len(passages) < host.limits.history
    previous_day = _get_day_before_first_due(schedule) if is_history_complete else None
    passage_views = []
    for passage in passages:
        passage_views.append(await _read_passage_view(host, runs, schedule, passage, previous_day))
        previous_day = previous_day if passage.day is None else passage.day
    launch_name = dict(schedule.setup.profiles)[COORDINATOR_ROLE]
    return ScheduleView(
        snapshot,
        schedule.plan.instructions,
        schedule.plan.watches,
        await host.store.get(get_launch_key(launch_name), LaunchConfig),
        passage_views,
        [schedule.setup.request, *(record.request for record in schedule.controls)],
    )


async def describe_passage(
    host: RecurringServiceHost, runs: RunManager, session: str, reason: str | None
) -> str | None:
    """Return why the passage of `session` is waiting or ended as it did, if the service knows.

    `reason` is the reason code with which it was archived.
    """
    if reason == NOT_STARTED.reason:
        return "a watch is gone, or the schedule was paused or stopped before the start"
    if runs.is_queued(session):
        return QUEUED_NOTE
    try:
        run = await runs.read_record(session)
        record = await host.store.get(get_session_key(session), SessionRecord)
        report = await host.read_unresolved_report(session)
    except PortError as error:
        return error.code
    rejection = runs.get_directory(session).read_report_rejection()
    notes = (
        run.end.note if run and run.end else runs.errors.get(session),
        TIME_LIMIT_NOTE if record and record.timed_out else None,
        f"the agent reported {report.outcome}: {report.summary}" if report else None,
        rejection and f"the agent's report was rejected: {rejection}",
    )
    return "; ".join(filter(None, notes)) or None


async def _read_passage_view(
    host: RecurringServiceHost,
    runs: RunManager,
    schedule: Schedule,
    passage: Passage,
    previous_day: int | None,
) -> PassageView:
    session = await host.store.get(get_session_key(passage.session), SessionRecord)
    run = await runs.read_record(passage.session)
    result = next((entry.verdict for entry in schedule.history if entry.passage == passage), None)
    started_at = run.end.exit.started_at if run and run.end else None
    started_at = started_at or (session.created_at if session else None)
    due_at = session.due_at if session else None
    has_failed = result is not None and result.outcome != "completed"
    return PassageView(
        passage.id,
        passage.session,
        started_at,
        max(0, started_at - due_at) if started_at and due_at else None,
        _get_skipped_days(schedule, previous_day, passage.day),
        await describe_passage(host, runs, passage.session, result.reason if result else None),
        runs.get_directory(passage.session).read_output_tail() if has_failed else None,
        session.watch_notices if session else (),
    )


def _get_day_before_first_due(schedule: Schedule) -> int | None:
    try:
        return next_due(schedule.plan.clock, schedule.setup.created_at - 1).day - 1
    except BadClock:
        return None


def _get_skipped_days(
    schedule: Schedule, previous_day: int | None, day: int | None
) -> tuple[str, str] | None:
    """Return the first and last date between `previous_day` and `day`, if any was due."""
    if previous_day is None or day is None or not (days := range(previous_day + 1, day)):
        return None
    if len(days) == 1 and due_on(schedule.plan.clock, days[0]) is None:
        return None  # The zone omitted that day.
    return str(get_civil_date(days[0])), str(get_civil_date(days[-1]))
