"""Checks that a coordinator that asks for an independent actor gets one."""

from collections import Counter

from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.base import MonitorContext, ScheduleMonitor
from onceward_spec.recurring.calls import PassageClaim, Prompt
from onceward_spec.recurring.rule_ids import RecurringRule


class DelegationMonitor(ScheduleMonitor):
    """Checks `delegation-works`."""

    feature = "delegation"

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context)
        self._delegation_counts: Counter[PassageClaim] = Counter()
        self._known_actors: set[str] = set()

    def on_delegate_tool_called(self, event: events.DelegateToolCalled) -> None:
        """Check that a fault-free delegation sent its text to a new session."""
        claim = event.claim
        if event.reply is None:
            self._delegation_counts[claim] += 1
            return
        segment = self.get_open_segment()
        # A delegation that failed may still occupy a slot of the family.
        max_size = self._delegation_counts[claim] + segment.runtime.get_family(claim).session_count
        has_room = max_size < self.limits.family
        if segment.disturbances.is_fault_free and claim == segment.pending and has_room:
            prompted_actors = {
                issued.call.session
                for issued in segment.activity.runtime_calls
                if isinstance(issued.call, Prompt)
                and not issued.to_coordinator
                and event.call.text in issued.call.text
            }
            is_served = event.reply.outcome == "completed" and prompted_actors - self._known_actors
            message = f"a delegation answered {event.reply.outcome}, and no new actor has its text"
            self.results.check_rule(RecurringRule.DELEGATION_WORKS, is_served, message)
            self._known_actors |= prompted_actors
