"""Replay files. Each holds one scenario in full, and the violation that it showed."""

import re
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path

from msgspec import Struct, json

from onceward_fuzz.formats.json_file import FileFormat, InvalidFileError, write_json
from onceward_fuzz.profiles.base import Scenario
from onceward_properties.oracle.results import Violation
from onceward_spec.rules import RULES
from onceward_spec.zones import IANA_VERSION, get_zone_names

FORMAT = FileFormat("replay file", "onceward_replay", 1, max_size_mib=1)
MAX_STEP_COUNT = 1000
_GENERATED_FILE_NAME = re.compile(r"(?P<rule>[a-z-]+)-[0-9a-f]{6}\.json")


class ReplayFile(Struct):
    """The contents of a replay file. `onceward_replay` is the version of the format."""

    onceward_replay: int
    scenario: Scenario
    rule: str = ""
    message: str = ""
    tzdata: str = ""


def build_replay_file(scenario: Scenario, violation: Violation) -> ReplayFile:
    """Return the contents of the replay file for `scenario`, which showed `violation`."""
    return ReplayFile(FORMAT.version, scenario, violation.rule, violation.message, IANA_VERSION)


def get_replay_file_name(scenario: Scenario, violation: Violation) -> str:
    """Return a file name made of the rule of `violation` and a hash of `scenario`."""
    return f"{violation.rule}-{sha256(json.encode(scenario)).hexdigest()[:6]}.json"


def save_replay_file(directory: Path, scenario: Scenario, violation: Violation) -> Path:
    """Write `scenario` and `violation` to a file in `directory`, and return its path."""
    path = directory / get_replay_file_name(scenario, violation)
    write_replay_file(path, scenario, violation)
    return path


def write_replay_file(path: Path, scenario: Scenario, violation: Violation) -> None:
    """Write `scenario` and `violation` to `path`."""
    write_json(path, build_replay_file(scenario, violation))


def load_replay_file(path: Path) -> ReplayFile:
    """Read the replay file at `path`, or raise InvalidFileError."""
    replay_file = FORMAT.read(path, ReplayFile)
    validate_scenario(replay_file.scenario, path)
    return replay_file


def load_replay_directory(directory: Path) -> Iterator[ReplayFile]:
    """Read every replay file in `directory`, and ignore its other files."""
    for path in sorted(directory.glob("*.json")):
        name = _GENERATED_FILE_NAME.fullmatch(path.name)
        if (name and name["rule"] in RULES) or _has_format_key(path):
            try:
                yield load_replay_file(path)
            except InvalidFileError as error:
                advice = "Fix or delete it, because saved failures run first"
                raise InvalidFileError(f"{error}. {advice}") from None


def validate_scenario(scenario: Scenario, path: Path) -> None:
    """Raise InvalidFileError if `scenario`, read from `path`, has a bad zone or too many steps."""
    if (zone := getattr(scenario.setup, "zone", "UTC")) not in get_zone_names():
        raise InvalidFileError(f"{path} uses the zone {zone!r}, which does not exist")
    if (step_count := len(scenario.steps)) > MAX_STEP_COUNT:
        raise InvalidFileError(f"{path} has {step_count} steps, and the limit is {MAX_STEP_COUNT}")


def _has_format_key(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return f'"{FORMAT.key}"'.encode() in file.read(4096)
    except OSError:
        return False
