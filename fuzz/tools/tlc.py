r"""Check the TLA+ in the models' docstrings with TLC: python -m tlc TLA2TOOLS_JAR [MODEL...]

Each model's docstrings are assembled into a TLA+ module. TLC must find no violation in it, and the
same number of states as our model checker finds in the Python model. With `--without`, both must
find a violation. This shows that the TLA+ forms are accurate, and cross-checks the model checker.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from inspect import getmembers_static, isfunction
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from msgspec.structs import asdict

from onceward_properties.model_checker.checker import ModelChecker
from onceward_properties.model_checker.registry import ABSTRACT_MODELS
from onceward_spec.models import control_requests
from onceward_spec.models.controls import ControlsModel
from onceward_spec.models.tla import Assumption, Constant, Model, Role

# A definition inside LET is indented further, so it stays part of its operator.
_DEFINITION_START = re.compile(r"^ {0,4}(\w+)(?:\([\w, ]+\))? ==", re.MULTILINE)


def _get_tla_form(docstring: str | None) -> str:
    paragraphs = (docstring or "").split("\n\n")
    return "\n".join(each for each in paragraphs if _DEFINITION_START.match(each))


def _get_operator(function: Any) -> str:
    return str(function.__name__).title().replace("_", "")


def _find_primed_variables(operator: str, definitions: dict[str, str]) -> set[str]:
    """Return the variables that `operator` primes, directly or through other operators."""
    body = definitions[operator].partition("==")[2]
    used_operators = definitions.keys() & set(re.findall(r"\w+", body))
    primed = set(re.findall(r"(\w+)'", body))
    return primed.union(*(_find_primed_variables(each, definitions) for each in used_operators))


def _generate_actions(
    model: Model[Any], variables: list[str], definitions: dict[str, str]
) -> Iterator[str]:
    """Yield each action of `model` in the order of `get_actions`, with its UNCHANGED clause."""
    for function in model.NEXT:
        operator = _get_operator(function)
        primed = _find_primed_variables(operator, definitions)
        unchanged = ", ".join(name for name in variables if name not in primed)
        domain = vars(function)["declaration"].domain
        for call in [f'{operator}("{value}")' for value in domain] or [operator]:
            yield f"({call} /\\ UNCHANGED <<{unchanged}>>)"


def build_module(model: Model[Any]) -> tuple[str, str]:
    """Return the TLA+ module called `Exported` for `model`, and its configuration for TLC."""
    modules, methods = [sys.modules[type(model).__module__]], vars(type(model)).values()
    if isinstance(model, ControlsModel):
        modules, variables = [control_requests], ["request"]
    else:
        variables = list(asdict(next(iter(model.init()))))
    functions = [each for each in methods if isfunction(each)]
    text = "\n".join(_get_tla_form(each.__doc__) for each in (*modules, *functions))
    starts = list(_DEFINITION_START.finditer(text))
    ends = [each.start() for each in starts[1:]] + [len(text)]
    definitions = {
        each[1]: text[each.start() : end] for each, end in zip(starts, ends, strict=True)
    }

    actions = list(_generate_actions(model, variables, definitions))
    fairness = [
        f"WF_vars{formula}"
        for formula, action in zip(actions, model.get_actions(), strict=True)
        if action.is_fair
    ]
    constants = [
        f"{name} == {str(getattr(model, name)).upper()}"
        for name, member in getmembers_static(type(model))
        if isinstance(member, Constant | Assumption)
    ]
    operators = {
        role: [_get_operator(each.evaluate) for each in model.get_properties(role)] for role in Role
    }
    action_properties = operators[Role.ACTION_PROPERTY]
    module = [
        "---- MODULE Exported ----",
        "EXTENDS Integers, Sequences, FiniteSets, TLC",
        f"VARIABLES {', '.join(variables)}",
        f"vars == <<{', '.join(variables)}>>",
        *constants,
        text,
        "Next == " + "\n  \\/ ".join(actions),
        "Spec == " + "\n  /\\ ".join(("Init", "[][Next]_vars", *fairness)),
        *(f"Always{name} == [][{name}]_vars" for name in action_properties),
        "====",
    ]
    configuration = [
        "SPECIFICATION Spec",
        *(f"INVARIANT {name}" for name in operators[Role.INVARIANT]),
        *(f"PROPERTY Always{name}" for name in action_properties),
        *(f"PROPERTY {name}" for name in operators[Role.LEADS_TO]),
    ]
    return "\n".join(module), "\n".join(configuration)


def run_tlc(jar: Path, model: Model[Any]) -> str:
    """Return what TLC from `jar` prints for `model`."""
    with TemporaryDirectory() as directory:
        for suffix, text in zip(("tla", "cfg"), build_module(model), strict=True):
            Path(directory, f"Exported.{suffix}").write_text(text, "utf-8")
        command = ["java", "-cp", str(jar.resolve()), "tlc2.TLC", "-deadlock", "Exported"]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout


@click.command()
@click.argument("jar", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(ABSTRACT_MODELS)))
@click.option("--without", multiple=True, metavar="ASSUMPTION", help="Switch this assumption off.")
def main(jar: Path, names: tuple[str, ...], without: tuple[str, ...]) -> None:
    """Compare TLC from JAR with our model checker, on the models NAMES or on all."""
    for name in names or ABSTRACT_MODELS:
        model = ABSTRACT_MODELS[name](without=frozenset(without))
        outcome, output = ModelChecker(model).run(), run_tlc(jar, model)
        if outcome.counterexamples:
            summary = f"both find a violation; ours is {outcome.counterexamples[0].name}"
            agrees = re.search(r"(is|were) violated", output) is not None
        else:
            summary = f"both find {outcome.state_count:,} states and no violation"
            counts = f" {outcome.state_count} distinct states found, 0 states left"
            agrees = "No error has been found" in output and counts in output
        if not agrees:
            raise click.ClickException(f"expected that {summary} in {name}. TLC printed:\n{output}")
        click.echo(f"{name}: {summary}")


if __name__ == "__main__":
    main()
