"""How the reference's adapter for the `scheduler` profile saves its state."""

from pathlib import Path


def save_state(path: Path, data: bytes) -> None:
    """Replace the contents of `path` by `data`, so that a kill leaves either the old or the new."""
    temporary_path = path.with_suffix(".new")
    temporary_path.write_bytes(data)
    temporary_path.replace(path)
