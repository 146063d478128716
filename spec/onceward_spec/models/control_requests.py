r"""The state of the `controls` model: one record for each of its two requests.

    Request == {"resume", "pause"}
    Sent == {"in-flight", "uncertain", "partial"}
    MayBeUnrecorded == {"in-flight", "uncertain"}
    Update(r, changes) == [request EXCEPT ![r] = changes @@ @]
    UpdateMade(q, changes) == [r \in Request |-> IF q[r].made THEN changes @@ q[r] ELSE q[r]]

`changes @@ record` is `record` with the fields of `changes` replaced.
"""

from typing import Any, Literal

from onceward_spec.models.tla import Record, replace

PermitPhase = Literal["none", "preparing", "in-flight", "uncertain", "partial"]
RecordPhase = Literal["none", "partial", "complete", "evicted"]

REQUESTS = ("resume", "pause")
SENT = ("in-flight", "uncertain", "partial")  # The phases of a permit after dispatch.
MAY_BE_UNRECORDED = ("in-flight", "uncertain")  # The gateway has seen no record of the request.


class RequestRecord(Record, frozen=True):
    """Everything that the client, the gateway and the service hold about one request."""

    made: bool = False
    stale: bool = False  # The revision has moved past the one that the request expects.
    may_repeat: bool = False  # The client has had no definite reply, and may send it again.
    permit: PermitPhase = "none"
    in_transit: bool = False  # An envelope is on its way to the service, or being handled.
    expired: bool = False  # Its latest proof has expired.
    retired: bool = False  # The service refuses its ID from now on.
    record: RecordPhase = "none"
    applied_count: int = 0
    rejected: bool = False  # The gateway remembers that it was rejected.
    denied: bool = False  # The client was told that it has no effect.


type ControlsState = frozendict[str, RequestRecord]


def update(state: ControlsState, name: str, **changes: Any) -> ControlsState:
    """Return `state` with `changes` made to the request called `name`."""
    return state | {name: replace(state[name], **changes)}


def update_made(state: ControlsState, **changes: Any) -> ControlsState:
    """Return `state` with `changes` made to every request that has been made."""
    return state | {name: replace(each, **changes) for name, each in state.items() if each.made}
