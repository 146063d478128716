"""What the recurring procedures assume of a runtime, as one check for every runtime."""

import asyncio

import pytest
from service_fixtures import wait_until_async

from onceward.ports import PortError
from onceward.recurring.procedures.commands import handle_command
from onceward.recurring.procedures.settlement import WORK_QUEUES
from onceward_service.runtimes.launch import get_launch_key
from onceward_service.service import run_service
from onceward_spec.recurring.calls import CreateSession, PassageClaim, SessionStatus
from onceward_spec.recurring.commands import ClockSetting, CreateCommand, RoleProfile

CLAIM = PassageClaim("job", "daily", "2030-01-01")


async def check_runtime(runtime, profile, get_turn_count, finish_turns):
    """`get_turn_count()` counts the turns that have begun. Each lasts until `finish_turns()`."""
    session, interrupted_session = "ses_job.1", "ses_job.2"

    async def create_session(session_id, claim):
        await runtime.create(
            CreateSession(session_id, claim, "coordinator", profile, "native", "custom")
        )

    async def read_status(session_id=session):
        return (await runtime.read_statuses((session_id,)))[0]

    async def read_list(kind):
        return list((await runtime.read_lists(kind, (session,)))[0])

    async def wait_for_turns(count):
        await wait_until_async(lambda: asyncio.sleep(0, get_turn_count() == count))

    def wait_for_idle(session_id):
        return wait_until_async(lambda: read_status(session_id), lambda status: not status.active)

    # A session that does not exist is idle, and takes no prompt.
    assert await read_status() == SessionStatus()
    assert await read_list("inbox") + await read_list("messages") == []
    await runtime.interrupt(session)
    with pytest.raises(PortError):
        await runtime.prompt(session, "msg_job.1", "work")

    # The first creation wins.
    await create_session(session, CLAIM)
    await create_session(session, PassageClaim("job", "daily", "2030-01-02"))
    assert await read_status() == SessionStatus(claim=CLAIM)

    # An interrupt ends the turn.
    await create_session(interrupted_session, CLAIM)
    await runtime.prompt(interrupted_session, "msg_job.2", "work")
    await wait_for_turns(1)
    await runtime.interrupt(interrupted_session)
    assert (await wait_for_idle(interrupted_session)).endings == ("interrupted",)

    # The first admission of a message wins, during its turn and after it.
    await asyncio.gather(*(runtime.prompt(session, "msg_job.1", "work") for _ in range(3)))
    assert set(await read_list("inbox") + await read_list("messages")) == {"msg_job.1"}
    await wait_for_turns(2)
    assert (await read_status()).active
    finish_turns()
    assert await wait_for_idle(session) == SessionStatus(endings=("succeeded",), claim=CLAIM)
    await runtime.prompt(session, "msg_job.1", "other text")
    assert not (await read_status()).active
    assert get_turn_count() == 2
    for kind in (*WORK_QUEUES, "children"):
        assert await read_list(kind) == []


async def check_service_runtime(options, launch, get_turn_count, finish_turns):
    """Run `check_runtime` on the runtime of a service with `options`, starting `launch`."""
    async with run_service(options, print) as service:
        await service.store.put(get_launch_key(launch.name), launch)
        clock, profiles = ClockSetting("07:00", "UTC"), (RoleProfile("coordinator", launch.name),)
        command = CreateCommand("job", "req", "T", "x", clock, (), profiles, "native", "custom")
        await handle_command(service.recurring, command)
        await check_runtime(service.recurring.runtime, launch.name, get_turn_count, finish_turns)
