"""Cancelling an issue together with its descendants. `decisions/tree.py` explains the protocol."""

from contextlib import suppress

from onceward.continuation.decisions import inputs, queue, tree
from onceward.continuation.decisions.document import Gates, Issue
from onceward.continuation.ports import SchedulerPorts
from onceward.continuation.procedures import runs, storage
from onceward.ports import PortError, Writes


async def record_cancellation(ports: SchedulerPorts, issue_id: str) -> Issue:
    """Move `issue_id` to `cancelled`, and record the intent to cancel its descendants with it."""

    def change(stored: Issue | None, gates: Gates | None) -> tuple[Writes, Issue]:
        before = storage.require_issue(stored, issue_id)
        after = inputs.move_issue(before, "cancelled", ports.now_ms)
        after = tree.cancel_issue(after, ports.now_ms)
        writes = storage.build_writes(before, after) | storage.build_renewal_writes(after)
        writes[storage.GATES_KEY] = tree.begin_cancellation(gates or storage.NO_GATES, after)
        return writes, after

    reads = {storage.get_issue_key(issue_id): Issue, storage.GATES_KEY: Gates}
    return await ports.store.transact_many(reads, change)


async def finish_cancellations(ports: SchedulerPorts, gates: Gates) -> None:
    """Cancel every open descendant of the issues in `gates.cancellations`, and then forget those.

    If a descendant cannot be read or written, raise `PortError` after trying all the others.
    """
    if not gates.cancellations:
        return
    error: PortError | None = None
    for issue_id in await storage.read_open_issue_ids(ports):
        try:
            issue = await ports.store.get(storage.get_issue_key(issue_id), Issue)
            if issue is not None and tree.is_being_cancelled(issue, gates):
                await cancel_descendant(ports, issue_id)
        except PortError as issue_error:
            error = issue_error
    if error is not None:
        raise error
    await ports.store.transact(
        storage.GATES_KEY,
        Gates,
        lambda stored: tree.end_cancellations(stored or storage.NO_GATES, gates.cancellations),
    )


async def cancel_descendant(ports: SchedulerPorts, issue_id: str) -> None:
    """Cancel `issue_id` if an ancestor is still being cancelled, and stop its run."""

    def decide(issue: Issue, gates: Gates, _: bool) -> Issue:
        is_due = tree.is_being_cancelled(issue, gates)
        return tree.cancel_issue(issue, ports.now_ms) if is_due else issue

    await stop_cancelled_run(ports, await storage.update_issue(ports, issue_id, decide))


async def stop_cancelled_run(ports: SchedulerPorts, issue: Issue) -> None:
    """Stop the run of `issue` if its cancel is recorded. If that fails, a tick tries again."""
    run = queue.get_running_run(issue)
    if run is not None and run.cancelling:
        with suppress(PortError):
            await runs.stop_run(ports, issue.id, run.id, "cancelled")
