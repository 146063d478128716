"""Settlement: archiving a passage once its whole family is quiescent.

The family is the coordinator, the independent actors and all their descendants. It is quiescent
when no session is active and none has a running shell, an inbox message, or an unanswered Form or
permission request.

No single read shows that, and work moves between reads: a shell exits, its result enters an inbox,
and the idle session starts a turn. The family is therefore observed twice, and its queues are read
in between. If both observations find the same idle sessions with the same finished turns, then no
turn ran between them, and nothing can have added work. Existing work can only have moved from a
shell to an inbox, and the queues are read in that order, so none is missed.
"""

from dataclasses import dataclass

from onceward.ports import require_known
from onceward.recurring.decisions.document import Passage, Schedule
from onceward.recurring.decisions.journal import Journal, get_passage_result
from onceward.recurring.decisions.passages import archive_passage, set_stage
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures.storage import get_journal_key, update_schedule
from onceward_spec.recurring.calls import ListKind, SessionStatus

WORK_QUEUES: tuple[ListKind, ...] = ("shells", "inbox", "forms", "permissions")


@dataclass(frozen=True)
class FamilyObservation:
    """A passage's `journal`, and the `statuses` of the `sessions` of its idle family."""

    journal: Journal
    sessions: tuple[str, ...]
    statuses: tuple[SessionStatus, ...]


async def settle_passage(ports: RecurringPorts, schedule: Schedule) -> Schedule:
    """Archive the admitted passage of `schedule` if it is quiescent, and return the document."""
    assert schedule.pending is not None
    passage = schedule.pending.passage
    observation = await observe_idle_family(ports, passage)
    if observation is not None and await are_queues_empty(ports, observation.sessions):
        await update_schedule(
            ports, schedule.id, lambda stored: set_stage(stored, passage, "settling")
        )
        if await is_family_unchanged(ports, passage, observation):
            return await archive_settled_passage(ports, schedule, passage, observation)
    elif schedule.pending.stage == "admitted":
        return schedule
    # The passage was marked as settling, by this wake or an earlier one, but it has more work.
    return await update_schedule(
        ports, schedule.id, lambda stored: set_stage(stored, passage, "admitted")
    )


async def archive_settled_passage(
    ports: RecurringPorts, schedule: Schedule, passage: Passage, observation: FamilyObservation
) -> Schedule:
    """Archive `passage` of `schedule` with the result that `observation` gives."""
    result = get_passage_result(observation.journal, observation.statuses)
    return await update_schedule(
        ports,
        schedule.id,
        lambda stored: archive_passage(stored, passage, result, ports.limits.history),
    )


async def is_family_unchanged(
    ports: RecurringPorts, passage: Passage, observation: FamilyObservation
) -> bool:
    """Observe the family of `passage` again, and return whether it equals `observation`."""
    return await observe_idle_family(ports, passage) == observation


async def observe_idle_family(ports: RecurringPorts, passage: Passage) -> FamilyObservation | None:
    """Observe the family of `passage`. Return None if it is over the size limit or is not idle."""
    journal = await ports.store.get(get_journal_key(passage), Journal) or Journal()
    session_ids = await list_family_sessions(ports, (passage.session, *journal.actors))
    if session_ids is None:
        return None
    statuses = tuple(require_known(await ports.runtime.read_statuses(session_ids)))
    # An actor enters the journal before its session is created, which may then never happen.
    existing = [status for status in statuses if status.claim is not None]
    if len(existing) > ports.limits.family or any(status.active for status in existing):
        return None
    return FamilyObservation(journal, session_ids, statuses)


async def list_family_sessions(
    ports: RecurringPorts, root_ids: tuple[str, ...]
) -> tuple[str, ...] | None:
    """Return `root_ids` and all their descendants, breadth first.

    Return None as soon as the descendants and the coordinator alone exceed `limits.family`.
    """
    family = dict.fromkeys(root_ids)  # An ordered set.
    generation = root_ids
    while generation:
        child_lists = require_known(await ports.runtime.read_lists("children", generation))
        generation = tuple(
            child_id for children in child_lists for child_id in children if child_id not in family
        )
        family.update(dict.fromkeys(generation))
        descendant_count = len(family) - len(root_ids)
        if descendant_count >= ports.limits.family:
            return None
    return tuple(family)


async def are_queues_empty(ports: RecurringPorts, session_ids: tuple[str, ...]) -> bool:
    """Return whether each of `WORK_QUEUES`, read in order, is empty for all of `session_ids`."""
    for queue in WORK_QUEUES:
        if any(require_known(await ports.runtime.read_lists(queue, session_ids))):
            return False
    return True
