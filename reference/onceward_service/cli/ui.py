"""`onceward ui`."""

from contextlib import suppress
lazy import asyncio
lazy import socket

import click
lazy import uvicorn

from onceward_cli.command import InputError, json_option
from onceward_service.cli.command import ServiceGroup, create_client
from onceward_service.cli.inputs import check_id_argument
from onceward_service.cli.output import format_local_time, format_table, print_result
from onceward_service.gateway.messages import IdBody, InviteBody
lazy from onceward_service.project import write_private_file
lazy from onceward_service.web.app import ListenPorts, create_app

LINK_NOTICE = "The link works once, within ten minutes."
ADDRESSES_FILE = "addresses"  # The browser's URL and the device's URL, one a line.


class _DefaultStartGroup(ServiceGroup):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        has_command = args and (args[0] in ctx.help_option_names or not args[0].startswith("-"))
        return super().parse_args(ctx, args if has_command else ["start", *args])


@click.group("ui", cls=_DefaultStartGroup)
def ui_group() -> None:
    """Serve the page and the HTTP routes on loopback. With no command, this is `ui start`."""


@ui_group.command("start")
@click.option("--port", type=click.IntRange(0, 65_535), default=7467, show_default=True)
@click.option("--device-port", type=click.IntRange(0, 65_535), help="Default: the next port.")
@click.option(
    "--device-host", "device_hosts", multiple=True, help="The host name of your HTTPS tunnel."
)
@json_option
async def start_server(
    port: int, device_port: int | None, device_hosts: tuple[str, ...], as_json: bool
) -> None:
    """Serve the page until interrupted, and print a login link."""
    client = create_client()
    code = await client.call("/invite", InviteBody(), str)
    if device_port is None:
        device_port = port + 1 if port else 0
    listeners = [_listen_on_loopback(port), _listen_on_loopback(device_port)]
    ports = ListenPorts(listeners[0].getsockname()[1], listeners[1].getsockname()[1], device_hosts)
    url = f"http://127.0.0.1:{ports.port}/"
    device_url = f"http://127.0.0.1:{ports.device_port}/"
    if device_hosts:
        device_url = f"https://{device_hosts[0]}/"
    with suppress(OSError):  # Only later links need it, and a full disk must not block the page.
        write_private_file(client.project.path / ADDRESSES_FILE, f"{url}\n{device_url}".encode())
    app = create_app(client.project, ports)
    link = f"{url}#{code}"
    print_result(as_json, {"url": link, "deviceUrl": device_url}, [f"Open {link}", LINK_NOTICE])
    config = uvicorn.Config(app, log_level="warning", proxy_headers=False, lifespan="off")
    with suppress(asyncio.CancelledError):
        await uvicorn.Server(config).serve(listeners)


@ui_group.command("login")
@json_option
async def print_browser_link(as_json: bool) -> None:
    """Print another login link for a browser on this machine."""
    await _print_login_link(None, as_json)


@ui_group.command("pair")
@click.argument("name")
@json_option
async def print_device_link(name: str, as_json: bool) -> None:
    """Print a link that pairs a device, which reaches the device port through your tunnel."""
    check_id_argument("the device's name", name)
    await _print_login_link(name, as_json)


@ui_group.command("devices")
@json_option
async def list_devices(as_json: bool) -> None:
    """List the paired devices."""
    devices = await create_client().call("/devices", {}, list)
    rows = [
        (device["name"], f"until {format_local_time(device['expiresAt'])}") for device in devices
    ]
    print_result(as_json, {"devices": devices}, format_table(rows) or ["No device is paired."])


@ui_group.command("revoke")
@click.argument("name")
@json_option
async def revoke_device(name: str, as_json: bool) -> None:
    """End a device's access at once."""
    check_id_argument("the device's name", name)
    await create_client().call("/revoke", IdBody(name), bool)
    print_result(as_json, {"revoked": name}, [f"Revoked {name}."])


def _listen_on_loopback(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError, OverflowError:
        raise InputError(f"port {port} is in use or not allowed: choose another") from None


async def _print_login_link(device: str | None, as_json: bool) -> None:
    client = create_client()
    if not (addresses_path := client.project.path / ADDRESSES_FILE).exists():
        raise InputError("start `onceward ui` first")
    browser_url, device_url = addresses_path.read_text().split("\n")
    code = await client.call("/invite", InviteBody(device), str)
    link = f"{browser_url if device is None else device_url}#{code}"
    print_result(as_json, {"url": link}, [f"Open {link}", LINK_NOTICE])
