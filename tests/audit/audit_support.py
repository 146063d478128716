"""Builds logs for the tests of `onceward audit`, and runs the command on them."""

import json
from pathlib import Path

from click.testing import CliRunner

from onceward_fuzz.cli import main
from support import ROOT

DATA_DIRECTORY = ROOT / "tests/data"
DAILY_IN_NEW_YORK = ("--time", "01:30", "--zone", "America/New_York")
DAILY_AT_SEVEN = ("--time", "07:00", "--zone", "UTC")


def run_audit(*arguments, stdin=None):
    """Return the exit status and the JSON report."""
    result = CliRunner().invoke(main, ["audit", "--json", *map(str, arguments)], input=stdin)
    assert "Traceback" not in result.output, result.output
    return result.exit_code, json.loads(result.stdout)


def write_file(content, name="runs.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def write_log(rows, extra_fields="", name="runs.csv"):
    """Write `rows`, which `|` separates. The cell `3 07:00` is that time on 3 June 2025, in UTC."""

    def expand_cell(text):
        day, _, time = text.strip().partition(" ")
        is_timestamp = day.isdecimal() and ":" in time
        return f"2025-06-{day:0>2}T{(time + ':00')[:8]}Z" if is_timestamp else text

    header = f"schedule,started_at{extra_fields and ','}{extra_fields}\n"
    lines = [f"job,{','.join(map(expand_cell, row.split(',')))}\n" for row in rows.split("|")]
    return write_file(header + "".join(lines), name)


def build_rows(days, hours):
    """Return rows for `write_log` with a run at each of `hours` on each of `days`."""
    return "|".join(f"{day} {hour:02}:00" for day in days for hour in hours)


def list_findings(report, key="findings"):
    return [(each["rule"], each["subject"], each.get("day")) for each in report[key]]


def join_messages(report, key="notes"):
    return " ".join(diagnostic["message"] for diagnostic in report[key])


def count_excluded_rows(report, text):
    return sum(entry["rows"] for entry in report["asides"] if text in entry["how"])
