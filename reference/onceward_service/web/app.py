"""The HTTP routes. Each request is forwarded to the service's socket with the caller's token.

A login is a bearer token in the page's storage. A cookie would not do: a browser sends one
unasked, and to every port of the host, so another site or local server could use it.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from litestar import Litestar, Request, Response, get, post
from litestar.exceptions import NotAuthorizedException, PermissionDeniedException
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from msgspec import field, json

from onceward.ports import PortError
from onceward_service.errors import ServiceError, ServiceUnavailableError, UnknownOutcomeError
from onceward_service.gateway.access import hash_token, revoke_login
from onceward_service.gateway.client import ServiceClient, generate_request_id
from onceward_service.gateway.issue_actions import cancel_issue, send_issue_request
from onceward_service.gateway.messages import (
    DataResponse,
    EmptyBody,
    IdBody,
    IssueRequest,
    LoginBody,
    ResourceId,
    UserIssueCommand,
)
from onceward_service.gateway.schedule_actions import apply_control, resume_all
from onceward_service.project import ProjectDirectory
from onceward_spec.continuation.commands import AddComment, Resolve
from onceward_spec.gateway import messages as gateway_messages
from onceward_spec.gateway.messages import MAX_BODY_BYTES, Caller, Id
from onceward_spec.protocol.wire import Message
from onceward_spec.recurring.commands import ControlAction

HttpRequest = Request[Any, Any, Any]
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
PAGE_PATHS = ["/", "/page.css", "/page.js", "/api.js", "/cards.js", "/dom.js"]
MEDIA_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
# The socket's routes that are available under /api: path -> body type and summary.
FORWARDED_ROUTES: dict[str, tuple[type, str]] = {
    "/login": (LoginBody, "Exchange the code of a login link for a token"),
    "/control": (gateway_messages.ControlBody, "Play, Pause, Resume, Stop or Check"),
    "/run-now": (gateway_messages.ControlBody, "Start a manual passage"),
    "/status": (gateway_messages.StatusBody, "Read the status of exactly this request"),
    "/snapshot": (gateway_messages.SnapshotBody, "Read a schedule's snapshot"),
    "/create": (gateway_messages.CreateBody, "Create a paused schedule with an existing profile"),
    "/edit": (gateway_messages.EditBody, "Change a schedule's editable settings"),
    "/answer": (gateway_messages.AnswerBody, "Answer a question"),
    "/project": (EmptyBody, "Read the project's name, which is the `location` of other requests"),
    "/health": (EmptyBody, "List what needs attention"),
    "/overview": (EmptyBody, "List the problems, schedules and issues together"),
    "/schedules": (EmptyBody, "List the snapshots"),
    "/schedule": (IdBody, "Read a schedule with its passages"),
    "/questions": (EmptyBody, "List the questions that await an answer"),
    "/issues": (EmptyBody, "List the issues"),
}


class PressBody(Message, frozen=True):
    """Applies `action` to `schedule` at its current revision."""

    schedule: Id
    action: ControlAction


class IssueBody(Message, frozen=True, kw_only=True):
    """An action on `issue`. Sending it again with the same `request` ID applies it once."""

    issue: ResourceId
    request: Id = field(default_factory=generate_request_id)


class ApprovalBody(IssueBody, frozen=True):
    """Resolves the approval `wait`. The agent's next prompt includes `answer`."""

    wait: ResourceId
    answer: str = ""


class CommentBody(IssueBody, frozen=True):
    """Adds a person's comment."""

    text: str


@dataclass(frozen=True)
class ListenPorts:
    """Browsers on this machine connect to `port`, and paired devices to `device_port`."""

    port: int
    device_port: int
    device_hosts: Collection[str] = ()  # Further `Host` values that the device port accepts.

    def check_origin(self, request: HttpRequest) -> None:
        """Refuse `request` if its `Host` or `Origin` header names another site."""
        is_device = self._is_device_request(request)
        port = self.device_port if is_device else self.port
        allowed_hosts = [f"127.0.0.1:{port}", f"localhost:{port}"]
        allowed_hosts += self.device_hosts if is_device else ()
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if host not in allowed_hosts:
            raise PermissionDeniedException(f"Host {host[:100]!r} is not allowed on this port")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}"):
            raise PermissionDeniedException(f"Origin {origin[:100]!r} is another site")

    def get_caller(self, request: HttpRequest) -> Caller:
        """Return the token of `request`, as a device's or a browser's according to its port."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return Caller(device=token) if self._is_device_request(request) else Caller(cookie=token)

    def _is_device_request(self, request: HttpRequest) -> bool:
        server_address = request.scope["server"]
        return server_address is not None and server_address[1] == self.device_port


def create_app(project: ProjectDirectory, ports: ListenPorts) -> Litestar:
    """Return the application that serves the page and the routes of `project` on `ports`."""

    async def check_origin(request: HttpRequest) -> None:
        ports.check_origin(request)

    app = Litestar(
        [
            _serve_page_file,
            _press_control,
            _resume_all,
            _approve,
            _decline,
            _add_comment,
            _cancel_issue,
            _log_out,
            *(_create_forwarder(path, *route) for path, route in FORWARDED_ROUTES.items()),
        ],
        before_request=check_origin,
        response_headers=SECURITY_HEADERS,
        request_max_body_size=MAX_BODY_BYTES,
        exception_handlers=dict.fromkeys(
            (ServiceError, PortError, OSError, RecursionError), _build_error_response
        ),
        logging_config=None,
        openapi_config=OpenAPIConfig(
            "onceward",
            version("onceward"),
            path="/api",
            render_plugins=[JsonRenderPlugin()],
            components=Components(
                security_schemes={"login": SecurityScheme("http", scheme="bearer")}
            ),
            security=[{"login": []}],
        ),
    )
    app.state.update(project=project, ports=ports)
    return app


def _create_client(request: HttpRequest) -> ServiceClient:
    return ServiceClient(request.app.state.project, request.app.state.ports.get_caller(request))


async def _authenticate(request: HttpRequest) -> ServiceClient:
    """Return a client for a caller whom the service accepts as a person."""
    client = _create_client(request)
    if (await client.post("/project", b"{}")).status != 200:
        raise NotAuthorizedException("log in first")
    return replace(client, is_person=True)


def _create_forwarder(path: str, body_type: type, summary: str) -> HTTPRouteHandler:
    async def forward_request(request: HttpRequest, data: Any) -> Response[DataResponse]:
        response = await _create_client(request).post(path, json.encode(data))
        return Response(response, status_code=response.status)

    forward_request.__annotations__["data"] = body_type
    return _define_route(path, summary)(forward_request)


def _define_route(path: str, summary: str) -> HTTPRouteHandler:
    return post(f"/api{path}", summary=summary, operation_id=path[1:], status_code=200)


@get(PAGE_PATHS, include_in_schema=False)
async def _serve_page_file(request: HttpRequest) -> Response[bytes]:
    file_name = request.url.path.removeprefix("/") or "index.html"
    content = (files("onceward_service.web") / file_name).read_bytes()
    return Response(content, media_type=MEDIA_TYPES[file_name.rpartition(".")[2]])


@_define_route("/press", "Send a control, and wait for its outcome")
async def _press_control(request: HttpRequest, data: PressBody) -> DataResponse:
    snapshot, notice = await apply_control(await _authenticate(request), data.schedule, data.action)
    return DataResponse(200, detail=notice, snapshot=snapshot)


@_define_route("/resume-all", "Resume every Interrupted schedule")
async def _resume_all(request: HttpRequest) -> DataResponse:
    results = await resume_all(await _authenticate(request))
    return DataResponse(200, data=[result.snapshot for result in results])


@_define_route("/approve", "Grant an issue's approval")
async def _approve(request: HttpRequest, data: ApprovalBody) -> DataResponse:
    return await _send_command(request, data, Resolve(data.issue, data.wait, data.answer or None))


@_define_route("/decline", "Decline an issue's approval")
async def _decline(request: HttpRequest, data: ApprovalBody) -> DataResponse:
    command = Resolve(data.issue, data.wait, data.answer or None, declined=True)
    return await _send_command(request, data, command)


@_define_route("/comment", "Comment on an issue, which wakes its agent")
async def _add_comment(request: HttpRequest, data: CommentBody) -> DataResponse:
    return await _send_command(request, data, AddComment(data.issue, data.request, data.text))


@_define_route("/cancel", "Cancel an issue and its sub-issues")
async def _cancel_issue(request: HttpRequest, data: IssueBody) -> DataResponse:
    await cancel_issue(await _authenticate(request), data.issue)
    return DataResponse(200)


@_define_route("/logout", "End this login, even if the service is down")
async def _log_out(request: HttpRequest) -> DataResponse:
    client = _create_client(request)
    revoke_login(client.project, hash_token(client.caller.cookie or client.caller.device or ""))
    with suppress(ServiceError, PortError, TimeoutError):
        # This makes a running service reload the logins, also for the requests in flight.
        await asyncio.wait_for(client.post("/project", b"{}"), 1)
    return DataResponse(200, data=True)


async def _send_command(
    request: HttpRequest, body: IssueBody, command: UserIssueCommand
) -> DataResponse:
    client = await _authenticate(request)
    result = await send_issue_request(client, IssueRequest(body.request, (command,)))
    if result.outcome == "refused":
        raise ServiceError(result.detail)
    return DataResponse(200)


def _build_error_response(_: HttpRequest, error: Exception) -> Response[DataResponse]:
    match error:
        case RecursionError():
            response = DataResponse(400, detail="the body is nested too deeply")
        case UnknownOutcomeError() | PortError():
            response = DataResponse(502, detail=str(error))
        case ServiceUnavailableError() | OSError():
            response = DataResponse(503, detail=str(error))
        case _:
            response = DataResponse(409, detail=str(error))
    return Response(response, status_code=response.status)
