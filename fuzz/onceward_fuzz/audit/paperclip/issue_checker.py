"""Checks the runs of one issue against the rules of durable continuation."""

from collections import Counter
from itertools import pairwise
from operator import attrgetter
from statistics import median_low

from onceward_fuzz.audit.instants import format_instant, format_timedelta
from onceward_fuzz.audit.overlaps import find_overlaps
from onceward_fuzz.audit.paperclip import chains
from onceward_fuzz.audit.paperclip.export import FACT_PATHS, IssueRun, RunOwner
from onceward_fuzz.audit.report import AuditReport, Diagnostic, format_count, format_list
from onceward_fuzz.audit.settings import AuditSettings
from onceward_fuzz.audit.timeline import Timeline, TimelineMark
from onceward_spec.continuation.rule_ids import ContinuationRule

_CONVERGES = str(ContinuationRule.CONVERGES)
_BOUNDED_RECOVERY = str(ContinuationRule.BOUNDED_RECOVERY)
_ONE_RUN_AT_A_TIME = str(ContinuationRule.ONE_RUN_AT_A_TIME)
_MAX_LISTED_RUN_COUNT = 20


def check_issue(
    owner: RunOwner, runs: list[IssueRun], settings: AuditSettings, report: AuditReport
) -> None:
    """Check the `runs` of `owner`, and add the results to `report`."""
    runs.sort(key=attrgetter("id"))
    runs.sort(key=attrgetter("start"))
    first_violation_index = len(report.violations)
    report.checked_counts[_CONVERGES] += 1
    report.checked_counts[_BOUNDED_RECOVERY] += 1
    distinct_facts = {run.facts for run in runs}
    roles = set(map(chains.get_role, distinct_facts))
    if any(
        chains.get_role(facts) is chains.ChainRole.STALLED
        and not chains.has_reason_and_decision(facts)
        for facts in distinct_facts
    ):
        reason = "some runs lack the wake reason or the decision, so a loop can only be suspected"
        report.undecided_counts[_CONVERGES, reason] += 1
    if len(runs) >= chains.MIN_FAST_CHAIN_LENGTH:
        if len(runs) > chains.MAX_CHAIN_LENGTH and any(
            facts.wake_reason == chains.YIELD_REASON for facts in distinct_facts
        ):
            reason = "an export shows no work products, so long runs that yield count as productive"
            report.undecided_counts[_CONVERGES, reason] += 1
        _check_loops(owner, runs, report)
        if chains.ChainRole.FAILED_RETRY in roles:
            storms = chains.find_retry_storms(runs)
            report.violations += (_describe_storm(owner.subject, storm) for storm in storms)
    if owner.is_issue:  # An agent may have several runs at once.
        _check_overlaps(owner.subject, [run for run in runs if run.has_started], report)
    if settings.builds_timelines:
        report.timelines.append(
            _build_timeline(owner, runs, report.violations[first_violation_index:])
        )


def _check_loops(owner: RunOwner, runs: list[IssueRun], report: AuditReport) -> None:
    reported_ids: set[str] = set()
    # Without an issue, unexplained runs that are hours apart are unrelated.
    for chain, is_finished in chains.find_recovery_loops(runs) if owner.is_issue else ():
        reported_ids.update(run.id for run in chain)
        if is_finished:
            pace_text = _describe_pace(chain)
            message = f"{len(chain):,} recovery runs in a row, {pace_text}, and then it was done"
            report.notes.append(Diagnostic(owner.subject, _CONVERGES, message))
        else:
            report.violations.append(_describe_recovery_loop(owner.subject, chain))
    for pace in chains.RAPID_PACES:
        if len(runs) - len(reported_ids) < pace.min_length:
            break
        for chain in chains.find_rapid_loops(runs, pace):
            if sum(run.id not in reported_ids for run in chain) >= pace.min_length:
                reported_ids.update(run.id for run in chain)
                _report_rapid_loop(owner.subject, chain, pace.min_length, report)


def _report_rapid_loop(
    subject: str, chain: list[IssueRun], min_length: int, report: AuditReport
) -> None:
    unclear_ids = tuple(run.id for run in chain if chains.has_unknown_requester(run.facts))
    if len(chain) - len(unclear_ids) >= min_length:
        report.violations.append(_describe_rapid_loop(subject, chain))
        return
    message = (
        f"{len(chain):,} runs, {_describe_pace(chain)}, show no progress. That is a loop unless a "
        "person requested them. To tell, export these runs singly and audit all the files "
        f"together: {format_list(unclear_ids, len(unclear_ids), _MAX_LISTED_RUN_COUNT)}"
    )
    report.inconclusive_findings.append(Diagnostic(subject, _CONVERGES, message, runs=unclear_ids))


def _describe_recovery_loop(subject: str, chain: list[IssueRun]) -> Diagnostic:
    incomplete_ids = [run.id for run in chain if not chains.has_reason_and_decision(run.facts)]
    if len(chain) - len(incomplete_ids) < chains.MIN_FAST_CHAIN_LENGTH:
        listing = format_list(incomplete_ids, len(incomplete_ids), _MAX_LISTED_RUN_COUNT)
        message = (
            f"a suspected loop of {len(chain):,} automatic runs, {_describe_pace(chain)}.\n"
            f"Evidence: {_describe_evidence(chain)}.\n"
            "The export lacks their wake reason or decision. To confirm it, export these runs "
            f"singly and audit all the files together: {listing}"
        )
        return Diagnostic(subject, _CONVERGES, message, runs=tuple(incomplete_ids), suspected=True)
    message = (
        f"a loop of {len(chain):,} recovery runs, {_describe_pace(chain)}. Each succeeded and left "
        f"the issue open.\nEvidence: {_describe_evidence(chain)}.\n"
        "Fix the status or continuation decision, so that a run ends the issue or leaves a "
        "durable wait. A longer scheduler interval only hides the loop."
    )
    return Diagnostic(subject, _CONVERGES, message, runs=tuple(run.id for run in chain))


def _describe_rapid_loop(subject: str, chain: list[IssueRun]) -> Diagnostic:
    is_suspected = not all(chains.has_reason_and_decision(run.facts) for run in chain)
    message = (
        f"a {'suspected ' * is_suspected}loop of {len(chain):,} runs, {_describe_pace(chain)}. "
        "Each began soon after the previous one had ended, and the export shows no progress.\n"
        f"Evidence: {_describe_evidence(chain)}.\n"
    )
    if all(run.facts.source == "timer" for run in chain):
        message += "Lengthen the agent's heartbeat interval. If it is long, its timer is at fault."
    else:
        message += "Find what each run does that causes the next wake, such as its own comment."
    run_ids = tuple(run.id for run in chain)
    return Diagnostic(subject, _CONVERGES, message, runs=run_ids, suspected=is_suspected)


def _describe_storm(subject: str, chain: list[IssueRun]) -> Diagnostic:
    message = (
        f"a retry storm of {len(chain):,} failed runs, {_describe_pace(chain)}.\n"
        f"Evidence: {_describe_evidence(chain)}.\n"
        "Bound the retries, wait longer before each, and then hand the issue to a person."
    )
    return Diagnostic(subject, _BOUNDED_RECOVERY, message, runs=tuple(run.id for run in chain))


def _describe_pace(chain: list[IssueRun]) -> str:
    period = median_low(later.start - earlier.start for earlier, later in pairwise(chain))
    first, last = chain[0], chain[-1]
    return (
        f"one every {format_timedelta(period)}, from {first.id} at {format_instant(first.start)} "
        f"to {last.id} at {format_instant(last.start)}"
    )


def _describe_evidence(chain: list[IssueRun]) -> str:
    """Return the most common value of each fact in `chain`."""
    descriptions = []
    columns = zip(*(run.facts for run in chain), strict=True)
    for path, values in zip(FACT_PATHS, columns, strict=True):
        name = path.rpartition(".")[2]
        for value, run_count in Counter(filter(None, values)).most_common(1):
            fact = f"{name} is set" if value is True else f"{name}={value[:60]}"
            extent = f" in {format_count(run_count, 'run')}" if run_count < len(chain) else ""
            descriptions.append(fact + extent)
    return ", ".join(descriptions)


def _check_overlaps(subject: str, runs: list[IssueRun], report: AuditReport) -> None:
    if not runs:
        return
    report.checked_counts[_ONE_RUN_AT_A_TIME] += 1

    def report_overlap(earlier: IssueRun, later: IssueRun, circumstance: str) -> None:
        message = f"{later.id} began at {format_instant(later.start)}, {circumstance}"
        run_ids = (earlier.id, later.id)
        report.violations.append(Diagnostic(subject, _ONE_RUN_AT_A_TIME, message, runs=run_ids))

    for earlier, later, remaining in find_overlaps(runs):
        report_overlap(
            earlier, later, f"{format_timedelta(remaining)} before {earlier.id} finished"
        )
    unfinished_ids = []
    for earlier, later in pairwise(runs):
        if earlier.end is None:
            # Only a file that holds both runs shows that the first had not finished meanwhile.
            if earlier.facts.status == "running" and earlier.file_mask & later.file_mask:
                report_overlap(earlier, later, f"while {earlier.id} was still running")
            else:
                unfinished_ids.append(earlier.id)
    if unfinished_ids:
        listing = format_list(unfinished_ids, len(unfinished_ids), _MAX_LISTED_RUN_COUNT)
        message = f"these runs have no `finishedAt`, and may overlap the next: {listing}. "
        message += "Export them again"
        diagnostic = Diagnostic(subject, _ONE_RUN_AT_A_TIME, message, runs=tuple(unfinished_ids))
        report.inconclusive_findings.append(diagnostic)


def _build_timeline(
    owner: RunOwner, runs: list[IssueRun], violations: list[Diagnostic]
) -> Timeline:
    timeline = Timeline(owner.subject, "Paperclip runs", "UTC", runs[0].start, runs[-1].start)
    violating_ids = {run_id for violation in violations for run_id in violation.runs}
    for run in runs:
        mark = TimelineMark.FAILED_RUN if run.facts.status == "failed" else TimelineMark.RUN
        timeline.add_mark(
            TimelineMark.VIOLATING_RUN if run.id in violating_ids else mark, run.start
        )
    return timeline
