"""Every rule, by ID. The text of a rule is in the `rules.toml` of its component."""

import tomllib
from importlib.resources import files
from typing import Any, Literal

from msgspec import Struct, convert, field

COMPONENTS = ("recurring", "scheduler", "gateway", "continuation")


class Rule(Struct, frozen=True, forbid_unknown_fields=True):
    """One requirement that the oracle checks.

    A rule of `kind` "must" is *required*: it follows from the contract, and a violation fails a
    check. A rule of `kind` "choice" is *implementation-defined*: it is what the reference does
    where the contract is silent, and another implementation may differ.
    """

    id: str
    component: str = field(name="subject")
    section: str
    kind: Literal["must", "choice"]
    claim: str
    detail: str
    reason: str
    profiles: tuple[str, ...]
    feature: str | None = None  # What an adapter must declare for the rule to be checked.

    @property
    def is_required(self) -> bool:
        """Whether the contract demands this rule."""
        return self.kind == "must"

    def get_required_feature(self, profile: str) -> str | None:
        """Return the feature without which `profile` cannot check this rule, if there is one."""
        # A plain scheduler need not have a pause, whereas the recurring contract demands one.
        return "pause" if (profile, self.id) == ("scheduler", "pause-holds") else self.feature


def read_table(component: str, file_name: str) -> dict[str, Any]:
    """Parse the TOML file `file_name` in the package of `component`."""
    path = files(f"onceward_spec.{component}").joinpath(file_name)
    return tomllib.loads(path.read_text("utf-8"))


def _load_rules() -> dict[str, Rule]:
    rules = {}
    for component in COMPONENTS:
        for section, entries in read_table(component, "rules.toml").items():
            defaults = {"subject": component, "section": section, "profiles": [component]}
            for rule_id, fields in entries.items():
                rules[rule_id] = convert({"id": rule_id, **defaults, **fields}, Rule)
    return rules


RULES = _load_rules()
