"""The tables of docs/controls.md, rendered from the reference's own."""

from collections.abc import Iterable
from typing import get_args

from docgen.markdown import format_table
from onceward.recurring.decisions.controls import AVAILABLE_ACTIONS
from onceward.recurring.decisions.records import (
    ACTIONS_RESOLVED_BY_EVENT,
    RETRYABLE_ACTIONS,
    SUPERSEDED_ACTIONS,
)
from onceward.recurring.decisions.request_status import STATUS_BY_CAUSE
from onceward_spec.recurring.commands import ControlAction


def render_resolutions() -> str:
    """Return a table of what resolves each action's unresolved record."""
    rows = []
    for action in get_args(ControlAction):
        retry = "applies the effects again" if action in RETRYABLE_ACTIONS else "has no effect"
        controls = (later for later, earlier in SUPERSEDED_ACTIONS.items() if action in earlier)
        events = (event for event, each in ACTIONS_RESOLVED_BY_EVENT.items() if action in each)
        rows.append((action, retry, _format_list(controls), _format_list(events)))
    headings = ("Control", "A retry", "Controls that resolve it", "Passage events that resolve it")
    return format_table(headings, rows)


def render_available_actions() -> str:
    """Return a table of the actions that each displayed state allows."""
    rows = (
        (state, _format_list(actions.without_pending), _format_list(actions.with_pending))
        for state, actions in AVAILABLE_ACTIONS.items()
    )
    return format_table(("State", "With no pending passage", "With a pending passage"), rows)


def render_request_statuses() -> str:
    """Return a table of the verdict of a status read under each condition."""
    rows = (
        (condition, f"`{verdict}`", f"`{reason}`" if reason else "")
        for condition, verdict, reason in STATUS_BY_CAUSE.values()
    )
    return format_table(("Condition", "Verdict", "Reason"), rows)


def _format_list(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
