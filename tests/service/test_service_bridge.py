"""The service's own routes pass the bridge's checks, as the reference's do."""

import asyncio

import pytest
from msgspec import json
from msgspec.structs import replace

from onceward_service.gateway.client import ServiceClient
from onceward_service.gateway.issue_actions import send_issue_request
from onceward_service.gateway.messages import IssueRequest
from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.service import ServiceOptions, run_service
from onceward_spec.continuation.commands import Create
from onceward_spec.gateway.messages import Caller

REQUEST = IssueRequest("req", (Create("job", "Job", ""),))


async def reject_principal(principal):
    return False


@pytest.mark.parametrize(
    ("attribute", "value", "expected_detail"),
    [
        ("secret", b"another", "signature"),
        ("revalidate_principal", reject_principal, "no longer authorised"),
    ],
)
def test_untrusted_envelope_is_not_served(project, attribute, value, expected_detail):
    async def check():
        async with run_service(ServiceOptions(project.directory), print) as service:
            client = ServiceClient.from_environment(project.directory)
            setattr(service.recurring, attribute, value)
            for path, body in (("/issue-request", REQUEST), ("/issues", {}), ("/schedules", {})):
                assert expected_detail in (await client.post(path, json.encode(body))).detail
            assert await service.store.list_key_suffixes("issue/") == []

    asyncio.run(check())


def test_only_the_command_line_defines_a_command_or_directory(project, tmp_path):
    launch = LaunchConfig(str(tmp_path), ("/bin/true",))
    refused_requests = [
        ("/launch", launch),
        ("/issue-request", replace(REQUEST, launch=launch)),
        ("/issue-request", replace(REQUEST, directory=str(tmp_path))),
    ]

    async def check():
        async with run_service(ServiceOptions(project.directory), print) as service:
            code = service.access.create_login_code(None)
            token = service.access.redeem_login_code(code, is_device=False)
            browser = ServiceClient(project.directory, Caller(token))
            for path, body in refused_requests:
                assert (
                    "only the command line" in (await browser.post(path, json.encode(body))).detail
                )
            assert (await send_issue_request(browser, REQUEST)).outcome == "completed"
            anonymous = ServiceClient(project.directory, Caller())
            assert (await anonymous.post("/controls", b"[]")).status == 401

    asyncio.run(check())
