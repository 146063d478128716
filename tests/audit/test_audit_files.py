"""`onceward audit` on files as people and tools save them, and on files that it must refuse."""

import csv
import gzip
import json
import re
from datetime import datetime
from pathlib import Path
from random import Random

import pytest
from audit_support import (
    DAILY_AT_SEVEN,
    DAILY_IN_NEW_YORK,
    DATA_DIRECTORY,
    count_excluded_rows,
    join_messages,
    list_findings,
    run_audit,
    write_file,
)

from onceward_fuzz.audit.reading.batch import MAX_RECORD_CHARS
from onceward_spec.zones import load_zone

SAMPLE_PATH = DATA_DIRECTORY / "runs.csv"
SAMPLE = SAMPLE_PATH.read_text()
RECORDS = list(csv.DictReader(SAMPLE.splitlines()))
HEADER = "schedule,started_at,ended_at\n"
CSV_ROW = "job,2025-06-01T07:00:00Z,\n"
JSON_ROW = '{"schedule": "job", "started_at": "2025-06-01T07:00:00Z"}\n'


def rewrite_timestamps(format_timestamp):
    return re.sub(
        r"2025[^,\n]+", lambda at: format_timestamp(datetime.fromisoformat(at[0])), SAMPLE
    )


def rewrite_in_tokyo(layout):
    return rewrite_timestamps(lambda at: at.astimezone(load_zone("Asia/Tokyo")).strftime(layout))


def nest_schedule(build_job):
    records = ({**build_job(row["schedule"]), **row, "schedule": 1} for row in RECORDS)
    return "\n".join(map(json.dumps, records))


EQUIVALENT_FILES = {
    "Windows": (SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),),
    "PowerShell": (SAMPLE.replace(",", "\t").encode("utf-16"),),
    "spreadsheet": ("sep=;\nRuns;;\n;;\n" + SAMPLE.replace(",", ";") + ";;\n\n",),
    "quoted": (re.sub(r"[^,\n]+", r'"\g<0>"', SAMPLE),),
    "some quoted": (re.sub(r"digest|backup", r'"\g<0>"', SAMPLE),),
    "typed": (SAMPLE.replace(",", " , ").replace("started_at", "Started At"),),
    "joined": (SAMPLE.replace("backup", HEADER + "backup", 1),),
    "no last newline": (SAMPLE.rstrip(),),
    "seconds": (rewrite_timestamps(lambda at: f"{at.timestamp():.0f}"),),
    "milliseconds": (rewrite_timestamps(lambda at: f"{at.timestamp() * 1000:.0f}"),),
    "mixed units": (rewrite_timestamps(lambda at: f"{at.timestamp() * 1000 ** (at.day % 4):.0f}"),),
    "PostgreSQL": (rewrite_in_tokyo("%Y-%m-%d %H:%M:%S+09"),),
    "Go": (rewrite_in_tokyo("%Y-%m-%d %H:%M:%S %z %Z"),),
    "no offset": (rewrite_in_tokyo("%Y-%m-%d %H:%M:%S"), "--log-zone", "asia/tokyo"),
    "day first": (rewrite_in_tokyo("%d/%m/%Y %X%z"), "--timestamps", "%d/%m/%Y %X%z"),
    "JSON Lines": ("\n\n".join(map(json.dumps, RECORDS)),),
    "JSON array": (json.dumps(RECORDS, indent=2),),
    "envelope": (json.dumps({"total": 8, "data": RECORDS, "metadata": {"a": [1]}}, indent=1),),
    "two pages": (json.dumps({"data": RECORDS[:3]}) + json.dumps({"data": RECORDS[3:]}),),
    "row with an array": ("\n".join(json.dumps({"data": [{}], **row}) for row in RECORDS),),
    "nested": (nest_schedule(lambda name: {"job": {"name": name}}), "--map", "schedule=job.name"),
    "dash": (nest_schedule(lambda name: {"job": {"a-b": name}}), "--map", "schedule=job.a-b"),
    "array item": (nest_schedule(lambda name: {"tags": [0, name]}), "--map", "schedule=tags[1]"),
    "key with dots": (
        nest_schedule(lambda name: {"a": {"b.c": name}}),
        "--map",
        'schedule=a."b.c"',
    ),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_file_gets_the_same_report(name):
    content, *options = EQUIVALENT_FILES[name]
    expected = run_audit(SAMPLE_PATH, *DAILY_IN_NEW_YORK)
    assert run_audit(write_file(content), *DAILY_IN_NEW_YORK, *options) == expected


def test_standard_input_a_directory_and_gzip_get_the_same_report():
    expected = run_audit(SAMPLE_PATH, *DAILY_IN_NEW_YORK)
    assert run_audit("-", *DAILY_IN_NEW_YORK, stdin=SAMPLE) == expected
    Path("logs/old").mkdir(parents=True)
    write_file("\n".join(map(json.dumps, RECORDS[:3])), "logs/new.jsonl")
    write_file(gzip.compress(json.dumps(RECORDS[3:]).encode()), "logs/old/runs.json.gz")
    write_file(b"\0", "logs/.DS_Store")
    assert run_audit("logs", *DAILY_IN_NEW_YORK) == expected


def test_unknown_file_in_a_directory_is_inconclusive():
    Path("logs").mkdir()
    write_file(HEADER + CSV_ROW, "logs/runs.csv")
    write_file("Some notes.", "logs/notes.txt")
    status, report = run_audit("logs", *DAILY_AT_SEVEN)
    assert (status, list_findings(report, "doubts")) == (3, [("", "logs/notes.txt", None)])


def test_envelope_may_be_longer_than_a_chunk():
    records = [{**RECORDS[0], "schedule": f"job-{index}"} for index in range(2000)]
    records[-1]["started_at"] = "soon"
    content = json.dumps({"kind": "List", "items": records}, indent=0)
    assert "line 9999: `started_at` 'soon'" in run_audit(write_file(content))[1]["error"]


@pytest.mark.parametrize("template", ["{}", "[{}]"], ids=["lines", "array"])
def test_long_json_file_is_read_whole_and_an_error_has_its_line(template):
    # The text between two records also occurs inside one, and NaN is not strictly JSON.
    separator = "\n" if template == "{}" else ",\n"
    nested_row = JSON_ROW[:-2] + f', "a": [{{"b": 0}},\n{JSON_ROW[:-1]}], "c": NaN}}'
    rows = [nested_row if index % 5000 == 999 else JSON_ROW[:-1] for index in range(12_000)]
    rows = [row.replace("{", f'{{"run_id": {index}, ', 1) for index, row in enumerate(rows)]
    path = write_file(template.format(separator.join(rows)))
    assert run_audit(path, "--map", "trigger='manual'")[1]["rows"] == 12_000
    rows[8000] = rows[8000].replace("2025-06-01T07:00:00Z", "soon")
    path = write_file(template.format(separator.join(rows)))
    assert "line 8003: `started_at` 'soon'" in run_audit(path)[1]["error"]


FULL_ROW = "job,2025-06-01T07:00:00Z,2025-06-01T07:01:00Z\n"


@pytest.mark.parametrize(
    "content",
    [
        JSON_ROW + JSON_ROW[:30],
        JSON_ROW + JSON_ROW[:-2],
        HEADER + FULL_ROW + "job,2025-06-0",
        HEADER + FULL_ROW + FULL_ROW[:-8],
        HEADER + FULL_ROW + '"jo',
    ],
)
def test_half_written_last_line_is_counted_and_left_out(content):
    status, report = run_audit(write_file(content), *DAILY_AT_SEVEN)
    assert (status, report["rows"], count_excluded_rows(report, "cut off")) == (0, 1, 1)


@pytest.mark.parametrize(("run_status", "expected_status"), [("failed", 0), ("success", 3)])
def test_row_without_a_start_is_counted(run_status, expected_status):
    path = write_file(f"schedule,started_at,status\n{CSV_ROW}job,,{run_status}\n")
    status, report = run_audit(path, *DAILY_AT_SEVEN)
    assert (status, count_excluded_rows(report, "never started")) == (expected_status, 1)


INVALID_FILES = {
    "line 3: `started_at` 'soon' is not a timestamp": HEADER + CSV_ROW + "job,soon,",
    "line 2: `started_at` '2025-06-01' is not a timestamp": HEADER + "job,2025-06-01,",
    "line 2: `started_at` '01/02/2025 07:00' is ambiguous": HEADER + "job,01/02/2025 07:00,",
    "line 2: `started_at` '2025-03-09 02:30' does not occur": HEADER + "job,2025-03-09 02:30,",
    "line 2: `started_at` '1.76E+12' may have been rounded": HEADER + "job,1.76E+12,",
    "line 2: `started_at` '45963.2' is not a Unix time": HEADER + "job,45963.2,",
    "line 2: `ended_at` '0001-01-01T00:00:00Z'": HEADER + CSV_ROW[:-1] + "0001-01-01T00:00:00Z",
    "line 2: `ended_at` is before": HEADER + CSV_ROW[:-1] + "2025-06-01T06:00:00Z",
    "line 2: `duration_ms` 'long' is not": f"schedule,started_at,duration_ms\n{CSV_ROW[:-1]}long",
    "line 3: `schedule` is empty": HEADER + CSV_ROW + CSV_ROW[3:],
    "line 3: it looks like a run": HEADER + CSV_ROW + CSV_ROW.replace(",", ";") + CSV_ROW,
    "line 2: this record has too long a number": f'{JSON_ROW}{{"a": {"9" * 5000}}}\n',
    "line 2: it has 4 cells": HEADER + CSV_ROW[:-1] + ",x\njob,2025-06-02T07:00:00Z",
    "line 3: this is not valid CSV in the field `started_at": f'{HEADER}{CSV_ROW}a,"b{CSV_ROW * 2}',
    "line 6004: `started_at`": f'{HEADER}{CSV_ROW * 3000}"a\nb"{CSV_ROW[3:]}{CSV_ROW * 3000}job,x,',
    "line 1: there is no field `schedule` (found: job, started_at)": "job,started_at\n",
    "line 1: there is no field `started_at`": '{"schedule": "job"}',
    "2 columns are named `started_at`": "schedule,started_at,Started At\n" + CSV_ROW,
    "line 2: 'Mars' is not a time zone": "schedule,started_at,zone\n" + CSV_ROW[:-1] + "Mars",
    "is not text": "PK\3\4\0\0",
    "line 2: it is over 16 MiB": HEADER + "x" * 2 * MAX_RECORD_CHARS,
    "line 3001: this is not valid JSON": JSON_ROW * 3000 + JSON_ROW[:-2] + "\n" + JSON_ROW,
    "line 2: this is not valid JSON at or after the field `a`": JSON_ROW + '{"a": oops}\n',
    "line 2: expected a JSON object": JSON_ROW + "7\n",
    "line 2: the array is never closed": "[" + JSON_ROW,
    "line 2: `schedule` holds an object": JSON_ROW + JSON_ROW.replace('"job"', "[]"),
    "line 1: this JSON is nested too deeply": '{"a":' * 100_000,
    "or the record is over 16 MiB": '{"a": "' + "x" * MAX_RECORD_CHARS,
}


@pytest.mark.parametrize("expected_cause", INVALID_FILES)
def test_invalid_file_is_refused_with_its_line(expected_cause):
    status, report = run_audit(write_file(INVALID_FILES[expected_cause]), *DAILY_IN_NEW_YORK)
    assert status == 2
    assert report["error"].startswith("runs.csv")
    assert expected_cause in report["error"]


@pytest.mark.parametrize(
    ("options", "expected_cause"),
    [
        (("--time", "7:00"), "07:00 has no time zone"),
        (("--time", "25:00"), "is not a time of day"),
        (("--cron", "0 7 * *"), "expected 5 fields"),
        (("--every", "5"), "is not an interval"),
        (("--every", "0s"), "not between 1 second and 366 days"),
        (("--every", "5m", "--cron", "@daily"), "give one of them"),
        (("--schedule", "digest=often"), "--schedule: 'often' is not a cron expression"),
        (("--until", "2025-06-01 07:00"), "has no UTC offset"),
        (("--zone", "New York"), "America/New_York"),
        (("--map", "ended_at=finish"), "no row has a value for `finish`"),
        (("--map", "status=abs(schedule)"), "cannot be evaluated"),
        (("--map", "job=schedule"), "'job' is none of schedule"),
        (("--trigger", "button"), "joined by `=`"),
        (("--html", SAMPLE_PATH), "would overwrite a log"),
        (("absent.csv",), "absent.csv: No such file"),
    ],
)
def test_invalid_option_is_refused(options, expected_cause):
    status, report = run_audit(SAMPLE_PATH, *options)
    assert status == 2
    assert expected_cause in report["error"]


def test_timestamp_without_an_offset_needs_a_zone():
    path = write_file(HEADER + "job,2025-06-01 07:00:00,")
    assert "--log-zone" in run_audit(path)[1]["error"]
    assert run_audit(path, *DAILY_AT_SEVEN)[0] == 0


@pytest.mark.parametrize("content", ["", "\n", HEADER, "[]", '{"data": [], "nextCursor": null}'])
def test_log_without_runs_is_inconclusive(content):
    status, report = run_audit(write_file(content), *DAILY_AT_SEVEN)
    assert (status, join_messages(report)) == (3, "this file holds no runs")


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quoted_names_are_read_as_the_csv_module_writes_them(quoting):
    rng = Random(quoting)
    for _ in range(60):
        names = {"a" + "".join(rng.choices('b,,;"\n', k=rng.randrange(3))) + "z" for _ in range(3)}
        with open("runs.csv", "w", newline="") as file:
            rows = [(name, "2025-06-01T07:00:00Z", "failed") for name in names]
            csv.writer(file, quoting=quoting).writerows(
                [("schedule", "started_at", "status"), *rows]
            )
        _, report = run_audit("runs.csv", *DAILY_AT_SEVEN)
        assert {note["subject"] for note in report["notes"]} == names
