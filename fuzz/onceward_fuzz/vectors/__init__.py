"""Test cases as plain JSON, recorded from the reference, for a CI that has no Python."""

from importlib.metadata import version
from typing import Any

from msgspec import to_builtins

from onceward_fuzz.vectors.civil import generate_civil_cases
from onceward_fuzz.vectors.lockstep import record_lockstep_scenarios
from onceward_fuzz.vectors.scheduler import record_scheduler_scenarios
from onceward_spec.zones import IANA_VERSION

FORMAT_VERSION = 1


def export_vectors() -> dict[str, Any]:
    """Return the document that `onceward vectors` prints."""
    return {
        "onceward_vectors": FORMAT_VERSION,
        "version": version("onceward"),
        "tzdata": IANA_VERSION,
        "civil": to_builtins(list(generate_civil_cases())),
        "scenarios": to_builtins([*record_scheduler_scenarios(), *record_lockstep_scenarios()]),
    }
