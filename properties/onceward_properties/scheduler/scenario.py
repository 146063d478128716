"""The setups and steps of the `scheduler` profile. Their tags and fields are in replay files."""

from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, field

from onceward_properties.clock.scenario import Instant, Time
from onceward_properties.oracle.slots import parse_cron
from onceward_properties.recurring.actions import Restart, ShiftClock
from onceward_properties.simulator.actions import BaseAction, ScenarioPart
from onceward_spec.zones import DAY_MS

RunFault = Literal[
    "finish",  # No fault.
    "hold",  # The run stays in progress until the next due time has passed.
    "slow",  # The run ends only after everything else that was due has started.
    "fail",
    "pause-while-running",
    "kill-at-start",
    "kill-while-running",
    "kill-at-end",
]
WriteFault = Literal[
    "kill-before",
    "kill-after",
    "pause",  # The first job is paused while the write waits.
    "delay",  # The write waits while every other thread and process goes on.
]
MAX_WRITE_INDEX = 10**6


class PassDueTime(BaseAction, frozen=True, tag="day"):
    """Moves the clock through the next due time, and applies `run_fault` to a run that starts."""

    run_fault: RunFault = field(default="finish", name="fate")


class Elapse(BaseAction, frozen=True, tag="elapse"):
    """Lets `ms` pass on every clock. `ShiftClock` moves only the wall clock."""

    ms: Annotated[int, Meta(ge=0, le=2 * DAY_MS)]


class MissDueTimes(BaseAction, frozen=True, tag="miss"):
    """Sets the clock past the next `days` due times, with the scheduler killed first if `down`."""

    days: Annotated[int, Meta(ge=1, le=30)] = 1
    down: bool = False


class PauseSchedule(BaseAction, frozen=True, tag="pause"):
    """Pauses the first job."""


class ResumeSchedule(BaseAction, frozen=True, tag="resume"):
    """Resumes the paused job."""


class StartFirstProcess(BaseAction, frozen=True, tag="create"):
    """Creates the jobs. This is implied, and is written out only to follow `InterceptWrite`."""


class StartSecondProcess(BaseAction, frozen=True, tag="join"):
    """Starts a second process on the same state directory."""


class InterceptWrite(BaseAction, frozen=True, tag="at-write"):
    """Applies `fault` to the storage write number `index` of the next step, counted from 0."""

    fault: WriteFault
    index: Annotated[int, Meta(ge=0, le=MAX_WRITE_INDEX)] = MAX_WRITE_INDEX


SchedulerStep = (
    PassDueTime
    | Elapse
    | MissDueTimes
    | ShiftClock
    | Restart
    | PauseSchedule
    | ResumeSchedule
    | StartFirstProcess
    | StartSecondProcess
    | InterceptWrite
)


class JobSpec(NamedTuple):
    """The job called `name`, which is due at `cron`. A daily job also has that as `time`."""

    name: str
    cron: str
    time: str | None


class SchedulerSetup(ScenarioPart, frozen=True, omit_defaults=True):
    """Jobs that are created at the instant `start`, and are due in `zone`.

    The first job is due daily at `time`, unless it has a `cron` expression. There is one more daily
    job for each of `other_times`.
    """

    start: Instant
    time: Time
    zone: str
    cron: str | None = None
    other_times: Annotated[tuple[Time, ...], Meta(max_length=8)] = ()

    def __post_init__(self) -> None:
        if self.cron is not None:
            parse_cron(self.cron, "UTC")

    def get_jobs(self) -> list[JobSpec]:
        """Return the jobs, in the order of their indexes."""
        jobs = [
            JobSpec(f"job-{number}", f"{int(time[3:])} {int(time[:2])} * * *", time)
            for number, time in enumerate((self.time, *self.other_times), 1)
        ]
        if self.cron is not None:
            jobs[0] = jobs[0]._replace(cron=self.cron, time=None)
        return jobs


class FixedSchedule(NamedTuple):
    """The only schedule that a program can have: daily at `time` in `zone`, or else `cron`."""

    time: str
    zone: str
    cron: str | None


class SchedulerScenario(ScenarioPart, frozen=True, tag_field="profile", tag="scheduler"):
    """The jobs of `setup`, and the `steps` that happen to them."""

    setup: SchedulerSetup
    steps: tuple[SchedulerStep, ...]
