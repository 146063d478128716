"""The icontract conditions of the recurring reference: they name rules, and can be violated."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pkgutil import iter_modules

import pytest
from icontract import ViolationError
from recurring_documents import (
    ADMITTED,
    DAILY_PASSAGE,
    MANUAL_PASSAGE,
    RESERVED,
    WITHDRAWN,
    build_schedule,
)

from onceward import clock
from onceward.recurring import decisions
from onceward.recurring.decisions import controls, journal, passages, records, timing
from onceward.recurring.decisions.document import (
    ControlRecord,
    PendingPassage,
    increment_revision,
)
from onceward_spec.recurring.calls import SessionStatus
from onceward_spec.recurring.commands import ControlCommand
from onceward_spec.rules import RULES

PAUSED = build_schedule()
STOPPED = build_schedule(state="stopped")
STARTING = build_schedule(state="running", pending=RESERVED)
RUN_NOW = ControlCommand("alpha", "run-1", 0, "run-now")
BLOCKED_REPORT = journal.JournalEntry("call", "session", "blocked", "Stuck.")


def test_postconditions_name_rules_and_cover_the_six_core_invariants():
    names = [f"{decisions.__name__}.{module.name}" for module in iter_modules(decisions.__path__)]
    descriptions = {
        contract.description
        for module in (clock, *map(import_module, names))
        for function in vars(module).values()
        for contract in getattr(function, "__postconditions__", ())
    }
    assert descriptions <= RULES.keys()
    assert descriptions >= {
        "once-per-day",
        "no-backlog",
        "cas-non-overwrite",
        "completed-only-cursors",
        "civil-time",
        "rollback",
    }


@pytest.mark.parametrize(
    ("valid", "changes", "expected_rule"),
    [
        (DAILY_PASSAGE, {"request": "run-1"}, "run-now"),
        (MANUAL_PASSAGE, {"request": None}, "run-now"),
        (ADMITTED, {"input": None}, "frozen-input"),
        (STARTING, {"last_daily": DAILY_PASSAGE.day}, "once-per-day"),
        (STARTING, {"state": "paused"}, "pause-holds"),
        (STOPPED, {"pending": PendingPassage(MANUAL_PASSAGE)}, "pause-holds"),
        (PAUSED, {"evicted_control_revision": 1}, "evicted-is-unknown"),
        (journal.Journal(), {"final": BLOCKED_REPORT}, "outcomes"),
        (timing.JobState(), {"backoff_index": 5}, "wake-backoff"),
        (timing.JobState(), {"poll_index": 3}, "fallback-polling"),
    ],
)
def test_class_invariant_rejects_invalid_value(valid, changes, expected_rule):
    with pytest.raises(ViolationError, match=expected_rule):
        replace(valid, **changes)


@pytest.mark.parametrize(
    ("decision", "arguments", "expected_description"),
    [
        (clock.resolve_gap, (5000, 0, 0, 1000), "the gap skips wall_ms"),
        (increment_revision, (STOPPED, PAUSED), "stop-is-final"),
        (increment_revision, (replace(PAUSED, revision=1), PAUSED), "cas-non-overwrite"),
        (controls.apply_action, (STOPPED, RUN_NOW), "stop-is-final"),
        (controls.apply_action, (STARTING, RUN_NOW), "no-overlap"),
        (records.add_record, (PAUSED, ControlRecord("stale", "play", 7), 64), "cas-non-overwrite"),
        (records.evict_record, (PAUSED, ControlRecord("open", "play", -1)), "unresolved-kept"),
        (passages.record_admission, (STARTING, DAILY_PASSAGE), "the input was stored"),
        (passages.set_stage, (STARTING, DAILY_PASSAGE, "settling"), "admission"),
        (passages.archive_as_not_started, (STARTING, WITHDRAWN, 30), "not-started"),
        (journal.get_passage_result, (journal.Journal(), [SessionStatus(True)]), "whole-family"),
        (timing.get_sleep_after_success, (timing.JobState(), 0, None, True), "in the future"),
    ],
)
def test_precondition_rejects_invalid_call(decision, arguments, expected_description):
    with pytest.raises(ViolationError, match=expected_description):
        decision(*arguments)


@pytest.mark.parametrize(("setting", "is_checked"), [("0", False), ("1", True)])
def test_environment_variable_switches_contracts(setting, is_checked):
    program = "from onceward.recurring.decisions.timing import JobState; JobState(poll_index=3)"
    process = subprocess.run(
        [sys.executable, "-c", program],
        env={**os.environ, "ONCEWARD_CONTRACTS": setting},
        capture_output=True,
        text=True,
    )
    assert (process.returncode != 0) == is_checked
    assert ("ViolationError" in process.stderr) == is_checked
