"""The IDs, texts and secrets that a scenario sends, in each style that its setup can choose.

Every value is within the protocol's limits, so a conforming scheduler behaves the same in every
style. The styles expose code that truncates, normalizes, concatenates or interprets its input.
"""

from functools import lru_cache
from typing import Literal

from onceward_properties.continuation.actions import IdStyle, TextStyle

IdKind = Literal["issue", "agent", "comment", "wait", "key", "patch"]

SECRET = "sk-9f2c41d7e0"
PASSWORD = "pw+7(Zq).4$x"  # As a regular expression, it does not match itself.
_NESTED_SECRET = f"{SECRET}-staging-77aa01b3"
# No order but that of length puts each of the first two before the secret that it contains.
_UNUSUAL_SECRETS = (
    f"aws-eu-west-1a-{SECRET}",
    f"zone-7-primary-{PASSWORD}-rotated",
    "Zq7k",
    "BEGIN-9d1e77c0a4\n5be2f9d03c-END",
    'q"u\\o<t>&\xe9[d]|9 ^*?',
)
_FILLER_SECRETS = tuple(f"tok{number:03}-e4b7c" for number in range(32))
_ALL_SECRETS = (
    _UNUSUAL_SECRETS[0],
    SECRET,
    PASSWORD,
    _NESTED_SECRET,
    *_FILLER_SECRETS,
    *_UNUSUAL_SECRETS[1:],
)

_MAX_ID_LENGTH = 100
_MAX_KEY_LENGTH = _MAX_TITLE_LENGTH = 200
_MAX_TEXT_LENGTH = 16_384
_AGENT_IDS = ("ada", "bob")
_RESERVED_IDS = ("constructor", "__proto__", "0", "toString", "null", "length", "00")
# Neighbours become equal if they are trimmed, escaped, normalized, parsed or hashed to 32 bits.
UNUSUAL_KEYS = (
    *("constructor", "__proto__", "a/b", " a/b", "a%2Fb", "a_b", "a,b", "a", "cl\xe9 $&"),
    *("cle\u0301 $&", '"\n"', "\U0001f511", "\U0001f512", "0", "00", " ", "undefined", "null"),
    *("Aa", "BB"),
)
_SPECIAL_TEXT = (
    "Keep $& and $1 and $$, {title} and ${x}, %s and \\1 as they are\n"
    "a \"quoted\" <b>tag</b> &amp; an 'apostrophe', in C:\\new\\table\n"
    "na\xefve \u65e5\u672c\u8a9e \U0001f680 "
    f"then {_NESTED_SECRET} and {PASSWORD} twice {PASSWORD}\n"
    "two  spaces, a\ttab, cafe\u0301, \ufb01ne\xa0print, a\u200djoiner and \x1b[1m bold\r\n"
    "see <!-- a note --> and ```code``` at https://example.com/a?b=c, from ops@example.com\n"
    "# a heading\n> a quotation\n---\n\n// a remark after a blank line\n"
    f"x{SECRET}{SECRET}x is joined to {' and to '.join(_UNUSUAL_SECRETS)} as the last line"
)


def get_secrets(style: TextStyle) -> tuple[str, ...]:
    """Return the secrets that the scheduler is booted with for texts in `style`."""
    return (SECRET, PASSWORD) if style == "plain" else _ALL_SECRETS


def build_id(style: IdStyle, kind: IdKind, index: int) -> str:
    """Return the ID in `style` of item number `index` of `kind`, counted from 0."""
    plain_id = f"{'DOT' if kind == 'issue' else kind}-{index + 1}"
    if kind == "agent":
        plain_id = _AGENT_IDS[index] if index < len(_AGENT_IDS) else plain_id
    is_free_text = kind in ("key", "patch")
    # A scheduler may name its wait for a child after the child, so wait IDs differ from issue IDs.
    prefix = "w" if kind == "wait" else ""
    match style:
        case "prefixes" if index < 64:
            # The second is a prefix of the first, and the first of the third.
            return prefix + "1" * {0: 2, 1: 1}.get(index, index + 1)
        case "long":
            return plain_id.rjust(_MAX_KEY_LENGTH if is_free_text else _MAX_ID_LENGTH, "x")
        case "mixed-case":
            letters = enumerate("abcdefghijklmnop")
            return prefix + "".join(c.upper() if index >> bit & 1 else c for bit, c in letters)
        case "reserved":
            ids = UNUSUAL_KEYS if is_free_text else _RESERVED_IDS
            if index < len(ids):
                return prefix + ids[index]
    return plain_id


def build_title(style: TextStyle, number: int) -> str:
    """Return the title in `style` of the issue `number`."""
    title = f"Task {number}, about {SECRET}"
    match style:
        case "plain":
            return title
        case "special":
            return f'{title} and $& in "a  <b>title</b>", na\xefve {PASSWORD} \U0001f680 too'
        case "long":
            return f"{title} ".ljust(_MAX_TITLE_LENGTH - 4, "t") + " end"


@lru_cache(maxsize=256)
def build_text(style: TextStyle, first_line: str) -> str:
    """Return a description, comment, summary or answer in `style` that begins with `first_line`."""
    match style:
        case "plain":
            return first_line
        case "special":
            return f"{first_line}\n{_SPECIAL_TEXT}"
        case "long":
            lines = (f"line {number} has {_NESTED_SECRET} in it" for number in range(260))
            last_line = f"\nThe last line of: {first_line}"
            body = "\n".join((first_line, *lines, ""))
            return body.ljust(_MAX_TEXT_LENGTH - len(last_line), "z") + last_line
