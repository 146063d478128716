"""Validation of a schedule's settings, and the paused document that creation stores."""

import re
from collections.abc import Sequence

from onceward.clock import BadClock, DailyClock
from onceward.contracts import ensure, require
from onceward.errors import CommandRefusedError
from onceward.recurring.decisions.document import EditableSettings, FrozenSettings, Schedule
from onceward_spec.recurring.commands import COORDINATOR_ROLE, CreateCommand, EditCommand
from onceward_spec.recurring.rule_ids import RecurringRule

MAX_NEW_TITLE_LENGTH = 60
MAX_STORED_TITLE_LENGTH = 120
MAX_INSTRUCTIONS_LENGTH = 16_384
MAX_WATCH_COUNT = 32
MAX_PROFILE_COUNT = 32
MAX_NAME_LENGTH = 256
TASK_MODES = ("native", "independent")
TEMPLATES = ("custom", "debug", "wayfinder")
_ID_PATTERN = re.compile(r"[A-Za-z0-9_-]{3,100}")


@require(
    lambda stored, command: stored is None or stored.id == command.schedule,
    "stored is the document that command names",
)
@ensure(
    lambda result, stored: result is stored or (result.state == "paused" and not result.pending),
    RecurringRule.CREATE_PAUSED,
)
@ensure(
    lambda result, stored: stored is None or result is stored, RecurringRule.IDEMPOTENT_REQUESTS
)
def create_schedule(stored: Schedule | None, command: CreateCommand, now_ms: int) -> Schedule:
    """Return the paused document that `command` creates at `now_ms`.

    `stored` is the document that already has this ID, if any. Return it unchanged if the same
    request created it, and refuse the command if another request did.
    """
    if stored is not None:
        if stored.setup.request != command.request:
            raise CommandRefusedError("control-conflict", "schedule {} exists already", stored.id)
        return stored
    check_id("schedule", command.schedule)
    check_id("request", command.request)
    return Schedule(
        command.schedule,
        build_frozen_settings(command, now_ms),
        build_editable_settings(command, stored_title=None),
    )


def build_frozen_settings(command: CreateCommand, now_ms: int) -> FrozenSettings:
    """Return the permanent settings in `command`, created at `now_ms`. Refuse invalid ones."""
    roles = [profile.role for profile in command.profiles]
    _check_distinct_names("profiles", roles, MAX_PROFILE_COUNT)
    if COORDINATOR_ROLE not in roles:
        raise CommandRefusedError("invalid", "profiles lacks the role {!r}", COORDINATOR_ROLE)
    for profile in command.profiles:
        _check_length("a name in profiles", profile.name, MAX_NAME_LENGTH)
    _check_choice("taskMode", command.task_mode, TASK_MODES)
    _check_choice("template", command.template, TEMPLATES)
    profiles = tuple((profile.role, profile.name) for profile in command.profiles)
    return FrozenSettings(command.request, now_ms, profiles, command.task_mode, command.template)


def build_editable_settings(
    command: CreateCommand | EditCommand, stored_title: str | None
) -> EditableSettings:
    """Return the editable settings in `command`. Refuse invalid ones.

    `stored_title` is the schedule's current title, or None if the schedule is new.
    """
    check_title(command.title, stored_title)
    check_sizes(command.instructions, command.watches)
    try:
        clock = DailyClock(command.clock.time, command.clock.zone)
    except BadClock as error:
        raise CommandRefusedError("invalid", str(error)) from None
    return EditableSettings(
        command.title, command.instructions, clock.time, clock.zone, command.watches
    )


def check_title(title: str, stored_title: str | None) -> None:
    """Refuse a blank or overlong `title`. One that equals `stored_title` has a higher limit."""
    max_length = MAX_STORED_TITLE_LENGTH if title == stored_title else MAX_NEW_TITLE_LENGTH
    _check_text("title", title, max_length)


def check_sizes(instructions: str, watches: tuple[str, ...]) -> None:
    """Refuse blank or overlong `instructions`, and `watches` that are too many or repeated."""
    _check_text("instructions", instructions, MAX_INSTRUCTIONS_LENGTH)
    _check_distinct_names("watches", watches, MAX_WATCH_COUNT)


def check_id(kind: str, value: str) -> None:
    """Refuse `value` unless it is a valid ID. `kind` says in the message what it identifies."""
    if not _ID_PATTERN.fullmatch(value):
        template = "{} ID {!r:.120} is invalid: an ID has 3 to 100 characters from A-Za-z0-9_-"
        raise CommandRefusedError("invalid", template, kind, value)


def _check_text(field_name: str, text: str, max_length: int) -> None:
    _check_length(field_name, text, max_length)
    if text.isspace():
        raise CommandRefusedError("invalid", "{} contains only whitespace", field_name)


def _check_length(field_name: str, text: str, max_length: int) -> None:
    if not 1 <= len(text) <= max_length:
        template = "{} must have 1 to {} characters, not {}"
        raise CommandRefusedError("invalid", template, field_name, max_length, len(text))


def _check_distinct_names(field_name: str, names: Sequence[str], max_count: int) -> None:
    if len(names) > max_count:
        template = "{} must have at most {} entries, not {}"
        raise CommandRefusedError("invalid", template, field_name, max_count, len(names))
    for name in names:
        _check_length(f"a name in {field_name}", name, MAX_NAME_LENGTH)
        if names.count(name) > 1:
            raise CommandRefusedError("invalid", "{} lists {!r} twice", field_name, name)


def _check_choice(field_name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        template = "{} must be one of {}, not {!r:.100}"
        raise CommandRefusedError("invalid", template, field_name, ", ".join(choices), value)
