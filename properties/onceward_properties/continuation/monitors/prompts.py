"""What the prompt of a run contains."""

from collections import defaultdict
from dataclasses import dataclass

from onceward_properties.continuation.monitors.deadlines import DeadlineMonitor, PendingWork
from onceward_properties.continuation.monitors.texts import contains_secret, contains_text
from onceward_properties.continuation.segments import (
    ContinuationSegment,
    IssuedStart,
    IssueTransition,
    is_idle,
)
from onceward_properties.invariants.continuation_history import has_wake
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_spec.continuation import commands
from onceward_spec.continuation.rule_ids import ContinuationRule


class TaskPromptMonitor(Monitor[ContinuationSegment]):
    """Checks `task-prompt` and `prompt-redacted`, for every start and under every fault."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._comment_texts: dict[tuple[str, str | None], str] = {}  # By issue and comment ID.

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check the prompt of each start in `segment`."""
        for comment in segment.get_commands(commands.AddComment):
            self._comment_texts[comment.issue, comment.comment] = comment.text
        for transition in segment.transitions:
            for start in transition.starts:
                self._check_task(transition, start)
                self._check_secrets(start.call.prompt, segment.settings.secrets)

    def _check_task(self, transition: IssueTransition, start: IssuedStart) -> None:
        rule, secrets = ContinuationRule.TASK_PROMPT, transition.segment.settings.secrets
        required_texts = {
            "the issue's title": transition.creation.title,
            "the issue's description": transition.creation.description,
        }
        comment_id = start.call.context_snapshot.comment_id
        if start.reason == "issue_commented" or comment_id is not None:
            if (transition.id, comment_id) not in self._comment_texts:
                message = f"the run's commentId is {comment_id!r}, which is no comment on the issue"
                self.results.record_violation(rule, message)
                return
            required_texts["the comment that woke the agent"] = self._comment_texts[
                transition.id, comment_id
            ]
        match transition.acknowledged_command:
            case commands.AddComment(run=None, text=text) if is_idle(transition.before):
                if start.reason == "issue_commented":
                    required_texts["the comment that has just started the run"] = text
        for name, text in required_texts.items():
            holds = contains_text(start.call.prompt, text, secrets)
            self.results.check_rule(rule, holds, f"the prompt lacks {name}, or a part of it")

    def _check_secrets(self, prompt: str, secrets: tuple[str, ...]) -> None:
        message = "the prompt contains a secret, or a part of one"
        self.results.check_rule(
            ContinuationRule.PROMPT_REDACTED, not contains_secret(prompt, secrets), message
        )


class CommentDeliveryMonitor(DeadlineMonitor):
    """Checks `comment-delivered`."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._undelivered_texts: defaultdict[str, list[str]] = defaultdict(list)
        self._due_issue_ids: set[str] = set()  # Nothing excuses their undelivered comments.

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Check that each start in `segment` delivers the waiting comments, and that one comes."""
        for transition in segment.transitions:
            self._follow_comments(transition)
            self._check_redelivery(transition)
        if not segment.is_fault_free:  # The comment's run may have been lost before it started.
            self._due_issue_ids.clear()
        problem = "has a person's comment that no run is given"
        pending = [
            PendingWork(ContinuationRule.COMMENT_DELIVERED, issue_id, problem)
            for issue_id in sorted(self._due_issue_ids)
            if _can_start_run(segment, issue_id)
        ]
        self.track_work(segment, pending)

    def _follow_comments(self, transition: IssueTransition) -> None:
        segment, after = transition.segment, transition.after
        secrets, texts = segment.settings.secrets, self._undelivered_texts[transition.id]
        prompts = [start.call.prompt for start in transition.starts]
        if texts and prompts:
            holds = contains_text(prompts[0], texts[0], secrets)
            message = "a person's comment is in no prompt, though a run has started since"
            self.results.check_rule(ContinuationRule.COMMENT_DELIVERED, holds, message)
        for exchange in transition.exchanges:
            comment = exchange.command
            if (
                isinstance(comment, commands.AddComment)
                and comment.run is None
                and exchange.is_completed
            ):
                texts.append(comment.text)
                self._due_issue_ids.add(transition.id)
        for prompt in prompts:
            texts[:] = [text for text in texts if not contains_text(prompt, text, secrets)]
        has_no_agent = after.status in ("backlog", "cancelled") or after.assignee is None
        is_cancelled = transition.get_commands(commands.Cancel) or (
            segment.forest.has_cancelled_ancestor(transition.id)
        )
        if not texts or has_no_agent or is_cancelled:
            self._due_issue_ids.discard(transition.id)

    def _check_redelivery(self, transition: IssueTransition) -> None:
        """A done issue gets no recovery run that would deliver the comment of a lost run."""
        rule, before, after = (
            ContinuationRule.COMMENT_DELIVERED,
            transition.before,
            transition.after,
        )
        for run in transition.new_runs if transition.segment.is_fault_free else ():
            repeated = transition.runs_after.get(run.retry_of_run_id or "")
            if repeated and run.context_snapshot.wake_reason == "issue_commented":
                message = f"a comment is delivered again after a run that was {repeated.status}"
                self.results.check_rule(rule, repeated.status == "interrupted", message)
        has_only_comments = len(transition.get_commands(commands.AddComment)) == len(
            transition.exchanges
        )
        if not (before.status == after.status == "done" and after.assignee and has_only_comments):
            return
        for run in transition.changed_runs:
            had_comment = run.context_snapshot.wake_reason == "issue_commented"
            if run.status == "interrupted" and had_comment and run.retry_of_run_id is None:
                has_next_run = run is not after.runs[-1] or has_wake(after, "queued")
                message = (
                    f"{transition.id} is done, and the comment of its lost run gets no other run"
                )
                self.results.check_rule(rule, has_next_run, message)


def _can_start_run(segment: ContinuationSegment, issue_id: str) -> bool:
    issue = segment.after.issues.get(issue_id)
    if issue is None or any(run.status == "running" for run in issue.runs):
        return False
    agent_ids = (issue.assignee, *(wait.agent for wait in issue.waits))
    return not any(segment.is_restricted(issue_id, agent_id) for agent_id in agent_ids)


class HandoffMonitor(Monitor[ContinuationSegment]):
    """Checks `handoff`: what one run's success changes in the next prompt."""

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._comment_texts: defaultdict[str, list[str]] = defaultdict(list)
        self._prompts: dict[str, str] = {}  # By run.
        # For each issue: the summary of its last successful run, and the comments in its prompt.
        self._handoffs: dict[str, tuple[str, list[str]]] = {}

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Follow the successes in `segment`, and check the prompt of each start."""
        for transition in segment.transitions:
            comments = transition.get_commands(commands.AddComment)
            self._comment_texts[transition.id] += [comment.text for comment in comments]
            if not segment.is_fault_free:
                self._handoffs.pop(transition.id, None)
                continue
            for finish in transition.get_commands(commands.Finish):
                self._record_success(transition, finish)
            for start in transition.starts:
                self._check_prompt(transition, start)

    def _record_success(self, transition: IssueTransition, finish: commands.Finish) -> None:
        earlier, run = transition.runs_before.get(finish.run), transition.runs_after.get(finish.run)
        if earlier and run and (earlier.status, run.status) == ("running", "succeeded"):
            report, prompt = finish.report, self._prompts.get(run.id, "")
            summary = report.continuation.summary if isinstance(report, commands.Yielded) else ""
            secrets, texts = transition.segment.settings.secrets, self._comment_texts[transition.id]
            read_texts = [text for text in texts if contains_text(prompt, text, secrets)]
            self._handoffs[transition.id] = summary, read_texts

    def _check_prompt(self, transition: IssueTransition, start: IssuedStart) -> None:
        rule, secrets = ContinuationRule.HANDOFF, transition.segment.settings.secrets
        prompt = self._prompts[start.call.run] = start.call.prompt
        summary, read_texts = self._handoffs.get(transition.id, ("", []))
        if summary:
            holds = contains_text(prompt, summary, secrets)
            self.results.check_rule(rule, holds, "the prompt lacks the yield's summary")
        if any(contains_text(prompt, text, secrets) for text in read_texts):
            message = "the prompt repeats a comment that a successful run was given"
            self.results.record_violation(rule, message)


@dataclass(slots=True)
class _UndeliveredAnswer:
    """An acknowledged `resolve` of a wait with `question`, which no successful run was given."""

    resolve: commands.Resolve
    question: str | None


class AnswerDeliveryMonitor(Monitor[ContinuationSegment]):
    """Checks `answer-delivered` and `decline-delivered`."""

    feature = "answers"

    def __init__(self, results: CheckResults) -> None:
        super().__init__(results)
        self._questions: dict[tuple[str, str], str | None] = {}  # By issue and wait ID.
        self._answers: defaultdict[str, list[_UndeliveredAnswer]] = defaultdict(list)
        self._answers_by_run_id: dict[str, list[_UndeliveredAnswer]] = {}
        self._declined_issue_ids: set[str] = set()

    def check_transition(self, segment: ContinuationSegment) -> None:
        """Follow the questions and answers in `segment`, and check the prompt of each start."""
        for transition in segment.transitions:
            answers = self._answers[transition.id]
            for finish in transition.get_commands(commands.Finish):
                delivered = () if finish.error else self._answers_by_run_id.get(finish.run, ())
                answers[:] = [answer for answer in answers if answer not in delivered]
            new_answers = self._read_commands(transition)
            # In a concurrent segment, a run may have been claimed before the answer was recorded.
            expected = answers if segment.is_concurrent else [*answers, *new_answers]
            for start in transition.starts:
                self._check_prompt(transition, start, expected)
                self._answers_by_run_id[start.call.run] = [*answers, *new_answers]
            answers += new_answers

    def _read_commands(self, transition: IssueTransition) -> list[_UndeliveredAnswer]:
        new_answers = []
        for exchange in transition.exchanges:
            command = exchange.command
            if isinstance(command, commands.OpenWait):
                self._questions[transition.id, command.wait.id] = command.question
            elif isinstance(command, commands.Resolve):
                if command.declined:
                    self._declined_issue_ids.add(transition.id)
                if exchange.is_completed:
                    question = self._questions.get((transition.id, command.wait))
                    new_answers.append(_UndeliveredAnswer(command, question))
        return new_answers

    def _check_prompt(
        self, transition: IssueTransition, start: IssuedStart, answers: list[_UndeliveredAnswer]
    ) -> None:
        prompt, secrets = start.call.prompt, transition.segment.settings.secrets
        for answer in answers:
            for name, text in (("question", answer.question), ("answer", answer.resolve.answer)):
                if text:
                    holds = contains_text(prompt, text, secrets)
                    message = f"the prompt lacks the {name} of the wait {answer.resolve.wait}"
                    self.results.check_rule(ContinuationRule.ANSWER_DELIVERED, holds, message)
        rule, says_declined = ContinuationRule.DECLINE_DELIVERED, "declined" in prompt
        if any(answer.resolve.declined for answer in answers):
            message = "an approval was declined, and the prompt does not say `declined`"
            self.results.check_rule(rule, says_declined, message)
        elif says_declined and transition.id not in self._declined_issue_ids:
            self.results.record_violation(rule, "the prompt says `declined`, though nothing was")
