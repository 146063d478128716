"""`check`, `replay`, `explain`, `mutants` and `adapter` from the command line."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from onceward_cli import command
from onceward_fuzz.cli import COMMANDS, EXTRA_MODULES
from onceward_spec.rules import RULES
from support import ONCEWARD, ROOT, run_cli, run_cli_json

MUTANT = ("--mutant", "resume-forgets-the-last-day")
CLOCK = ("--profile", "clock", "--scenarios", 200, "--seed", 1)
REPLAY_SAMPLE = ROOT / "tests/data/replay-format-1.json"


@pytest.mark.slow
def test_reference_passes_a_default_check_that_reaches_every_rule():
    status, report = run_cli_json("check", "--seed", 1)
    assert (status, report["verdict"], report["seed"], report["failures"]) == (0, "pass", 1, [])
    other_ids = [r["id"] for r in report["rules"] if r["status"] != "holds" or not r["reached"]]
    assert other_ids == [rule.id for rule in RULES.values() if rule.profiles == ("scheduler",)]


@pytest.mark.slow
def test_seed_gives_the_same_report_on_any_number_of_workers():
    options = ("--profile", "recurring", "--seed", 7, "--scenarios", 30)
    reports = []
    for count in (1, 3):
        _, report = run_cli_json("check", *options, "--workers", count, *MUTANT)
        reports.append({**report, "seconds": 0})
        shutil.rmtree(".onceward")  # The next check would start from these replay files.
    assert reports[0]["failures"]
    assert reports[0] == reports[1]


def test_printed_command_replays_the_failure():
    adapter = (*ONCEWARD, "adapter", "--mutant", "created-running")
    process = run_cli(
        "check", "--seed", 1, "--scenarios", 3, "--profile", "recurring", "--", *adapter
    )
    assert process.returncode == 1
    failure_text = process.stdout.partition("FAIL create-paused ")[2]
    assert "<- " in failure_text
    arguments = shlex.split(failure_text.partition("replay: onceward ")[2].splitlines()[0])
    replay = run_cli(*arguments)
    assert (replay.returncode, "FAIL create-paused" in replay.stdout) == (1, True)
    assert run_cli("replay", arguments[1]).returncode == 0


def test_too_few_scenarios_are_inconclusive():
    status, report = run_cli_json("check", "--seed", 1, "--scenarios", 1)
    assert (status, report["verdict"]) == (3, "inconclusive")


def test_seconds_replaces_the_default_scenario_count():
    _, report = run_cli_json("check", "--profile", "clock", "--seconds", 0.001)
    assert 0 < report["scenarios"] < 1000


def test_difference_passes_and_is_one_line_unless_its_trace_is_requested():
    options = (*CLOCK, "--mutant", "gap-shifts")
    status, report = run_cli_json("check", *options)
    assert (status, report["failures"]) == (0, [])
    assert [each["rule"] for each in report["differences"]] == ["gap-first-instant"]
    folded = run_cli("check", *options).stdout
    assert "differs from the reference on gap-first-instant" in folded
    assert "<- " not in folded
    assert "<- " in run_cli("check", *options, "--show-differences").stdout


def test_replay_shows_the_whole_trace_of_its_file_despite_a_difference():
    _, report = run_cli_json("check", *CLOCK, "--mutant", "gap-shifts")
    scenario = report["differences"][0]["scenario"]
    scenario["steps"] += [None, None]
    Path("mine.json").write_text(json.dumps({"onceward_replay": 1, "scenario": scenario}))
    lines = run_cli("replay", "mine.json", "--mutant", "gap-shifts").stdout.splitlines()
    step_numbers = [int(line[:3]) for line in lines if line[:3].strip().isdigit()]
    assert step_numbers == list(range(1, len(scenario["steps"]) + 1))


def test_failure_that_cannot_be_saved_is_still_reported():
    Path("file").write_text("")
    process = run_cli("check", *CLOCK, "--mutant", "gap-skips-the-day", "--out", "file/directory")
    assert (process.returncode, "cannot save" in process.stderr) == (1, True)
    assert "FAIL civil-time" in process.stdout


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_replay_file_of_format_1_opens(encoding, newline):
    Path("saved.json").write_text(REPLAY_SAMPLE.read_text(), encoding, newline=newline)
    status, report = run_cli_json("replay", "saved.json", *MUTANT)
    assert (status, report["failures"][0]["rule"]) == (1, "once-per-day")


def edit_sample(old, new):
    assert old in REPLAY_SAMPLE.read_bytes()
    return REPLAY_SAMPLE.read_bytes().replace(old, new, 1)


BAD_REPLAY_FILES = {
    "missing": (None, "No such file"),
    "empty": (b"", "not a replay file"),
    "deeply-nested": (b"[" * 100_000, "not a replay file"),
    "too-large": (b" " * 2_000_000, "too large"),
    "utf-16": (REPLAY_SAMPLE.read_text().encode("utf-16"), "not UTF-8"),
    "newer-format": (b'{"onceward_replay": 2}', "has format 2"),
    "syntax-error": (b'{"onceward_replay": 1,\n\n"rule": oops}', "line 3"),
    "unknown-step": (edit_sample(b'"finish"', b'"vanish"'), "valid values are attach, "),
    "unknown-fault": (edit_sample(b'"faults": []', b'"faults": [{"kind": "x"}]'), "crash-after, "),
    "unknown-field": (edit_sample(b'"faults"', b'"fault"'), "valid fields are action, "),
    "unknown-zone": (edit_sample(b'"UTC"', b'"Mars"'), "'Mars'"),
}


@pytest.mark.parametrize("case", BAD_REPLAY_FILES)
def test_bad_replay_file_names_its_cause(case):
    content, expected_error = BAD_REPLAY_FILES[case]
    if content is not None:
        Path("bad.json").write_bytes(content)
    status, report = run_cli_json("replay", "bad.json")
    assert (status, report["verdict"]) == (2, "error")
    assert expected_error in report["error"]


def test_due_marks_gaps_folds_and_skipped_days():
    def get_days(time, zone, start):
        _, output = run_cli_json(
            "due", "--time", time, "--zone", zone, "--from", start, "--days", 2
        )
        return [(row["day"], row["due"], row["mark"]) for row in output["days"]]

    assert get_days("2:30", "europe/berlin", "2026-03-28") == [
        ("2026-03-28", "2026-03-28T01:30:00Z", None),
        ("2026-03-29", "2026-03-29T01:00:00Z", "gap"),
    ]
    fold = ("2026-10-25", "2026-10-25T00:30:00Z", "fold")
    assert get_days("02:30", "Europe/Berlin", "2026-10-25")[0] == fold
    assert get_days("9:00", "Pacific/Apia", "2011-12-30")[0] == ("2011-12-30", None, "skipped")


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (("due", "--time", "7:00", "--zone", "Europe/Berln"), "did you mean Europe/Berlin?"),
        (("due", "--time", "25:00", "--zone", "UTC"), "'25:00' is not a time of day"),
        (("due", "--time", "7:00", "--zone", "UTC", "--from", "01/02/2024"), "write YYYY-MM-DD"),
        (("explain", "once-a-day"), "did you mean once-per-day?"),
        (("adapter", "--mutant", "gap-shift"), "did you mean gap-shifts?"),
        (("check", "--seconds", "nan"), "--seconds is a number above 0"),
        (("check", "--reply-timeout", "0"), "--reply-timeout is a number above 0"),
        (("check", "--"), "no command follows"),
    ],
)
def test_bad_usage_names_its_cause(arguments, expected_error):
    process = run_cli(*arguments)
    assert (process.returncode, process.stdout) == (2, "")
    assert expected_error in process.stderr


@pytest.mark.parametrize(
    "arguments", [("check", *CLOCK), ("check", *CLOCK, "--json"), ("explain",), ("--help",)]
)
def test_unwritable_output_never_exits_1_or_prints_a_traceback(arguments):
    def run_with_stdout(stdout):
        command_line = [*ONCEWARD, *map(str, arguments)]
        process = subprocess.run(command_line, stdout=stdout, stderr=subprocess.PIPE, text=True)
        return process.returncode, process.stderr

    with open("/dev/full", "w") as full_device:
        status, stderr = run_with_stdout(full_device)
    assert (status, len(stderr.splitlines())) == (2, 1)
    assert "No space left on device" in stderr
    read_end, write_end = os.pipe()
    os.close(read_end)
    assert run_with_stdout(write_end) == (141, "")
    os.close(write_end)


@pytest.mark.parametrize("name", [name for name, entry in COMMANDS.items() if entry.extra])
def test_command_without_its_extra_prints_the_install_command(name):
    extra = COMMANDS[name].extra
    hide_modules = f"sys.modules.update(dict.fromkeys({EXTRA_MODULES[extra]}))"
    program = f"import sys; {hide_modules}; from onceward_fuzz.cli import main; main()"
    process = subprocess.run([sys.executable, "-c", program, name, "--json"], capture_output=True)
    assert process.returncode == 2
    assert f"pip install '.[{extra}]'" in json.loads(process.stdout)["error"]


def test_progress_in_a_pipe_is_one_line_every_30_seconds(monkeypatch, capsys):
    seconds = iter([0, 10, 29, 31, 45, 62])
    monkeypatch.setattr(command, "monotonic", lambda: next(seconds))
    with command.show_progress() as progress:
        for tenths in range(1, 6):
            progress("recurring", tenths / 10)
    assert capsys.readouterr() == ("", "recurring: 30% after 31 s\nrecurring: 50% after 62 s\n")


def test_explain_shows_the_mistake_beside_the_reference():
    output = run_cli("explain", "no-backlog").stdout
    mutant_part, _, reference_part = output.partition("The reference, on the same steps")
    assert "Why: " in mutant_part
    assert "<- " in mutant_part
    assert "agent starts" in reference_part


def test_mutants_reports_the_rule_that_detected_each():
    status, output = run_cli_json("mutants", "created-running", "gap-skips-the-day", "--stdio")
    assert status == 0
    assert [each["caught_by"] for each in output["mutants"]] == ["create-paused", "civil-time"]


def test_adapter_answers_invalid_lines_with_errors_and_continues():
    next_due_params = '{"time":"02:30","zone":"Europe/Berlin","after":1774700000000}'
    lines = [
        "not JSON",
        '{"jsonrpc":"2.0","id":1}',
        '{"jsonrpc":"2.0","id":1,"method":"no-such-method"}',
        '{"jsonrpc":"2.0","id":2,"method":"clock.next","params":{"time":"x"}}',
        '{"jsonrpc":"2.0","id":3,"method":"timer","params":{"now":0,"id":5}}',
        f'{{"jsonrpc":"2.0","id":"a string","method":"clock.next","params":{next_due_params}}}',
    ]
    output = run_cli("adapter", input="\n".join(lines)).stdout
    *errors, result = map(json.loads, output.splitlines())
    assert [each["error"]["code"] for each in errors] == [-32700, -32600, -32601, -32602, -32602]
    assert result == {"jsonrpc": "2.0", "id": "a string", "result": {"at": 1774746000000}}
