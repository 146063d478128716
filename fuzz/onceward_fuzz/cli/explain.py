"""`onceward explain`: the rules and the edge cases, each with a trace."""

import shlex
from itertools import groupby
from pathlib import Path

import click
lazy from msgspec import to_builtins

from onceward_cli.command import InputError, Subcommand, find_by_name, json_option, print_json
from onceward_cli.escaping import escape_unprintable
lazy from onceward_fuzz.edge_cases import CASES, TOPICS, EdgeCase
lazy from onceward_fuzz.edge_cases.comparison import (
    TraceComparison,
    compare_case_traces,
    compare_rule_traces,
)
lazy from onceward_fuzz.edge_cases.text import build_paragraphs, format_replay_commands, wrap_text
lazy from onceward_fuzz.formats.json_file import InvalidFileError
lazy from onceward_fuzz.formats.replay_file import load_replay_file, write_replay_file
lazy from onceward_properties.oracle.trace import format_trace_lines
lazy from onceward_spec.rules import RULES, Rule


@click.command("explain", cls=Subcommand)
@click.argument("name", required=False, metavar="[RULE|CASE]")
@click.option(
    "--save",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the case's steps to this new file, for `onceward replay`.",
)
@json_option
def explain_command(name: str | None, output_path: Path | None, as_json: bool) -> None:
    """Show a rule or an edge case with a worked trace, or list them all."""
    entries: dict[str, Rule | EdgeCase] = {**RULES, **CASES}
    entry = (
        None if name is None else find_by_name(name, entries, "rule or case", "onceward explain")
    )
    if isinstance(entry, EdgeCase):
        if output_path:
            _save_case(entry, output_path, as_json)
        else:
            _print_case(entry, as_json)
    elif output_path:
        raise InputError("--save needs an edge case: `onceward explain` lists them after the rules")
    elif entry:
        _print_rule(entry, as_json)
    else:
        _print_index(as_json)


def _print_index(as_json: bool) -> None:
    if as_json:
        cases = list(map(_encode_case, CASES.values()))
        print_json({"rules": to_builtins(list(RULES.values())), "cases": cases})
        return
    for (component, section), rules in groupby(RULES.values(), lambda r: (r.component, r.section)):
        click.secho(f"{component}: {section}", bold=True)
        for rule in rules:
            click.echo(f"  {rule.id:<25} {' ' if rule.is_required else '*'} {rule.claim}")
    click.echo("(* implementation-defined: an implementation may differ, and still pass)\n")
    for topic in TOPICS.values():
        click.secho(f"Edge cases: {topic.title}", bold=True)
        click.echo("\n".join(map(_format_case_line, topic.cases)))


def _print_rule(rule: Rule, as_json: bool) -> None:
    cases = [case for case in CASES.values() if case.rule == rule.id]
    comparison = compare_case_traces(cases[0]) if cases else compare_rule_traces(rule.id)
    mutant = comparison.mutant
    if as_json:
        example = {"mutant": mutant.name, "mistake": mutant.mistake, "cases": [c.id for c in cases]}
        print_json({**to_builtins(rule), **example, **_encode_comparison(comparison)})
        return
    kind = "required" if rule.is_required else "implementation-defined"
    click.echo(f"{click.style(rule.id, bold=True)} ({kind})   {rule.claim}\n")
    click.echo(f"{wrap_text(rule.detail)}\n\n{wrap_text(f'Why: {rule.reason}')}\n")
    heading = "A mistake" if rule.is_required else "An alternative"
    click.echo(wrap_text(f"{heading} ({mutant.name}): {mutant.mistake}"))
    click.echo("\n".join(format_trace_lines(comparison.mutant_trace, comparison.violation.message)))
    click.echo("\nThe reference, on the same steps:")
    _setting, *reference_lines = format_trace_lines(comparison.reference_trace)
    click.echo("\n".join(reference_lines))
    if cases:
        click.echo("\nIts edge cases, for `onceward explain CASE`:")
        click.echo("\n".join(map(_format_case_line, cases)))


def _print_case(case: EdgeCase, as_json: bool) -> None:
    comparison = compare_case_traces(case)
    if as_json:
        commands = format_replay_commands(case)
        print_json({**_encode_case(case), **_encode_comparison(comparison), "commands": commands})
        return
    click.echo(f"{click.style(case.id, bold=True)}   {case.title}")
    for label, prose, listing in build_paragraphs(case, comparison):
        text = wrap_text(f"{label}. {prose}").replace(label, click.style(label, bold=True), 1)
        click.echo("\n".join(("", text, *(f"  {line}" for line in listing))))


def _save_case(case: EdgeCase, path: Path, as_json: bool) -> None:
    try:
        # Saving the same case again is harmless. Any other file is the user's.
        if path.exists() and load_replay_file(path).scenario != case.scenario:
            raise InputError(f"{path} holds another scenario, so nothing was written")
        write_replay_file(path, case.scenario, compare_case_traces(case).violation)
    except InvalidFileError as error:
        raise InputError(f"{error}. Nothing was written") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    if as_json:
        print_json({**_encode_case(case), "file": str(path)})
        return
    quoted_path = escape_unprintable(shlex.quote(str(path)))
    arguments_by_target = {"the reference:": "", "the mistake:": f" --mutant {case.mutant}"}
    if case.profile != "gateway":  # The gateway has no wire protocol.
        arguments_by_target[f"your `{case.profile}` adapter:"] = " -- CMD"
    click.echo(f"Wrote {quoted_path}. Run its steps on")
    width = max(map(len, arguments_by_target))
    for target, arguments in arguments_by_target.items():
        click.echo(f"  {target:<{width}}  onceward replay {quoted_path}{arguments}")


def _format_case_line(case: EdgeCase) -> str:
    return f"  {case.id:<33} {case.title}"


def _encode_case(case: EdgeCase) -> dict[str, object]:
    fields = {
        "id": case.id,
        "topic": case.topic,
        "title": case.title,
        "rule": case.rule,
        "profile": case.profile,
        "mutant": case.mutant,
        "situation": case.situation,
        "mistake": case.mistake,
        "outcome": case.outcome,
    }
    return {key: " ".join(text.split()) for key, text in fields.items()}


def _encode_comparison(comparison: TraceComparison) -> dict[str, object]:
    return {
        "finding": comparison.violation.message,
        "wrong": [(step.when, step.text) for step in comparison.mutant_trace.steps],
        "right": [(step.when, step.text) for step in comparison.reference_trace.steps],
        "setting": comparison.reference_trace.setting,
    }
