"""What is stored about a run: one execution of a local command, for a passage or an issue."""

from typing import Literal

from msgspec import field

from onceward_service.runtimes.launch import LaunchConfig
from onceward_spec.protocol.wire import Message

TIME_LIMIT_NOTE = "ended by its time limit"
RunKind = Literal["schedule", "issue"]


class RunExit(Message, frozen=True):
    """The supervisor's exit record. Every field is None if the supervisor was killed."""

    started_at: int | None = None
    code: int | None = None  # The command's exit status, if it exited before being terminated.
    termination_cause: Literal["signal", "limit", "background-limit"] | None = field(
        default=None, name="halted"
    )
    error: str | None = None  # Why the command could not be started.


class RunEnd(Message, frozen=True):
    """How a run ended. `interrupted` is by request, and `cut` is by a crash or a reboot."""

    outcome: Literal["succeeded", "failed", "interrupted", "cut"] = field(name="how")
    note: str | None = None
    exit: RunExit = RunExit()


class CommandRun(Message, frozen=True, omit_defaults=False):
    """The stored record of a run. Its `id` is the passage's session ID or the issue's run ID."""

    id: str
    kind: RunKind
    subject: str  # The ID of the schedule or the issue.
    launch: LaunchConfig | None = None  # None for a run that can no longer start.
    message_id: str = field(default="", name="message")
    stdin_text: str = field(default="", name="text")  # Cleared when the run ends.
    machine_id: str = field(default="", name="machine")
    stop_requested: bool = field(default=False, name="stopped")
    end: RunEnd | None = None
    ancestors: tuple[str, ...] = ()  # Of an issue.
    output_deleted: bool = False
    format: Literal[1] = 1


def get_run_key(run_id: str) -> str:
    """Return the store key of the `CommandRun` with `run_id`."""
    return f"work/{run_id}"


def classify_exit(run_exit: RunExit, stop_requested: bool) -> RunEnd:
    """Return how a run ended. The command's own exit status outranks a later termination."""
    code, cause = run_exit.code, run_exit.termination_cause
    if run_exit.error:
        return RunEnd("failed", run_exit.error, run_exit)
    if code:
        note = f"exit status {code}" if code > 0 else f"killed by signal {-code}"
        return RunEnd("failed", note, run_exit)
    if code == 0 and cause in ("limit", "background-limit"):
        option = "--time-limit" if cause == "limit" else "--background-limit"
        return RunEnd(
            "succeeded", f"its background processes were terminated by {option}", run_exit
        )
    if code == 0:
        return RunEnd("succeeded", None, run_exit)
    if cause == "limit":
        return RunEnd("failed", TIME_LIMIT_NOTE, run_exit)
    if stop_requested:
        return RunEnd("interrupted", "stopped", run_exit)
    return RunEnd("cut", None, run_exit)
