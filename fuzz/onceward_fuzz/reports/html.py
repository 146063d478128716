"""A report as one HTML page, which loads nothing, runs no script and embeds its replay files."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from onceward_cli.escaping import escape_unprintable
from onceward_fuzz.formats.json_file import format_json
from onceward_fuzz.formats.replay_file import build_replay_file, get_replay_file_name
from onceward_fuzz.profiles import PROFILES
from onceward_fuzz.reports import summary
from onceward_fuzz.reports.report import CheckReport, Failure
from onceward_fuzz.targets.reference import build_reference_target_factory
from onceward_properties.oracle.trace import TraceNote, TraceStep
from onceward_properties.simulator.errors import ProgramError
from onceward_spec.rules import RULES

MARKER = "<title>onceward: "  # Near the start of every page that this module renders.
LANES = ("user", "scheduler", "store", "runtime")


class TimelineStep(NamedTuple):
    """One step of a timeline. A row maps lanes to notes, and a `world` note has its own row."""

    number: int
    when: str
    rows: list[dict[str, TraceNote]]


class FailureSection(NamedTuple):
    """What the page shows about one `failure`."""

    failure: Failure
    steps: list[TimelineStep]
    # The reference on the same scenario. None if it also fails, or cannot run that scenario.
    reference_steps: list[TimelineStep] | None
    replay_file_name: str
    replay_file_base64: str


def render_report(report: CheckReport) -> str:
    """Return `report` as a page, without the arguments of the adapter's command."""
    report = report.redact()
    failures = report.get_distinct_failures()
    failures.sort(key=lambda each: report.get_failure_status(each) != "violated")
    rules_by_heading = defaultdict(list)
    for rule in report.get_rules():
        rules_by_heading[f"{rule.component}: {rule.section}"].append(rule)
    has_own_trace = report.trace and not any(each.trace == report.trace for each in failures)
    return _load_template().render(
        report=report,
        failure_sections=list(map(_build_failure_section, failures)),
        replayed_steps=report.trace and has_own_trace and list(_lay_out_steps(report.trace.steps)),
        rules_by_heading=rules_by_heading,
        bar_percentages=_get_bar_percentages(report),
    )


def render_error(message: str) -> str:
    """Return a page that says that there is no verdict, because of `message`."""
    return _load_template().render(report=None, error_lines=message.splitlines())


def _build_failure_section(failure: Failure) -> FailureSection:
    replay_file = format_json(build_replay_file(failure.scenario, failure.violation))
    return FailureSection(
        failure,
        list(_lay_out_steps(failure.trace.steps)),
        _run_reference(failure),
        get_replay_file_name(failure.scenario, failure.violation),
        b64encode(replay_file).decode(),
    )


def _run_reference(failure: Failure) -> list[TimelineStep] | None:
    """Return the reference's steps on the scenario of `failure`, from the first that differs."""
    try:
        with build_reference_target_factory(failure.profile)() as reference:
            result, trace = PROFILES[failure.profile].run_with_trace(failure.scenario, reference)
    except ProgramError:  # The scenario needs a feature that the reference lacks, such as `cron`.
        return None
    if failure.violation.rule in result.results.violations:
        return None
    pairs = zip(failure.trace.steps, trace.steps, strict=False)
    common_step_count = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return list(_lay_out_steps(trace.steps))[common_step_count:]


def _lay_out_steps(steps: Sequence[TraceStep]) -> Iterator[TimelineStep]:
    """Let notes share a row while their lanes go from left to right, so they read in true order."""
    for number, step in enumerate(steps, 1):
        rows: list[dict[str, TraceNote]] = []
        previous_column = len(LANES)
        for note in step.notes:
            column = LANES.index(note.lane) if note.lane in LANES else -1
            if column <= previous_column:
                rows.append({})
            rows[-1][note.lane] = note
            previous_column = column if column >= 0 else len(LANES)
        yield TimelineStep(number, step.when, rows)


def _get_bar_percentages(report: CheckReport) -> dict[str, int]:
    """Return each rule's bar length on a logarithmic scale, as counts run from one to millions."""
    reached = report.stats.reached
    max_bit_length = max(reached.values(), default=0).bit_length() or 1
    return {rule_id: 100 * reached[rule_id].bit_length() // max_bit_length for rule_id in RULES}


def _mark_up_code(prose: str) -> Markup:
    """Escape `prose`, and turn its spans between backticks into <code> elements."""
    code_element = Markup("<code>{}</code>")
    parts = enumerate(map(escape, prose.split("`")))
    return Markup().join(code_element.format(part) if index % 2 else part for index, part in parts)


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
    )
    environment.filters["mark_up_code"] = _mark_up_code
    return environment.get_template(
        "page.html", globals={"summary": summary, "LANES": LANES, "RULES": RULES}
    )
