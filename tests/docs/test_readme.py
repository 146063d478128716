"""Every command in the README's shell blocks works as it is typed."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from support import ROOT


class Expectation(NamedTuple):
    command_pattern: str
    exit_status: int
    output_pattern: str
    is_slow: bool = False


EXPECTATIONS = (
    Expectation(r"make run", 0, r"onceward check -- "),
    Expectation(r"make test(-slow)?", 0, r"pytest "),
    Expectation(r"onceward init( --\w+ \w+)+", 0, r"^Wrote .*adapter\."),
    Expectation(r"onceward check .*--mutant \S+", 1, r"^FAIL: violated ", is_slow=True),
    Expectation(r"onceward check --blackbox -- .+", 1, r"^FAIL civil-time ", is_slow=True),
    Expectation(r"onceward explain [\w-]+", 0, r"^The reference.*\n(.*\n)? +1  "),
    Expectation(r"onceward audit tests/data/runs\.csv .+", 1, r"^FAIL once-per-day "),
)
# The files that the README expects its reader to have.
USER_FILES = {
    "tests/data/runs.csv": ROOT / "tests/data/runs.csv",
    "my_scheduler.py": ROOT / "tests/data/my_scheduler.py",
}


def parse_shell_blocks(page):
    """Return the commands of each shell block in `page`, without their comments."""
    blocks = re.findall(r"^ *```(?:sh|bash|shell|console)\n(.*?)^ *```$", page, re.S | re.M)
    joined_blocks = (re.sub(r"(^|\s)#.*", "", each.replace("\\\n", " ")) for each in blocks)
    return [
        [" ".join(line.split()) for line in block.splitlines() if line.strip()]
        for block in joined_blocks
    ]


def find_expectation(command):
    matches = (each for each in EXPECTATIONS if re.fullmatch(each.command_pattern, command))
    return next(matches, None)


def run_commands(commands):
    """Run `commands` in one directory, because a command may need the files of an earlier one."""
    Path("tests/data").mkdir(parents=True)
    for name, source in USER_FILES.items():
        shutil.copy(source, name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command in commands:
        expectation = find_expectation(command)
        assert expectation, f"add what `{command}` should do to EXPECTATIONS"
        # CI itself runs the make targets, and one of them runs this test.
        command_line = re.sub(r"^make ", lambda _: f"make -n -C {shlex.quote(str(ROOT))} ", command)
        process = subprocess.run(
            command_line,
            shell=True,
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
            timeout=300,
        )
        context = f"{command}\n{process.stdout}{process.stderr}"
        assert process.returncode == expectation.exit_status, context
        assert re.search(expectation.output_pattern, process.stdout, re.M), context


def build_test_parameter(index, block):
    is_slow = any(each and each.is_slow for each in map(find_expectation, block))
    return pytest.param(block, id=str(index), marks=[pytest.mark.slow] * is_slow)


BLOCKS = parse_shell_blocks((ROOT / "README.md").read_text("utf-8"))


def test_each_command_in_the_readme_has_an_expectation():
    commands = [command for block in BLOCKS for command in block]
    assert commands
    assert [command for command in commands if not find_expectation(command)] == []


@pytest.mark.parametrize("block", [build_test_parameter(*item) for item in enumerate(BLOCKS)])
def test_commands_of_a_block_work(block):
    run_commands(block)


@pytest.mark.parametrize(
    ("command", "expected_error"),
    [("onceward dance", "add what"), ("onceward explain nothing-at-all", "there is no rule")],
)
def test_unknown_or_broken_command_is_detected(command, expected_error):
    [block] = parse_shell_blocks(f"```sh\n# First:\n{command}  # and why\n```\n")
    with pytest.raises(AssertionError, match=expected_error):
        run_commands(block)
