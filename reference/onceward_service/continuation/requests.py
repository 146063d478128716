"""Applying an `IssueRequest`, so that it is safe to send again.

The contract's commands have no request IDs, and some are not idempotent: a second move to `todo`
would reopen an issue that was finished in between. A procedure records its command in its first
transaction. The host extends that transaction with a receipt, and aborts it if the receipt exists.
The same transaction stores the issue's directory and the definition of its agent.
"""

from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from typing import Any, cast

from msgspec.structs import replace

from onceward.continuation.decisions.document import Issue
from onceward.continuation.decisions.validation import validate_command
from onceward.continuation.procedures.commands import handle_command
from onceward.continuation.procedures.storage import get_issue_key
from onceward.errors import CommandRefusedError
from onceward.ports import Writes
from onceward_service.continuation.host import ContinuationHost
from onceward_service.continuation.receipts import (
    HORIZON_KEY,
    SPENT_KEY_PREFIX,
    Receipt,
    ReceiptHorizon,
    get_receipt_key,
)
from onceward_service.continuation.records import IssueDirectory, get_agent_key, get_directory_key
from onceward_service.gateway.messages import IssueRequest, IssueRequestResult
from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.stores.batching import BatchingStore
from onceward_spec.continuation.commands import Assign, Create


class _AlreadyAppliedError(Exception):
    pass


class _StaleRequestError(Exception):
    pass


async def apply_issue_request(host: ContinuationHost, request: IssueRequest) -> IssueRequestResult:
    """Apply the commands of `request` that have no receipt, in order, until one fails."""
    for command in request.commands:
        validate_command(command)
    result = IssueRequestResult("repeated")
    for index, command in enumerate(request.commands):
        ports = copy(host)
        ports.store = cast("BatchingStore", _ReceiptingStore(host, request, index))
        try:
            reply = await handle_command(ports, command)
        except _AlreadyAppliedError:
            continue
        except _StaleRequestError:
            return IssueRequestResult("stale", f"{command.issue} keeps changing: try again")
        result = IssueRequestResult(reply.outcome, reply.detail)
        if reply.outcome != "completed":
            break
    return result


class _ReceiptingStore:
    """The store of `host`, as seen by the procedure for the command at `index` in `request`."""

    def __init__(self, host: ContinuationHost, request: IssueRequest, index: int) -> None:
        self._store, self._request, self._index = host.store, request, index
        self._command = command = request.commands[index]
        self._agent = command.assignee if isinstance(command, Create | Assign) else None
        self._parent_id = command.parent if isinstance(command, Create) else None
        self._receipt_key = get_receipt_key(command.issue, request.request, index)
        # A client's clock must not push the horizon into the future.
        self._issued_at = min(request.issued_at or host.now_ms, host.now_ms)
        self._is_first_transaction = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def transact_many[T](
        self, reads: Mapping[str, type], change: Callable[..., tuple[Writes, T]]
    ) -> Awaitable[T]:
        if not self._is_first_transaction:
            return self._store.transact_many(reads, change)
        self._is_first_transaction = False
        extended_reads = {**reads, **self._list_extra_reads()}

        def change_with_receipt(*values: Any) -> tuple[Writes, T]:
            stored = dict(zip(extended_reads, values, strict=True))
            self._check_preconditions(stored)
            writes, result = change(*values[: len(reads)])
            spent_keys = tuple(key for key in writes if key.startswith(SPENT_KEY_PREFIX))
            receipt = Receipt(self._command.issue, self._issued_at, spent_keys)
            return writes | self._build_assignment(stored) | {self._receipt_key: receipt}, result

        return self._store.transact_many(extended_reads, change_with_receipt)

    def _list_extra_reads(self) -> dict[str, type]:
        reads: dict[str, type] = {
            self._receipt_key: Receipt,
            HORIZON_KEY: ReceiptHorizon,
            get_issue_key(self._command.issue): Issue,
            get_directory_key(self._command.issue): IssueDirectory,
        }
        if self._agent:
            reads[get_agent_key(self._agent)] = LaunchConfig
        if self._parent_id:
            reads[get_directory_key(self._parent_id)] = IssueDirectory
        return reads

    def _check_preconditions(self, stored: dict[str, Any]) -> None:
        request, horizon = self._request, stored[HORIZON_KEY]
        issue = stored[get_issue_key(self._command.issue)]
        if stored[self._receipt_key]:
            raise _AlreadyAppliedError
        if horizon and request.issued_at is not None and request.issued_at <= horizon.issued_at:
            raise CommandRefusedError(
                "conflict",
                f"request {request.request} is too old to tell whether it was applied:"
                f" check {self._command.issue}, and repeat the command if it was not",
            )
        if issue is None:
            return
        if isinstance(self._command, Create):
            raise CommandRefusedError("conflict", f"issue {issue.id} exists already")
        # The first command changes the revision, so only that one is compared with it.
        if self._index == 0 and request.expected_revision not in (None, issue.revision):
            raise _StaleRequestError
        if request.unless_done and issue.status == "done":
            raise _StaleRequestError

    def _build_assignment(self, stored: dict[str, Any]) -> Writes:
        """Return the writes for the issue's directory and its agent's definition."""
        if not isinstance(self._command, Create | Assign):
            return {}
        launch, agent = self._request.launch, self._agent
        if agent and not launch and not stored[get_agent_key(agent)]:
            raise CommandRefusedError(
                "not-found", f"there is no agent {agent!r}: give its command too"
            )
        if (directory := self._choose_directory(stored)) is None:
            return {}
        writes: Writes = {get_directory_key(self._command.issue): IssueDirectory(directory)}
        if agent and launch:
            launch = replace(launch, directory=directory)
            writes |= {get_agent_key(agent): launch, get_agent_key(agent, directory): launch}
        return writes

    def _choose_directory(self, stored: dict[str, Any]) -> str | None:
        """Return the first that exists of the candidates below, or None to choose later."""
        request, agent = self._request, self._agent
        own = stored[get_directory_key(self._command.issue)]
        parent = stored[get_directory_key(self._parent_id)] if self._parent_id else None
        candidates = (
            request.directory,
            own and own.path,
            request.launch and request.launch.directory,
            parent and parent.path,
            agent and request.default_directory,
            agent and (request.launch or stored[get_agent_key(agent)]).directory,
        )
        return next((candidate for candidate in candidates if isinstance(candidate, str)), None)
