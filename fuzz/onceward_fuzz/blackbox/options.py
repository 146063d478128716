"""The description of an unmodified program, and its validation."""

import re
from dataclasses import dataclass

from onceward_properties.oracle.slots import parse_cron
from onceward_properties.scheduler.scenario import FixedSchedule
from onceward_spec.zones import get_zone_names

DECLARABLE_FEATURES = ("cron", "two-processes")


@dataclass(frozen=True)
class BlackboxOptions:
    """The options of `onceward check --blackbox`. An invalid combination raises ValueError."""

    pause_command: str | None = None
    resume_command: str | None = None
    server_command: str | None = None
    cron: str | None = None
    zone: str | None = None
    features: tuple[str, ...] = ()
    allow_network: bool = False

    def __post_init__(self) -> None:
        if (self.pause_command is None) != (self.resume_command is None):
            raise ValueError("give both --pause-command and --resume-command, or neither")
        if (self.cron is None) != (self.zone is None):
            raise ValueError("give both --cron and --zone, or neither")
        if self.zone is not None and self.zone not in get_zone_names():
            raise ValueError(f"--zone is an IANA zone such as Europe/Paris, not {self.zone[:80]!r}")
        if self.cron is not None:
            parse_cron(self.cron, "UTC")
            if "cron" in self.features:
                raise ValueError("--cron fixes the schedule, so --feature cron does not apply")
        if unknown := sorted(set(self.features).difference(DECLARABLE_FEATURES)):
            valid = " or ".join(DECLARABLE_FEATURES)
            raise ValueError(f"--feature is {valid}, not {unknown[0][:80]!r}")

    @property
    def fixed_schedule(self) -> FixedSchedule | None:
        """The program's only schedule, if it has just one."""
        if self.cron is None or self.zone is None:
            return None
        if daily := re.fullmatch(r"(\d+) (\d+) \* \* \*", " ".join(self.cron.split())):
            return FixedSchedule(f"{int(daily[2]):02}:{int(daily[1]):02}", self.zone, None)
        return FixedSchedule("00:00", self.zone, self.cron)

    def get_arguments(self) -> list[str]:
        """Return the command-line arguments that give these options."""
        values = [
            ("--pause-command", self.pause_command),
            ("--resume-command", self.resume_command),
            ("--server-command", self.server_command),
            ("--cron", self.cron),
            ("--zone", self.zone),
            *(("--feature", feature) for feature in self.features),
        ]
        words = [word for option, value in values if value is not None for word in (option, value)]
        return ["--blackbox", *words, *["--allow-network"] * self.allow_network]
