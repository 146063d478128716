"""The gateway's refusals. A client takes a code as proof of no effect, so most have no code."""

from typing import Literal, NamedTuple

from onceward.contracts import ensure
from onceward_spec.gateway.messages import RefusalCode, Response
from onceward_spec.gateway.rule_ids import GatewayRule

RefusalCause = Literal[
    "no-route",
    "unauthenticated",
    "malformed",
    "no-connection",
    "not-owned",
    "deleting",
    "conflicting-permit",
    "table-full",
    "held",
    "duplicate",
    "no-retry",
    "revision-conflict",
    "control-conflict",
    "refused",
    "failed",
    "uncertain",
]
NOT_DISPATCHED: RefusalCode = "recurrence-not-dispatched"


class RefusalTemplate(NamedTuple):
    """The HTTP status, the code and the text of the response for one cause."""

    status: int
    code: RefusalCode | None
    description: str


REFUSALS: dict[RefusalCause, RefusalTemplate] = {
    "no-route": RefusalTemplate(404, None, "The route or the schedule does not exist"),
    "unauthenticated": RefusalTemplate(
        401, None, "The caller has no valid login and is not an authorised device"
    ),
    "malformed": RefusalTemplate(
        400, None, "The body is malformed, too large or meant for another route"
    ),
    "no-connection": RefusalTemplate(503, NOT_DISPATCHED, "The service is not connected"),
    "not-owned": RefusalTemplate(503, NOT_DISPATCHED, "The Location's owner could not be proved"),
    "deleting": RefusalTemplate(409, NOT_DISPATCHED, "The Location is being deleted"),
    "conflicting-permit": RefusalTemplate(
        409, NOT_DISPATCHED, "Another request holds the schedule's permit"
    ),
    "table-full": RefusalTemplate(409, NOT_DISPATCHED, "The permit table is full"),
    "held": RefusalTemplate(409, None, "An earlier attempt of this request holds a permit"),
    "duplicate": RefusalTemplate(409, None, "A message with this ID has already arrived"),
    "no-retry": RefusalTemplate(409, None, "No status read shows a partial Pause or Stop"),
    "revision-conflict": RefusalTemplate(
        409, "recurrence-revision-conflict", "The schedule has passed the expected revision"
    ),
    "control-conflict": RefusalTemplate(
        409, "recurrence-control-conflict", "The control was not applied, and never can be"
    ),
    "refused": RefusalTemplate(409, None, "The service refused the request"),
    "failed": RefusalTemplate(503, None, "A read or a form reply failed"),
    "uncertain": RefusalTemplate(502, None, "The request was sent, and its outcome is unknown"),
}


class RequestDeniedError(Exception):
    """The gateway refuses a request for `cause`. `detail` adds to the cause's description."""

    def __init__(self, cause: RefusalCause, detail: str | None = None) -> None:
        self.cause: RefusalCause = cause
        self.detail = detail


@ensure(
    lambda result, may_be_new: may_be_new or result.code != NOT_DISPATCHED,
    GatewayRule.REFUSAL_CODES,
)
def build_refusal_response(error: RequestDeniedError, may_be_new: bool = False) -> Response:
    """Return the response for `error`.

    `may_be_new` is whether the request is a control that may never have been sent before. Only
    then does the response have the not-dispatched code, which says nothing of earlier attempts.
    """
    status, code, description = REFUSALS[error.cause]
    if code == NOT_DISPATCHED and not may_be_new:
        code = None
    detail = f"{description}: {error.detail}" if error.detail else description
    return Response(status, code, detail)
