"""Tables over the scheduler's settings, and over the styles of IDs and texts."""

from random import Random
from typing import get_args

from onceward_properties.continuation import actions
from onceward_properties.continuation.actions import EndRun, Setup, Step
from onceward_properties.continuation.generators import states
from onceward_properties.continuation.generators.fragments import NEXT_TICK, Fragment
from onceward_properties.continuation.generators.states import COMMENT, REQUEST_WAKE, Items
from onceward_properties.continuation.sample_data import UNUSUAL_KEYS
from onceward_spec.zones import HOUR_MS, MINUTE_MS

CADENCE_SETUPS = (
    *(Setup(interval_ms=ms) for ms in (None, 0, 1, 9_999, 10_000, 10_499, 100_000, 2 * HOUR_MS)),
    *(Setup(enabled_value=value) for value in get_args(actions.EnabledValue)),
)
ID_SETUPS = tuple(Setup(id_style=style) for style in get_args(actions.IdStyle))
TEXT_SETUPS = (Setup(text_style="special"), Setup(text_style="long"))


def measure_cadence(rng: Random, setup: Setup) -> Fragment:
    """Consecutive ticks recover an issue, after a boot and after a command between two ticks."""
    recoveries = (EndRun(), NEXT_TICK) * 2
    yield from (*recoveries, actions.AdvanceTime(rng.randrange(1, 9_000)), EndRun(), COMMENT)
    yield from (*recoveries, actions.Restart(), COMMENT, *recoveries)


def probe_disabled_scheduler(rng: Random, state: Items) -> Fragment:
    """Time passes in `state` with no tick, and a person's request and a yield then still work."""
    yield from (*state, actions.AdvanceTime(5 * MINUTE_MS), actions.SkipTime(2 * HOUR_MS))
    yield from (*rng.choice(((), (actions.Restart(),))), REQUEST_WAKE, EndRun("yield"), NEXT_TICK)
    yield from (EndRun(), NEXT_TICK)


def use_similar_ids(rng: Random, setup: Setup) -> Fragment:
    """Issues, agents, keys, comments, waits and products with similar IDs are kept apart."""
    key_count = len(UNUSUAL_KEYS) if setup.id_style == "reserved" else 4
    for _ in range(key_count):
        yield from (EndRun(), REQUEST_WAKE, actions.ResendCommand("issue.wake"))
    for _ in range(3):
        yield from (EndRun(), COMMENT, actions.OpenIssueWait("approval"))
    yield from (actions.ResolveWait(index) for index in (1, 0, 0))
    for index in (1, 2):
        yield Step(actions.CreateIssue(assignee=index - 1), issue=index)
        yield from (Step(EndRun("yield"), issue=index),) * 2
    yield from (actions.ConfigureAgent("bob", budget=0), actions.ConfigureAgent(0, budget=0))
    yield from (Step(EndRun(), issue=1), Step(actions.PauseIssue(), issue=1))
    yield from (EndRun(), Step(EndRun("die"), issue=2), NEXT_TICK, NEXT_TICK)


def repeat_non_progress(rng: Random, setup: Setup) -> Fragment:
    """Each run comments and records an earlier work product, beside issues with similar IDs."""
    yield Step(actions.CreateIssue(assignee="bob"), issue=1, repeat=2)
    yield Step(actions.RecordProduct(), repeat=9 if setup.id_style == "reserved" else 3)
    yield EndRun(rng.choice(("quiet", "transient")), comments=True, always=True, shows_product=True)


def build_prompts(rng: Random, setup: Setup) -> Fragment:
    """Each kind of run gets a prompt, as comments and summaries accumulate."""
    yield from (EndRun("yield"), actions.PostComment(by_agent=True), EndRun("transient"), COMMENT)
    yield from (*states.ORPHANED, NEXT_TICK, *states.STRANDED, NEXT_TICK, actions.Restart())
    yield from (Step(COMMENT, repeat=8), EndRun(), actions.OpenIssueWait("approval"))
    yield from (actions.ResolveWait(with_answer=True), EndRun(), EndRun("done", data="maximal"))
    yield from (actions.MoveIssue("done"), COMMENT)
