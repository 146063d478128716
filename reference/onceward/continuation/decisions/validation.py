"""The limits on the fields of a command. They are checked before the store is read."""

import re

from onceward.errors import CommandRefusedError
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import SCHEDULER_WAIT_KINDS, WaitRecord

MAX_TITLE_LENGTH = 200
MAX_TEXT_LENGTH = 16_384
MAX_KEY_LENGTH = 200
MAX_SNAPSHOT_ISSUES = 1024
_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,100}")


def validate_command(command: commands.Command) -> None:
    """Raise `CommandRefusedError` if a field of `command` is outside its limits."""
    match command:
        case commands.Create():
            _validate_ids(issue=command.issue, assignee=command.assignee, parent=command.parent)
            _validate_length("title", command.title, 1, MAX_TITLE_LENGTH)
            _validate_length("description", command.description, 0, MAX_TEXT_LENGTH)
        case commands.Assign():
            _validate_ids(assignee=command.assignee)
        case commands.AddComment():
            _validate_ids(comment=command.comment)
            _validate_length("text", command.text, 1, MAX_TEXT_LENGTH)
            _validate_length("run", command.run or "", 0, MAX_KEY_LENGTH)
        case commands.RequestWake():
            _validate_length("idempotencyKey", command.idempotency_key, 1, MAX_KEY_LENGTH)
        case commands.AddProduct():
            _validate_length("product", command.product, 1, MAX_KEY_LENGTH)
        case commands.OpenWait():
            _validate_wait(command.wait)
            _validate_length("question", command.question or "", 0, MAX_TEXT_LENGTH)
        case commands.Resolve():
            _validate_length("answer", command.answer or "", 0, MAX_TEXT_LENGTH)
        case commands.SetAgent():
            _validate_ids(agent=command.agent)
            if command.budget is not None and command.budget < 0:
                detail = "`budget` is {}; expected 0 or more runs"
                raise CommandRefusedError("invalid", detail, command.budget)
        case commands.Finish(report=commands.Yielded(continuation)):
            _validate_length("idempotencyKey", continuation.idempotency_key, 1, MAX_KEY_LENGTH)
            _validate_length("summary", continuation.summary, 0, MAX_TEXT_LENGTH)
        case commands.Show() if len(command.issues) > MAX_SNAPSHOT_ISSUES:
            detail = "`issues` has {:,} IDs; expected at most {:,}"
            raise CommandRefusedError("invalid", detail, len(command.issues), MAX_SNAPSHOT_ISSUES)


def _validate_wait(wait: WaitRecord) -> None:
    _validate_ids(wait=wait.id, agent=wait.agent)
    if wait.kind in SCHEDULER_WAIT_KINDS:
        detail = "`kind` is {!r}, and only the scheduler opens such a wait"
        raise CommandRefusedError("invalid", detail, wait.kind)
    if (wait.due_at is not None) != (wait.kind == "monitor"):
        detail = "`dueAt` is {} and `kind` is {!r}; a monitor has `dueAt`, and no other wait does"
        raise CommandRefusedError("invalid", detail, wait.due_at, wait.kind)
    if wait.agent is not None and wait.kind != "stage":
        detail = "`agent` is {!r} and `kind` is {!r}; only a stage has `agent`"
        raise CommandRefusedError("invalid", detail, wait.agent, wait.kind)


def _validate_ids(**ids: str | None) -> None:
    for field_name, value in ids.items():
        if value is not None and not _ID_PATTERN.fullmatch(value):
            detail = "`{}` is {!r}; an ID has 1 to 100 characters from A-Za-z0-9_-"
            raise CommandRefusedError("invalid", detail, field_name, value[:100])


def _validate_length(field_name: str, text: str, min_length: int, max_length: int) -> None:
    if not min_length <= len(text) <= max_length:
        detail = "`{}` has {:,} characters; expected {} to {:,}"
        raise CommandRefusedError("invalid", detail, field_name, len(text), min_length, max_length)
