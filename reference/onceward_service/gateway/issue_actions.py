"""Sending changes to issues, so that each applies once whatever is lost or repeated."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from msgspec import convert, json

from onceward.ports import PortError
from onceward_service.clock import get_wall_time_ms
from onceward_service.errors import ServiceError, ServiceNotRunningError, UnknownOutcomeError
from onceward_service.gateway.client import (
    MAX_CONFLICT_ATTEMPTS,
    ServiceClient,
    generate_request_id,
    poll_until_timeout,
)
from onceward_service.gateway.messages import (
    DataResponse,
    IdBody,
    IssueList,
    IssueRequest,
    IssueRequestResult,
    IssueView,
    UserIssueCommand,
)
from onceward_service.gateway.outbox import open_outbox_entry
from onceward_service.gateway.termination import match_issue_runs, record_or_terminate
from onceward_spec.continuation.commands import Cancel, Move
from onceward_spec.continuation.records import CLOSED_STATUSES


class AppliedChange(NamedTuple):
    """The issue that was changed, and whether an earlier identical command had changed it."""

    issue_id: str
    is_repeat: bool


def build_issue_request(*commands: UserIssueCommand, **fields: Any) -> IssueRequest:
    """Return a request for `commands` with a new ID, and any other `fields` of `IssueRequest`."""
    return IssueRequest(generate_request_id(), commands, issued_at=get_wall_time_ms(), **fields)


def read_issue(client: ServiceClient, issue_id: str) -> Awaitable[IssueView]:
    """Return the view of `issue_id`."""
    return client.call("/issue", IdBody(issue_id), IssueView)


async def send_issue_request(client: ServiceClient, request: IssueRequest) -> IssueRequestResult:
    """Send `request` until its outcome is known. The service's receipts make a resend safe."""
    result = None
    async for _ in poll_until_timeout():
        try:
            response = await client.post("/issue-request", json.encode(request))
        except (PortError, ServiceNotRunningError) as error:
            if isinstance(error, ServiceNotRunningError) and result is None:
                raise
            response = DataResponse(502, detail=str(error))
        if response.status == 200:
            result = convert(response.data, IssueRequestResult)
        elif response.status < 500 and result is None:
            raise ServiceError(response.detail)
        else:  # The refusal of a resend says nothing about the first attempt.
            result = IssueRequestResult("unknown", response.detail)
        if result.outcome != "unknown":
            return result
    raise UnknownOutcomeError(
        f"the outcome is unknown ({result and result.detail}). Repeating the command is safe."
    )


async def change_issue(
    client: ServiceClient,
    arguments: object,
    build_request: Callable[[], Awaitable[IssueRequest]],
    requires_outbox: bool = True,
) -> AppliedChange:
    """Apply the request from `build_request`, which is called again if the request is stale.

    If an earlier command with the same `arguments` had an unknown outcome, its request is resent
    instead. Without `requires_outbox`, a request is sent even if it cannot be saved in the outbox.
    """
    with open_outbox_entry(client, arguments, IssueRequest) as entry:
        for _ in range(MAX_CONFLICT_ATTEMPTS):
            request = entry.earlier_request or await build_request()
            try:
                entry.save(request)
            except OSError:
                if requires_outbox:
                    raise
            result = await send_issue_request(client, request)
            if result.outcome in ("completed", "repeated"):
                is_repeat = entry.earlier_request is not None and result.outcome == "repeated"
                return AppliedChange(request.commands[0].issue, is_repeat)
            entry.clear()
            if result.outcome == "refused":
                break
        raise ServiceError(result.detail)


async def cancel_issue(client: ServiceClient, issue_id: str) -> AppliedChange:
    """Cancel `issue_id` and its open sub-issues, and end their runs. A done issue stays done."""
    run_filter = match_issue_runs(issue_id, include_descendants=True)
    return await record_or_terminate(client, run_filter, _cancel_tree(client, issue_id))


async def cancel_run(client: ServiceClient, issue_id: str) -> AppliedChange:
    """End the current run of `issue_id`, and start no other until a person acts on the issue."""

    async def build_request() -> IssueRequest:
        if (run_id := (await read_issue(client, issue_id)).issue.execution_run_id) is None:
            raise ServiceError(f"{issue_id} has no run")
        return build_issue_request(Cancel(issue_id, run_id))

    request = change_issue(client, ("cancel-run", issue_id), build_request, requires_outbox=False)
    run_filter = match_issue_runs(issue_id, include_descendants=False)
    return await record_or_terminate(client, run_filter, request)


async def _cancel_tree(client: ServiceClient, issue_id: str) -> AppliedChange:
    if (await read_issue(client, issue_id)).issue.status == "done":
        views = (await client.call("/issues", {}, IssueList)).issues
        open_descendants = [
            view.issue.id
            for view in views
            if issue_id in view.ancestors and view.issue.status not in CLOSED_STATUSES
        ]
        for descendant_id in open_descendants:
            move = Move(descendant_id, "cancelled")
            await send_issue_request(client, build_issue_request(move, unless_done=True))
        if open_descendants:
            return AppliedChange(issue_id, is_repeat=False)

    async def build_request() -> IssueRequest:
        if (await read_issue(client, issue_id)).issue.status == "done":
            raise ServiceError(f"{issue_id} is done: to change that, use `onceward issue move`")
        # No revision is expected, so that a busy agent cannot keep the request stale.
        return build_issue_request(Move(issue_id, "cancelled"), unless_done=True)

    change = await change_issue(client, ("cancel", issue_id), build_request, requires_outbox=False)
    if run_id := (await read_issue(client, issue_id)).issue.execution_run_id:
        # A refusal means that the run has ended meanwhile.
        await send_issue_request(client, build_issue_request(Cancel(issue_id, run_id)))
    return change
