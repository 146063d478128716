"""Which agent is responsible for an issue, and the reasons not to start a run."""

from dataclasses import replace

from onceward.continuation.decisions.document import Agent, Gates, Issue, Wait, Wake
from onceward.contracts import ensure, require
from onceward.errors import CommandRefusedError
from onceward_spec.continuation.records import CLOSED_STATUSES
from onceward_spec.continuation.rule_ids import ContinuationRule

MAX_RESTRICTED_AGENTS = 256
MAX_PAUSED_ISSUES = 1024


def get_reviewer(issue: Issue) -> str | None:
    """Return the agent of the first stage that has one, if `issue` is in review."""
    if issue.status != "in_review":
        return None
    return next((wait.agent for wait in issue.waits if wait.kind == "stage" and wait.agent), None)


def get_responsible_agent(issue: Issue) -> str | None:
    """Return the agent that would run on `issue` now: its reviewer, or else its assignee."""
    if issue.status in CLOSED_STATUSES or issue.status == "backlog":
        return None
    return get_reviewer(issue) or issue.assignee


def get_wake_recipient(issue: Issue, wake: Wake) -> str | None:
    """Return the agent that `wake` is for. A person's comment is delivered on a done issue too."""
    if issue.status == "done" and wake.is_user_initiated and issue.unread:
        return issue.assignee
    return get_responsible_agent(issue)


def expects_work(issue: Issue) -> bool:
    """Return whether an agent should work on `issue` without being asked again."""
    if issue.status in ("todo", "in_progress"):
        return issue.assignee is not None
    return get_reviewer(issue) is not None


def is_paused(issue: Issue, gates: Gates) -> bool:
    """Return whether `gates` pauses `issue` or one of its ancestors."""
    return any(issue_id in gates.paused for issue_id in (issue.id, *issue.ancestors))


def does_wait_delay(wait: Wait, wake: Wake, now_ms: int) -> bool:
    """Return whether `wait` delays the automatic `wake` at `now_ms`."""
    if wait.kind == "child":
        return wake.is_recovery or wake.kind == "delegated_issue"
    return wait.agent is None and (wait.due_at is None or wait.due_at > now_ms)


def get_agent(gates: Gates, agent_id: str) -> Agent:
    """Return the settings of `agent_id`. An agent that `gates` does not list is unrestricted."""
    return next((agent for agent in gates.agents if agent.id == agent_id), Agent(agent_id))


@ensure(
    lambda result, issue, gates: result or not is_paused(issue, gates),
    ContinuationRule.TREE_PAUSE_HOLDS,
)
@ensure(
    lambda result, issue, wake: result or wake.is_user_initiated or not issue.recovery_action,
    ContinuationRule.CANCEL_HOLDS,
)
def get_suppression_reason(
    issue: Issue, gates: Gates, agent_id: str, wake: Wake, now_ms: int
) -> str | None:
    """Return why `wake` may not start a run of `agent_id` on `issue` now, or None if it may.

    Waits and escalations apply only to automatic wakes.
    """
    if not wake.is_user_initiated:
        for wait in issue.waits:
            if does_wait_delay(wait, wake, now_ms):
                return f"{wait.kind}_pending"
    if is_paused(issue, gates):
        return "paused"
    if issue.recovery_action and not wake.is_user_initiated:
        return issue.recovery_action
    agent = get_agent(gates, agent_id)
    if not agent.invokable:
        return "agent_not_invokable"
    return "budget_spent" if agent.budget == 0 else None


@ensure(
    lambda result, agent: get_agent(result, agent.id) == agent, ContinuationRule.DURABLE_RECORDS
)
def set_agent(gates: Gates, agent: Agent) -> Gates:
    """Return `gates` with the settings of `agent`. An unrestricted agent needs no entry."""
    other_agents = tuple(other for other in gates.agents if other.id != agent.id)
    if agent == Agent(agent.id):
        return replace(gates, agents=other_agents)
    if len(other_agents) >= MAX_RESTRICTED_AGENTS:
        detail = "agent {!r} cannot be restricted: {:,} agents already are, which is the limit"
        raise CommandRefusedError("invalid", detail, agent.id, MAX_RESTRICTED_AGENTS)
    return replace(gates, agents=(*other_agents, agent))


@require(
    lambda gates, agent_id: get_agent(gates, agent_id).budget != 0, ContinuationRule.BUDGET_HOLDS
)
def charge_agent_budget(gates: Gates, agent_id: str) -> Gates:
    """Return `gates` after one run of `agent_id`. With no budget, that is the same object."""
    agent = get_agent(gates, agent_id)
    if agent.budget is None:
        return gates
    return set_agent(gates, replace(agent, budget=agent.budget - 1))


def set_paused(gates: Gates, issue_id: str, paused: bool) -> Gates:
    """Return `gates` with the pause of `issue_id` set to `paused`."""
    other_ids = tuple(other_id for other_id in gates.paused if other_id != issue_id)
    if paused and len(other_ids) >= MAX_PAUSED_ISSUES:
        detail = "issue {!r} cannot be paused: {:,} issues already are, which is the limit"
        raise CommandRefusedError("invalid", detail, issue_id, MAX_PAUSED_ISSUES)
    return replace(gates, paused=(*other_ids, issue_id) if paused else other_ids)
