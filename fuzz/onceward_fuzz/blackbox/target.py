"""An unmodified program as the target of a check."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from shutil import which
from typing import cast

from onceward_fuzz.blackbox.options import BlackboxOptions
from onceward_fuzz.targets.base import Target
from onceward_fuzz.targets.timeouts import Timeouts
from onceward_fuzz.tracer.spawning import find_tracing_obstacle
from onceward_properties.scheduler.deployment import Hold, RunEvent
from onceward_properties.scheduler.policy import Policy
from onceward_properties.scheduler.scenario import SchedulerSetup
from onceward_properties.scheduler.timetable import Timetable
from onceward_properties.simulator.errors import ProgramError
from onceward_spec.protocol.wire import HelloResult
from onceward_spec.scheduler.wire import CRON_ONLY_FEATURE
from onceward_spec.zones import DAY_MS, MINUTE_MS
lazy from onceward_fuzz.blackbox.deployment import BlackboxDeployment

_TRIAL_SLOT_COUNT = 3  # One of them may be in a gap, which many programs skip.


class BlackboxTarget:
    """The program that `command` starts. It supports the `scheduler` profile, and no other."""

    is_high_fidelity = False
    is_blackbox = can_intercept_writes = True

    def __init__(
        self, command: Sequence[str], options: BlackboxOptions, policy: Policy, timeouts: Timeouts
    ) -> None:
        self._command, self._options, self._timeouts = command, options, timeouts
        self.policy, self.fixed_schedule = policy, options.fixed_schedule
        self.has_server = options.server_command is not None
        self._has_run_a_job = False
        features = {"run-failure", *options.features}
        if options.pause_command is not None:
            features.add("pause")
        if not self.fixed_schedule:
            features.add("several-jobs")
        elif self.fixed_schedule.cron:
            features |= {"cron", CRON_ONLY_FEATURE}
        self.features = frozenset(features)
        self.hello = HelloResult(_get_name(command), ("scheduler",), tuple(sorted(features)))

    def deploy(self, setup: SchedulerSetup, directory: Path, now: int) -> BlackboxDeployment:
        """Prepare the jobs of `setup` at the instant `now`, with their files in `directory`."""
        return BlackboxDeployment(
            self._command, self._options, self._timeouts, setup, directory, now
        )

    def require_a_run(self, setup: SchedulerSetup, directory: Path) -> None:
        """Raise ProgramError if the program runs no job of `setup` even when it is left alone."""
        if self._has_run_a_job:
            return
        timetable = Timetable(setup.get_jobs()[0].cron, setup.zone)
        with closing(self.deploy(setup, directory, setup.start)) as deployment:
            deployment.start_process(is_first=True)
            # Timers are exact only near an instant that is asked for, so ask for each slot's.
            for day_index in range(_TRIAL_SLOT_COUNT):
                after = max(deployment.now, setup.start + day_index * DAY_MS)
                due_ms = timetable.get_next_slot(after).window.last
                for instant in (due_ms, due_ms + MINUTE_MS):
                    deployment.advance_to(instant)
                    event = deployment.receive_event(Hold.NOTHING, is_run_due=instant > due_ms)
                    if isinstance(event, RunEvent):
                        self._has_run_a_job = True
                        return
            day_count = (deployment.now - setup.start) // DAY_MS
            raise deployment.build_error(
                f"the program ran no job in {day_count} simulated days; it must schedule the "
                "executables in $ONCEWARD_CRONTAB or, with --cron and --zone, run $ONCEWARD_JOB"
            )


@contextmanager
def open_blackbox_target(
    command: Sequence[str], options: BlackboxOptions, policy: Policy, timeouts: Timeouts
) -> Iterator[Target]:
    """Open the program that `command` starts, or raise ProgramError if it cannot be traced."""
    if obstacle := find_tracing_obstacle():
        raise ProgramError(
            f"--blackbox is not available: {obstacle}. An adapter works everywhere: see "
            "`onceward init --profile scheduler`"
        )
    if which(command[0]) is None:
        raise ProgramError(f"cannot run {command[0]!r}: it is not an executable file")
    # Its `hello` lists one profile, so no other profile's methods are called.
    yield cast("Target", BlackboxTarget(command, options, policy, timeouts))


def _get_name(command: Sequence[str]) -> str:
    """Return the file names in `command`. Its other words may be secrets."""
    files = [word for word in command[1:] if len(word) < 256 and Path(word).is_file()]
    return " ".join(Path(word).name for word in (command[0], *files))
