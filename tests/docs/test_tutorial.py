"""The tutorial quotes real output and code. Run this file as a script to refresh the quotes."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from support import ROOT, needs_node, run_cli

PAGE = ROOT / "docs/tutorial.md"
CODE_DIRECTORY = ROOT / "examples/tutorial"
PATCHES = sorted(CODE_DIRECTORY.glob("*.patch"))
CHECK_ARGUMENTS = "check --seed 1 --scenarios 25 -- node adapter.mjs"
QUOTE_PATTERN = re.compile(r"(<!-- quote: ([^\n]+) -->\n```\w+\n)(.*?)(?=^```$)", re.S | re.M)
RULES = re.findall(r"^## \d\. .*`(.+)`$", PAGE.read_text(), re.M)
LAST_STAGE = len(PATCHES) + 1


def apply_patch(directory, patch):
    command = ["patch", "-p1", "--fuzz=0", "--input", patch]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def create_stage(number, parent):
    """Return a copy of the reader's directory as it is when stage `number` begins."""
    directory = shutil.copytree(CODE_DIRECTORY, Path(parent, f"stage-{number}"))
    for patch in PATCHES[: number - 1]:
        apply_patch(directory, patch)
    return directory


def extract_output_quotes(number, output):
    _, table, *traces, summary = output.split("\n\n")
    quotes = {f"table {number}": f"{table}\n\n{re.sub(r' [(].*[)]$', '', summary)}"}
    if number < LAST_STAGE:
        heading = f"FAIL {RULES[number - 1]} "
        quotes[f"trace {number}"] = next(s for s in traces if s.startswith(heading)) + "\n"
    return quotes


def read_source_quotes():
    quotes = {patch.name: patch.read_text().split("\n", 2)[2] for patch in PATCHES}
    method = re.search(
        r"  async runIfDue.*?\n  }\n", (CODE_DIRECTORY / "scheduler.mjs").read_text(), re.S
    )
    return quotes | {
        "runIfDue": method[0],
        "adapter.mjs": (CODE_DIRECTORY / "adapter.mjs").read_text(),
    }


def read_page_quotes():
    return {name: text for _, name, text in QUOTE_PATTERN.findall(PAGE.read_text())}


def assert_quoted(expected_quotes):
    page_quotes = {
        name: text for name, text in read_page_quotes().items() if name in expected_quotes
    }
    assert page_quotes == {name: expected_quotes[name] for name in page_quotes}, (
        "run: PYTHONPATH=tests python tests/docs/test_tutorial.py"
    )


def find_rules_with_status(status, output):
    return set(re.findall(rf"(?<!\S){status}  (\S+)", output))


@needs_node
@pytest.mark.slow
@pytest.mark.parametrize("number", range(1, LAST_STAGE))
def test_stage_violates_only_the_rules_that_are_not_yet_fixed(number, tmp_path):
    directory = create_stage(number, tmp_path)
    process = run_cli(*CHECK_ARGUMENTS.split(), cwd=directory)
    assert process.returncode == 1, process.stderr
    assert find_rules_with_status("FAIL", process.stdout) == set(RULES[number - 1 :])
    quotes = extract_output_quotes(number, process.stdout)
    assert_quoted(quotes)

    if number == 1:  # The page makes this claim only for the first patch.
        apply_patch(directory, PATCHES[0])
        replay = shlex.split(quotes["trace 1"].split("replay: onceward ")[1])
        assert run_cli(*replay, cwd=directory).returncode == 0


@needs_node
@pytest.mark.slow
def test_the_last_stage_passes_and_the_page_explains_where_it_differs(tmp_path):
    directory = create_stage(LAST_STAGE, tmp_path)
    process = run_cli(*CHECK_ARGUMENTS.split(), cwd=directory)
    assert process.returncode == 0, process.stdout + process.stderr
    assert_quoted(extract_output_quotes(LAST_STAGE, process.stdout))
    section = PAGE.read_text().split("## It passes")[1].split("\n## ")[0]
    assert find_rules_with_status("differs", process.stdout) == set(
        re.findall(r"^\| `(.+?)`", section, re.M)
    )
    starter = ROOT / "fuzz/onceward_fuzz/starters/scheduler-node/scheduler.mjs"
    assert starter.read_text() == (directory / "scheduler.mjs").read_text()


def test_the_page_shows_the_real_code_and_commands():
    assert_quoted(read_source_quotes())
    traces = {f"trace {number}" for number in range(1, LAST_STAGE)}
    assert set(read_page_quotes()) == {
        *read_source_quotes(),
        *traces,
        "table 1",
        f"table {LAST_STAGE}",
    }
    for command in (
        f"onceward {CHECK_ARGUMENTS}",
        *(f"patch -p1 < {patch.name}" for patch in PATCHES),
    ):
        assert command in PAGE.read_text()


# It logs, reads `new Date()`, writes asynchronously, and holds a lock for the whole of each run.
ASYNCHRONOUS_ADAPTER = """
import { run, serve } from "./harness.mjs";
import { readFile, writeFile } from "node:fs/promises";
import { latestDue } from "./civil.mjs";

let clock, file, lock = Promise.resolve();
async function runIfDue() {
  console.log("tick");
  process.stdout.write("tock");
  const { day, at } = latestDue(clock, new Date().getTime());
  if (day <= (await readFile(file, "utf8"))) return;
  await writeFile(file, day);
  await run(day, new Date(at));
}
serve("asynchronous", {
  async open({ folder, time, zone, first }) {
    [clock, file] = [{ time, zone }, `${folder}/day`];
    if (first) await writeFile(file, latestDue(clock, Date.now()).day);
  },
  tick: () => (lock = lock.then(runIfDue)),
});
"""


@needs_node
@pytest.mark.slow
def test_harness_hosts_a_noisy_asynchronous_scheduler(tmp_path):
    directory = create_stage(1, tmp_path)
    (directory / "adapter.mjs").write_text(ASYNCHRONOUS_ADAPTER)
    process = run_cli(*CHECK_ARGUMENTS.split(), cwd=directory)
    assert process.returncode == 0, process.stdout + process.stderr


@needs_node
def test_harness_shows_what_a_scheduler_throws(tmp_path):
    directory = create_stage(1, tmp_path)
    (directory / "adapter.mjs").write_text(
        ASYNCHRONOUS_ADAPTER.replace("await run(", "await mistyped(")
    )
    process = run_cli(*CHECK_ARGUMENTS.split(), cwd=directory)
    assert process.returncode == 2
    assert "mistyped is not defined" in process.stderr


def refresh_page():
    expected_quotes = read_source_quotes()
    with TemporaryDirectory() as parent:
        for number in range(1, LAST_STAGE + 1):
            process = run_cli(*CHECK_ARGUMENTS.split(), cwd=create_stage(number, parent))
            assert process.returncode == (number < LAST_STAGE), process.stdout + process.stderr
            expected_quotes |= extract_output_quotes(number, process.stdout)
    PAGE.write_text(
        QUOTE_PATTERN.sub(lambda quote: quote[1] + expected_quotes[quote[2]], PAGE.read_text())
    )


if __name__ == "__main__":
    refresh_page()
