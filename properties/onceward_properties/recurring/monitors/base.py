"""What every recurring monitor is constructed with."""

from collections.abc import Callable
from typing import NamedTuple

from onceward_properties.oracle.monitor import Monitor
from onceward_properties.oracle.results import CheckResults
from onceward_properties.recurring.monitors.recording.segment import OpenSegment, TraceSegment
from onceward_spec.recurring.lockstep import Limits


class MonitorContext(NamedTuple):
    """The fixed inputs of the monitors of one schedule."""

    results: CheckResults
    limits: Limits
    has_hints: bool
    features: frozenset[str]
    is_only_schedule: bool
    get_open_segment: Callable[[], OpenSegment]
    """Returns an immutable view of the events so far, including the one being handled."""


class ScheduleMonitor(Monitor[TraceSegment]):
    """A monitor of one recurring schedule, with the fields of `context` as attributes."""

    def __init__(self, context: MonitorContext) -> None:
        super().__init__(context.results)
        self.limits = context.limits
        self.has_hints = context.has_hints
        self.features = context.features
        self.is_only_schedule = context.is_only_schedule
        self.get_open_segment = context.get_open_segment
