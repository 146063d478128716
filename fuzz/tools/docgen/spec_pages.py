"""Generates the rule pages, coverage pages and schemas: python -m docgen.spec_pages DIRECTORY"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import groupby
from pathlib import Path
from textwrap import fill

from docgen.markdown import format_table
from docgen.schemas import render_continuation_schema, render_protocol_schema
from onceward_spec.coverage import load_requirements
from onceward_spec.rules import RULES, Rule

_GENERATED_NOTICE = "<!-- Generated from onceward_spec by `make spec`. -->\n"
_RULE_KINDS = """\
A **required** rule (`must` in JSON) follows from a statement of that design, and a violation fails
a check. An **implementation-defined** rule (`choice` in JSON) describes what the reference does
where the design is silent. An implementation that differs on one is told so, and still passes. The
[glossary](../docs/glossary.md) defines the other terms.
"""
_RECURRING_INTRODUCTION = f"""\
# Recurring missions: the rules

A **schedule** runs an agent once per civil day. Each run is a **passage**: one coordinator session,
one start message, and the **family** of sessions that the coordinator starts. A passage is
**pending** from its first record until it is **archived** with an outcome. A running schedule has a
**Job**, which is a loop that sleeps, wakes and does what is due. The design is CodeNomad's.
[protocol.md](protocol.md) describes the messages by which an adapter is checked.

{_RULE_KINDS}"""
_GATEWAY_INTRODUCTION = f"""\
# The gateway: the rules

A **client** sends a user's controls to the **gateway**, which signs them and passes them over a
**bridge** to the service that [recurring.md](recurring.md) describes. A **request** keeps one ID
over all its **attempts**. While it can still take effect, it holds a **permit** in the gateway. A
**Location** is the project directory in which schedules run. The design is CodeNomad's.

These rules are checked on the reference alone, by `onceward check --profile gateway`.
[The manual](../docs/gateway.md) explains them with tables and diagrams.

{_RULE_KINDS}"""
_CONTINUATION_INTRODUCTION = f"""\
# Durable continuation: the rules

An **issue** is a task that is assigned to an agent. The agent works on it in finite **runs**, and
no process lives between them. A **wake** is a stored request for a run. The **arbiter** turns a
run's result into the issue's next status. A periodic **tick** reaps lost runs and **reconciles**
each **stranded** issue, which is one that expects work but has no run, wake or wait that would
lead to it. The design is Paperclip's. [continuation-protocol.md](continuation-protocol.md)
describes the messages by which an adapter is checked against these rules.

{_RULE_KINDS}"""
_COVERAGE_INTRODUCTION = """\
# {title}: from the contract to the rules

This page restates each requirement of {author}'s contract, and lists the rules that check it.
A test fails if a required rule is missing from this page, if no scenario reaches a rule, or if no
mutant violates it.
"""


def render_rules_page(introduction: str, *components: str) -> str:
    """Return `introduction`, followed by every rule of `components` under its section."""
    parts = [_GENERATED_NOTICE + introduction]
    selected_rules = (rule for rule in RULES.values() if rule.component in components)
    for section, rules in groupby(selected_rules, lambda rule: rule.section):
        parts.append(f"## {section}\n")
        parts.extend(_render_rule(rule, default_profile=components[0]) for rule in rules)
    return "\n".join(parts)


def render_coverage_page(component: str, title: str, author: str) -> str:
    """Return the page that maps the requirements of `author`'s contract to `component`'s rules."""
    requirements = load_requirements(component)
    parts = [_GENERATED_NOTICE + _COVERAGE_INTRODUCTION.format(title=title, author=author)]
    checked = (each for each in requirements if each.rules)
    for section, group in groupby(checked, lambda each: each.section):
        rows = ((each.statement, ", ".join(map(_format_rule_link, each.rules))) for each in group)
        parts += [f"## {section}\n", format_table(("Requirement", "Rules"), rows)]
    unchecked = [(r.statement, r.reason_unchecked) for r in requirements if r.reason_unchecked]
    parts += ["## Statements with no rule\n", format_table(("Statement", "Why"), unchecked)]
    return "\n".join(parts)


def _format_rule_link(rule_id: str) -> str:
    return f"[{rule_id}]({RULES[rule_id].component}.md#{rule_id})"


def _render_rule(rule: Rule, default_profile: str) -> str:
    kind = "Required" if rule.is_required else "Implementation-defined"
    reason = f"*Why:* {rule.reason}"
    if rule.profiles != (default_profile,):
        reason += f" Profile: {', '.join(rule.profiles)}."
    if rule.feature:
        reason += f" Checked with the feature `{rule.feature}`."
    paragraphs = (f"**{kind}.** {rule.claim} {rule.detail}", reason)
    wrapped = (fill(paragraph, 100, break_on_hyphens=False) for paragraph in paragraphs)
    return "\n\n".join((f"### {rule.id}", *wrapped)) + "\n"


PAGES: dict[str, Callable[[], str]] = {
    "recurring.md": partial(render_rules_page, _RECURRING_INTRODUCTION, "recurring", "scheduler"),
    "gateway.md": partial(render_rules_page, _GATEWAY_INTRODUCTION, "gateway"),
    "continuation.md": partial(render_rules_page, _CONTINUATION_INTRODUCTION, "continuation"),
    "recurring-coverage.md": partial(
        render_coverage_page, "recurring", "Recurring missions", "CodeNomad"
    ),
    "continuation-coverage.md": partial(
        render_coverage_page, "continuation", "Durable continuation", "Paperclip"
    ),
    "protocol.schema.json": render_protocol_schema,
    "continuation.schema.json": render_continuation_schema,
}

if __name__ == "__main__":
    for file_name, render in PAGES.items():
        Path(sys.argv[1], file_name).write_text(render(), "utf-8")
