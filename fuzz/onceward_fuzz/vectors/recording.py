"""One recorded scenario of the vectors."""

from typing import Any

from msgspec import Struct, field

from onceward_fuzz.profiles.base import ScenarioResult, get_profile_name
from onceward_properties.oracle.trace import Trace
from onceward_spec.rules import RULES

Timeline = list[dict[str, Any]]


class Recording(Struct):
    """The messages of one scenario (`timeline`), with the rules that it reaches and its trace."""

    id: str
    profile: str
    required_rules: list[str] = field(name="musts")
    # An implementation that differs on one of these rules may also differ from the timeline.
    implementation_defined_rules: list[str] = field(name="choices")
    trace_lines: list[str] = field(name="story")
    timeline: Timeline


def build_recording(
    name: str, result: ScenarioResult, trace: Trace, timeline: Timeline
) -> Recording:
    """Build the recording `name` from the reference's `result`, `trace` and `timeline`."""
    if result.results.violations:
        rule_ids = ", ".join(result.results.violations)
        raise RuntimeError(f"the reference violates {rule_ids} in the scenario {name}")
    reached_rules = [rule for rule in RULES.values() if result.results.reached.get(rule.id)]
    return Recording(
        id=name,
        profile=get_profile_name(result.scenario),
        required_rules=[rule.id for rule in reached_rules if rule.is_required],
        implementation_defined_rules=[rule.id for rule in reached_rules if not rule.is_required],
        trace_lines=[trace.setting, *(f"{step.when}  {step.text}" for step in trace.steps)],
        timeline=timeline,
    )
