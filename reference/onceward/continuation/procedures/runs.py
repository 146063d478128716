"""Starting and stopping the process of a run.

A run is recorded as running before its process starts, and its process is stopped before the lock
is released. Whatever call fails, no process is ever alive without a record that holds the lock.
"""

from onceward.continuation.decisions import queue, recovery, tree
from onceward.continuation.decisions.document import Gates, Issue, Run, TreeUsage
from onceward.continuation.decisions.gates import charge_agent_budget
from onceward.continuation.decisions.prompt import build_prompt, redact_secrets
from onceward.continuation.decisions.snapshot import build_run_context
from onceward.continuation.ports import SchedulerPorts
from onceward.continuation.procedures import storage
from onceward.ports import Writes
from onceward_spec.continuation.calls import StartRun
from onceward_spec.continuation.records import RunEnding


async def dispatch_run(ports: SchedulerPorts, last_read: Issue) -> Issue:
    """Claim and start the queued run of the issue `last_read`, and return the current issue.

    The claim is a transaction, so only one of several concurrent callers starts the run.
    """
    if last_read.run is None or last_read.run.status == "running":
        return last_read
    usage_key = storage.get_tree_usage_key(last_read)

    def claim(
        stored: Issue | None, gates: Gates | None, usage: TreeUsage | None
    ) -> tuple[Writes, tuple[Issue, Run | None]]:
        before, gates = storage.require_issue(stored, last_read.id), gates or storage.NO_GATES
        run_count = usage.run_count if usage else 0
        remaining_run_count = ports.settings.tree_run_limit - run_count
        after = tree.claim_run_in_tree(before, gates, remaining_run_count, ports.now_ms)
        writes = storage.build_writes(before, after)
        claimed_run = queue.get_running_run(after) if writes else None
        if claimed_run is not None:
            charged_gates = charge_agent_budget(gates, claimed_run.agent)
            if charged_gates is not gates:
                writes[storage.GATES_KEY] = charged_gates
            if tree.is_charged_to_tree(after, claimed_run):
                writes[usage_key] = TreeUsage(run_count + 1)
        return writes, (after, claimed_run)

    issue_key = storage.get_issue_key(last_read.id)
    reads = {issue_key: Issue, storage.GATES_KEY: Gates, usage_key: TreeUsage}
    issue, claimed_run = await ports.store.transact_many(reads, claim)
    if claimed_run is not None:
        await start_run(ports, issue, claimed_run)
    return issue


async def start_run(ports: SchedulerPorts, issue: Issue, run: Run) -> None:
    """Start the process of `run` on `issue`. If that fails, the next tick reaps the orphan."""
    prompt = redact_secrets(build_prompt(issue), ports.settings.secrets)
    context = build_run_context(run.wake)
    await ports.runner.start(StartRun(run.id, issue.id, run.agent, context, prompt))


async def stop_run(ports: SchedulerPorts, issue_id: str, run_id: str, ending: RunEnding) -> Issue:
    """Stop the process of `run_id`, end the run with `ending`, and return the issue.

    Even a run with no process is stopped, because a delayed `run.start` may still arrive.
    """
    await ports.runner.stop(run_id)
    return await storage.update_issue(
        ports, issue_id, lambda issue, *_: recovery.reap_run(issue, run_id, ending, ports.now_ms)
    )
