"""Finding a text in a prompt from which secrets have been removed."""

import re
from functools import cache, lru_cache
from string import punctuation, whitespace

SECRET_FRAGMENT_LENGTH = 12


@lru_cache(maxsize=64)
def contains_secret(prompt: str, secrets: tuple[str, ...]) -> bool:
    """Return whether `prompt` has one of `secrets`, or a long enough fragment of one."""
    return any(map(prompt.__contains__, _split_fragments(secrets)))


@cache
def _split_fragments(secrets: tuple[str, ...]) -> set[str]:
    return {
        secret[offset : offset + SECRET_FRAGMENT_LENGTH]
        for secret in secrets
        for offset in range(max(len(secret) - SECRET_FRAGMENT_LENGTH, 0) + 1)
    }


@lru_cache(maxsize=256)
def contains_text(prompt: str, text: str, secrets: tuple[str, ...]) -> bool:
    """Return whether `prompt` has every line of `text`, apart from the `secrets` in it."""
    return all(part in prompt for part in _split_public_parts(text, secrets))


@lru_cache(maxsize=1024)
def _split_public_parts(text: str, secrets: tuple[str, ...]) -> list[str]:
    """Split `text` at newlines and `secrets`.

    Each part is stripped, because redaction may also remove the punctuation next to a secret.
    """
    separators = ("\n", *sorted(secrets, key=len, reverse=True))
    parts = re.split("|".join(map(re.escape, separators)), text)
    return list(dict.fromkeys(part.strip(whitespace + punctuation) for part in parts))
