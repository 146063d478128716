"""A report as JUnit XML, with one test case for each rule."""

from collections import Counter
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from onceward_cli.escaping import escape_unprintable
from onceward_fuzz.reports.outcomes import RuleOutcome, get_rule_outcome
from onceward_fuzz.reports.report import CheckReport
from onceward_fuzz.reports.summary import format_headline

MARKER = ' name="onceward">'  # Near the start of every file that this module renders.
_TAG_BY_OUTCOME = {
    "failed": "failure",
    "inconclusive": "error",
    "expected": "skipped",
    "skipped": "skipped",
}


class _TestCase(NamedTuple):
    group: str
    name: str
    outcome: RuleOutcome


def render_report(report: CheckReport) -> str:
    """Return `report` as an XML document, without the arguments of the adapter's command."""
    report = report.redact()
    cases = [
        _TestCase(rule.component, rule.id, get_rule_outcome(report, rule))
        for rule in report.get_rules()
    ]
    is_any_case_red = any(each.outcome.kind in ("failed", "inconclusive") for each in cases)
    if report.is_incomplete or (report.verdict != "pass" and not is_any_case_red):
        outcome = RuleOutcome("inconclusive", format_headline(report))
        cases.append(_TestCase("campaign", "finished", outcome))
    properties = {"verdict": report.verdict, "seed": str(report.seed)}
    return _render_document(report.hello.name, cases, report.seconds, properties)


def render_error(message: str) -> str:
    """Return a document whose only test case is an error with `message`."""
    outcome = RuleOutcome("inconclusive", message.partition("\n")[0], message)
    cases = [_TestCase("campaign", "finished", outcome)]
    return _render_document("no verdict", cases, 0, {"verdict": "error"})


def _render_document(
    suite_name: str, cases: list[_TestCase], seconds: float, properties: dict[str, str]
) -> str:
    tag_counts = Counter(_TAG_BY_OUTCOME.get(case.outcome.kind) for case in cases)
    totals = {
        "tests": str(len(cases)),
        "failures": str(tag_counts["failure"]),
        "errors": str(tag_counts["error"]),
        "time": f"{seconds:.3f}",
    }
    root = Element("testsuites", totals, name="onceward")
    suite = SubElement(root, "testsuite", totals, name=escape_unprintable(suite_name[:100]))
    suite.set("skipped", str(tag_counts["skipped"]))
    properties_element = SubElement(suite, "properties")
    for name, value in properties.items():
        SubElement(properties_element, "property", name=name, value=value)
    for group, name, outcome in cases:
        case_element = SubElement(suite, "testcase", classname=f"onceward.{group}", name=name)
        if tag := _TAG_BY_OUTCOME.get(outcome.kind):
            SubElement(case_element, tag, message=outcome.message).text = outcome.details
        else:
            SubElement(case_element, "system-out").text = outcome.message
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'
