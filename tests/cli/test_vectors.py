"""The exported cases, run as a user with no Python would."""

import json
import subprocess
from pathlib import Path

import pytest
from msgspec import json as wire

from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.targets.adapter import ReferenceAdapter, build_hello_result
from onceward_spec.rules import RULES
from support import ONCEWARD, ROOT, needs_node, parse_instant, run_cli


@pytest.fixture(scope="module")
def exported():
    return run_cli("vectors").stdout


def count_failures(exported, *arguments):
    Path("vectors.json").write_text(exported)
    command = ["node", ROOT / "examples/vectors/run.mjs", "vectors.json", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=200)
    count, _, failed, _ = process.stdout.splitlines()[-1].split()
    assert int(count) > 5
    assert process.returncode == bool(int(failed))
    return int(failed)


def test_export_is_versioned_repeatable_and_right_on_known_days(exported):
    assert run_cli("vectors", "--json").stdout == exported
    vectors = json.loads(exported)
    assert vectors["onceward_vectors"] == 1
    days = {(c["zone"], c["time"], c["day"]): (c["at"], c["latest"]) for c in vectors["civil"]}
    gap = parse_instant("2017-03-26T03:00+02:00"), parse_instant("2017-03-26T04:00+02:00")
    fold = parse_instant("2017-11-05T01:30-04:00"), parse_instant("2017-11-05T01:30-05:00")
    assert days["Europe/Berlin", "02:30", "2017-03-26"] == gap
    assert days["America/New_York", "01:30", "2017-11-05"] == fold
    samoa = {day for zone, _, day in days if zone == "Pacific/Apia"}
    assert samoa & {"2011-12-29", "2011-12-30", "2011-12-31"} == {"2011-12-29", "2011-12-31"}


@needs_node
@pytest.mark.parametrize(
    ("mutant_name", "passes"),
    [
        (None, True),
        *(
            (name, not RULES[mutant.rule].is_required)
            for name, mutant in MUTANTS.items()
            if mutant.profile == "clock" and not RULES[mutant.rule].feature
        ),
    ],
)
def test_civil_cases_pass_a_conforming_clock_and_fail_a_wrong_one(exported, mutant_name, passes):
    adapter = (*ONCEWARD, "adapter", *(("--mutant", mutant_name) if mutant_name else ()))
    assert (count_failures(exported, "--", *adapter) == 0) == passes


@needs_node
def test_scheduler_scenarios_pass_the_starter_and_fail_it_once_it_forgets_a_pause(exported):
    run_cli("init", "--profile", "scheduler", "--language", "node")
    arguments = ("waits-for-resume", "--", "node", "adapter.mjs")
    assert count_failures(exported, *arguments) == 0
    source = Path("scheduler.mjs")
    source.write_text(
        source.read_text().replace("paused = true;\n    this.save();", "paused = true;")
    )
    assert count_failures(exported, *arguments) == 1


def test_lockstep_scenarios_replay_over_the_wire(exported):
    scenarios = [s for s in json.loads(exported)["scenarios"] if s["profile"] != "scheduler"]
    assert {each["profile"] for each in scenarios} == {"recurring", "continuation"}
    for scenario in scenarios:
        adapters = [ReferenceAdapter(build_hello_result(None)) for _ in range(2)]
        for entry in scenario["timeline"]:
            request = wire.encode({"id": 1, "method": entry["method"], "params": entry["params"]})
            answer = json.loads(adapters[entry["process"]].handle_line(request))
            assert answer.get("result") == entry["result"], scenario["id"]
