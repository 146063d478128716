"""Keeping the arguments of an adapter's command out of reports, which CI systems upload.

No pattern recognises every secret, so this is an allowlist: an argument is kept only if it names a
file, a directory or a program on PATH.
"""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from shutil import which

REDACTED = "REDACTED"
MIN_REDACTED_LENGTH = 4  # Shorter text occurs by chance in any message.
_COMMAND_OPTIONS = ("--pause-command", "--resume-command", "--server-command")
_URL_PASSWORD = re.compile(r"(?<=://)([^\s:/@]*:)[^\s/]+@")


def redact_arguments(arguments: Sequence[str]) -> tuple[str, ...]:
    """Return a report's `arguments`, without the shell commands and the words of CMD but paths."""
    if "--" not in arguments:
        return tuple(arguments)
    end = arguments.index("--") + 1
    options = (
        REDACTED if previous in _COMMAND_OPTIONS else word
        for previous, word in zip(("", *arguments), arguments[:end], strict=False)
    )
    return (*options, *(word if _is_path(word) else REDACTED for word in arguments[end:]))


def _list_command_words(arguments: Sequence[str]) -> list[str]:
    """Return the words of every command in `arguments`, which is a command or a report's."""
    if "--" not in arguments or not arguments[0].startswith("--"):
        return list(arguments)
    end = arguments.index("--")
    words = list(arguments[end + 1 :])
    for option, value in pairwise(arguments[:end]):
        if option in _COMMAND_OPTIONS:
            words += [value, *value.split()]
            with suppress(ValueError):  # An unmatched quote.
                words += shlex.split(value)
    return words


def redact_text(text: str, command: Sequence[str]) -> str:
    """Remove from `text` the arguments of `command` that are not paths, and passwords in URLs.

    An adapter often echoes its arguments in a usage message, or in its name.
    """
    command = _list_command_words(command)
    hidden_words = [word for word in command if not _is_path(word)]
    values = [word.partition("=")[2] for word in hidden_words]
    passwords = [
        match[0][len(match[1]) : -1] for match in _URL_PASSWORD.finditer(" ".join(command))
    ]
    for secret in sorted({*hidden_words, *values, *passwords}, key=len, reverse=True):
        if len(secret) >= MIN_REDACTED_LENGTH:
            text = text.replace(secret, REDACTED)
    return _URL_PASSWORD.sub(rf"\1{REDACTED}@", text)


def _is_path(word: str) -> bool:
    return os.path.exists(word) or which(word) is not None
