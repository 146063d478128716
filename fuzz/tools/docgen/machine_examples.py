"""A failure of the recurring machine, for the README and docs/machines.md."""

from contextlib import chdir
from tempfile import TemporaryDirectory

from onceward_fuzz.mutants import MUTANTS
from onceward_fuzz.testing.machines import build_state_machine
from onceward_properties.machines.base import InvariantViolationError

MUTANT_ID = "resume-forgets-the-last-day"
# What Hypothesis shrinks this mutant's failure to. The steps are fixed here because its search also
# depends on the constants in every imported module, and so changes with unrelated edits.
_STEPS = """\
state = RecurringMachine()
state.create_and_play(
    calendar={'zone': 'UTC', 'time': '07:00', 'start': '2018-06-04T12:00+00:00'},
    days_run=1,
    options={},
)
state.restart(down_hours=0, then_resume=True)
state.no_duplicate_passage()
"""


def render_failure() -> str:
    """Run the shrunk steps on the mutant, and return the failure as a Markdown code block."""
    with TemporaryDirectory() as directory, chdir(directory), MUTANTS[MUTANT_ID].open_target():
        try:
            exec(_STEPS, {"RecurringMachine": build_state_machine(None)})
        except InvariantViolationError as error:
            return f"```\n{error}\n{_STEPS}```\n"
    raise LookupError(f"the steps do not fail on the mutant {MUTANT_ID}")
