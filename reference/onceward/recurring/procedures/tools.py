"""The `mission_*` tools that agents call, and the `attach` command.

The runtime supplies the ID of the calling session, and that alone selects the journal. No argument
that the model writes can select another.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

from onceward.errors import CommandRefusedError
from onceward.ports import require_known
from onceward.recurring.decisions.document import Passage, Schedule
from onceward.recurring.decisions.journal import Journal, get_summaries, record_actor, record_report
from onceward.recurring.decisions.snapshot import build_claim
from onceward.recurring.ports import RecurringPorts
from onceward.recurring.procedures.start import build_session_request
from onceward.recurring.procedures.storage import (
    get_journal_key,
    get_one_time_journal_key,
    load_schedule,
)
from onceward_spec.recurring.calls import PassageClaim
from onceward_spec.recurring.commands import (
    COORDINATOR_ROLE,
    AttachCommand,
    DelegateToolCall,
    InspectToolCall,
    Reply,
    ReportToolCall,
    UnknownToolCall,
)

MAX_ANCESTOR_COUNT = 64


class MissionContext(NamedTuple):
    """The journal of a passage or a one-time mission, and its `coordinator`'s session ID."""

    journal_key: str
    coordinator: str


async def handle_report(ports: RecurringPorts, call: ReportToolCall) -> None:
    """Add the report in `call` to the journal of the calling session's mission."""
    mission = await find_mission(ports, call.session)
    from_coordinator = call.session == mission.coordinator
    await update_journal(
        ports, mission.journal_key, lambda journal: record_report(journal, call, from_coordinator)
    )


async def handle_inspect(ports: RecurringPorts, call: InspectToolCall) -> Reply:
    """Reply to `call` with the reports and human decisions of the calling session's mission."""
    mission = await find_mission(ports, call.session)
    journal = await ports.store.get(mission.journal_key, Journal) or Journal()
    answers = tuple(decision.answer for decision in journal.decisions)
    return Reply("completed", reports=get_summaries(journal), decisions=answers or None)


async def handle_delegate(ports: RecurringPorts, call: DelegateToolCall) -> None:
    """Start an independent actor with the role and text in `call`. A retry reuses its IDs."""
    _, claim = await find_claim(ports, call.session)
    schedule, passage = await load_claimed_passage(ports, claim)
    if call.session != passage.session:
        template = "only the coordinator delegates, and session {} is not it"
        raise CommandRefusedError("invalid", template, call.session)
    if schedule.setup.task_mode != "independent":
        template = "delegation needs the taskMode independent, not {}"
        raise CommandRefusedError("invalid", template, schedule.setup.task_mode)
    if call.role == COORDINATOR_ROLE or call.role not in dict(schedule.setup.profiles):
        template = "this mission has no role {!r} to delegate to"
        raise CommandRefusedError("invalid", template, call.role[:100])
    actor_id = f"{passage.id}.{sha256(call.call.encode()).hexdigest()[:16]}"
    session_id = f"ses_{actor_id}"
    # The actor is recorded before it is created, so that settlement cannot overlook it.
    await update_journal(
        ports,
        get_journal_key(passage),
        lambda journal: record_actor(journal, session_id, ports.limits.family),
    )
    await ports.runtime.create(build_session_request(schedule, passage, session_id, call.role))
    await ports.runtime.prompt(session_id, f"msg_{actor_id}", call.text)


async def refuse_unknown_tool(call: UnknownToolCall) -> None:
    """Refuse `call`. In particular, no control is available to an agent as a tool."""
    raise CommandRefusedError("not-found", "there is no tool {!r}", call.name[:100])


async def handle_attach(ports: RecurringPorts, command: AttachCommand) -> None:
    """Make the session in `command` a one-time mission's coordinator, by creating its journal."""
    root_id, claim = await find_claim(ports, command.session)
    if root_id != command.session or claim is not None:
        template = "session {!r} cannot be a coordinator: it has a parent, or works for a passage"
        raise CommandRefusedError("invalid", template, command.session[:200])
    await update_journal(ports, get_one_time_journal_key(root_id), lambda journal: journal)


async def find_mission(ports: RecurringPorts, session_id: str) -> MissionContext:
    """Return the mission that `session_id` works for, or refuse the command if there is none."""
    root_id, claim = await find_claim(ports, session_id)
    if claim is not None:
        _, passage = await load_claimed_passage(ports, claim)
        return MissionContext(get_journal_key(passage), passage.session)
    journal_key = get_one_time_journal_key(root_id)
    if await ports.store.get(journal_key, Journal) is None:
        template = "session {!r} works for no mission"
        raise CommandRefusedError("not-found", template, session_id[:200])
    return MissionContext(journal_key, root_id)


async def find_claim(ports: RecurringPorts, session_id: str) -> tuple[str, PassageClaim | None]:
    """Follow parents from `session_id` to the first session that has a claim or has no parent.

    Return that session's ID and its claim. Refuse the command after `MAX_ANCESTOR_COUNT` parents.
    """
    current_id = session_id
    for _ in range(MAX_ANCESTOR_COUNT + 1):
        [status] = require_known(await ports.runtime.read_statuses((current_id,)))
        if status.claim is not None or status.parent is None:
            return current_id, status.claim
        current_id = status.parent
    template = "session {!r} has more than {} ancestors"
    raise CommandRefusedError("not-found", template, session_id[:200], MAX_ANCESTOR_COUNT)


async def load_claimed_passage(
    ports: RecurringPorts, claim: PassageClaim | None
) -> tuple[Schedule, Passage]:
    """Return the schedule and passage that `claim` names. Refuse unless that passage is pending."""
    if claim is not None:
        schedule = await load_schedule(ports, claim.schedule)
        if schedule.pending and build_claim(schedule, schedule.pending.passage) == claim:
            return schedule, schedule.pending.passage
    raise CommandRefusedError("not-found", "the calling session works for no pending passage")


async def update_journal(
    ports: RecurringPorts, journal_key: str, change: Callable[[Journal], Journal]
) -> None:
    """Apply `change` to the journal at `journal_key`, or to an empty one, in one transaction."""
    await ports.store.transact(journal_key, Journal, lambda stored: change(stored or Journal()))
