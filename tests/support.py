"""Helpers that drive the recurring reference and the `onceward` command from a test."""

import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from onceward_fuzz.campaign.runner import CampaignConfig, run_campaign
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.targets.stdio import open_stdio_target
from onceward_properties.recurring import actions, events
from onceward_properties.recurring.reference import ReferenceImplementation
from onceward_properties.recurring.simulation import RecurringSimulation

ROOT = Path(__file__).parent.parent
ONCEWARD = [sys.executable, "-m", "onceward_fuzz"]
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")


def parse_instant(iso):
    """Return the ISO 8601 date-time `iso` in Unix milliseconds."""
    return int(datetime.fromisoformat(iso).timestamp() * 1000)


def run_cli(*arguments, **options):
    """Run `onceward` with `arguments` in a new process. `options` go to `subprocess.run`."""
    command = [*ONCEWARD, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def detect_rule_violation(command, profile_name, rule):
    """Return whether a default campaign on the adapter `command` sees `rule` violated."""
    config = CampaignConfig(seed=1, until_rule=rule)
    stats = run_campaign(PROFILES[profile_name], partial(open_stdio_target, command), config)
    return any(key.rule == rule for key in stats.candidates)


def run_cli_json(subcommand, *arguments):
    """Run `subcommand` with `--json`, and return its exit status and its parsed output."""
    process = run_cli(subcommand, "--json", *arguments)
    assert "Traceback" not in process.stderr
    return process.returncode, json.loads(process.stdout)


@contextmanager
def open_browser_page():
    """Yield a Chromium page, and fail if a script on it has thrown an error."""
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 960, "height": 600})
        script_errors = []
        page.on("pageerror", lambda error: script_errors.append(error))
        yield page
        assert script_errors == []


class ScheduleDriver:
    """One created schedule on the reference, with contracts and monitors on.

    `setup` overrides fields of `actions.Setup`, whose default start is 2018-06-04 12:00 UTC.
    """

    def __init__(self, **setup):
        self.events = []
        self.simulation = RecurringSimulation(
            ReferenceImplementation(),
            actions.Setup(**setup),
            lambda _, event: self.events.append(event),
        )
        self.environment = self.simulation.environment
        self.perform(actions.CreateSchedule())

    def perform(self, *steps, fault=None):
        """Perform each of `steps`, and assert that it applies and violates no rule.

        A step is an action, or the name of a control. `fault` holds the arguments of a `Fault`,
        which must be injected during the last step.
        """
        for step_number, step in enumerate(steps, 1):
            action = actions.SendControl(step) if isinstance(step, str) else step
            faults = (actions.Fault(*fault),) if fault and step_number == len(steps) else ()
            assert self.simulation.perform(actions.Step(action, faults)), f"{action} did not apply"
            assert self.simulation.performed[-1].faults == faults, f"{faults} was not injected"
            assert not self.simulation.results.violations
        return self

    def send_command(self, command):
        """Send a `command` that no action produces, bypassing the monitors. Return its reply."""
        replies = []
        self.environment.send_to_first_host(command, replies.append)
        self.environment.run_until_idle()
        return replies[0]

    def get_events(self, event_type):
        """Return the events of `event_type` so far, oldest first."""
        return [event for event in self.events if isinstance(event, event_type)]

    @property
    def snapshot(self):
        """The last snapshot that the user saw."""
        return self.simulation.users[0].snapshot

    @property
    def last_reply(self):
        """The reply to the user's last request or status read."""
        return self.get_events(events.ReplyReceived)[-1].reply

    @property
    def started_days(self):
        """For each start message that a coordinator received: its day, or "manual"."""
        admissions = self.get_events(events.StartMessageAdmitted)
        return [event.claim.day or "manual" for event in admissions]

    @property
    def results(self):
        """The outcome and the reason of each archived passage, oldest first."""
        return [(result.outcome, result.reason) for result in self.snapshot.history]

    @property
    def job_roles(self):
        """The role of each live Job."""
        return self.environment.get_job_roles("alpha")
