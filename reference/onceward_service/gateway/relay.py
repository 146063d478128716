"""The routes that this host adds to the reference's. They cross the signed bridge, as those do."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from onceward.gateway.decisions.envelope import sign_envelope, verify_envelope
from onceward.gateway.decisions.refusals import RequestDeniedError
from onceward.gateway.procedures.bridge import build_payload, check_authorised, prove_ownership
from onceward.gateway.procedures.routes import parse_body
from onceward.gateway.procedures.service import check_sender
from onceward_service.continuation.requests import apply_issue_request
from onceward_service.continuation.views import export_runs, list_issues, read_issue_view
from onceward_service.gateway.messages import EmptyBody, IdBody, IssueRequest, LogsBody
from onceward_service.gateway.questions import list_open_questions
from onceward_service.recurring.parked import discard_parked_messages
from onceward_service.recurring.views import list_schedules, read_schedule_view
from onceward_service.runtimes.launch import LaunchConfig, get_launch_key
from onceward_spec.gateway.messages import Caller, Envelope, RelayedRequest, Request
from onceward_spec.gateway.state import Principal
lazy from onceward_service.service import Service


class RelayedRoute(NamedTuple):
    """The type of a route's body, and the function that returns its response data."""

    body_type: type
    handler: Callable[[Service, Any], Awaitable[object]]


async def relay_request(service: Service, principal: Principal, request: Request) -> object:
    """Sign `request` for `principal`, send it over the bridge, and return the route's result."""
    gateway = service.gateway
    location = await prove_ownership(gateway, service.recurring.address[1])
    check_authorised(gateway, principal)
    command = RelayedRequest(request.path, request.body)
    payload = build_payload(principal, location, gateway.now_ms, command)
    return await _receive_envelope(service, sign_envelope(payload, gateway.secret))


async def _receive_envelope(service: Service, envelope: Envelope) -> object:
    """Check `envelope` as the reference's end of the bridge does, and run its route."""
    payload = verify_envelope(envelope, service.recurring.secret)
    await check_sender(service.recurring, payload)
    command = payload.command
    if not isinstance(command, RelayedRequest) or command.path not in RELAYED_ROUTES:
        raise RequestDeniedError("no-route")
    body_type, handler = RELAYED_ROUTES[command.path]
    body: object = parse_body(Request(command.path, Caller(), command.body), body_type)
    if _defines_execution(body) and not service.access.is_owner(payload.principal.id):
        detail = "only the command line may define a command or its directory"
        raise RequestDeniedError("refused", detail)
    return await handler(service, body)


def _defines_execution(body: object) -> bool:
    if isinstance(body, IssueRequest):
        return bool(body.launch or body.directory or body.default_directory)
    return isinstance(body, LaunchConfig)


async def _read_logs(service: Service, body: LogsBody) -> str:
    run = await service.runs.read_record(body.run)
    if run is None or run.subject != body.id:
        detail = f"{body.id} has started no command as {body.run[:200]!r}"
        raise RequestDeniedError("no-route", detail)
    if run.output_deleted:
        detail = f"the output of {run.id} was deleted to stay within `serve --output-limit`"
        raise RequestDeniedError("no-route", detail)
    return service.runs.get_directory(run.id).read_output()


async def _store_launch(service: Service, launch: LaunchConfig) -> str:
    if not launch.command and service.recurring.opencode is None:
        raise RequestDeniedError("malformed", "the service was started without --opencode")
    await service.store.put(get_launch_key(launch.name), launch)
    return launch.name


RELAYED_ROUTES = {
    "/health": RelayedRoute(EmptyBody, lambda service, _: service.read_health()),
    "/overview": RelayedRoute(EmptyBody, lambda service, _: service.read_overview()),
    "/launch": RelayedRoute(LaunchConfig, _store_launch),
    "/logs": RelayedRoute(LogsBody, _read_logs),
    "/questions": RelayedRoute(
        EmptyBody, lambda service, _: list_open_questions(service.recurring)
    ),
    "/schedules": RelayedRoute(EmptyBody, lambda service, _: list_schedules(service.recurring)),
    "/schedule": RelayedRoute(
        IdBody, lambda service, body: read_schedule_view(service.recurring, service.runs, body.id)
    ),
    "/discard-parked": RelayedRoute(
        IdBody, lambda service, body: discard_parked_messages(service.recurring, body.id)
    ),
    "/issues": RelayedRoute(EmptyBody, lambda service, _: list_issues(service.continuation)),
    "/issue": RelayedRoute(
        IdBody, lambda service, body: read_issue_view(service.continuation, body.id)
    ),
    "/issue-runs": RelayedRoute(
        IdBody, lambda service, body: export_runs(service.continuation, body.id)
    ),
    "/issue-request": RelayedRoute(
        IssueRequest, lambda service, body: apply_issue_request(service.continuation, body)
    ),
}
