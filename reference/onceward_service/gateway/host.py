"""The ports of the gateway's procedures. Here the bridge is a call within one process."""

import secrets
from collections.abc import Awaitable
from dataclasses import replace
from functools import partial

from onceward.gateway.decisions.permits import GatewayState
from onceward.gateway.procedures.routes import revalidate_principal
from onceward.gateway.procedures.service import handle_message
from onceward.ports import PortError
from onceward_service.gateway.access import AccessRegistry
from onceward_service.recurring.host import RecurringServiceHost
from onceward_spec.gateway.messages import AnswerBody, Envelope
from onceward_spec.gateway.state import Connections, Form, LocationOwner
from onceward_spec.recurring.commands import Reply


class GatewayHost:
    """Implements `GatewayPorts` in front of `service`, with the logins in `access`."""

    def __init__(self, service: RecurringServiceHost, access: AccessRegistry) -> None:
        self.secret, self._service, self._access = service.secret, service, access
        self.memory = GatewayState(secrets.token_hex(8), connections=Connections(1, frozenset({1})))
        service.revalidate_principal = partial(revalidate_principal, self)

    @property
    def now_ms(self) -> int:
        """The wall clock, in Unix milliseconds."""
        return self._service.now_ms

    def refresh_logins(self) -> None:
        """Copy the valid logins into the state that the procedures read."""
        self.memory = replace(self.memory, logins=self._access.get_logins())

    async def read_owner(self, location: str) -> LocationOwner | None:
        """Return the owner of `location`. The only Location is this process's project."""
        project, own_location = self._service.address
        if location != own_location:
            return None
        return LocationOwner(project, project, location, location, location, location, project)

    def send_envelope(self, envelope: Envelope) -> Awaitable[Reply]:
        """Pass `envelope` to the service's end of the bridge."""
        return handle_message(self._service, envelope)

    async def reply_to_form(self, answer: AnswerBody) -> None:
        """Forward `answer` to OpenCode."""
        if self._service.opencode is None:
            raise PortError("forms need OpenCode, and the service was started without --opencode")
        await self._service.opencode.reply_to_form(answer.session, answer.form, answer.answer)

    def read_form(self, form: str) -> Awaitable[Form | None]:
        """Return the form with the ID `form`, or None if it does not exist."""
        return self._service.read_form(form)
