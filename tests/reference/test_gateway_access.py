"""The gateway and the service refuse invalid callers, bodies and envelopes."""

import asyncio
from itertools import count

import pytest
from gateway_driver import GatewayDriver
from msgspec import json

from onceward.gateway.decisions.permits import GatewayState
from onceward.gateway.procedures.routes import handle_request
from onceward_properties.gateway import events
from onceward_properties.gateway.actions import (
    ReleaseMessage,
    RevokeLogin,
    SendInvalidEnvelope,
    SendMalformed,
    SendUnauthenticated,
)
from onceward_properties.gateway.environment import ORIGINAL_OWNER
from onceward_spec.gateway.messages import Caller, ControlBody, Request
from onceward_spec.gateway.state import Connections, Device, Logins
from onceward_spec.recurring.commands import ControlCommand, Reply


def test_device_that_is_revoked_while_its_control_is_in_transit_changes_nothing():
    driver = GatewayDriver().perform("play", faults=[("delay", "bridge.control")], user=1)
    assert driver.perform(RevokeLogin(), ReleaseMessage(), user=1).applied_actions == []


@pytest.mark.parametrize(
    ("action", "expected_status"),
    [
        (SendUnauthenticated("nobody"), 401),
        (SendUnauthenticated("device-as-cookie"), 401),
        (SendUnauthenticated("cookie-over-remote"), 401),
        (SendMalformed("garbled"), 400),
        (SendMalformed("oversized"), 400),
        (SendMalformed("bad-id"), 400),
        (SendMalformed("run-now-as-control"), 400),
    ],
)
def test_invalid_request_is_refused_before_any_call(action, expected_status):
    driver = GatewayDriver().perform(action)
    assert driver.control_response == (expected_status, None)
    assert driver.get_events(events.GatewayCallIssued) == []


@pytest.mark.parametrize(
    ("flaw", "expected_detail"),
    [
        ("unsigned", "signature is wrong"),
        ("altered", "signature is wrong"),
        ("garbled", "malformed"),
        ("oversized", "the limit is 524288"),
        ("stale", "proof"),
        ("foreign", "Location 'elsewhere'"),
        ("foreign-project", "project 'another'"),
    ],
)
def test_invalid_envelope_is_refused_with_its_cause(flaw, expected_detail):
    driver = GatewayDriver().perform(SendInvalidEnvelope(flaw))
    [handled] = driver.get_events(events.EnvelopeHandled)
    assert (handled.reply.outcome, driver.applied_actions) == ("refused", [])
    assert expected_detail in handled.reply.detail


UNPARSABLE_BODIES = {
    "empty": b"",
    "not-utf-8": b"\xff\xfe",
    "deeply-nested": b"[" * 100_000,
    "deeply-nested-field": b'{"location":"main","x":' + b"[" * 100_000,
    "lone-surrogate": b'{"location":"\\ud800"}',
    "newline-in-id": json.encode(ControlBody("main", "alpha", "abc\n", 0, "play", "abc")),
    "negative-revision": json.encode(ControlBody("main", "alpha", "abc", -1, "play", "abc")),
}


@pytest.mark.parametrize("body", UNPARSABLE_BODIES.values(), ids=UNPARSABLE_BODIES)
@pytest.mark.parametrize("path", ["/control", "/status", "/create", "/answer"])
def test_unparsable_body_gets_400(path, body):
    driver = GatewayDriver()
    driver.environment.post_request(Request(path, driver.environment.callers[0], body), None)
    driver.environment.run_until_idle()
    assert driver.get_response(path) == (400, None)


def test_service_refuses_a_control_that_bypasses_the_bridge():
    driver = GatewayDriver()
    command = ControlCommand("alpha", "unsigned", 0, "play")
    reply = driver.environment.service.run_fault_free_command(command)
    assert (reply.outcome, driver.applied_actions) == ("refused", [])


class TickingPorts:
    """Gateway ports whose clock advances by 1 ms each time that it is read."""

    secret = b"secret"

    def __init__(self, logins):
        self.memory = GatewayState("gateway", logins=logins, connections=Connections(1))
        self._ticks = count(1)

    @property
    def now_ms(self):
        return next(self._ticks)

    async def read_owner(self, location):
        return ORIGINAL_OWNER

    async def send_envelope(self, envelope):
        return Reply("completed")


@pytest.mark.parametrize(
    ("expires_at", "expected_status"), [(1, 401), (2, 401), (3, 200), (4, 200), (5, 200)]
)
def test_login_that_expires_between_two_clock_reads_leaks_no_permit(expires_at, expected_status):
    ports = TickingPorts(Logins(devices=(Device("phone", expires_at),)))
    body = json.encode(ControlBody("main", "alpha", "request", 0, "play", "request"))
    response = asyncio.run(handle_request(ports, Request("/control", Caller(device="phone"), body)))
    assert (response.status, ports.memory.permits) == (expected_status, ())
