"""Start-up recovery and the periodic tick, which are the same four phases over the open issues.

A tick reads the open issues once, outside any transaction. Each phase first tries its decision on
that copy, only to learn whether a transaction is needed. What is written is decided again inside
the transaction, so a stale copy can delay a change but never cause one.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from onceward.continuation.decisions import queue, recovery
from onceward.continuation.decisions.document import Gates, Issue
from onceward.continuation.ports import SchedulerPorts
from onceward.continuation.procedures import cancellation, runs, storage
from onceward.ports import PortError
from onceward_spec.continuation.records import CLOSED_STATUSES

# The tick's latest copy of each open issue, by ID. Each phase updates it in place.
IssuesById = dict[str, Issue]


async def run_tick(ports: SchedulerPorts) -> int | None:
    """Run one tick. Return the milliseconds until the next, or None if ticks are disabled."""
    if not ports.settings.enabled:
        return None
    with suppress(PortError):
        gates = await storage.read_gates(ports)
        with suppress(PortError):
            await cancellation.finish_cancellations(ports, gates)
        await run_recovery_phases(ports, await read_open_issues(ports), gates)
    return ports.settings.interval_ms


async def run_recovery_phases(ports: SchedulerPorts, issues: IssuesById, gates: Gates) -> None:
    """Run the four phases over `issues`, in the contract's order."""
    await reap_orphans(ports, issues)
    await promote_due(ports, issues)
    await resume_queued(ports, issues, gates)
    await reconcile_stranded(ports, issues, gates)


async def read_open_issues(ports: SchedulerPorts) -> IssuesById:
    """Return the issues in the index of open issues. One that cannot be read is left out."""
    issues = {}
    for issue_id in await storage.read_open_issue_ids(ports):
        with suppress(PortError):
            if issue := await ports.store.get(storage.get_issue_key(issue_id), Issue):
                issues[issue.id] = issue
    return issues


async def update_each_issue(
    issues: IssuesById, update: Callable[[Issue], Awaitable[Issue]]
) -> None:
    """Replace each of `issues` with `update(issue)`. A failed call skips only its own issue."""
    for issue in issues.values():
        with suppress(PortError):
            issues[issue.id] = await update(issue)


async def reap_orphans(ports: SchedulerPorts, issues: IssuesById) -> None:
    """Stop and end each run on `issues` that is lost, hung or being cancelled."""
    run_ids = tuple(run.id for issue in issues.values() if (run := queue.get_running_run(issue)))
    alive_by_run_id: dict[str, bool | None] = {}
    if run_ids:
        with suppress(PortError):
            alive_by_run_id = dict(zip(run_ids, await ports.runner.alive(run_ids), strict=True))

    async def reap(issue: Issue) -> Issue:
        run = queue.get_running_run(issue)
        if run is None:
            return issue
        ending = recovery.get_forced_ending(run, alive_by_run_id.get(run.id), ports.now_ms)
        return await runs.stop_run(ports, issue.id, run.id, ending) if ending else issue

    await update_each_issue(issues, reap)


async def promote_due(ports: SchedulerPorts, issues: IssuesById) -> None:
    """Queue the due retries of `issues`, and expire their waits that are over."""

    async def promote(last_read: Issue) -> Issue:
        closed_children = await read_closed_children(ports, last_read, issues)

        def decide(issue: Issue, *_: object) -> Issue:
            issue = queue.promote_retry(issue, ports.now_ms)
            return recovery.expire_waits(issue, closed_children, ports.now_ms)

        if decide(last_read) is last_read:
            return last_read
        return await storage.update_issue(ports, last_read.id, decide)

    await update_each_issue(issues, promote)


async def read_closed_children(
    ports: SchedulerPorts, parent: Issue, issues: IssuesById
) -> tuple[str, ...]:
    """Return the IDs of the closed children that `parent` waits for. `issues` saves reads."""
    closed_ids = []
    for child_id in (wait.id for wait in parent.waits if wait.kind == "child"):
        child = issues.get(child_id) or await ports.store.get(
            storage.get_issue_key(child_id), Issue
        )
        if child is not None and child.status in CLOSED_STATUSES:
            closed_ids.append(child_id)
    return tuple(closed_ids)


async def resume_queued(ports: SchedulerPorts, issues: IssuesById, gates: Gates) -> None:
    """Start each queued run of `issues` that `gates` allows."""

    async def resume(last_read: Issue) -> Issue:
        if queue.claim_run(last_read, gates, ports.now_ms) is last_read:
            return last_read
        return await runs.dispatch_run(ports, last_read)

    await update_each_issue(issues, resume)


async def reconcile_stranded(ports: SchedulerPorts, issues: IssuesById, gates: Gates) -> None:
    """Recover each of `issues` that is stranded, unless `gates` suppresses it."""

    async def reconcile(last_read: Issue) -> Issue:
        if recovery.reconcile_issue(last_read, gates, ports.now_ms) is last_read:
            return last_read
        return await runs.dispatch_run(ports, await reconcile_in_store(ports, last_read))

    await update_each_issue(issues, reconcile)


async def reconcile_in_store(ports: SchedulerPorts, last_read: Issue) -> Issue:
    """Reconcile the stored version of the issue `last_read` in a transaction, and return it."""

    def decide(issue: Issue, gates: Gates, _: bool) -> Issue:
        return recovery.reconcile_issue(issue, gates, ports.now_ms)

    return await storage.update_issue(ports, last_read.id, decide)
