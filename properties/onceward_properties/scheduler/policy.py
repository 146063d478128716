"""Declared intent: where a scheduler departs from the contract on purpose."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct, ValidationError, convert, to_builtins

MAX_RETRY_COUNT = 50
POLICY_SYNTAX = f"overlap=allow, gap=skip, catch-up=all or retries=N with N up to {MAX_RETRY_COUNT}"


class Policy(Struct, frozen=True, rename="kebab", omit_defaults=True, forbid_unknown_fields=True):
    """The behaviour that is checked. Each default is the contract's."""

    overlap: Literal["forbid", "allow"] = "forbid"  # A run starts while an earlier one goes on.
    gap: Literal["run", "skip"] = "run"  # A wall time that the zone's clocks skip.
    catch_up: Literal["latest", "all"] = "latest"  # Which of several missed slots run.
    retries: Annotated[int, Meta(ge=0, le=MAX_RETRY_COUNT)] = 0  # After a run has failed.

    def get_declarations(self) -> list[str]:
        """Return each departure from the contract as NAME=VALUE."""
        return [f"{name}={value}" for name, value in to_builtins(self).items()]


CONTRACT_POLICY = Policy()


def parse_policy(declarations: Iterable[str]) -> Policy:
    """Return the policy of the NAME=VALUE `declarations`, or raise ValueError."""
    values: dict[str, str] = {}
    for declaration in declarations:
        name, _, value = declaration.partition("=")
        if values.setdefault(name, value) != value:
            raise ValueError(f"the policy {name!r} is both {values[name]!r} and {value[:80]!r}")
        try:
            convert({name: value}, Policy, strict=False)
        except ValidationError:
            raise ValueError(f"a policy is {POLICY_SYNTAX}, not {declaration[:80]!r}") from None
    return convert(values, Policy, strict=False)
