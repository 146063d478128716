"""The messages that every profile shares: JSON-RPC envelopes, `hello` and the `clock` methods.

The docstrings of wire types become the descriptions in the JSON Schema.
"""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

PROTOCOL_VERSION = 1

# The error codes of JSON-RPC 2.0.
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
PARSE_ERROR = -32700

Instant = Annotated[int, Meta(description="Unix time in milliseconds.")]


class Message(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """A wire type. Its fields are camelCase, and one that has its default may be omitted."""


class TaggedMessage(Message, frozen=True, tag_field="op", omit_defaults=False):
    """A wire type that is one of several alternatives, and names itself in the field `op`."""


class RpcErrorObject(Message, frozen=True):
    """The `error` member of a JSON-RPC response."""

    code: int
    message: str = ""


class RpcMessage(Message, frozen=True):
    """One line from the adapter: a response with `result` or `error`, or a request of its own."""

    jsonrpc: Literal["2.0"]
    id: int | str | None
    result: Raw = Raw()
    error: RpcErrorObject | None = None
    method: str | None = None
    params: Raw = Raw()


class HelloParams(Message, frozen=True):
    """The params of `hello`: the version of the `protocol` that the harness speaks."""

    protocol: int


class HelloResult(Message, frozen=True):
    """The result of `hello`: the adapter's `name`, and the `profiles` and `features` it has."""

    name: str
    profiles: tuple[str, ...]
    features: tuple[str, ...] | None = None
    protocol: int | None = None


class NextDueParams(Message, frozen=True, kw_only=True):
    """The params of `clock.next`: a schedule in `zone`, and the instant to search `after`.

    The schedule is a daily `time` or, with the feature `cron`, the expression `cron`.
    """

    time: str | None = None
    cron: str | None = None
    zone: str
    after: Instant


class NextDueResult(Message, frozen=True):
    """The result of `clock.next`: `at` is the first due instant strictly later than `after`."""

    at: Instant


class OffsetParams(Message, frozen=True):
    """The params of `clock.offset`: a `zone`, and the instant `at` which to read its offset."""

    zone: str
    at: Instant


class OffsetResult(Message, frozen=True):
    """The result of `clock.offset`: how far the zone's wall clock is ahead of UTC."""

    offset: Annotated[int, Meta(description="Milliseconds east of UTC.")]
