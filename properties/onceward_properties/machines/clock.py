"""The Hypothesis machine for a next-due function, on the days around one offset transition."""

from typing import ClassVar

from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from onceward import clock
from onceward_properties.clock.monitor import ClockExchange, ClockMonitor, ClockTarget
from onceward_properties.clock.scenario import ClockScenario, ClockSetup
from onceward_properties.machines import strategies
from onceward_properties.machines.base import OracleMachine
from onceward_properties.oracle.calendar import format_local_time, get_offset_ms
from onceward_properties.oracle.results import CheckResults
from onceward_properties.oracle.trace import Trace, TraceStep, format_daily_setting
from onceward_spec.zones import HOUR_MS, MINUTE_MS


class _ReferenceClock:
    def query_next_due(self, time: str, zone: str, after: int) -> int:
        return clock.next_due(clock.DailyClock(time, zone), after).at

    def query_offset(self, zone: str, at: int) -> int | None:
        return get_offset_ms(zone, at)


class ClockMachine(OracleMachine):
    """Asks `implementation` for next due instants, and checks each against all earlier ones."""

    implementation: ClassVar[ClockTarget] = _ReferenceClock()

    @initialize(calendar=strategies.calendars())
    def choose_calendar(self, calendar: strategies.Calendar) -> None:
        """Fix the daily time and the zone."""
        self._time = calendar["time"]
        self._setup = ClockSetup(self._time, calendar["zone"], True)
        self._start_ms = strategies.parse_start_ms(calendar)
        self._monitor = ClockMonitor(self._setup)
        self._exchanges: list[ClockExchange] = []

    @rule(hours=st.integers(0, 80), minutes=st.integers(0, 59))
    def ask_after_start(self, hours: int, minutes: int) -> None:
        """Ask at any instant, as a process does that has just started."""
        self._ask(self._start_ms + hours * HOUR_MS + minutes * MINUTE_MS)

    @precondition(lambda self: self._exchanges)
    @rule()
    def ask_at_last_answer(self) -> None:
        """Ask at the instant of the last answer, as a scheduler does after each run."""
        self._ask(self._exchanges[-1].at)

    @precondition(lambda self: self._exchanges)
    @rule(seconds=st.sampled_from((1, -1)) | st.integers(-120, 120).map(lambda n: n * 60))
    def ask_near_last_answer(self, seconds: int) -> None:
        """Ask shortly before or after the last answer, which may be inside a gap or a fold."""
        self._ask(self._exchanges[-1].at + seconds * 1000)

    def get_results(self) -> CheckResults:
        """Return the results of the clock monitor."""
        return self._monitor.results

    def build_scenario(self) -> ClockScenario:
        """Return the instants that have been asked about, as a `clock` scenario."""
        return ClockScenario(self._setup, tuple(exchange.after for exchange in self._exchanges))

    def trace_scenario(self, scenario: ClockScenario) -> Trace:
        """Return the recorded questions and answers. A clock has no state to build up again."""
        time, zone = self._time, scenario.setup.zone
        steps = [
            TraceStep(format_local_time(zone, after), f"next due: {format_local_time(zone, at)}")
            for after, at in self._exchanges
        ]
        return Trace(format_daily_setting(time, zone, self._start_ms), steps)

    def _ask(self, after_ms: int) -> None:
        due_ms = self.implementation.query_next_due(self._time, self._setup.zone, after_ms)
        self._exchanges.append(ClockExchange(after_ms, due_ms))
        self._monitor.check_exchange(self._exchanges[-1])
