"""Form answers through the gateway, their marks, and the human gate."""

import pytest
from gateway_driver import GatewayDriver

from onceward_properties.gateway import events
from onceward_properties.gateway.actions import AnswerForm, CallGate, OpenForm, RevokeLogin
from onceward_properties.gateway.forms import ONE_TIME_COORDINATOR
from onceward_spec.gateway.messages import HUMAN_DECISION_REQUIRED
from onceward_spec.recurring.commands import InspectToolCall, ReportToolCall


@pytest.mark.parametrize("mission", ["passage", "one-time"])
def test_gate_opens_for_a_person_and_not_for_an_agent(mission):
    driver = GatewayDriver().perform("run-now", OpenForm(mission), AnswerForm("agent"), CallGate())
    assert driver.gate_reply.detail.startswith(HUMAN_DECISION_REQUIRED)

    driver.perform(OpenForm(mission), AnswerForm(), CallGate(), user=1)
    assert (driver.mark_confirmations, driver.gate_reply.outcome) == ([True], "completed")
    form_id = driver.get_events(events.FormOpened)[-1].context.form
    journal = driver.get_events(events.JournalInspected)[-1].reply
    assert (journal.decisions, journal.reports) == ((f"Yes to {form_id}",), ())


@pytest.mark.parametrize(
    ("faults", "expected_status", "expected_confirmations"),
    [
        ([("fail", "form.reply")], 503, []),
        ([("fail", "form.reply"), ("fail", "form.reread")], 502, [False]),
    ],
)
def test_agent_cannot_use_the_mark_of_a_failed_attempt(
    faults, expected_status, expected_confirmations
):
    driver = GatewayDriver().perform(OpenForm(), AnswerForm(), faults=faults)
    assert driver.get_response("/answer") == (expected_status, None)
    assert driver.mark_confirmations == expected_confirmations
    assert driver.perform(AnswerForm("agent"), CallGate()).gate_reply.outcome == "refused"


@pytest.mark.parametrize(
    ("open_form", "answer", "faults"),
    [
        (OpenForm("none"), AnswerForm(), []),
        (OpenForm(), AnswerForm("flag"), []),
        (OpenForm(), AnswerForm("script"), []),
        (OpenForm(), AnswerForm(), [("fail", "bridge.mark")]),
    ],
)
def test_answer_that_cannot_be_marked_is_still_forwarded(open_form, answer, faults):
    driver = GatewayDriver(open_answers=True).perform(open_form, answer, faults=faults)
    assert (driver.get_response("/answer"), driver.mark_confirmations) == ((200, None), [])
    assert len(driver.get_events(events.FormAnswered)) == 1


def test_revoked_device_cannot_answer_by_default():
    driver = GatewayDriver().perform(OpenForm(), RevokeLogin(), AnswerForm(), user=1)
    assert driver.get_response("/answer") == (401, None)
    assert driver.get_events(events.FormAnswered) == []


def test_report_cannot_add_a_human_decision_to_the_journal():
    run_command = GatewayDriver().environment.service.run_fault_free_command
    run_command(ReportToolCall(ONE_TIME_COORDINATOR, "call-1", "completed", "Yes", False))
    journal = run_command(InspectToolCall(ONE_TIME_COORDINATOR, "call-2"))
    assert (journal.reports, journal.decisions) == (("Yes",), None)
