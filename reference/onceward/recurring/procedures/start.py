"""Starting a reserved passage, for the first time or after any failure.

The reservation stores the session and message IDs before anything is sent, and the runtime admits
only the first message with a given ID. Recovery therefore never has to guess what a lost reply
meant. It looks for the message, and does one of three things:

- If the message was admitted, it records the admission.
- If not, and the passage can never be sent, it archives the passage as not started.
- Otherwise it sends the message again, under the same IDs and with the same stored text.
"""

from onceward.ports import require_known
from onceward.recurring.decisions.document import Passage, PendingPassage, Schedule, StartInput
from onceward.recurring.decisions.passages import (
    archive_as_not_started,
    freeze_input,
    get_pending_passage,
    may_dispatch,
    record_admission,
)
from onceward.recurring.decisions.snapshot import build_claim
from onceward.recurring.decisions.start_input import build_start_input, sort_by_priority
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures.storage import update_schedule
from onceward_spec.recurring.calls import CreateSession, ListKind
from onceward_spec.recurring.commands import COORDINATOR_ROLE

# A message moves from the first list to the second, so reading in the other order could miss it.
_MESSAGE_LISTS: tuple[ListKind, ...] = ("inbox", "messages")


async def start_passage(ports: RecurringPorts, schedule: Schedule) -> Schedule:
    """Get the reserved passage of `schedule`, if any, admitted or archived. Return the document.

    The caller holds the effects lock, and has read `schedule` while holding it.
    """
    pending = schedule.pending
    if pending is None or pending.stage != "reserved":
        return schedule
    passage = pending.passage
    if pending.input is not None and await was_admitted(ports, passage):
        return await commit_admission(ports, schedule.id, passage)

    start_input = None
    if may_dispatch(pending):
        start_input = pending.input or await read_start_input(ports, schedule)
    if start_input is None:
        schedule = await commit_not_started(ports, schedule.id, pending)
    else:
        schedule = await update_schedule(
            ports, schedule.id, lambda stored: freeze_input(stored, passage, start_input)
        )

    current = get_pending_passage(schedule, passage)
    if current is None:
        return schedule
    if start_input is None or current.input is None or not may_dispatch(current):
        # A control or another process changed the passage first, so decide again. The recursion
        # ends, because each further level needs another such change.
        return await start_passage(ports, schedule)
    await dispatch_passage(ports, schedule, passage, current.input.text)
    return await commit_admission(ports, schedule.id, passage)


async def commit_admission(ports: RecurringPorts, schedule_id: str, passage: Passage) -> Schedule:
    """Record in `schedule_id` that the runtime has admitted the start message of `passage`."""
    return await update_schedule(
        ports, schedule_id, lambda stored: record_admission(stored, passage)
    )


async def commit_not_started(
    ports: RecurringPorts, schedule_id: str, unsent: PendingPassage
) -> Schedule:
    """Archive `unsent` in `schedule_id` as not started, unless it has changed since it was read."""
    return await update_schedule(
        ports,
        schedule_id,
        lambda stored: archive_as_not_started(stored, unsent, ports.limits.history),
    )


async def was_admitted(ports: RecurringPorts, passage: Passage) -> bool:
    """Return whether the runtime has admitted the start message of `passage`."""
    for kind in _MESSAGE_LISTS:
        [message_ids] = require_known(await ports.runtime.read_lists(kind, (passage.session,)))
        if passage.message in message_ids:
            return True
    # The runtime may have pruned the message, but only an admitted message starts a turn.
    return await has_run_a_turn(ports, passage.session)


async def has_run_a_turn(ports: RecurringPorts, session_id: str) -> bool:
    """Return whether `session_id` has a turn that is running, was cut, or has finished."""
    [status] = require_known(await ports.runtime.read_statuses((session_id,)))
    return status.active or status.cut or bool(status.endings)


async def read_start_input(ports: RecurringPorts, schedule: Schedule) -> StartInput | None:
    """Read the conversations that `schedule` watches, and return its passage's start input.

    Return None if the input can never be built, because a conversation is deleted or a message is
    too large. A transient failure raises `PortError` instead.
    """
    last_read = {cursor.conversation: cursor.message for cursor in schedule.cursors}
    unread = {}
    for conversation_id in schedule.plan.watches:
        after_message_id = last_read.get(conversation_id)
        messages = await ports.runtime.read_conversation(conversation_id, after_message_id)
        if messages is None:
            return None
        unread[conversation_id] = messages
    prioritized = sort_by_priority(unread, schedule.cursors)
    return build_start_input(schedule.plan.instructions, prioritized, ports.limits.input_bytes)


async def dispatch_passage(
    ports: RecurringPorts, schedule: Schedule, passage: Passage, text: str
) -> None:
    """Create the coordinator of `passage` of `schedule`, and send it `text`. It is idempotent."""
    request = build_session_request(schedule, passage, passage.session, COORDINATOR_ROLE)
    await ports.runtime.create(request)
    await ports.runtime.prompt(passage.session, passage.message, text)


def build_session_request(
    schedule: Schedule, passage: Passage, session_id: str, role: str
) -> CreateSession:
    """Return the call that creates `session_id` for `passage`, with the profile of `role`."""
    return CreateSession(
        session=session_id,
        claim=build_claim(schedule, passage),
        role=role,
        profile=dict(schedule.setup.profiles)[role],
        task_mode=schedule.setup.task_mode,
        template=schedule.setup.template,
    )
