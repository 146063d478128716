"""The gateway's monitors. They restate its rules over events, and import none of its code."""

from onceward_properties.gateway.facts import FactTracker
from onceward_properties.gateway.history_recorder import GatewayHistoryRecorder
from onceward_properties.gateway.monitors.access import AccessMonitor
from onceward_properties.gateway.monitors.client_requests import ClientRequestMonitor
from onceward_properties.gateway.monitors.client_state import ClientStateMonitor
from onceward_properties.gateway.monitors.control_responses import ControlResponseMonitor
from onceward_properties.gateway.monitors.deletions import DeletionMonitor
from onceward_properties.gateway.monitors.dispatch import DispatchMonitor
from onceward_properties.gateway.monitors.effects import EffectMonitor
from onceward_properties.gateway.monitors.envelopes import EnvelopeMonitor
from onceward_properties.gateway.monitors.human_gate import HumanGateMonitor
from onceward_properties.gateway.monitors.marks import MarkMonitor
from onceward_properties.gateway.monitors.permit_release import PermitReleaseMonitor
from onceward_properties.gateway.monitors.response_format import ResponseFormatMonitor
from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults


def create_monitors(
    results: CheckResults, facts: FactTracker, recorder: GatewayHistoryRecorder
) -> tuple[Monitor[None], ...]:
    """Create the monitors, which read `facts` and the history of `recorder`, and write `results`.

    Only the first violation is reported, so the monitors of causes precede those of effects.
    """
    return (
        AccessMonitor(results, facts),
        EnvelopeMonitor(results, facts),
        EffectMonitor(results, facts, recorder),
        ClientRequestMonitor(results),
        PermitReleaseMonitor(results, facts),
        DispatchMonitor(results, facts),
        DeletionMonitor(results, facts),
        ControlResponseMonitor(results, facts),
        MarkMonitor(results, facts),
        HumanGateMonitor(results, facts, recorder),
        ClientStateMonitor(results),
        ResponseFormatMonitor(results, facts),
    )
