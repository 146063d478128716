"""The example replay file in spec/scenarios.md does what the page says."""

import re

from onceward_fuzz.formats.replay_file import load_replay_file
from onceward_properties.recurring.reference import ReferenceImplementation
from onceward_properties.recurring.simulation import RecurringSimulation
from support import ROOT


def test_example_replay_file_injects_its_fault_and_the_reference_recovers(tmp_path):
    page = (ROOT / "spec/scenarios.md").read_text("utf-8")
    path = tmp_path / "example.json"
    path.write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    scenario = load_replay_file(path).scenario
    simulation = RecurringSimulation(ReferenceImplementation(), scenario.setup)
    for step in scenario.steps:
        simulation.perform(step)
    assert tuple(simulation.performed) == scenario.steps
    assert simulation.users[0].snapshot.pending.status == "running"
