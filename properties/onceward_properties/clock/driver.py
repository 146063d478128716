"""Runs a scenario of the `clock` profile against an implementation."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple, Protocol

from onceward_properties.clock.cron_monitor import CronMonitor
from onceward_properties.clock.monitor import ClockExchange, ClockMonitor, ClockTarget
from onceward_properties.clock.scenario import ClockScenario, ClockSetup
from onceward_properties.oracle.calendar import get_offset_ms, get_transitions
from onceward_properties.oracle.results import CheckResults
from onceward_properties.oracle.slots import parse_cron
from onceward_spec.recurring.rule_ids import RecurringRule
from onceward_spec.scheduler.rule_ids import SchedulerRule
from onceward_spec.zones import DAY_MS, HOUR_MS

_MAX_ERROR_CHARS = 300
_MAX_OFFSET_PROBE_COUNT = 50
# The furthest that an answer can be from its query and still depend on the zone's offsets.
_MAX_SLOT_DISTANCE_MS = 63 * DAY_MS


class NextDueError(Exception):
    """The implementation answered `clock.next` with an error."""


class CronTarget(ClockTarget, Protocol):
    """An implementation that may also have the feature `cron`."""

    def query_next_cron_due(self, cron: str, zone: str, after: int) -> int:
        """Return the first instant later than `after` at which `cron` is due in `zone`."""


class ClockRun(NamedTuple):
    """What happened in a scenario. `failed_query` is the instant of a query that got an error."""

    exchanges: list[ClockExchange]
    results: CheckResults
    failed_query: int | None = None

    @property
    def queries(self) -> tuple[int, ...]:
        """The instant of every query that was made."""
        answered = tuple(exchange.after for exchange in self.exchanges)
        return answered if self.failed_query is None else (*answered, self.failed_query)


def run_scenario(scenario: ClockScenario, target: CronTarget) -> ClockRun:
    """Make the queries of `scenario` to `target`, until one violates a required rule.

    The results are empty if `target` does not know the zone, or has other offsets for it.
    """
    setup, exchanges = scenario.setup, list[ClockExchange]()
    monitor = CronMonitor(parse_cron(setup.cron, setup.zone)) if setup.cron else ClockMonitor(setup)
    run = ClockRun(exchanges, monitor.results)
    for step in scenario.steps:
        if step is None and not exchanges:
            continue
        after = exchanges[-1].at if step is None else step
        if not exchanges and not setup.is_stable and target.query_offset(setup.zone, after) is None:
            return ClockRun([], CheckResults())
        try:
            at = _query_next_due(target, setup, after)
        except NextDueError as error:
            if not exchanges and setup.zone not in _load_canonical_zones():
                return ClockRun([], CheckResults())
            rule = SchedulerRule.SLOT_TIME if setup.cron else RecurringRule.CIVIL_TIME
            message = f"an error instead of a due time: {str(error)[:_MAX_ERROR_CHARS]}"
            monitor.results.record_violation(rule, message, "error")
            run = run._replace(failed_query=after)
            break
        exchanges.append(ClockExchange(after, at))
        monitor.check_exchange(exchanges[-1])
        if monitor.results.has_violation:
            break
    if run.results.violations and _has_other_offsets(target, setup, run.queries):
        return run._replace(results=CheckResults())
    return run


def _query_next_due(target: CronTarget, setup: ClockSetup, after: int) -> int:
    if setup.time is not None:
        return target.query_next_due(setup.time, setup.zone, after)
    assert setup.cron is not None
    return target.query_next_cron_due(setup.cron, setup.zone, after)


@cache
def _load_canonical_zones() -> frozenset[str]:
    """Return UTC and the zones of `zone.tab`. The other names are aliases or fixed offsets."""
    lines = files("tzdata").joinpath("zoneinfo/zone.tab").read_text("utf-8").splitlines()
    return frozenset({"UTC", *(line.split("\t")[2] for line in lines if not line.startswith("#"))})


def _has_other_offsets(target: ClockTarget, setup: ClockSetup, queries: tuple[int, ...]) -> bool:
    """Return whether the zone database of `target` differs from the oracle's around `queries`."""
    start = min(queries) - 2 * DAY_MS
    end = max(queries) + (_MAX_SLOT_DISTANCE_MS if setup.cron else 3 * DAY_MS)
    transitions = get_transitions(setup.zone, start, end)
    edges = [at for transition in transitions for at in (transition.at - 1000, transition.at)]
    probes = range(start, end, max(12 * HOUR_MS, (end - start) // _MAX_OFFSET_PROBE_COUNT))
    return any(
        target.query_offset(setup.zone, at) not in (None, get_offset_ms(setup.zone, at))
        for at in (*edges, *probes)
    )
