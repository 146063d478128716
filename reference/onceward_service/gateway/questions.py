"""The host's part of the human gate: finding the forms, which the procedures know only by ID."""

from contextlib import suppress

from msgspec.structs import replace

from onceward.errors import CommandRefusedError
from onceward.gateway.procedures.service import get_marks_key, handle_message
from onceward.recurring.procedures.tools import find_mission
from onceward_service.gateway.messages import OpenQuestion
from onceward_service.recurring.host import RecurringServiceHost
from onceward_spec.gateway.messages import DecideCall
from onceward_spec.recurring.commands import Reply


async def list_open_questions(host: RecurringServiceHost) -> list[OpenQuestion]:
    """Return the unanswered forms of the missions of `host`, and of no other session."""
    questions = []
    for question in await host.opencode.list_questions() if host.opencode else ():
        with suppress(CommandRefusedError):
            await find_mission(host, question.session)
            questions.append(question)
    return questions


async def handle_decide_call(host: RecurringServiceHost, call: DecideCall) -> Reply:
    """Handle `call` after adding the IDs of its subagent call and form, which no model sees."""
    origin = await host.read_origin(call.child)
    form_ids = await host.store.list_key_suffixes(get_marks_key(call.child, ""))
    form_id = form_ids[-1] if form_ids else ""
    if host.opencode and form_id:
        host.opencode.register_form(call.child, form_id)
    subagent_call = origin.call if origin else ""
    return await handle_message(host, replace(call, subagent_call=subagent_call, form=form_id))
