"""The messages of the `scheduler` profile.

Only in this profile does the adapter send requests too.
"""

from typing import ClassVar

from onceward_spec.protocol.wire import Instant, Message

FEATURES = {
    "pause": "takes `scheduler.pause` and `scheduler.resume`",
    "two-processes": "allows two processes on one state directory",
    "cron": "takes a five-field cron expression in `cron`, instead of `time`",
    "several-jobs": "takes `scheduler.add`, and names the job of each run",
    "run-failure": "makes the job's body fail if the response to `run.end` says so",
    "pause-process": "allows a second process that only pauses the job",
}
# No adapter declares this. It marks a program with one fixed schedule that is not daily.
CRON_ONLY_FEATURE = "cron-only"


class SchedulerRequest(Message, frozen=True):
    """A request from the harness. The adapter first sets its wall clock to `now`."""

    method: ClassVar[str]
    now: Instant


class OpenRequest(SchedulerRequest, frozen=True, kw_only=True, omit_defaults=True):
    """Starts the scheduler with its state in the directory `folder`.

    If `first`, the directory is empty, and the adapter creates a job due at `time` in `zone`.
    With the feature `cron`, it may get the expression `cron` instead of `time`.
    """

    method = "scheduler.open"
    folder: str
    time: str | None = None
    cron: str | None = None
    zone: str
    first: bool


class AddJobRequest(SchedulerRequest, frozen=True):
    """Creates one more job, called `job`, that is due daily at `time` in `zone`."""

    method = "scheduler.add"
    job: str
    time: str
    zone: str


class TickRequest(SchedulerRequest, frozen=True):
    """Lets the scheduler read the clock and start what is due."""

    method = "scheduler.tick"


class PauseRequest(SchedulerRequest, frozen=True, omit_defaults=True):
    """Pauses the added job `job`, or else the first job."""

    method = "scheduler.pause"
    job: str | None = None


class ResumeRequest(SchedulerRequest, frozen=True, omit_defaults=True):
    """Resumes the added job `job`, or else the first job."""

    method = "scheduler.resume"
    job: str | None = None


REQUEST_TYPES: tuple[type[SchedulerRequest], ...] = (
    OpenRequest,
    AddJobRequest,
    TickRequest,
    PauseRequest,
    ResumeRequest,
)


class RunParams(Message, frozen=True):
    """The params of `run.start` and `run.end`: the run's ID and, if known, its due instant.

    Any `job` but the name of an added job stands for the first job.
    """

    run: str
    scheduled_for: Instant | None = None
    job: str | None = None


class RunEndResult(Message, frozen=True):
    """The result of `run.end` that makes the body fail. Any other result is null."""

    failed: bool
