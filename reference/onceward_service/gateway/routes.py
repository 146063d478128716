"""Authentication and routing on the service's socket.

There are three kinds of caller. OpenCode's plugin has the tool token, and can only call mission
tools. A local agent has the identity of its run, and can only act on that run's passage or issue.
A person has a login or the owner's token, and their requests go on over the signed bridge.
"""

import asyncio
import hmac
from typing import Any, cast

from msgspec import Raw
from msgspec.structs import replace

from onceward.errors import CommandRefusedError
from onceward.gateway.decisions.principals import authenticate_caller
from onceward.gateway.decisions.refusals import RequestDeniedError, build_refusal_response
from onceward.gateway.procedures.routes import handle_request, parse_body
from onceward.gateway.procedures.service import handle_message
from onceward.ports import PortError
from onceward.recurring.procedures.storage import load_schedule
from onceward_service.continuation.requests import apply_issue_request
from onceward_service.continuation.views import read_issue_view
from onceward_service.gateway.access import hash_token
from onceward_service.gateway.messages import (
    ControlBatch,
    DataResponse,
    IdBody,
    InviteBody,
    IssueRequest,
    LoginBody,
    UserIssueCommand,
)
from onceward_service.gateway.questions import handle_decide_call
from onceward_service.gateway.relay import RELAYED_ROUTES, relay_request
from onceward_service.runtimes.run_records import CommandRun
from onceward_spec.continuation import commands
from onceward_spec.gateway.messages import (
    AnswerBody,
    Caller,
    CreateBody,
    DecideCall,
    EditBody,
    Request,
    Response,
)
from onceward_spec.gateway.state import Principal
from onceward_spec.recurring.commands import DelegateToolCall, InspectToolCall, ReportToolCall
lazy from onceward_service.service import Service

MissionToolCall = ReportToolCall | InspectToolCall | DelegateToolCall | DecideCall
# These routes manage logins, so a browser's login is not enough for them.
OWNER_ONLY_ROUTES = ("/invite", "/devices", "/revoke")
_AGENT_PERMISSIONS = {
    "schedule": "a schedule's agent may only use `mission report` and `mission inspect`",
    "issue": (
        "an issue's agent may only use `issue show`, use `report`, `product`, `ask` and `comment`"
        " on its own issue, and use `create --parent $ONCEWARD_ISSUE` with an existing agent and"
        " no --directory"
    ),
}


async def handle_socket_request(service: Service, request: Request) -> Response:
    """Return the response of `service` to `request`. Every expected error becomes a response."""
    try:
        response = await _route_by_caller(service, request)
        if response.status == 502 and service.store.commit_error:
            return replace(response, detail=service.store.commit_error)
        return response
    except RequestDeniedError as error:
        response = build_refusal_response(error)
        return replace(response, detail=error.detail or response.detail)
    except CommandRefusedError as error:
        return Response(404 if error.reason == "not-found" else 400, detail=error.detail)
    except (PortError, OSError) as error:
        return Response(503, detail=str(error))


async def _route_by_caller(service: Service, request: Request) -> Response:
    token, device_token = request.caller.cookie or "", request.caller.device
    if request.path == "/login":
        code = parse_body(request, LoginBody).code
        new_token = service.access.redeem_login_code(code, is_device=device_token is not None)
        return DataResponse(200, data=new_token)
    if hmac.compare_digest(token.encode(), service.tool_token.encode()):
        return await _call_tool(service, _parse_tool_call(request))
    if run_id := service.runs.verify_identity(token):
        return await _route_agent_request(service, run_id, request)
    caller = Caller(
        hash_token(token) if token else None, hash_token(device_token) if device_token else None
    )
    service.gateway.refresh_logins()
    principal = authenticate_caller(caller, service.gateway.memory.logins, service.gateway.now_ms)
    if principal is None:
        raise RequestDeniedError("unauthenticated")
    return await _route_user_request(service, principal, replace(request, caller=caller))


async def _route_user_request(service: Service, principal: Principal, request: Request) -> Response:
    gateway, opencode = service.gateway, service.recurring.opencode
    if request.path in OWNER_ONLY_ROUTES and not service.access.is_owner(principal.id):
        return Response(403, detail=f"only the command line may use {request.path}")
    if request.path in RELAYED_ROUTES:
        return DataResponse(200, data=await relay_request(service, principal, request))
    if request.path == "/interrupt":
        is_interrupted = await _interrupt_passage(service, parse_body(request, IdBody).id)
        return DataResponse(200, data=is_interrupted)
    if request.path == "/controls":
        bodies: list[Raw] = parse_body(request, cast("Any", ControlBatch))
        controls = [Request("/control", request.caller, bytes(body)) for body in bodies]
        responses = await asyncio.gather(
            *(handle_request(gateway, control) for control in controls)
        )
        return DataResponse(200, data=responses)
    if (data := _handle_login_route(service, principal, request)) is not None:
        gateway.refresh_logins()  # A revocation must reach the requests that are in flight.
        return DataResponse(200, data=data)
    if request.path == "/answer" and opencode:
        answer = parse_body(request, AnswerBody)
        opencode.register_form(answer.session, answer.form)
    response = await handle_request(gateway, request)
    if response.status == 200 and request.path == "/create":
        watches = parse_body(request, CreateBody).create.watches
        await service.sessions.record_watch_baselines(watches, overwrite=True)
    if response.status == 200 and request.path == "/edit":
        watches = parse_body(request, EditBody).edit.watches
        await service.sessions.record_watch_baselines(watches, overwrite=False)
        await service.sessions.retain_watched_files()
    return response


async def _interrupt_passage(service: Service, schedule_id: str) -> bool:
    """Interrupt the pending passage as Pause does. Return False if none has been started.

    A paused schedule offers no Pause, although a Run now may have started a passage.
    """
    pending = (await load_schedule(service.recurring, schedule_id)).pending
    if pending is None or pending.input is None:
        return False
    await service.sessions.interrupt(pending.passage.session)
    return True


def _handle_login_route(service: Service, principal: Principal, request: Request) -> object:
    """Return the response data of a route that needs no scheduler, or None for any other."""
    access = service.access
    match request.path:
        case "/project":
            return service.recurring.address[0]
        case "/invite":
            return access.create_login_code(parse_body(request, InviteBody).device)
        case "/devices":
            grants = [grant for grant in access.list_valid_grants() if grant.device]
            return [{"name": grant.device, "expiresAt": grant.expires_at} for grant in grants]
        case "/revoke":
            access.revoke_device(parse_body(request, IdBody).id)
            return True
        case "/logout":
            access.log_out(principal.id)
            return True
    return None


def _parse_tool_call(request: Request) -> MissionToolCall:
    call: MissionToolCall = parse_body(request, cast("Any", MissionToolCall))
    return call


async def _call_tool(service: Service, call: MissionToolCall) -> Response:
    if isinstance(call, DecideCall):
        return DataResponse(200, data=await handle_decide_call(service.recurring, call))
    return DataResponse(200, data=await handle_message(service.recurring, call))


async def _route_agent_request(service: Service, run_id: str, request: Request) -> Response:
    run = await service.runs.read_record(run_id)
    if run is None or run.end:
        return Response(403, detail=f"run {run_id} has ended, so its identity is no longer valid")
    match run.kind, request.path:
        case "schedule", "/tool":
            call = _parse_tool_call(request)
            if isinstance(call, ReportToolCall | InspectToolCall) and call.session == run_id:
                return await _call_tool(service, call)
        case "issue", "/issue":
            view = await read_issue_view(service.continuation, parse_body(request, IdBody).id)
            return DataResponse(200, data=view)
        case "issue", "/issue-request":
            if allowed := _restrict_to_agent(run, parse_body(request, IssueRequest)):
                result = await apply_issue_request(service.continuation, allowed)
                return DataResponse(200, data=result)
    return Response(403, detail=f"run {run_id} may not do this: {_AGENT_PERMISSIONS[run.kind]}")


def _restrict_to_agent(run: CommandRun, request: IssueRequest) -> IssueRequest | None:
    """Return `request` as an action of the agent of `run`, or None if an agent may not send it."""
    allowed_commands: list[UserIssueCommand] = []
    for command in request.commands:
        match command:
            case commands.AddComment() if command.issue == run.subject:
                allowed_commands.append(replace(command, run=run.id))
            case commands.AddProduct() | commands.OpenWait() if command.issue == run.subject:
                allowed_commands.append(command)
            # Without a parent, the new issue would have a run budget of its own.
            case commands.Create() if command.parent == run.subject:
                allowed_commands.append(command)
            case _:
                return None
    if request.launch or request.directory:
        return None
    return replace(request, commands=tuple(allowed_commands), default_directory=None)
