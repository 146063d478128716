"""The checks on /create and /edit, the two routes that write without a permit."""

import asyncio
from dataclasses import replace

import pytest
from msgspec import json

from onceward.gateway.decisions.envelope import verify_envelope
from onceward.gateway.decisions.permits import GatewayState
from onceward.gateway.procedures.routes import handle_request
from onceward_properties.gateway.environment import ORIGINAL_OWNER
from onceward_spec.gateway.messages import Caller, CreateBody, EditBody, Request
from onceward_spec.gateway.state import Connections, Device, Logins, Principal
from onceward_spec.recurring.commands import ClockSetting, CreateCommand, EditCommand, Reply

CLOCK = ClockSetting("07:00", "UTC")
EDIT = EditCommand("alpha", "request", 0, "New", "Work.", CLOCK, ())
CREATE = CreateCommand("alpha", "request", "New", "Work.", CLOCK, (), (), "native", "custom")
LOGINS = Logins(frozenset({"user"}), (Device("phone", 2000), Device("expired", 500)))
USER = Caller(cookie="user")
COMPLETED = Reply("completed")
pytestmark = pytest.mark.parametrize("path", ["/edit", "/create"])


class FakeGatewayPorts:
    """Records each payload that the gateway sends, and answers it with `reply`."""

    secret = b"secret"
    now_ms = 1000

    def __init__(self, reply=COMPLETED, **state):
        self.memory = GatewayState("gateway", logins=LOGINS, connections=Connections(1), **state)
        self.reply = reply
        self.payloads = []

    async def read_owner(self, location):
        return ORIGINAL_OWNER if location == "main" else None

    async def send_envelope(self, envelope):
        assert self.memory.permits == ()
        self.payloads.append(verify_envelope(envelope, self.secret))
        return self.reply

    def post_write(self, path, caller=USER, location="main"):
        body = EditBody(location, EDIT) if path == "/edit" else CreateBody(location, CREATE)
        return asyncio.run(handle_request(self, Request(path, caller, json.encode(body)))).status


@pytest.mark.parametrize(
    ("caller", "principal"),
    [(USER, Principal("cookie", "user")), (Caller(device="phone"), Principal("device", "phone"))],
)
def test_write_is_signed_for_its_caller_and_takes_no_permit(path, caller, principal):
    ports = FakeGatewayPorts()
    assert ports.post_write(path, caller) == 200
    [payload] = ports.payloads
    assert payload.principal == principal
    assert (payload.project, payload.location) == (ORIGINAL_OWNER.project, "main")
    assert payload.command == (EDIT if path == "/edit" else CREATE)


@pytest.mark.parametrize(
    "caller",
    [Caller(), Caller(cookie="unknown"), Caller(cookie="phone"), Caller("user", device="expired")],
)
def test_write_requires_a_login(path, caller):
    ports = FakeGatewayPorts()
    assert (ports.post_write(path, caller), ports.payloads) == (401, [])


def test_login_is_checked_again_after_the_owner_is_read(path):
    class LoggingOutPorts(FakeGatewayPorts):
        async def read_owner(self, location):
            self.memory = replace(self.memory, logins=Logins())
            return await super().read_owner(location)

    ports = LoggingOutPorts()
    assert (ports.post_write(path), ports.payloads) == (401, [])


def test_write_requires_an_owned_location(path):
    ports = FakeGatewayPorts()
    assert (ports.post_write(path, location="foreign"), ports.payloads) == (503, [])


def test_pending_deletion_blocks_a_write(path):
    ports = FakeGatewayPorts(pending_deletions=frozenset({("main", "deletion")}))
    assert (ports.post_write(path), ports.payloads) == (409, [])


@pytest.mark.parametrize(
    ("reply", "expected_status"),
    [
        (Reply("refused", "invalid"), 400),
        (Reply("refused", "revision-conflict"), 409),
        (Reply("unknown"), 502),
    ],
)
def test_only_a_completed_write_is_acknowledged(path, reply, expected_status):
    assert FakeGatewayPorts(reply).post_write(path) == expected_status
