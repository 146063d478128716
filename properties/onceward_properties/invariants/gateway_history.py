"""The recorded history of a gateway scenario, which is the input of the gateway's invariants."""

from typing import Literal

from msgspec import Struct

from onceward_spec.gateway.state import Intent


class AppliedRequest(Struct, frozen=True, gc=False):
    """A record of the control request `intent` was added to the schedule's document."""

    intent: Intent
    gateway_restart_count: int = 0
    """How many times the gateway had restarted by then."""


class NoEffectReport(Struct, frozen=True, gc=False):
    """`reporter` said that the control request `intent` had no effect."""

    intent: Intent
    reporter: Literal["client", "gateway"]
    gateway_restart_count: int = 0
    """How many times the gateway had restarted by then."""


class AcceptedAnswer(Struct, frozen=True, gc=False):
    """The runtime accepted an answer to `form`. It accepts only the first."""

    form: str
    is_from_person: bool
    """Whether a logged-in user gave it through the user interface."""


class GatewayHistory(Struct, frozen=True, gc=False):
    """What the users asked for, what really happened, and what was reported. Oldest first."""

    submitted: tuple[Intent, ...] = ()
    """The control requests that users made, each at the revision that its user could see."""
    applied: tuple[AppliedRequest, ...] = ()
    no_effect_reports: tuple[NoEffectReport, ...] = ()
    answers: tuple[AcceptedAnswer, ...] = ()
    passed_forms: tuple[str, ...] = ()
    """The forms for which the human gate opened."""
