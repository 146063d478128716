"""A trace: what happened in each step of a scenario, in words, for a person to read."""

from collections.abc import Iterable
from textwrap import wrap
from typing import Literal, NamedTuple

from msgspec import Struct

from onceward_cli.escaping import escape_unprintable
from onceward_properties.oracle.calendar import format_day
from onceward_properties.simulator.events import FaultInjected
from onceward_spec.zones import DAY_MS

LINE_WIDTH = 100
MAX_MESSAGE_LENGTH = 1000
# The columns of the HTML timeline. `world` is the environment, and spans all the others.
Lane = Literal["user", "scheduler", "store", "runtime", "world"]


class TraceNote(Struct, frozen=True, omit_defaults=True):
    """One event in words, with the `lane` and the highlight (`mark`) that a timeline gives it."""

    lane: Lane
    text: str
    mark: Literal["crash", "clock", "fault"] | None = None


class TraceStep(Struct, frozen=True, omit_defaults=True):
    """One step of a trace. `when` is the schedule's local time, and `text` joins the `notes`."""

    when: str
    text: str
    notes: tuple[TraceNote, ...] = ()

    @classmethod
    def from_notes(
        cls, when: str, action: TraceNote, consequences: Iterable[TraceNote] = ()
    ) -> TraceStep:
        """Build the step at time `when` in which `action` led to `consequences`."""
        notes = tuple(consequences)
        summary = ", ".join(note.text for note in notes)
        return cls(when, f"{action.text}: {summary}" if notes else action.text, (action, *notes))


class Trace(NamedTuple):
    """The `steps` of a scenario, under a one-line description of its setup (`setting`)."""

    setting: str
    steps: list[TraceStep]


_FAULT_TEMPLATES = {
    "crash-before": "CRASH before {}",
    "crash-after": "CRASH after {}",
    "fail": "{} fails",
    "outage": "{} fails",
    "gone": "{} answers gone",
    "lose-reply": "{} takes effect but its reply is lost",
    "unknown": "{} answers unknown",
    "time-out": "{} times out",
    "delay": "{} is delayed",
    "delay-reply": "the reply to {} is delayed",
    "duplicate": "{} is duplicated",
}
_LANE_BY_PORT: dict[str, Lane] = {"store": "store", "job": "scheduler", "bridge": "scheduler"}


def format_fault_note(fault: FaultInjected) -> TraceNote:
    """Describe `fault`, in the lane of the port whose call it affected."""
    text = _FAULT_TEMPLATES[fault.kind].format(fault.operation)
    if fault.kind.startswith("crash"):
        return TraceNote("world", text, "crash")
    port = fault.operation.partition(".")[0]
    return TraceNote(_LANE_BY_PORT.get(port, "runtime"), text, "fault")


def format_daily_setting(time: str, zone: str, start_ms: int) -> str:
    """Describe a schedule that is due at `time` in `zone`, in the year of `start_ms`."""
    return f"daily at {time} {zone}, in {format_day(start_ms // DAY_MS)[:4]}"


def format_trace_lines(trace: Trace, message: str | None = None) -> list[str]:
    """Lay out `trace` as numbered lines of plain text, followed by a violation's `message`."""
    lines = [f"     {escape_unprintable(trace.setting)}"]
    time_width = max((len(step.when) for step in trace.steps), default=0)
    indent = " " * (time_width + 8)

    def wrap_text(text: str) -> list[str]:
        width = max(LINE_WIDTH - len(indent), 20)
        return wrap(escape_unprintable(text), width, break_on_hyphens=False) or [""]

    for number, step in enumerate(trace.steps, 1):
        first_line, *other_lines = wrap_text(step.text)
        lines.append(f"{number:>3}  {escape_unprintable(step.when):<{time_width}}   {first_line}")
        lines.extend(indent + line for line in other_lines)
    if message:
        lines.extend(indent + line for line in wrap_text(f"<- {message[:MAX_MESSAGE_LENGTH]}"))
    return lines
