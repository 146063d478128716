"""Reading and writing the JSON files that users keep. Each kind has a key with its version."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from onceward_fuzz.formats.json_syntax import describe_json_error
from onceward_fuzz.formats.valid_values import describe_valid_values


class InvalidFileError(Exception):
    """A user's file cannot be used. The message names the file and the cause."""


class FileFormat(NamedTuple):
    """A `kind` of file, which holds its `version` under the top-level `key`."""

    kind: str
    key: str
    version: int
    max_size_mib: int

    def read[T](self, path: Path, content_type: type[T]) -> T:
        """Parse the file at `path` as `content_type`, or raise InvalidFileError."""
        document = self._parse_json(path)
        if not isinstance(document, dict) or self.key not in document:
            reason = f"it has no `{self.key}`"
            if isinstance(document, dict) and "error" in document:  # A failed command's output.
                reason = f"it says that {str(document['error'])[:2000]}"
            raise InvalidFileError(f"{path} is not a {self.kind}: {reason}")
        if document[self.key] != self.version:
            version = repr(document[self.key])[:100]
            raise InvalidFileError(
                f"{path} has format {version}, and this onceward reads {self.version}"
            )
        try:
            return msgspec.convert(document, content_type, str_keys=True)
        except msgspec.ValidationError as error:
            hint = describe_valid_values(str(error), document, content_type)
            raise InvalidFileError(f"{path} is not a {self.kind}: {error}{hint}") from None

    def _parse_json(self, path: Path) -> Any:
        max_length = self.max_size_mib << 20
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(max_length + 1)
            if len(text) > max_length:
                size = f"over {self.max_size_mib} MiB"
                raise InvalidFileError(f"{path} is {size}, too large for a {self.kind}")
            return json.loads(text)  # Unlike msgspec, it gives the line of a syntax error.
        except OSError as error:
            raise InvalidFileError(f"cannot read {path}: {error.strerror}") from None
        except UnicodeError:
            raise InvalidFileError(f"{path} is not UTF-8 text: save it as UTF-8") from None
        except json.JSONDecodeError as error:
            problem = f"line {error.lineno}, column {error.colno}: {describe_json_error(error)}"
            raise InvalidFileError(f"{path} is not a {self.kind}: {problem}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidFileError(f"{path} is not a {self.kind}: {error}") from None


def format_json(value: Any) -> bytes:
    """Encode `value` as indented JSON, with a final newline."""
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_json(path: Path, value: Any) -> None:
    """Replace the file at `path` by `value` atomically, because another check may be reading it."""
    path = path.resolve()  # Write through a symbolic link instead of replacing it.
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary_path.write_bytes(format_json(value))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
