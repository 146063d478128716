"""`check --blackbox`: the cost of a default check, and speed against libfaketime."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from time import perf_counter

import pytest

from onceward_fuzz.blackbox.options import BlackboxOptions
from onceward_fuzz.blackbox.target import BlackboxTarget
from onceward_fuzz.targets.timeouts import DEFAULT_TIMEOUTS
from onceward_properties.scheduler.deployment import Hold
from onceward_properties.scheduler.policy import CONTRACT_POLICY
from onceward_properties.scheduler.scenario import SchedulerSetup
from onceward_spec.zones import DAY_MS
from support import ROOT, run_cli_json

SETUP = SchedulerSetup(1_528_092_000_000, "07:00", "UTC")  # From 2018-06-04 06:00.
DAY_SECONDS = 86_400
# Linux may end a poll 0.1% late, which is 86 s of a day's sleep at any speed-up. So libfaketime
# gets twice the minute that the tracer gets.
MAX_FAKETIME_DELAY_SECONDS = 120
# Each starts its job at 07:00 UTC, and prints how many seconds late that was.
NODE_SCHEDULERS = {
    "sleeps until due": "Math.min(due - Date.now(), 864e5)",
    "polls every second": "1000",
}
NODE_SOURCE = """
const { execFileSync } = require("node:child_process");
let due = Math.ceil((Date.now() - 252e5) / 864e5) * 864e5 + 252e5, count = 0;
(function tick() {
  if (Date.now() >= due) {
    console.log((Date.now() - due) / 1000);
    if (process.env.ONCEWARD_JOB) execFileSync(process.env.ONCEWARD_JOB);
    else if (++count == 3) process.exit();
    due += 864e5;
  }
  setTimeout(tick, %s);
})();
"""


def test_default_check_of_apscheduler_takes_under_a_minute(publish):
    launcher = ROOT / "examples/blackbox/apscheduler_launcher.py"
    _, report = run_cli_json("check", "--seed", 1, "--blackbox", "--", sys.executable, launcher)
    counts = f"{report['scenarios']} scenarios, {report['crash_points']} crash points"
    publish(f"APScheduler: {counts}, {report['seconds']:.0f} s")
    assert report["scenarios"] + report["crash_points"] >= 200
    assert report["seconds"] < 60


def measure_tracer_days_per_second(command, day_count=50):
    target = BlackboxTarget(command, BlackboxOptions(), CONTRACT_POLICY, DEFAULT_TIMEOUTS)
    with closing(target.deploy(SETUP, Path.cwd(), SETUP.start)) as deployment:
        deployment.start_process(is_first=True)
        deployment.receive_event(Hold.NOTHING)
        started_at = perf_counter()
        for day in range(day_count):
            due = SETUP.start + day * DAY_MS + 3_600_000
            for instant in (due - 60_000, due, due + 60_000):
                deployment.advance_to(instant)
                while event := deployment.receive_event(Hold.NOTHING):
                    deployment.release_run(event)
        seconds = perf_counter() - started_at
    delays = [float(line) for line in Path("program.stdout").read_text().split()]
    assert len(delays) == day_count
    assert max(delays) < 60
    return day_count / seconds


def measure_faketime_days_per_second(command):
    """Return the highest speed-up, halving from 256,000, at which three runs start in time."""
    for speed in (1000 << power for power in range(8, 0, -1)):
        setting = f"@2018-06-03 08:00:00 x{speed}"
        process = subprocess.run(
            ["faketime", "-f", setting, *command],
            capture_output=True,
            env=os.environ | {"TZ": "UTC"},
        )
        delays = [float(line) for line in process.stdout.split()]
        if len(delays) == 3 and max(delays) < MAX_FAKETIME_DELAY_SECONDS:
            return speed / DAY_SECONDS
    pytest.fail("libfaketime starts no run in time at any speed-up")


@pytest.mark.skipif(not shutil.which("faketime"), reason="needs faketime")
@pytest.mark.parametrize("style", NODE_SCHEDULERS)
def test_days_pass_ten_times_as_fast_as_under_libfaketime(style, publish):
    command = ["node", "-e", NODE_SOURCE % NODE_SCHEDULERS[style]]
    traced, faked = (
        measure_tracer_days_per_second(command),
        measure_faketime_days_per_second(command),
    )
    publish(f"{style}: {traced:.1f} days a second, and {faked:.2f} under libfaketime")
    assert traced >= 10 * faked
