"""The text that `onceward schedule` prints."""

import shlex

from onceward_service.cli.output import append_output, format_local_time, format_table
from onceward_service.gateway.messages import PassageView, ScheduleList, ScheduleView
from onceward_spec.recurring.commands import ScheduleSnapshot


def format_headline(snapshot: ScheduleSnapshot) -> str:
    """Return one line with the state of `snapshot` and its next due time."""
    line = f"{snapshot.id} is {snapshot.state}"
    if snapshot.pending:
        line += f", with a pending passage ({snapshot.pending.status})"
    if snapshot.state == "running":
        line += f". Next: {format_local_time(snapshot.next_due_at, snapshot.clock.zone)}"
    return f"{line}."


def format_schedule_list(listing: ScheduleList) -> list[str]:
    """Return a table with one row for each schedule in `listing`."""
    rows = []
    for snapshot in listing.schedules:
        next_due_at = snapshot.next_due_at if snapshot.state == "running" else None
        latest: str = snapshot.latest_result.outcome if snapshot.latest_result else "-"
        latest = snapshot.pending.status if snapshot.pending else latest
        next_due = format_local_time(next_due_at, snapshot.clock.zone)
        rows.append((snapshot.id, str(snapshot.state), next_due, latest, snapshot.title))
    rows += [(entry.id, "damaged", "-", "-", entry.error) for entry in listing.damaged]
    if not rows:
        return ["No schedules yet: see `onceward schedule create -h`."]
    return format_table([("ID", "STATE", "NEXT", "LATEST", "TITLE"), *rows])


def format_schedule(view: ScheduleView) -> list[str]:
    """Return the settings of `view`, followed by a table of its passages."""
    snapshot, launch = view.snapshot, view.launch
    facts = {"title": snapshot.title, "daily at": f"{snapshot.clock.time} {snapshot.clock.zone}"}
    if launch:
        facts["runs"] = f"{shlex.join(launch.command) or 'OpenCode'} in {launch.directory}"
        facts["time limit"] = _format_duration(launch.effective_time_limit_s)
    facts |= {
        "watches": ", ".join(view.watches),
        "offers": ", ".join(snapshot.actions) or "nothing",
        "notice": snapshot.notice or "",
        "error": snapshot.last_error.code if snapshot.last_error else "",
    }
    rows = [(label, value) for label, value in facts.items() if value]
    lines = [format_headline(snapshot), *format_table(rows, "  ")]
    return [*lines, "", *_format_passages(view)] if view.passages else lines


def get_short_name(passage: PassageView) -> str:
    """Return the day of `passage`, or for a manual one the revision at which it was requested."""
    suffix = passage.passage.rpartition(".")[2]
    return f"manual-{suffix}" if suffix.isdigit() else suffix


def _format_passages(view: ScheduleView) -> list[str]:
    snapshot = view.snapshot
    results: dict[str, tuple[str, str | None]] = {
        entry.passage: (entry.outcome, entry.summary or entry.reason) for entry in snapshot.history
    }
    if pending := snapshot.pending:
        results[pending.passage] = pending.status, pending.reason
    rows = [("PASSAGE", "STARTED", "LATE", "OUTCOME", "")]
    for passage in view.passages:
        if passage.skipped_days:
            days = " to ".join(dict.fromkeys(passage.skipped_days))
            rows.append((days, "-", "-", "passed over", ""))
        outcome, summary = results.get(passage.passage, ("", None))
        notes = ["; ".join(filter(None, (summary, passage.note)))]
        notes += [notice.message for notice in passage.watch_notices]
        output = passage.output if passage is view.passages[-1] else None
        started = format_local_time(passage.started_at, snapshot.clock.zone)
        lateness = "-" if passage.late_ms is None else _format_duration(passage.late_ms // 1000)
        details = append_output("\n".join(notes), output)
        rows.append((get_short_name(passage), started, lateness, outcome, details))
    return format_table(rows, "  ")


def _format_duration(seconds: float) -> str:
    minutes = int(seconds // 60)
    return f"{minutes // 60} h {minutes % 60:02} min" if seconds >= 120 else f"{seconds:g} s"
