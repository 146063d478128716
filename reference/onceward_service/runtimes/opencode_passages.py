"""A file for each schedule that names the OpenCode sessions of its latest passage.

It lets a command end that passage when neither the service nor its store answers.
"""

from contextlib import suppress
from typing import Literal

from msgspec import DecodeError, json

from onceward_service.project import ProjectDirectory, write_private_file
from onceward_spec.protocol.wire import Message

_DIRECTORY_NAME = "opencode"


class OpenCodePassage(Message, frozen=True, omit_defaults=False):
    """`sessions` are the coordinator and then its actors, on the server at `url`."""

    url: str
    sessions: tuple[str, ...]
    format: Literal[1] = 1


def read_passage(project: ProjectDirectory, schedule_id: str) -> OpenCodePassage | None:
    """Return the latest passage of `schedule_id` in `project`, or None if none is recorded."""
    with suppress(OSError, DecodeError):
        data = (project.path / _DIRECTORY_NAME / schedule_id).read_bytes()
        return json.decode(data, type=OpenCodePassage)
    return None


def record_session(project: ProjectDirectory, schedule_id: str, url: str, session: str) -> None:
    """Add `session` to its passage. A new coordinator replaces the passage of `schedule_id`."""
    passage = read_passage(project, schedule_id)
    # An actor's session ID is its coordinator's, a dot and a suffix.
    is_member = passage and f"{session}.".startswith(f"{passage.sessions[0]}.")
    sessions = (*passage.sessions, session) if passage and is_member else (session,)
    updated = OpenCodePassage(url, tuple(dict.fromkeys(sessions)))
    write_private_file(project.path / _DIRECTORY_NAME / schedule_id, json.encode(updated))
