"""Parked messages: those that a crash or an interrupt left undelivered in an OpenCode inbox.

Nothing will deliver them, and the contract forbids archiving a passage while they are there.
Discarding one may lose work, so only a person does it.
"""

from onceward.ports import require_known
from onceward.recurring.procedures.settlement import observe_idle_family
from onceward.recurring.procedures.storage import load_schedule
from onceward_service.recurring.host import RecurringServiceHost


async def find_parked_messages(
    host: RecurringServiceHost, schedule_id: str
) -> list[tuple[str, str]]:
    """Return the session and the ID of each parked message in the family of `schedule_id`.

    While any session of the family is active, a message may still be delivered, so none is parked.
    """
    if host.opencode is None:
        return []
    if (pending := (await load_schedule(host, schedule_id)).pending) is None:
        return []
    if (family := await observe_idle_family(host, pending.passage)) is None:
        return []
    inboxes = require_known(await host.runtime.read_lists("inbox", family.sessions))
    messages = [
        (session, message_id)
        for session, inbox in zip(family.sessions, inboxes, strict=True)
        for message_id in inbox
    ]
    is_parked = messages and await observe_idle_family(host, pending.passage) == family
    return messages if is_parked else []


async def discard_parked_messages(host: RecurringServiceHost, schedule_id: str) -> int:
    """Delete the parked messages of `schedule_id`, and return how many there were."""
    await load_schedule(host, schedule_id)  # Refuses an unknown ID.
    async with host.get_effects_lock(schedule_id):
        messages = await find_parked_messages(host, schedule_id)
        for session, message_id in messages:
            assert host.opencode is not None
            await host.opencode.discard_inbox_item(session, message_id)
    host.jobs.deliver_hint(schedule_id)
    return len(messages)
