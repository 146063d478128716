"""The types of a scenario that every lockstep profile shares. Replay files store them as JSON."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from onceward_spec.zones import DAY_MS

SmallCount = Annotated[int, Meta(ge=0, le=10_000)]
DurationMs = Annotated[int, Meta(ge=0, le=400 * DAY_MS)]
ClockOffsetMs = Annotated[int, Meta(ge=-400 * DAY_MS, le=400 * DAY_MS)]
FaultKind = Literal[
    "crash-before",  # The process is killed before the call takes effect.
    "crash-after",  # The call takes effect, and the process is killed before it gets the result.
    "fail",  # The call has no effect, and returns an error.
    "lose-reply",  # The call takes effect, but returns an error.
    "unknown",  # A read returns "unknown".
    "time-out",  # The call returns an error, and may still take effect later.
    "delay",  # The call is suspended before its effect, until a later step releases it.
    "delay-reply",  # The call takes effect, and its result is withheld until a later step.
    "duplicate",  # The message is delivered, and a copy is delivered later.
]


class ScenarioPart(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    """The base of every immutable value in a scenario."""


class BaseAction(ScenarioPart, frozen=True, tag_field="do"):
    """What one step does. Each subclass states its `tag`, which is its name in replay files."""


class Fault(ScenarioPart, frozen=True):
    """Injects `kind` into a port call of one step.

    The fault matches calls whose name starts with `op`. It lets `skip` matching calls through, and
    affects the next one.
    """

    kind: FaultKind
    op: str = ""
    skip: SmallCount = 0
