"""Reading edge cases from TOML.

A scenario has the fields of a replay file, in a form that is easier to read: an instant is a TOML
date-time, a duration is a string such as "90 min", and the fields of a step's action are written in
the step itself.
"""

import tomllib
from datetime import datetime
from importlib.resources import files
from typing import Any

from msgspec import Struct, convert

from onceward_fuzz.profiles.base import Scenario, get_profile_name
from onceward_spec.zones import DAY_MS, HOUR_MS, MINUTE_MS

_MS_PER_UNIT = {"s": 1000, "min": MINUTE_MS, "h": HOUR_MS, "d": DAY_MS}
_STEP_FIELDS = ("faults", "schedule", "client", "issue", "second")  # The rest are the action's.


class EdgeCase(Struct, frozen=True, forbid_unknown_fields=True):
    """A `situation` in which a tempting `mistake` breaks `rule`, and the correct `outcome`."""

    id: str
    topic: str
    title: str
    rule: str
    situation: str
    mistake: str
    outcome: str
    mutant: str  # The ID of the mutant that makes the mistake.
    scenario: Scenario

    @property
    def profile(self) -> str:
        """The name of the profile that runs the scenario."""
        return get_profile_name(self.scenario)


class Topic(Struct, frozen=True, forbid_unknown_fields=True):
    """One page of the manual, with its edge cases in reading order."""

    id: str
    title: str
    introduction: str
    cases: tuple[EdgeCase, ...]


def read_topic(topic_id: str) -> Topic:
    """Read the file `topic_id`.toml of this package."""
    source = files("onceward_fuzz.edge_cases").joinpath(f"{topic_id}.toml")
    table = tomllib.loads(source.read_text("utf-8"))
    cases = [
        {**case, "id": case_id, "topic": topic_id, "scenario": _convert_scenario(case["scenario"])}
        for case_id, case in table["cases"].items()
    ]
    return convert({**table, "id": topic_id, "cases": cases}, Topic)


def _convert_scenario(table: dict[str, Any]) -> dict[str, Any]:
    setup = _convert_times(table.get("setup", {}))
    return {**table, "setup": setup, "steps": [_convert_step(step) for step in table["steps"]]}


def _convert_step(step: datetime | dict[str, Any]) -> object:
    if isinstance(step, datetime):
        return _convert_instant(step)
    action = _convert_times(step)
    step_fields = {key: action.pop(key) for key in _STEP_FIELDS if key in action}
    return {"action": action, **step_fields}


def _convert_times(table: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `table` with every duration and instant in milliseconds."""
    converted = dict(table)
    for key, value in table.items():
        if key == "ms" or key.endswith("_ms"):
            count, unit = value.split()
            converted[key] = int(count) * _MS_PER_UNIT[unit]
        elif isinstance(value, datetime):
            converted[key] = _convert_instant(value)
    return converted


def _convert_instant(instant: datetime) -> int:
    if instant.tzinfo is None:  # It would be read in the machine's own zone.
        raise ValueError(f"the date-time {instant} has no offset from UTC")
    return int(instant.timestamp()) * 1000
