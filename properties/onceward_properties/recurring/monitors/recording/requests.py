"""What the harness knows about the controls, edits and status reads that it has sent.

A request whose reply was lost may or may not have been applied. The revisions of the surrounding
snapshots often decide which: a request can apply only at its expected revision, and applying it
increases the revision.
"""

from collections.abc import Mapping
from enum import Enum, auto

from msgspec import Struct

from onceward_spec.recurring.commands import (
    PROOF_LIFETIME_MS,
    ControlCommand,
    CreateCommand,
    EditCommand,
    Reply,
    RequestStatus,
    StatusQuery,
)

STARTING_ACTIONS = ("play", "resume")
STOPPING_ACTIONS = ("pause", "stop")
RETIREMENT_AGE_MS = PROOF_LIFETIME_MS + 5_000
GuardedCommand = ControlCommand | EditCommand


class RequestState(Enum):
    """What the replies so far show about one request."""

    UNAPPLIED = auto()
    UNKNOWN = auto()
    PARTIAL = auto()
    COMPLETED = auto()


class ControlAttempt(Struct, frozen=True, gc=False):
    """One transmission of a control or an edit."""

    command_id: int
    command: GuardedCommand
    process: int
    issued_at: int | None
    prior_state: RequestState
    """The result of the earlier attempts of the same request."""
    reuses_id: bool
    """The request ID was first used for a different command."""
    may_be_refused: bool
    """Its proof has expired or is from the future, or its request may have been retired."""
    precedes_restart: bool = False
    reply: Reply | None = None
    may_apply: bool = False
    """It can have changed the document in this segment. This is set when the segment ends."""

    @property
    def request(self) -> str:
        """The request ID."""
        return self.command.request

    @property
    def action(self) -> str:
        """The control's action, or `edit`."""
        return get_action(self.command)

    @property
    def outcome(self) -> str | None:
        """The outcome in the reply, or None if there is no reply."""
        return self.reply.outcome if self.reply else None

    @property
    def is_new(self) -> bool:
        """Whether it is certain that no earlier attempt of the request was applied."""
        return self.prior_state is RequestState.UNAPPLIED

    @property
    def is_accepted(self) -> bool:
        """Whether the reply says that this command is recorded."""
        return self.outcome in ("completed", "partial") and not self.reuses_id

    @property
    def may_have_effects(self) -> bool:
        """Whether it can have applied, or have continued the effects of an earlier attempt."""
        is_unfinished = self.prior_state in (RequestState.UNKNOWN, RequestState.PARTIAL)
        return self.may_apply or (is_unfinished and self.outcome != "refused")


class StatusRead(Struct, frozen=True, gc=False):
    """One status query for a request that was signed."""

    command_id: int
    query: StatusQuery
    process: int
    max_proof_age_ms: int | None = None
    """The greatest age of the query's proof while the read was open, or None with no proof."""
    status: RequestStatus | None = None


class RequestLog(Struct, frozen=True, gc=False):
    """The accumulated knowledge about every request of one schedule. Keys are request IDs."""

    creation: CreateCommand | None = None
    settings_by_title: Mapping[str, CreateCommand | EditCommand] = frozendict()
    """Every edit has a unique title, so a snapshot's title identifies the settings in effect."""
    unresolved_actions: Mapping[str, str] = frozendict()
    """The action of each request that may be recorded and is not known to be resolved."""
    possibly_applied: Mapping[str, GuardedCommand] = frozendict()
    certainly_applied: frozenset[str] = frozenset()
    completed_immediately: frozenset[str] = frozenset()
    """Requests whose record was complete before any later request was sent."""
    reused_id_count: int = 0
    """How many commands with a reused request ID may have been recorded."""
    last_record_revision: int = 0
    """No control record can have been added since the document had this revision."""
    retirable_by_process: Mapping[int, frozenset[str]] = frozendict()
    """The requests, of any schedule, that each process has been allowed to retire."""
    other_retirable_counts: Mapping[int, int] = frozendict()
    """How many of those belong to other schedules, which can use the same request IDs."""
    retiring_reads: tuple[tuple[int, str], ...] = ()
    """The process and request of each of this schedule's reads that can have retired a request."""

    @property
    def unlisted_record_count(self) -> int:
        """How many records may exist that no status read covers: the creation and reused IDs."""
        return 1 + self.reused_id_count

    @property
    def max_record_count(self) -> int:
        """An upper bound on the number of control records that were ever written."""
        return len(self.possibly_applied) + self.unlisted_record_count

    def may_be_evicted(self, request: str, expected_revision: int, record_limit: int) -> bool:
        """Return whether the record of `request` can have been evicted under `record_limit`.

        The oldest completed record is evicted first, so the space must have been filled by later
        records and by older ones that were still unresolved.
        """
        competitor_count = sum(
            other.expected_revision >= expected_revision
            or other_id not in self.completed_immediately
            for other_id, other in self.possibly_applied.items()
            if other_id != request
        )
        return competitor_count + self.unlisted_record_count >= record_limit

    def get_later_actions(self, expected_revision: int) -> set[str]:
        """Return the actions of the requests that may have applied after `expected_revision`."""
        return {
            get_action(command)
            for command in self.possibly_applied.values()
            if command.expected_revision > expected_revision
        }

    def may_have_forgotten(self, process: int, request: str, retired_limit: int) -> bool:
        """Return whether `process` can have retired `retired_limit` others after `request`."""
        own_requests = [each for reader, each in self.retiring_reads if reader == process]
        later_requests = set(
            own_requests[own_requests.index(request) :] if request in own_requests else ()
        )
        # The order of another schedule's reads is unknown, so all of them may be later.
        other_count = self.other_retirable_counts.get(process, 0)
        return len(later_requests - {request}) + other_count >= retired_limit

    def get_retirable(self, process: int) -> frozenset[str]:
        """Return the requests that `process` has been allowed to retire."""
        return self.retirable_by_process.get(process, frozenset())


def get_action(command: GuardedCommand) -> str:
    """Return the action of `command`, which is `edit` for an edit."""
    return command.action if isinstance(command, ControlCommand) else "edit"
