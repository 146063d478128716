"""The known-failures file, which lists failures that are expected until they are fixed."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from onceward_fuzz.formats.json_file import FileFormat, InvalidFileError, write_json
from onceward_fuzz.formats.replay_file import validate_scenario
from onceward_fuzz.profiles.base import Scenario, get_profile_name
from onceward_spec.rules import RULES

FORMAT = FileFormat("known-failures file", "onceward_known_failures", 1, max_size_mib=16)


class KnownFailure(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An expected violation of `rule`.

    Each check runs `scenario` first, and expects only the violations that have the same signature
    as the one that it shows. An entry with no scenario expects every violation of its rule.
    """

    rule: str
    note: str = ""
    flaky: bool = False  # A race between real processes, which may not show in every check.
    scenario: Scenario | None = None
    # How `scenario` failed in the current check, if it did. It is in reports, but not in the file.
    signature: str | None = None

    def applies_to(self, profile: str) -> bool:
        """Return whether this entry can be about a failure in `profile`."""
        return self.scenario is None or get_profile_name(self.scenario) == profile

    def matches_signature(self, signature: str) -> bool:
        """Return whether this entry expects a violation of its rule that has `signature`."""
        if self.signature is None:
            return self.scenario is None or self.flaky
        return self.signature == signature

    def strip_signature(self) -> KnownFailure:
        """Return this entry as the file stores it."""
        return replace(self, signature=None)


class _KnownFailuresFile(Struct, forbid_unknown_fields=True):
    onceward_known_failures: int
    failures: list[KnownFailure]


def load_known_failures(path: Path) -> list[KnownFailure]:
    """Read the entries of the file at `path`, or raise InvalidFileError."""
    entries = FORMAT.read(path, _KnownFailuresFile).failures
    for entry in entries:
        validate_known_failure(entry, path)
    return [entry.strip_signature() for entry in entries]


def save_known_failures(path: Path, entries: Sequence[KnownFailure]) -> None:
    """Replace the file at `path` by `entries`."""
    stored_entries = [entry.strip_signature() for entry in entries]
    write_json(path, _KnownFailuresFile(FORMAT.version, stored_entries))


def validate_known_failure(entry: KnownFailure, path: Path) -> None:
    """Raise InvalidFileError if `entry`, read from `path`, has a bad scenario or rule."""
    if entry.scenario:
        validate_scenario(entry.scenario, path)
    if entry.rule not in RULES:
        rule_id = entry.rule[:100]
        closest = get_close_matches(rule_id, RULES, n=1)
        hint = f"did you mean {closest[0]}?" if closest else "`onceward explain` lists them"
        raise InvalidFileError(f"{path} names the rule {rule_id!r}, and there is none: {hint}")
