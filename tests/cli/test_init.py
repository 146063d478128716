"""`onceward init`: every starter works as written, and no existing file is overwritten."""

import json
import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import needs_node, run_cli, run_cli_json

CLOCK_OPTIONS = ("--profile", "clock", "--language", "python")


@pytest.mark.parametrize("language", ["python", pytest.param("node", marks=needs_node)])
@pytest.mark.parametrize("profile", ["clock", "scheduler", "recurring"])
def test_a_starter_works_as_written(profile, language):
    status, output = run_cli_json("init", "--profile", profile, "--language", language)
    assert status == 0
    assert sorted(os.listdir()) == output["files"]
    assert not any(Path(name).is_symlink() for name in output["files"])
    (file_to_edit,) = output["edit"]
    assert "YOUR CODE" in Path(file_to_edit).read_text()

    command, options = output["command"], ["--json", "--seed", "1", "--profile", profile]
    options += ["--scenarios", {"recurring": "15", "scheduler": "11"}.get(profile, "150")]
    separator_index = command.index("--")
    process = subprocess.run(
        command[:separator_index] + options + command[separator_index:], capture_output=True
    )
    report = json.loads(process.stdout)
    # So few scenarios need not reach every rule of the recurring contract.
    assert process.returncode in ((0, 3) if profile == "recurring" else (0,)), report
    assert not report["unconfirmed"]


@pytest.mark.parametrize("activated", [True, False])
def test_the_next_command_suits_the_users_path(activated):
    script = Path(sys.executable).with_name("onceward")
    path = str(script.parent) if activated else ""
    process = subprocess.run(
        [script, "init", *CLOCK_OPTIONS], env={"PATH": path}, capture_output=True, text=True
    )
    python, onceward = (p.name if activated else str(p) for p in (Path(sys.executable), script))
    assert f"\n  {shlex.join([onceward, 'check', '--', python, 'adapter.py'])}\n" in process.stdout
    assert "adapter.py says YOUR CODE" in process.stdout


def test_init_writes_nothing_if_any_file_exists():
    Path("civil.py").write_text("mine")
    status, output = run_cli_json("init", *CLOCK_OPTIONS)
    assert (status, output["verdict"]) == (2, "error")
    assert "already has civil.py" in output["error"]
    assert os.listdir() == ["civil.py"]
    assert Path("civil.py").read_text() == "mine"


def test_init_does_not_write_through_a_dangling_link():
    Path("adapter.py").symlink_to("elsewhere")
    assert run_cli("init", *CLOCK_OPTIONS).returncode == 2
    assert os.listdir() == ["adapter.py"]


def test_unwritable_directory_is_a_clear_error():
    os.mkdir("gone")  # Even root cannot write to a removed directory.
    process = run_cli("init", *CLOCK_OPTIONS, cwd="gone", preexec_fn=lambda: os.rmdir("../gone"))
    assert process.returncode == 2
    assert "cannot write adapter.py in the current" in process.stderr
    assert "Traceback" not in process.stderr


def test_a_write_that_fails_half_way_leaves_nothing():
    def limit_file_size():  # Room for adapter.py and civil.py, but not for harness.py.
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    process = run_cli(
        "init",
        "--profile",
        "scheduler",
        "--language",
        "python",
        preexec_fn=limit_file_size,
        env=environment,
    )
    assert process.returncode == 2
    assert "cannot write harness.py" in process.stderr
    assert not os.listdir()


@pytest.mark.parametrize(
    "options", [CLOCK_OPTIONS[:2], CLOCK_OPTIONS[2:], (*CLOCK_OPTIONS[:3], "cobol")]
)
def test_init_needs_a_known_profile_and_language(options):
    assert run_cli_json("init", *options)[0] == 2
    assert not os.listdir()
