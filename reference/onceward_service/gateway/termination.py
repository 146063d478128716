"""Ending an agent's processes when the request to do so cannot be recorded.

A Pause, a Stop or a cancellation is normally committed first, and the service then terminates the
run. That fails if the disk is full, the store is unreachable, or the service is down or hung. The
client then signals the run's supervisor itself, which needs no write and no service, and deletes
the disk reserve so that the request can be recorded after all. For a passage on OpenCode, it calls
that server instead.
"""

import asyncio
import re
from collections.abc import Callable, Coroutine
from typing import Any

from onceward.ports import PortError
from onceward_service.errors import ServiceUnavailableError, UnknownOutcomeError
from onceward_service.gateway.client import ServiceClient
from onceward_service.project import ProjectDirectory
from onceward_service.runtimes.opencode_passages import read_passage
from onceward_service.runtimes.run_directory import RunDirectory, list_run_directories
lazy from onceward_service.runtimes.opencode import OpenCodeClient

RECORDING_TIMEOUT_S = 5.0

RunFilter = Callable[[RunDirectory], bool]


def match_schedule_runs(schedule_id: str) -> RunFilter:
    """Return a filter for the runs of the passages of `schedule_id`."""
    prefix = f"ses_{schedule_id}."
    # A bare number after the prefix is a run of an issue whose ID starts with `ses_`.
    return lambda run: run.run_id.startswith(prefix) and not run.run_id[len(prefix) :].isdigit()


def match_issue_runs(issue_id: str, include_descendants: bool) -> RunFilter:
    """Return a filter for the runs of `issue_id`, and optionally those of its sub-issues."""

    def matches(run: RunDirectory) -> bool:
        is_own_run = re.fullmatch(rf"{re.escape(issue_id)}\.\d+", run.run_id) is not None
        return is_own_run or (include_descendants and issue_id in run.read_ancestors())

    return matches


def terminate_runs(project: ProjectDirectory, run_filter: RunFilter) -> set[str]:
    """Signal the live supervisors in `project` that match `run_filter`. Return their run IDs."""
    runs = filter(run_filter, list_run_directories(project))
    return {run.run_id for run in runs if run.request_stop()}


async def terminate_opencode_passage(project: ProjectDirectory, schedule_id: str) -> set[str]:
    """End the latest passage of `schedule_id` on OpenCode. Return its session if it was running."""
    if (passage := read_passage(project, schedule_id)) is None:
        return set()
    opencode = OpenCodeClient(passage.url, project)
    try:
        was_running = await opencode.terminate_sessions(passage.sessions)
    finally:
        await opencode.close()
    return {passage.sessions[0]} if was_running else set()


async def record_or_terminate[T](
    client: ServiceClient,
    run_filter: RunFilter,
    request: Coroutine[Any, Any, T],
    schedule_id: str | None = None,
) -> T:
    """Return the result of `request`, which asks the service to end the runs of `run_filter`.

    If `request` is slow, or fails for a reason other than a refusal, terminate those runs directly,
    and any passage of `schedule_id` on OpenCode.
    """
    if not client.is_person:
        return await request
    terminated_runs: set[str] = set()
    opencode_error: PortError | None = None

    async def terminate() -> None:
        nonlocal opencode_error
        # In this order, an agent that is filling the disk has less time to take the freed space.
        terminated_runs.update(terminate_runs(client.project, run_filter))
        client.project.release_disk_reserve()
        try:
            if schedule_id:
                opencode_error = None
                terminated_runs.update(
                    await terminate_opencode_passage(client.project, schedule_id)
                )
        except PortError as error:
            opencode_error = error

    if client.project.is_disk_full():
        await terminate()
    response = asyncio.ensure_future(request)
    await asyncio.wait([response], timeout=RECORDING_TIMEOUT_S)
    if not response.done():
        await terminate()
    try:
        return await response
    except (ServiceUnavailableError, UnknownOutcomeError, PortError, OSError) as error:
        await terminate()
        if opencode_error:
            raise UnknownOutcomeError(
                f"{error}. A passage may still be running on OpenCode: {opencode_error}"
            ) from None
        if not terminated_runs:
            raise
        raise UnknownOutcomeError(
            f"terminated the processes of {', '.join(sorted(terminated_runs))}, but the request"
            f" may not be recorded, so new runs can start until you repeat it: {error}"
        ) from None
