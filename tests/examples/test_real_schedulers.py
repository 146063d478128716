"""The results that docs/results.md gives for APScheduler and DBOS reproduce from their files."""

import json
import re
import sys

import pytest

from support import ROOT, run_cli_json

PAGE = ROOT / "docs/results.md"
RESULTS = ROOT / "examples/results"
TARGETS = {
    "apscheduler": (
        "--blackbox",
        "--",
        sys.executable,
        ROOT / "examples/blackbox/apscheduler_launcher.py",
    ),
    "dbos": ("--", sys.executable, ROOT / "examples/scheduler/dbos_adapter.py"),
}
LINKS = [
    (link_text, (PAGE.parent / target).resolve())
    for link_text, target in re.findall(r"\[([^]]+)\]\(([^)#]+)[^)]*\)", PAGE.read_text())
]


def replay_result(row, link_text, options=""):
    """Replay the file of `row` whose link contains `link_text`, and return the reported rules."""
    (file,) = (path for text, path in LINKS if path.parent == RESULTS / row and link_text in text)
    status, report = run_cli_json("replay", file, *TARGETS[row.split("-")[0]], *options.split())
    assert status == (1 if report["failures"] else 0)
    return {violation["rule"] for violation in report["failures"] + report["differences"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "link_text", "options", "rule"),
    [
        ("apscheduler", "repeated hour", "", "once-per-day"),
        ("apscheduler", "a crash interrupted", "", "crash-loses-no-run"),
        ("apscheduler", "jumped over", "", "missed-day-runs"),
        ("apscheduler-grace", "a kill at a write", "--unlimited-grace", "once-per-day"),
        ("dbos", "repeated hour", "", "once-per-day"),
        ("dbos", "jumped over", "", "no-backlog"),
        ("dbos", "still runs", "", "no-overlap"),
        ("dbos", "under its ID", "", "effect-once"),
        ("dbos-backfill", "while down", "--backfill", "no-backlog"),
    ],
)
def test_result_reproduces(row, link_text, options, rule):
    assert replay_result(row, link_text, options) - {"waits-for-resume"} == {rule}


@pytest.mark.slow
def test_result_disappears_without_the_setting_that_causes_it():
    assert "once-per-day" not in replay_result("apscheduler-grace", "a kill at a write")


def test_every_link_has_a_target_and_every_file_is_linked():
    linked = {path for _, path in LINKS}
    assert [path for path in linked if not path.exists()] == []
    for file in RESULTS.glob("*/*.json"):
        assert file.resolve() in linked
        assert file.name.startswith(json.loads(file.read_text())["rule"])
