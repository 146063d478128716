"""The store's keys, and the one guarded way to change a schedule document."""

from collections.abc import Callable

from onceward.errors import CommandRefusedError
from onceward.recurring.decisions.document import Passage, Schedule, increment_revision
from onceward.recurring.ports import RecurringPorts


def get_schedule_key(schedule_id: str) -> str:
    """Return the key of the document of `schedule_id`."""
    return f"schedule/{schedule_id}"


def get_error_key(schedule_id: str) -> str:
    """Return the key of the `lastError` of `schedule_id`.

    It is stored outside the document, so that a failing Job does not change the revision.
    """
    return f"last-error/{schedule_id}"


def get_journal_key(passage: Passage) -> str:
    """Return the key of the journal of `passage`."""
    return f"journal/{passage.id}"


def get_one_time_journal_key(coordinator_id: str) -> str:
    """Return the key of the journal of the one-time mission that `coordinator_id` coordinates."""
    return f"one-time/{coordinator_id}"


async def load_schedule(ports: RecurringPorts, schedule_id: str) -> Schedule:
    """Return the document of `schedule_id`, or refuse the command if there is none."""
    stored = await ports.store.get(get_schedule_key(schedule_id), Schedule)
    return require_schedule(stored, schedule_id)


async def update_schedule(
    ports: RecurringPorts, schedule_id: str, decide: Callable[[Schedule], Schedule]
) -> Schedule:
    """Replace the document of `schedule_id` with `decide(document)`, and return the result.

    `decide` runs inside the transaction, on the stored document and never on an earlier copy, so
    it cannot overwrite a concurrent change. If it changes the document, the revision rises.
    """

    def decide_and_revise(stored: Schedule | None) -> Schedule:
        schedule = require_schedule(stored, schedule_id)
        changed = decide(schedule)
        return schedule if changed is schedule else increment_revision(schedule, changed)

    return await ports.store.transact(get_schedule_key(schedule_id), Schedule, decide_and_revise)


def require_schedule(stored: Schedule | None, schedule_id: str) -> Schedule:
    """Return `stored`, or refuse the command because `schedule_id` does not exist."""
    if stored is None:
        raise CommandRefusedError("not-found", "there is no schedule {!r}", schedule_id[:100])
    return stored
