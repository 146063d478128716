"""Commands at and past the protocol's limits, each with the refusal that it should get.

They name issues and agents that no scenario uses and that cannot lead to a run, so a scheduler that
accepts one does not disturb the other rules. A command that is exactly at a limit goes to a missing
issue: the refusal `not-found` then shows that it passed validation.
"""

from collections.abc import Callable
from functools import partial

from onceward_properties.continuation.actions import BoundaryGroup
from onceward_spec.continuation import commands
from onceward_spec.continuation.records import SCHEDULER_WAIT_KINDS, WaitRecord

# Each command with its expected refusal, or None if it should be completed.
type BoundaryInputs = tuple[tuple[commands.Command, commands.RefusalReason | None], ...]

_MISSING_ID = "NONE-1"
_SPARE_ID = "SPARE-1"
_INVALID_ID = "not an id"
_DUE_AT = 2_000_000_000_000


def _build_create(
    issue_id: str = "NONE-2",
    title: str = "Spare",
    description: str = "",
    assignee: str | None = None,
    parent: str | None = _MISSING_ID,
) -> commands.Create:
    return commands.Create(issue_id, title, description, assignee, "backlog", "low", parent)


def _build_yield(summary: str = "More.", key: str = "key") -> commands.Finish:
    report = commands.Yielded(commands.Continuation("same_agent", summary, key))
    return commands.Finish(_MISSING_ID, "run", report)


def _expect_invalid(*invalid_commands: commands.Command) -> BoundaryInputs:
    return tuple((command, "invalid") for command in invalid_commands)


def _vary_length(
    build: Callable[[str], commands.Command], min_length: int, max_length: int
) -> BoundaryInputs:
    """Call `build` with texts of `min_length` and `max_length`, and with those just outside."""
    valid: BoundaryInputs = tuple(
        (build("x" * length), "not-found") for length in (min_length, max_length)
    )
    invalid_lengths = [length for length in (min_length - 1, max_length + 1) if length >= 0]
    return *valid, *_expect_invalid(*(build("x" * length) for length in invalid_lengths))


_build_open_wait = partial(commands.OpenWait, _MISSING_ID)
BOUNDARY_INPUTS: dict[BoundaryGroup, BoundaryInputs] = {
    "ids": (
        *_vary_length(_build_create, 1, 100),
        *_expect_invalid(
            _build_create(assignee=_INVALID_ID),
            _build_create(parent=_INVALID_ID),
            commands.Assign(_MISSING_ID, _INVALID_ID),
            commands.AddComment(_MISSING_ID, _INVALID_ID, "Text"),
            commands.SetAgent(_INVALID_ID),
            _build_open_wait(WaitRecord(_INVALID_ID, "blocker")),
            _build_open_wait(WaitRecord("wait", "stage", agent=_INVALID_ID)),
        ),
    ),
    "texts": (
        *_vary_length(lambda title: _build_create(title=title), 1, 200),
        *_vary_length(lambda text: _build_create(description=text), 0, 16_384),
        *_vary_length(partial(commands.AddComment, _MISSING_ID, "comment"), 1, 16_384),
        *_vary_length(_build_yield, 0, 16_384),
    ),
    "keys": (
        *_vary_length(partial(commands.RequestWake, _MISSING_ID), 1, 200),
        *_vary_length(lambda key: _build_yield(key=key), 1, 200),
        *_vary_length(partial(commands.AddProduct, _MISSING_ID), 1, 200),
        *_vary_length(partial(commands.AddComment, _MISSING_ID, "comment", "Text"), 0, 200),
    ),
    "waits": _expect_invalid(
        *(_build_open_wait(WaitRecord("wait", kind)) for kind in SCHEDULER_WAIT_KINDS),
        _build_open_wait(WaitRecord("wait", "monitor")),
        _build_open_wait(WaitRecord("wait", "blocker", _DUE_AT)),
        _build_open_wait(WaitRecord("wait", "blocker", agent="eve")),
    ),
    "budget": _expect_invalid(commands.SetAgent("eve", budget=-1)),
    "missing": (
        (commands.Pause(_MISSING_ID, True), "not-found"),
        (commands.Move(_MISSING_ID, "done"), "not-found"),
        (commands.Cancel(_MISSING_ID, "run"), "not-found"),
    ),
    "conflicts": (
        (_build_create(_SPARE_ID, parent=None), None),
        (_build_create(_SPARE_ID, "Another", parent=None), "conflict"),
        (commands.OpenWait(_SPARE_ID, WaitRecord("wait", "blocker")), None),
        (commands.OpenWait(_SPARE_ID, WaitRecord("wait", "approval")), "conflict"),
        (commands.Resolve(_SPARE_ID, "another"), "not-found"),
        (commands.Cancel(_SPARE_ID, "run"), "conflict"),
    ),
}
