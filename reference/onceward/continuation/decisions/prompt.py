"""The task prompt, which the scheduler writes for each run."""

from onceward.continuation.decisions.document import Issue, WaitResolution
from onceward.contracts import ensure
from onceward_spec.continuation.rule_ids import ContinuationRule

REDACTED = "[redacted]"


@ensure(
    lambda result, issue: all(comment.text in result for comment in issue.unread),
    ContinuationRule.TASK_PROMPT,
)
def build_prompt(issue: Issue) -> str:
    """Return the task of `issue`, and all input that no successful run has been given."""
    sections = [f"# {issue.id}: {issue.title}", issue.description]
    if issue.handoff:
        sections.append(f"## Where the last run left off\n\n{issue.handoff}")
    sections += [f"## New comment {comment.id}\n\n{comment.text}" for comment in issue.unread]
    sections += map(format_resolution, issue.resolutions)
    return "\n\n".join(section for section in sections if section)


@ensure(
    lambda result, resolution: (resolution.answer or "") in result,
    ContinuationRule.ANSWER_DELIVERED,
)
def format_resolution(resolution: WaitResolution) -> str:
    """Return the section of a prompt that reports `resolution`, with its question and answer."""
    wait, verb = resolution.wait, "resolved"
    if wait.kind == "approval":
        verb = "declined" if resolution.declined else "granted"
    paragraphs = [f"## A person {verb} the {wait.kind} {wait.id}"]
    if wait.question:
        paragraphs.append(f"Question: {wait.question}")
    if resolution.answer:
        paragraphs.append(f"Answer: {resolution.answer}")
    return "\n\n".join(paragraphs)


def redact_secrets(text: str, secrets: tuple[str, ...]) -> str:
    """Replace each of `secrets` in `text`.

    The longest is replaced first, so that no part remains of a secret that contains another.
    """
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, REDACTED)
    return text
