"""The three core invariants of the gateway, each a predicate over a `GatewayHistory`.

Each function returns None if its invariant holds, and otherwise describes the first
counterexample. The monitors and the Hypothesis machine call the same functions.
"""

from onceward_properties.invariants.gateway_history import GatewayHistory


def find_repeated_effect(history: GatewayHistory) -> str | None:
    """Check `at-most-once`: each submitted request is applied at most once, and nothing else is.

    A request that is applied with another ID or revision than its user gave it is a violation too,
    because the service could not recognise a duplicate of it.
    """
    applied_ids = set()
    for applied in history.applied:
        intent = applied.intent
        if intent.request in applied_ids:
            return f"request {intent.request} ({intent.action}) was applied twice"
        if intent not in history.submitted:
            return (
                f"{intent.action} was applied as request {intent.request} at revision "
                f"{intent.expected_revision}, which no user submitted"
            )
        applied_ids.add(intent.request)
    return None


def find_false_no_effect_report(history: GatewayHistory) -> str | None:
    """Check `no-effect-is-true`: a request that is reported to have had no effect never applies.

    What a client shows its user must stay true forever. A gateway remembers its rejections only in
    memory, so what it reports must stay true until it restarts.
    """
    for report in history.no_effect_reports:
        for applied in history.applied:
            is_after_restart = applied.gateway_restart_count > report.gateway_restart_count
            is_binding = report.reporter == "client" or not is_after_restart
            if applied.intent == report.intent and is_binding:
                return (
                    f"request {report.intent.request} ({report.intent.action}) was applied, "
                    f"although the {report.reporter} reported that it had no effect"
                )
    return None


def find_gate_bypass(history: GatewayHistory) -> str | None:
    """Check `human-gate`: the gate opens only for a form that a person has answered."""
    answered_by_person = {answer.form for answer in history.answers if answer.is_from_person}
    for form in history.passed_forms:
        if form not in answered_by_person:
            return f"the gate opened for {form}, which no person answered in the user interface"
    return None
