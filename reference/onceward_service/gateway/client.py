"""The socket client that the command line and the page's server use."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from msgspec import convert, json

from onceward.gateway.decisions.refusals import REFUSALS
from onceward.ports import PortError
from onceward_service.errors import ServiceError, ServiceUnavailableError, UnknownOutcomeError
from onceward_service.gateway.messages import DataResponse
from onceward_service.gateway.socket import send_request
from onceward_service.project import ProjectDirectory
from onceward_service.runtimes.launch import IDENTITY_VARIABLE
from onceward_spec.gateway.messages import Caller, Request, Response

RESOLUTION_TIMEOUT_S = 10.0  # How long to keep trying to learn the outcome of a request.
POLL_INTERVAL_S = 0.1
MAX_CONFLICT_ATTEMPTS = 5  # How often a request is rebuilt after its revision has passed.


@dataclass(frozen=True)
class ServiceClient:
    """Sends requests as `caller` to the service of `project`."""

    project: ProjectDirectory
    caller: Caller
    is_person: bool = False  # Whether `caller` is known to be the owner or a valid login.

    @classmethod
    def from_environment(cls, project: ProjectDirectory) -> ServiceClient:
        """Return a client for the agent if this process is in a run, and else for the owner."""
        if identity := os.environ.get(IDENTITY_VARIABLE):
            return cls(project, Caller(identity))
        with suppress(FileNotFoundError):
            return cls(project, Caller((project.path / "token").read_text()), is_person=True)
        return cls(project, Caller())

    def post(self, path: str, body: bytes) -> Awaitable[DataResponse]:
        """Send `body` to the route `path`. See `send_request` for the errors."""
        return send_request(self.project, Request(path, self.caller, body))

    async def call[T](self, path: str, body: object, result_type: type[T]) -> T:
        """Return the result of the route `path` for `body`, or raise `ServiceError`."""
        response = await self.post(path, json.encode(body))
        if response.status != 200:
            raise build_response_error(response)
        return convert(response.data, result_type)

    async def write_once(
        self, path: str, body: object, is_applied: Callable[[], Awaitable[bool]]
    ) -> None:
        """Send `body` to `path` once. If the reply is lost, poll `is_applied` for the outcome."""
        try:
            response = await self.post(path, json.encode(body))
        except PortError as error:
            response = DataResponse(502, detail=error.code)
        if response.status == 200:
            return
        if response.status != 502:
            raise build_response_error(response)
        async for _ in poll_until_timeout():
            with suppress(PortError, ServiceError):
                if await is_applied():
                    return
        raise UnknownOutcomeError(
            f"{response.detail}. The change is not visible yet. Repeating the command is safe."
        )


def generate_request_id() -> str:
    """Return a new random request ID."""
    return secrets.token_hex(12)


def build_response_error(response: Response) -> ServiceError:
    """Return the error for a failed `response`, without the gateway's generic description."""
    detail = response.detail
    for refusal in REFUSALS.values():
        detail = detail and detail.removeprefix(f"{refusal.description}: ")
    return ServiceUnavailableError(detail) if response.status >= 500 else ServiceError(detail)


async def poll_until_timeout(timeout_s: float | None = None) -> AsyncIterator[None]:
    """Yield at once, and then at intervals for `timeout_s`, by default `RESOLUTION_TIMEOUT_S`."""
    deadline = time.monotonic() + (RESOLUTION_TIMEOUT_S if timeout_s is None else timeout_s)
    yield
    while time.monotonic() < deadline:
        await asyncio.sleep(POLL_INTERVAL_S)
        yield
