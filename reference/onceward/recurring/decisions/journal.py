"""A mission's journal of reports, and the result that follows from it.

`Journal` is stored as JSON under a key of its own, so a report does not change the schedule's
revision.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from onceward.contracts import ensure, invariant, require
from onceward.errors import CommandRefusedError
from onceward.recurring.decisions.document import PassageResult
from onceward_spec.recurring.calls import SessionStatus
from onceward_spec.recurring.commands import ReportOutcome, ReportToolCall
from onceward_spec.recurring.rule_ids import RecurringRule

MAX_SUMMARY_LENGTH = 4096
MAX_JOURNAL_ENTRY_COUNT = 100  # The limit on progress reports, and also on human decisions.


@dataclass(frozen=True)
class JournalEntry:
    """A report, with the IDs of the tool `call` and the `session` that made it."""

    call: str
    session: str
    outcome: ReportOutcome
    summary: str


@dataclass(frozen=True)
class HumanDecision:
    """A person's `answer` to the Form with the ID `form`, which the human gate has accepted."""

    form: str
    answer: str


@invariant(
    lambda self: self.final is None or self.final.outcome != "blocked", RecurringRule.OUTCOMES
)
@dataclass(frozen=True)
class Journal:
    """The reports of one passage or one-time mission."""

    progress: tuple[JournalEntry, ...] = ()  # The reports that are not final, oldest first.
    final: JournalEntry | None = None
    actors: tuple[str, ...] = ()  # Independent sessions, which are not the coordinator's children.
    decisions: tuple[HumanDecision, ...] = ()
    format: Literal[1] = 1


@ensure(lambda result, journal: journal.final in (None, result.final), RecurringRule.JOURNAL)
def record_report(journal: Journal, report: ReportToolCall, from_coordinator: bool) -> Journal:
    """Return `journal` with `report` added, or unchanged if it has that report already.

    Refuse a final report that is blocked, is not `from_coordinator`, or follows another.
    """
    entry = JournalEntry(report.call, report.session, report.outcome, report.summary)
    if entry == journal.final or entry in journal.progress:
        return journal
    if len(report.summary) > MAX_SUMMARY_LENGTH:
        template = "summary must have at most {} characters, not {}"
        raise CommandRefusedError("invalid", template, MAX_SUMMARY_LENGTH, len(report.summary))
    if not report.final:
        return replace(journal, progress=(*journal.progress, entry)[-MAX_JOURNAL_ENTRY_COUNT:])
    if report.outcome == "blocked":
        raise CommandRefusedError("invalid", "a report with the outcome blocked cannot be final")
    if not from_coordinator:
        template = "only the coordinator gives the final report, and session {} is not it"
        raise CommandRefusedError("invalid", template, report.session)
    if journal.final is not None:
        template = "the journal has a final report already, with the outcome {}"
        raise CommandRefusedError("control-conflict", template, journal.final.outcome)
    return replace(journal, final=entry)


def record_decision(journal: Journal, decision: HumanDecision) -> Journal:
    """Return `journal` with `decision` added, unless it has one for that Form already."""
    if any(recorded.form == decision.form for recorded in journal.decisions):
        return journal
    truncated = replace(decision, answer=decision.answer[:MAX_SUMMARY_LENGTH])
    return replace(journal, decisions=(*journal.decisions, truncated)[-MAX_JOURNAL_ENTRY_COUNT:])


def get_summaries(journal: Journal) -> tuple[str, ...]:
    """Return the summary of each report in `journal`, with the final one last."""
    return tuple(entry.summary for entry in (*journal.progress, journal.final) if entry)


def record_actor(journal: Journal, session_id: str, max_family_size: int) -> Journal:
    """Return `journal` with `session_id` as an independent actor.

    Refuse it if the coordinator and the actors would be more than `max_family_size` sessions.
    """
    if session_id in journal.actors:
        return journal
    session_count = 1 + len(journal.actors)
    if session_count >= max_family_size:
        template = "the family has reached its limit of {} sessions"
        raise CommandRefusedError("invalid", template, max_family_size)
    return replace(journal, actors=(*journal.actors, session_id))


@require(lambda statuses: not any(status.active for status in statuses), RecurringRule.WHOLE_FAMILY)
def get_passage_result(journal: Journal, statuses: Sequence[SessionStatus]) -> PassageResult:
    """Return the result of a passage from its `journal` and the `statuses` of its idle family."""
    # Every turn of every session counts: a later turn, or a parent's success, can mask a failure.
    has_failed_turn = any("failed" in status.endings for status in statuses)
    has_cut_turn = any(status.cut for status in statuses)
    return decide_result(journal.final, has_failed_turn, has_cut_turn)


@require(
    lambda final_report: final_report is None or final_report.outcome != "blocked",
    RecurringRule.OUTCOMES,
)
@ensure(
    lambda result, final_report: (
        (result.outcome == "completed")
        == (final_report is not None and final_report.outcome == "completed")
    ),
    RecurringRule.OUTCOMES,
)
@ensure(
    lambda result, has_failed_turn: not has_failed_turn or result.outcome != "ended-without-report",
    RecurringRule.OUTCOMES,
)
def decide_result(
    final_report: JournalEntry | None, has_failed_turn: bool, has_cut_turn: bool
) -> PassageResult:
    """Return the result that follows from the first of the three parameters that is set.

    `has_cut_turn` means that a restart ended a turn of the family.
    """
    if final_report is not None:
        if final_report.outcome == "completed":
            return PassageResult("completed", summary=final_report.summary)
        return PassageResult("failed", summary=final_report.summary)
    if has_failed_turn:
        return PassageResult("failed", "execution-failed")
    if has_cut_turn:
        return PassageResult("ended-without-report", "interrupted", "Interrupted by a restart")
    return PassageResult("ended-without-report")
