"""Runs the Hypothesis machines on this example: pytest examples/node"""

from pathlib import Path

from onceward_fuzz.testing import build_state_machine

ADAPTER = ["node", Path(__file__).with_name("adapter.mjs")]

RecurringMachine = build_state_machine(ADAPTER)
TestRecurring = RecurringMachine.TestCase

ClockMachine = build_state_machine(ADAPTER, profile="clock")
TestClock = ClockMachine.TestCase
