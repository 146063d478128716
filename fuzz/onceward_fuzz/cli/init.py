"""`onceward init`.

Each starter is a directory in `starters/`. A file that is identical to one in `examples/` is a
symbolic link to it. Python files end in `.txt`, so that no tool treats them as modules of this
package.
"""

import os
import re
import shlex
import sys
from pathlib import Path
lazy from importlib.resources import files
lazy from shutil import which

import click

from onceward_cli.command import InputError, Subcommand, json_option, print_json
from onceward_cli.escaping import escape_unprintable

_USER_CODE_MARKER = "YOUR CODE"


@click.command("init", cls=Subcommand)
@click.option(
    "--profile",
    type=click.Choice(["clock", "scheduler", "recurring", "continuation"], case_sensitive=False),
    required=True,
    help="clock: a next-due function. scheduler: a whole scheduler with its own storage. "
    "recurring, continuation: the whole of that contract.",
)
@click.option(
    "--language", type=click.Choice(["python", "node"], case_sensitive=False), required=True
)
@json_option
def init_command(profile: str, language: str, as_json: bool) -> None:
    """Write a starter adapter into the current directory.

    It passes a check as it is. No file is ever overwritten.
    """
    contents = _load_starter(profile, language)
    _write_new_files(contents)
    files_to_edit = [name for name, text in contents.items() if _USER_CODE_MARKER in text]
    command = _build_check_command(language)
    if as_json:
        print_json({"files": list(contents), "edit": files_to_edit, "command": command})
        return
    click.echo(f"Wrote {', '.join(contents)}. Check that they pass as they are:\n")
    click.echo(f"  {escape_unprintable(shlex.join(command))}\n")
    locations = " and ".join(files_to_edit)
    click.echo(
        f"Then put your own code where {locations} says {_USER_CODE_MARKER}, and check again."
    )


def _load_starter(profile: str, language: str) -> dict[str, str]:
    """Return the text of each file of the starter for `profile` in `language`, by file name."""
    directory = files("onceward_fuzz") / "starters" / f"{profile}-{language}"
    templates = sorted(directory.iterdir(), key=str)
    contents = {each.name.removesuffix(".txt"): each.read_text("utf-8") for each in templates}
    if not any(_USER_CODE_MARKER in text for text in contents.values()):
        # This starter is one of the examples, whose paths are relative to the repository.
        contents["adapter.mjs"] = re.sub(r"examples/[\w-]+/", "", contents["adapter.mjs"])
        contents = {name: text.replace('"../node/', '"./') for name, text in contents.items()}
        instruction = "change or replace this file, and list its features in adapter.mjs."
        banner = f"// {_USER_CODE_MARKER}: {instruction}\n"
        contents["scheduler.mjs"] = banner + contents["scheduler.mjs"]
    return contents


def _write_new_files(contents: dict[str, str]) -> None:
    """Create every file of `contents` in the current directory, or none of them."""
    if existing_names := [name for name in contents if os.path.lexists(name)]:
        raise InputError(
            f"this directory already has {', '.join(existing_names)}, so nothing was written: "
            "run this in a new directory"
        )
    written_paths: list[Path] = []
    try:
        for name, text in contents.items():
            with open(name, "x", encoding="utf-8") as file:
                written_paths.append(Path(name))
                file.write(text)
    except OSError as error:
        for path in written_paths:
            path.unlink()
        raise InputError(
            f"cannot write {name} in the current directory ({error.strerror}), "
            "so nothing was written"
        ) from None


def _build_check_command(language: str) -> list[str]:
    """Return the command that checks the starter, whether or not this environment is activated."""
    python = _shorten_program_path(sys.executable)  # This one is known to have onceward and tzdata.
    if Path(sys.argv[0]).name == "__main__.py":
        onceward = [python, "-m", "onceward_fuzz"]
    else:
        onceward = [_shorten_program_path(sys.argv[0])]
    adapter = ["node", "adapter.mjs"] if language == "node" else [python, "adapter.py"]
    return [*onceward, "check", "--", *adapter]


def _shorten_program_path(program: str) -> str:
    """Return the base name of `program` if PATH finds it by that, or else its absolute path."""
    path = os.path.abspath(program)  # Not resolved: a virtual environment's python is a link.
    name = os.path.basename(path)
    return name if which(name) == path else path
