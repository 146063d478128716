"""The gateway's three invariants, on constructed histories."""

from dataclasses import replace

import pytest

from onceward_properties.invariants.gateway import (
    find_false_no_effect_report,
    find_gate_bypass,
    find_repeated_effect,
)
from onceward_properties.invariants.gateway_history import (
    AcceptedAnswer,
    AppliedRequest,
    GatewayHistory,
    NoEffectReport,
)
from onceward_spec.gateway.state import Intent

PLAY = Intent("main", "alpha", "r1", 4, "play")
PAUSE = Intent("main", "alpha", "r2", 6, "pause")


@pytest.mark.parametrize(
    ("applied", "expected"),
    [
        ([], None),
        ([PLAY, PAUSE], None),
        ([PLAY, PAUSE, PLAY], "request r1 (play) was applied twice"),
        ([PLAY, replace(PLAY, expected_revision=8)], "request r1 (play) was applied twice"),
        (
            [replace(PLAY, expected_revision=8)],
            "play was applied as request r1 at revision 8, which no user submitted",
        ),
        (
            [replace(PLAY, request="r3")],
            "play was applied as request r3 at revision 4, which no user submitted",
        ),
    ],
)
def test_each_submitted_request_applies_at_most_once(applied, expected):
    history = GatewayHistory(submitted=(PLAY, PAUSE), applied=tuple(map(AppliedRequest, applied)))
    assert find_repeated_effect(history) == expected


@pytest.mark.parametrize(
    ("report", "applied", "is_violation"),
    [
        (NoEffectReport(PLAY, "client"), AppliedRequest(PAUSE), False),
        (NoEffectReport(PLAY, "client"), AppliedRequest(PLAY), True),
        (NoEffectReport(PLAY, "client", 0), AppliedRequest(PLAY, 1), True),
        (NoEffectReport(PLAY, "gateway"), AppliedRequest(PLAY), True),
        (NoEffectReport(PLAY, "gateway", 1), AppliedRequest(PLAY, 0), True),
        (NoEffectReport(PLAY, "gateway", 0), AppliedRequest(PLAY, 1), False),
    ],
)
def test_only_a_gateway_restart_ends_a_no_effect_report(report, applied, is_violation):
    history = GatewayHistory(applied=(applied,), no_effect_reports=(report,))
    assert (find_false_no_effect_report(history) is not None) == is_violation


@pytest.mark.parametrize(
    ("answer", "passed_forms", "is_violation"),
    [
        (AcceptedAnswer("form", is_from_person=True), ("form", "form"), False),
        (AcceptedAnswer("form", is_from_person=False), (), False),
        (AcceptedAnswer("form", is_from_person=False), ("form",), True),
        (AcceptedAnswer("other", is_from_person=True), ("form",), True),
    ],
)
def test_gate_opens_only_for_a_form_that_a_person_answered(answer, passed_forms, is_violation):
    history = GatewayHistory(answers=(answer,), passed_forms=passed_forms)
    assert (find_gate_bypass(history) is not None) == is_violation
