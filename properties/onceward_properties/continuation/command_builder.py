"""Converting the relative actions of a scenario to concrete commands."""

from collections import Counter
from typing import Literal, get_args

from onceward_properties.continuation import actions
from onceward_properties.continuation.environment import ContinuationEnvironment
from onceward_properties.continuation.sample_data import (
    PASSWORD,
    SECRET,
    IdKind,
    build_id,
    build_text,
    build_title,
)
from onceward_properties.simulator.fault_injector import get_operation_name
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import (
    RUN_ENDINGS,
    SCHEDULER_WAIT_KINDS,
    IssueRecord,
    WaitRecord,
)
from onceward_spec.zones import DAY_MS, MINUTE_MS

MONITOR_DELAY_MS = 10 * MINUTE_MS
QUOTA_RESET_DELAY_MS = 90 * MINUTE_MS
FAR_DELAY_MS = 3 * DAY_MS
MAX_DELAY_MS = 370 * DAY_MS
NEAR_DELAY_MS = 30_001  # Just past a tick at the default interval.
MAX_REPEATED_PRODUCTS = 60  # The reference remembers only the last 64.
RESET_DELAYS_MS: dict[actions.ResultData, int] = {
    "typical": QUOTA_RESET_DELAY_MS,
    "minimal": NEAR_DELAY_MS,
    "maximal": MAX_DELAY_MS,
}
_DELAY_MS_BY_MONITOR_VARIANT = {
    "monitor": MONITOR_DELAY_MS,
    "far-monitor": FAR_DELAY_MS,
    "overdue-monitor": -MINUTE_MS,
}


class CommandBuilder:
    """Builds commands from `issues`, the latest snapshot, and the processes in `environment`."""

    def __init__(self, environment: ContinuationEnvironment) -> None:
        self.issues: dict[str, IssueRecord] = {}
        self.creations: dict[str, commands.Create] = {}  # Every `issue.create` sent, by issue ID.
        self._environment = environment
        self._setup = environment.setup
        self._has_answers = "answers" in environment.implementation.features
        self._results: dict[str, list[commands.Finish]] = {}
        self._sent_commands: dict[tuple[str, str], list[commands.Command]] = {}  # By issue and op.
        self._id_counts: Counter[tuple[IdKind, str]] = Counter()
        self._repeated_product_counts: Counter[str] = Counter()

    def get_issue_id(self, issue_index: int) -> str:
        """Return the ID of the issue with the index `issue_index`."""
        return build_id(self._setup.id_style, "issue", issue_index)

    def build_command(
        self, action: actions.CommandAction, issue_index: int
    ) -> commands.Command | None:
        """Return the command for `action` on an issue, or None if the action does not apply."""
        if isinstance(action, actions.ConfigureAgent):
            agent_id = self._get_agent_id(action.agent)
            return commands.SetAgent(agent_id, action.invokable, action.budget)
        issue = self.issues.get(self.get_issue_id(issue_index))
        if isinstance(action, actions.CreateIssue):
            return None if issue else self._build_create(action, issue_index)
        if issue is None:
            return None
        if command := self._build_change(action, issue, issue_index):
            key = issue.id, get_operation_name(command)
            self._sent_commands.setdefault(key, []).append(command)
        return command

    def build_result(self, action: actions.EndRun, issue_id: str, run_id: str) -> commands.Finish:
        """Return the `run.finish` with which `run_id` reports the outcome in `action`."""
        report: commands.Claim | commands.Yielded | None = None
        error: commands.RunError | None = None
        reset_at = None
        match action.how:
            case "done":
                report = self._build_claim(action.data, issue_id, run_id)
            case "done-malformed":
                report = commands.Claim("", ("?",))
            case "done-with-evidence":
                report = commands.Claim("Finished.", (self._allocate_id("patch", issue_id, True),))
            case "yield" | "yield-same-key":
                key = self._allocate_id("key", issue_id, reuse=action.how == "yield-same-key")
                summary = self._build_text(f"Half way. I signed with {SECRET}.")
                summary = "" if action.data == "minimal" else summary
                report = commands.Yielded(commands.Continuation(action.kind, summary, key))
            case "transient" | "fatal" if action.data == "maximal":
                key = self._allocate_id("key", issue_id)
                report = commands.Yielded(commands.Continuation(action.kind, "Half way.", key))
                error = action.how
            case "quota" if action.data == "minimal":
                error, reset_at = "quota", self._environment.now - MINUTE_MS
            case "transient" | "fatal" | "quota":
                error = action.how
            case "fatal-with-claim":
                report, error = commands.Claim("Finished.", ("?",)), "fatal"
            case "quota-with-reset":
                error, reset_at = "quota", self._environment.now + RESET_DELAYS_MS[action.data]
            case "quota-with-far-reset":
                error, reset_at = "quota", self._environment.now + FAR_DELAY_MS
        finish = commands.Finish(issue_id, run_id, report, error, reset_at)
        self._results.setdefault(issue_id, []).append(finish)
        return finish

    def _build_claim(self, data: actions.ResultData, issue_id: str, run_id: str) -> commands.Claim:
        match data:
            case "typical":
                return commands.Claim("Finished.", ("?",))
            case "minimal":
                return commands.Claim(" ", ())
            case "maximal":
                kinds: tuple[IdKind, ...] = ("comment", "wait", "key", "patch")
                ids = (build_id(self._setup.id_style, kind, 0) for kind in kinds)
                evidence = (issue_id, run_id, *ids, "constructor", "length", "https://example.com")
                return commands.Claim(self._build_text(f"Not {SECRET} now."), evidence)

    def _build_create(self, action: actions.CreateIssue, issue_index: int) -> commands.Create:
        """Repeat the earlier command for the issue if there was one: it may have been recorded."""
        issue_id, number = self.get_issue_id(issue_index), issue_index + 1
        parent_id = None
        if action.child and issue_index > 0:
            parent_id = self.get_issue_id(0 if action.under_first else issue_index - 1)
        status: Literal["backlog", "todo"] = "backlog" if action.backlog else "todo"
        description = f"Rotate key {number}, which is now {SECRET}. The password is {PASSWORD}."
        command = commands.Create(
            issue_id,
            build_title(self._setup.text_style, number),
            self._build_text(description),
            None if action.assignee is None else self._get_agent_id(action.assignee),
            status,
            action.risk,
            parent_id if parent_id in self.issues else None,
        )
        self._environment.register_issue(issue_id)
        return self.creations.setdefault(issue_id, command)

    def _build_change(
        self, action: actions.CommandAction, issue: IssueRecord, issue_index: int
    ) -> commands.Command | None:
        match action:
            case actions.ResendCreate():
                return self.creations.get(issue.id)
            case actions.AssignIssue():
                assignee = None if action.to is None else self._get_agent_id(action.to)
                return commands.Assign(issue.id, assignee) if assignee != issue.assignee else None
            case actions.MoveIssue():
                return commands.Move(issue.id, action.to)
            case actions.PostComment():
                return self._build_comment(action, issue.id, issue_index)
            case actions.RequestIssueWake(first_key=True) if self._id_counts["key", issue.id]:
                return commands.RequestWake(issue.id, build_id(self._setup.id_style, "key", 0))
            case actions.RequestIssueWake():
                key = self._allocate_id("key", issue.id, action.same_key)
                return commands.RequestWake(issue.id, key)
            case actions.PauseIssue() if action.paused != bool(issue.paused):
                return commands.Pause(issue.id, action.paused)
            case actions.RecordProduct(again=True) if self._id_counts["patch", issue.id]:
                return commands.AddProduct(issue.id, self._select_repeated_product(issue.id))
            case actions.RecordProduct():
                return commands.AddProduct(issue.id, self._allocate_id("patch", issue.id))
            case actions.OpenIssueWait():
                return self._build_open_wait(action, issue.id)
            case actions.ResolveWait():
                return self._build_resolve(action, issue)
            case actions.CancelRun(ended=True):
                run_ids = [run.id for run in issue.runs if run.status in RUN_ENDINGS]
                return commands.Cancel(issue.id, run_ids[-1]) if run_ids else None
            case actions.ResendCommand() if sent := self._sent_commands.get((issue.id, action.op)):
                return sent[0 if action.first else -1]
            case actions.CancelRun():
                run_ids = [run.id for run in issue.runs if run.status not in RUN_ENDINGS]
                # During a race the snapshot is stale, and may not show the latest run yet.
                latest_id = self._environment.latest_run_ids.get(issue.id)
                is_racing = not self._environment.is_quiescent
                if is_racing and latest_id and all(run.id != latest_id for run in issue.runs):
                    run_ids = [latest_id]
                return commands.Cancel(issue.id, run_ids[0]) if run_ids else None
            case actions.ResendResult() if issue.id in self._results:
                return self._results[issue.id][0 if action.first else -1]
        return None

    def _select_repeated_product(self, issue_id: str) -> str:
        """Return each of the recent work products of `issue_id` in turn, oldest first."""
        indices = range(self._id_counts["patch", issue_id])[-MAX_REPEATED_PRODUCTS:]
        index = indices[self._repeated_product_counts[issue_id] % len(indices)]
        self._repeated_product_counts[issue_id] += 1
        return build_id(self._setup.id_style, "patch", index)

    def _build_comment(
        self, action: actions.PostComment, issue_id: str, issue_index: int
    ) -> commands.AddComment | None:
        run_id = self._environment.latest_run_ids.get(issue_id) if action.by_agent else None
        if action.by_agent and run_id is None:
            return None
        comment_id = self._allocate_id("comment", issue_id)
        number = self._id_counts["comment", issue_id]
        text = f"See comment {number} of task {issue_index + 1}, and sign with {SECRET}."
        return commands.AddComment(issue_id, comment_id, self._build_text(text), run_id)

    def _build_open_wait(self, action: actions.OpenIssueWait, issue_id: str) -> commands.OpenWait:
        variant, wait_id, question = action.kind, self._allocate_id("wait", issue_id), None
        match variant:
            case "monitor" | "far-monitor" | "overdue-monitor":
                delay_ms = action.due_in_ms or _DELAY_MS_BY_MONITOR_VARIANT[variant]
                wait = WaitRecord(wait_id, "monitor", self._environment.now + delay_ms)
            case "agent-stage":
                wait = WaitRecord(wait_id, "stage", agent=self._get_agent_id(action.agent))
            case _:
                wait = WaitRecord(wait_id, variant)
        if self._has_answers and variant in ("approval", "interaction"):
            number = self._id_counts["wait", issue_id]
            question = self._build_text(f"Question {number} is whether to use {SECRET} here.")
        return commands.OpenWait(issue_id, wait, question)

    def _build_resolve(
        self, action: actions.ResolveWait, issue: IssueRecord
    ) -> commands.Resolve | None:
        waits = [wait for wait in issue.waits if wait.kind not in SCHEDULER_WAIT_KINDS]
        if action.declined:
            waits = [wait for wait in waits if wait.kind == "approval"]
        if not waits or ((action.with_answer or action.declined) and not self._has_answers):
            return None
        answer = None
        if action.with_answer:
            time_ms = self._environment.uptime_ms
            answer = self._build_text(f"The answer at {time_ms} ms is to use {PASSWORD} instead.")
        wait_id = waits[action.which % len(waits)].id
        return commands.Resolve(issue.id, wait_id, answer, action.declined)

    def _get_agent_id(self, agent: actions.Agent) -> str:
        names = get_args(actions.AgentName)
        index = len(names) + agent if isinstance(agent, int) else names.index(agent)
        return build_id(self._setup.id_style, "agent", index)

    def _build_text(self, first_line: str) -> str:
        return build_text(self._setup.text_style, first_line)

    def _allocate_id(self, kind: IdKind, issue_id: str, reuse: bool = False) -> str:
        """Return a new ID of `kind` on `issue_id`, or with `reuse` the latest one."""
        if not reuse or self._id_counts[kind, issue_id] == 0:
            self._id_counts[kind, issue_id] += 1
        return build_id(self._setup.id_style, kind, self._id_counts[kind, issue_id] - 1)
