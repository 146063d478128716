"""The formats that other tools export, as declared in `presets.toml`."""

import tomllib
from collections.abc import Iterable
from importlib.resources import files

from msgspec import Struct, convert

from onceward_fuzz.audit.reading.batch import RowBatch, normalize_name
from onceward_fuzz.audit.reading.paths import find_column
from onceward_fuzz.audit.settings import AuditSettings, RunKind

# Where each field is read from, unless a preset or --map says otherwise.
_DEFAULT_PATHS = {"event": "event || action || phase", "scope": "", "user": ""}
REQUIRED_FIELDS = ("schedule", "started_at")


class ExportPreset(Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """How to read one tool's export. `presets.toml` explains the fields."""

    name: str = ""
    identifying_keys: list[list[str]] = []
    line_marker: str = ""
    line_pattern: str = ""
    paths: dict[str, str] = {}
    patterns: dict[str, str] = {}
    triggers: dict[str, RunKind] = {}
    other_triggers: RunKind | None = None
    default_zone: str = ""
    has_other_rows: bool = False
    marks_manual_runs: bool = True
    marks_retries: bool = True
    keeps_first_end: bool = True

    def get_path(self, field: str, settings: AuditSettings) -> str:
        """Return the path from which `field` is read, or the empty string if it is left out."""
        default = self.paths.get(field, "") if self.name else _DEFAULT_PATHS.get(field, field)
        return settings.field_paths.get(field, default)


GENERIC_PRESET = ExportPreset()
PRESETS = [
    convert({"name": name, **table}, ExportPreset)
    for name, table in tomllib.loads(
        files(__package__).joinpath("presets.toml").read_text("utf-8")
    ).items()
]


def find_preset(field_names: Iterable[str]) -> ExportPreset | None:
    """Return the preset whose identifying keys are among `field_names`, if there is one."""
    names = set(field_names)
    if {normalize_name(field) for field in REQUIRED_FIELDS} <= set(map(normalize_name, names)):
        return None
    for preset in PRESETS:
        if any(names.issuperset(keys) for keys in preset.identifying_keys):
            return preset
    return None


def select_preset(batch: RowBatch, settings: AuditSettings) -> ExportPreset | None:
    """Return the preset for the file that starts with `batch`, or None if none can read it."""
    if preset := find_preset(batch.field_names):
        return preset
    paths = (GENERIC_PRESET.get_path(field, settings) for field in REQUIRED_FIELDS)
    return GENERIC_PRESET if all(find_column(batch, path) for path in paths) else None
