"""What the service stores about issues, beside the reference's documents.

An agent is a name for a `LaunchConfig`. It has one definition for each directory in which it was
defined, and its latest definition serves every other directory. So defining `coder` in a second
repository changes neither the directory nor the command of the issues in the first.
"""

from hashlib import sha256
from typing import Literal

from msgspec.structs import replace

from onceward.ports import Store
from onceward_service.runtimes.launch import LaunchConfig
from onceward_spec.protocol.wire import Message


class IssueDirectory(Message, frozen=True, omit_defaults=False):
    """The working directory of every run of an issue."""

    path: str
    format: Literal[1] = 1


class IssueCompletion(Message, frozen=True, omit_defaults=False):
    """The summary of the latest completion claim of an issue."""

    summary: str
    format: Literal[1] = 1


def get_directory_key(issue_id: str) -> str:
    """Return the store key of the `IssueDirectory` of `issue_id`."""
    return f"issue-directory/{issue_id}"


def get_completion_key(issue_id: str) -> str:
    """Return the store key of the `IssueCompletion` of `issue_id`."""
    return f"issue-result/{issue_id}"


def get_agent_key(agent: str, directory: str | None = None) -> str:
    """Return the store key of the definition of `agent` in `directory`, or of its latest one."""
    if directory is None:
        return f"agent/{agent}"
    return f"agent/{agent}/{sha256(directory.encode()).hexdigest()}"


async def read_issue_launch(store: Store, issue_id: str, agent: str) -> LaunchConfig | None:
    """Return how `agent` is started for `issue_id`, or None if there is no such agent."""
    latest = await store.get(get_agent_key(agent), LaunchConfig)
    directory = await store.get(get_directory_key(issue_id), IssueDirectory)
    if latest is None or directory is None:
        return latest
    local = await store.get(get_agent_key(agent, directory.path), LaunchConfig)
    return local or replace(latest, directory=directory.path)
