"""The Unix socket in the project's directory. A connection carries one request and its response."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress

from msgspec import DecodeError, json

from onceward.ports import PortError
from onceward_service.errors import ServiceNotRunningError
from onceward_service.gateway.messages import DataResponse
from onceward_service.project import ProjectDirectory
from onceward_service.tasks import BackgroundTasks
from onceward_spec.gateway.messages import MAX_BODY_BYTES, Request, Response

RESPONSE_TIMEOUT_S = 60.0


@asynccontextmanager
async def listen_on_socket(
    project: ProjectDirectory, handler: Callable[[Request], Awaitable[Response]]
) -> AsyncIterator[None]:
    """Answer each request on the socket of `project` with `handler`, until the block ends."""

    async def serve_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError):
            try:
                request = json.decode(await reader.readline(), type=Request)
            except ValueError, DecodeError, RecursionError:
                detail = f"a request must be one line of JSON, of at most {MAX_BODY_BYTES} bytes"
                response = Response(400, detail=detail)
            else:
                response = await handler(request)
            writer.write(json.encode(response))
            await writer.drain()

    def accept_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.spawn(serve_connection(reader, writer))

    connections = BackgroundTasks()
    with _open_socket_address(project) as address:
        server = await asyncio.start_unix_server(
            accept_connection, address, limit=2 * MAX_BODY_BYTES, backlog=1024
        )
        try:
            yield
        finally:
            server.close()
            await connections.close()


async def send_request(project: ProjectDirectory, request: Request) -> DataResponse:
    """Send `request` to the service of `project`, and return its response.

    Raise `ServiceNotRunningError` if nothing was sent, and `PortError` if the response was lost,
    in which case the request may have taken effect.
    """
    if len(request.body) > MAX_BODY_BYTES:
        detail = f"the request has {len(request.body):,} bytes; the limit is {MAX_BODY_BYTES:,}"
        return DataResponse(400, detail=detail)
    try:
        with _open_socket_address(project) as address:
            reader, writer = await asyncio.open_unix_connection(address)
    except FileNotFoundError, ConnectionError:
        raise ServiceNotRunningError(project.path) from None
    try:
        with closing(writer):
            writer.write(json.encode(request) + b"\n")
            response = await asyncio.wait_for(reader.read(), RESPONSE_TIMEOUT_S)
            return json.decode(response, type=DataResponse)
    except OSError, DecodeError:
        raise PortError("the service's reply was lost") from None


@contextmanager
def _open_socket_address(project: ProjectDirectory) -> Iterator[str]:
    """Yield a short alias of the socket's path, because an address has at most 107 bytes."""
    descriptor = os.open(project.path, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/socket"
    finally:
        os.close(descriptor)
