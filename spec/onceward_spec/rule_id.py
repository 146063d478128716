"""The type of a rule's ID."""

from enum import StrEnum


class RuleId(StrEnum):
    """The base of each component's enumeration of rule IDs, which is in its `rule_ids.py`."""
