"""The entry point for every command.

A command is validated, and then recorded in its first transaction. The follow-up work, such as
starting the run that it queued, is best effort: if a call fails there, a tick does the rest.
"""

from contextlib import suppress

from onceward.continuation.decisions import arbiter, inputs, queue, recovery, tree
from onceward.continuation.decisions.document import Agent, Comment, Gates, Issue, Wait
from onceward.continuation.decisions.gates import set_agent, set_paused
from onceward.continuation.decisions.snapshot import build_snapshot
from onceward.continuation.decisions.validation import validate_command
from onceward.continuation.ports import SchedulerPorts
from onceward.continuation.procedures import cancellation, runs, storage
from onceward.continuation.procedures.storage import (
    GATES_KEY,
    NO_GATES,
    get_issue_key,
    require_issue,
)
from onceward.errors import CommandRefusedError
from onceward.ports import PortError, Writes
from onceward_spec.continuation import commands
from onceward_spec.continuation.commands import ContinuationReply
from onceward_spec.continuation.records import CLOSED_STATUSES

# The commands that change the document of one existing issue.
IssueChange = (
    commands.Assign
    | commands.Move
    | commands.AddComment
    | commands.RequestWake
    | commands.AddProduct
    | commands.OpenWait
    | commands.Resolve
    | commands.Finish
)


async def handle_command(ports: SchedulerPorts, command: commands.Command) -> ContinuationReply:
    """Execute `command`, and reply `completed`, `refused`, or `unknown` if a call failed."""
    try:
        validate_command(command)
        match command:
            case commands.Show():
                return await read_snapshot(ports, command.issues)
            case commands.SetAgent():
                await handle_set_agent(ports, command)
                return ContinuationReply("completed")
            case commands.Create():
                issue = await handle_create(ports, command)
            case commands.Pause():
                issue = await handle_pause(ports, command)
            case commands.Cancel():
                issue = await handle_cancel(ports, command)
            case commands.Move(status="cancelled"):
                issue = await cancellation.record_cancellation(ports, command.issue)
                await cancellation.stop_cancelled_run(ports, issue)
            case _:
                issue = await change_issue(ports, command)
    except CommandRefusedError as refusal:
        return ContinuationReply("refused", refusal.reason, refusal.detail)
    except PortError as error:
        return ContinuationReply("unknown", detail=error.code)
    with suppress(PortError):
        issue = await runs.dispatch_run(ports, issue)
        if issue.status == "cancelled":
            await cancellation.finish_cancellations(ports, await storage.read_gates(ports))
        if issue.ancestors and issue.status in CLOSED_STATUSES:
            await notify_parent(ports, issue)
    return ContinuationReply("completed")


async def notify_parent(ports: SchedulerPorts, child: Issue) -> None:
    """End the parent's wait for the closed issue `child`, and start the run that this causes."""

    def decide(parent: Issue, *_: object) -> Issue:
        return recovery.expire_waits(parent, (child.id,), ports.now_ms)

    await runs.dispatch_run(ports, await storage.update_issue(ports, child.ancestors[0], decide))


async def change_issue(ports: SchedulerPorts, command: IssueChange) -> Issue:
    """Apply `command` to its issue in one transaction, and return the issue."""

    def decide(issue: Issue, _: Gates, is_key_spent: bool) -> Issue:
        return decide_change(issue, command, is_key_spent, ports.now_ms)

    key = get_idempotency_key(command)
    return await storage.update_issue(ports, command.issue, decide, key, is_user_input(command))


def is_user_input(command: IssueChange) -> bool:
    """Return whether `command` is one that only a person sends."""
    if isinstance(command, commands.AddComment):
        return command.run is None
    return not isinstance(command, commands.AddProduct | commands.OpenWait | commands.Finish)


def get_idempotency_key(command: IssueChange) -> str | None:
    """Return the key that `command` spends. Yields and requested wakes share one namespace."""
    match command:
        case commands.Finish(report=commands.Yielded(continuation), error=None):
            return f"wake/{continuation.idempotency_key}"
        case commands.RequestWake():
            return f"wake/{command.idempotency_key}"
        case commands.AddComment():
            return f"comment/{command.comment}"
    return None


def decide_change(issue: Issue, command: IssueChange, is_key_spent: bool, now_ms: int) -> Issue:
    """Return `issue` after `command`. Under a spent key, only a run's result still applies."""
    match command:
        case commands.Finish():
            outcome = parse_run_result(command)
            return arbiter.finish_run(issue, command.run, outcome, is_key_spent, now_ms)
        case _ if is_key_spent:
            return issue
        case commands.Assign():
            return inputs.assign_issue(issue, command.assignee, now_ms)
        case commands.Move():
            return inputs.move_issue(issue, command.status, now_ms)
        case commands.AddComment():
            comment = Comment(command.comment, command.text, command.run)
            return inputs.add_comment(issue, comment, now_ms)
        case commands.RequestWake():
            return inputs.request_wake(issue, command.idempotency_key, now_ms)
        case commands.AddProduct():
            return inputs.add_product(issue, command.product)
        case commands.OpenWait(wait=wait):
            stored_wait = Wait(wait.id, wait.kind, wait.due_at, wait.agent, command.question)
            return inputs.open_wait(issue, stored_wait)
        case commands.Resolve():
            return inputs.resolve_wait(
                issue, command.wait, now_ms, command.answer, command.declined
            )


def parse_run_result(finish: commands.Finish) -> arbiter.RunResult:
    """Convert the wire message `finish` to the arbiter's input. An error overrides a report."""
    if finish.error is not None:
        return arbiter.RunFailed(finish.error, finish.reset_at)
    match finish.report:
        case commands.Yielded(continuation):
            key = continuation.idempotency_key
            return arbiter.RunYielded(continuation.kind, continuation.summary, key)
        case commands.Claim(summary, evidence):
            return arbiter.CompletionClaimed(summary, evidence)
    return None


async def handle_create(ports: SchedulerPorts, command: commands.Create) -> Issue:
    """Create the issue that `command` describes, unless the same one exists, and return it."""
    new_issue = Issue(
        command.issue,
        command.title,
        command.description,
        command.status,
        command.assignee,
        command.risk,
    )

    def insert(
        stored: Issue | None, parent: Issue | None = None, gates: Gates | None = None
    ) -> tuple[Writes, Issue]:
        if stored is not None:
            if not _is_created_by(stored, command):
                detail = "there is already a different issue with the ID {!r}"
                raise CommandRefusedError("conflict", detail, stored.id)
            return {}, stored
        if command.parent:
            parent = require_issue(parent, command.parent)
            tree.require_active_parent(parent, gates or NO_GATES)
        issue, updated_parent = inputs.create_issue(new_issue, parent, ports.now_ms)
        writes = storage.build_writes(None, issue)
        if updated_parent is not None:
            writes |= storage.build_writes(parent, updated_parent)
        return writes, issue

    reads: dict[str, type] = {get_issue_key(command.issue): Issue}
    if command.parent and command.parent != command.issue:  # No issue is its own parent.
        reads |= {get_issue_key(command.parent): Issue, GATES_KEY: Gates}
    return await ports.store.transact_many(reads, insert)


def _is_created_by(issue: Issue, command: commands.Create) -> bool:
    """Compare the fields that never change after creation."""
    parent_id = issue.ancestors[0] if issue.ancestors else None
    expected = command.title, command.description, command.risk, command.parent
    return (issue.title, issue.description, issue.risk, parent_id) == expected


async def handle_set_agent(ports: SchedulerPorts, command: commands.SetAgent) -> None:
    """Store the agent settings in `command`."""
    agent = Agent(command.agent, command.invokable, command.budget)
    await ports.store.transact(GATES_KEY, Gates, lambda gates: set_agent(gates or NO_GATES, agent))


async def handle_pause(ports: SchedulerPorts, command: commands.Pause) -> Issue:
    """Set or lift the pause of the issue that `command` names, and return the issue."""

    def change(stored: Issue | None, gates: Gates | None) -> tuple[Writes, Issue]:
        issue = require_issue(stored, command.issue)
        return {GATES_KEY: set_paused(gates or NO_GATES, issue.id, command.paused)}, issue

    reads = {get_issue_key(command.issue): Issue, GATES_KEY: Gates}
    return await ports.store.transact_many(reads, change)


async def handle_cancel(ports: SchedulerPorts, command: commands.Cancel) -> Issue:
    """Cancel the run that `command` names, and return its issue.

    The cancel is recorded first, so that no tick takes the stopped process for an orphan.
    """
    issue = await storage.update_issue(
        ports, command.issue, lambda issue, *_: inputs.cancel_run(issue, command.run, ports.now_ms)
    )
    if queue.get_running_run(issue):
        return await runs.stop_run(ports, issue.id, command.run, "cancelled")
    return issue


async def read_snapshot(ports: SchedulerPorts, issue_ids: tuple[str, ...]) -> ContinuationReply:
    """Reply with a consistent snapshot of those of `issue_ids` that exist."""

    def read(gates: Gates | None, *issues: Issue | None) -> tuple[Writes, ContinuationReply]:
        snapshot = build_snapshot(tuple(filter(None, issues)), gates or NO_GATES)
        return {}, ContinuationReply("completed", snapshot=snapshot)

    reads: dict[str, type] = {GATES_KEY: Gates}
    reads |= {get_issue_key(issue_id): Issue for issue_id in issue_ids}
    return await ports.store.transact_many(reads, read)
