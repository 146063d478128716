"""A set of variants: a JSON list of edited copies of an example, each with its correct verdict."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from msgspec import Struct, json

ROOT = Path(__file__).parents[3]
SET_DIRECTORY = ROOT / "tests/data/variants"


class Edit(Struct, frozen=True):
    """Replaces the only occurrence of `old` in the example's `file` by `new`."""

    file: str
    old: str
    new: str


class Variant(Struct, frozen=True):
    """The directory `examples/<example>` with `edits` applied. `why` justifies `expect`."""

    name: str
    example: Literal["node", "continuation-node"]
    expect: Literal["pass", "fail"]
    why: str
    edits: tuple[Edit, ...]

    @property
    def profiles(self) -> tuple[str, ...]:
        """The profiles that the example declares."""
        return ("clock", "recurring") if self.example == "node" else ("continuation",)


def load_set(path: Path) -> list[Variant]:
    """Read the variants in the file at `path`."""
    return json.decode(path.read_bytes(), type=list[Variant])


def get_replay_path(set_path: Path, variant: Variant) -> Path:
    """Return where the counterexample for `variant` of the set at `set_path` is kept."""
    return set_path.with_suffix("") / f"{variant.name}.json"


@contextmanager
def build_variant(variant: Variant) -> Iterator[tuple[str, ...]]:
    """Write `variant` to a temporary directory, and yield the command that runs it."""
    with TemporaryDirectory(prefix="onceward-variant-") as temporary_directory:
        directory = Path(temporary_directory, variant.example)
        shutil.copytree(ROOT / "examples" / variant.example, directory)
        for edit in variant.edits:
            path = directory / edit.file
            source = path.read_text("utf-8")
            if (count := source.count(edit.old)) != 1:
                raise ValueError(f"{variant.name}: {edit.file} has {count} copies of {edit.old!r}")
            path.write_text(source.replace(edit.old, edit.new), "utf-8")
        yield "node", str(directory / "adapter.mjs")
