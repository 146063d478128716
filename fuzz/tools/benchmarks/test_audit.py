"""`onceward audit` on a million rows, compared with a program that only parses them.

Both are whole processes, and are timed by the CPU time that they use.
"""

import json
import os
import subprocess
import sys
from array import array
from datetime import UTC, datetime, timedelta
from functools import cache
from random import Random
from typing import NamedTuple

import pytest

from onceward_spec.zones import load_zone

ROW_COUNT = int(os.environ.get("AUDIT_BENCHMARK_ROWS", 1_000_000))
ROUND_COUNT = int(os.environ.get("AUDIT_BENCHMARK_ROUNDS", 3))
MAX_TIME_RATIO, MAX_MEMORY_MIB = 3, 500
ZONES = ["America/New_York", "Europe/Berlin", "Australia/Sydney", "Asia/Kolkata", "UTC"]
DAILY_OPTIONS = ("--time", "07:30", "--zone", ZONES[0])
TIMESTAMP_FIELDS = ("started_at", "ended_at")

# Each baseline parses every row, and turns each timestamp into an instant.
BASELINE_PRELUDE = """
import csv, json, sys
from datetime import UTC, datetime
from zoneinfo import ZoneInfo
file, zone = open(sys.argv[1], newline=""), ZoneInfo("America/New_York")
"""
PARSE_ISO = "parse = datetime.fromisoformat\n"
PARSE_LOCAL = "parse = lambda text: datetime.fromisoformat(text).replace(tzinfo=zone)\n"
PARSE_UNIX = "parse = lambda text: datetime.fromtimestamp(float(text), UTC)\n"
READ_CSV = """
rows = csv.reader(file)
indexes = [index for index, name in enumerate(next(rows)) if name.endswith(("_at", "_for"))]
for row in rows:
    for index in indexes:
        parse(row[index])
"""
READ_JSON_LINES = """
for row in map(json.loads, file):
    for name in ("started_at", "ended_at") if "schedule" in row else ("startedAt", "finishedAt"):
        parse(row[name])
"""
READ_OPENCLAW = """
for row in map(json.loads, file):
    datetime.fromtimestamp(row["runAtMs"] / 1000, UTC)
"""
# The array has one record on each line. Decoding it whole would take gigabytes.
READ_ARRAY = """
from itertools import batched
for lines in batched((line for line in file if line.endswith(("},\\n", "}\\n"))), 200):
    for row in json.loads(f"[{''.join(lines).rstrip(',\\n')}]"):
"""
READ_GITHUB = f"""{READ_ARRAY}
        parse(row["startedAt"]), parse(row["updatedAt"])
"""
READ_KUBERNETES = f"""{READ_ARRAY}
        parse(row["status"]["startTime"]), parse(row["status"]["completionTime"])
        parse(row["metadata"]["annotations"]["batch.kubernetes.io/cronjob-scheduled-timestamp"])
"""


def format_utc(instant):
    """Format the datetime `instant` as ISO 8601 in UTC."""
    return instant.astimezone(UTC).isoformat().replace("+00:00", "Z")


@cache
def get_due_time(day, hour, zone):
    """Return half past `hour` in `zone`, `day` days after 2022-01-01."""
    return datetime(2022, 1, 1, hour, 30, tzinfo=load_zone(zone)) + timedelta(days=day)


def build_plain_row(row_index, rng, hour=7, zone=ZONES[0]):
    """Return row `row_index` of a log of a thousand daily jobs, due at `hour`:30 in `zone`.

    1% of the runs are late. Row 0 is a duplicate of row 1000, so that the audit finds a violation.
    """
    day, job_index = divmod(row_index or 1000, 1000)
    delay_seconds = rng.randrange(3600 if rng.random() < 0.01 else 30)
    start = get_due_time(day, hour, zone).astimezone(UTC) + timedelta(seconds=delay_seconds)
    start += timedelta(seconds=0 if row_index else 31)
    end = start + timedelta(seconds=rng.randrange(600))
    return {
        "schedule": f"job-{job_index}",
        "started_at": format_utc(start),
        "ended_at": format_utc(end),
    }


def convert_timestamps(row, convert):
    """Return `row` with `convert` applied to the datetime in each of its timestamp fields."""
    return row | {name: convert(datetime.fromisoformat(row[name])) for name in TIMESTAMP_FIELDS}


def build_unix_row(row_index, rng):
    """Return the plain row `row_index`, with Unix seconds as its timestamps."""
    return convert_timestamps(build_plain_row(row_index, rng), lambda at: f"{at.timestamp():.0f}")


def build_local_row(row_index, rng):
    """Return the plain row `row_index`, with local times that have no UTC offset."""
    zone = load_zone(ZONES[0])
    return convert_timestamps(
        build_plain_row(row_index, rng), lambda at: str(at.astimezone(zone))[:19]
    )


def build_full_row(row_index, rng):
    """Return row `row_index` with nine columns, in a log whose jobs differ in time and zone."""
    day, job_index = divmod(row_index or 1000, 1000)
    hour, zone = job_index % 24, ZONES[job_index % len(ZONES)]
    return build_plain_row(row_index, rng, hour, zone) | {
        "scheduled_for": format_utc(get_due_time(day, hour, zone)),
        "trigger": "manual" if row_index % 997 == 5 else "schedule",
        "run_id": f"{row_index:036}",
        "status": "failed" if rng.random() < 0.02 else "succeeded",
        "time": f"{hour:02}:30",
        "zone": zone,
    }


def build_frequent_row(row_index, rng):
    """Return row `row_index` of ten jobs that run every five minutes. Row 0 is a duplicate."""
    slot_index, job_index = divmod(row_index or 1000, 10)
    delay_seconds = rng.randrange(5) if row_index else 9
    start = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(seconds=300 * slot_index + delay_seconds)
    end = start + timedelta(seconds=rng.randrange(60))
    return {
        "schedule": f"job-{job_index}",
        "started_at": format_utc(start),
        "ended_at": format_utc(end),
    }


def build_openclaw_row(row_index, rng):
    """Return the plain row `row_index` as an entry of OpenClaw's run log."""
    row = convert_timestamps(build_plain_row(row_index, rng), lambda at: int(at.timestamp() * 1000))
    return {
        "ts": row["ended_at"],
        "jobId": row["schedule"],
        "action": "finished",
        "status": "ok",
        "summary": "Sent.",
        "sessionId": f"{row_index:036}",
        "runAtMs": row["started_at"],
        "durationMs": row["ended_at"] - row["started_at"],
    }


def build_github_row(row_index, rng):
    """Return the plain row `row_index` as `gh run list --json` prints it."""
    row = build_plain_row(row_index, rng, zone="UTC")
    return {
        "attempt": 2 if row_index % 997 == 5 else 1,
        "conclusion": "failure" if rng.random() < 0.02 else "success",
        "createdAt": row["started_at"],
        "databaseId": 10**10 + row_index,
        "event": "schedule",
        "startedAt": row["started_at"],
        "status": "completed",
        "updatedAt": row["ended_at"],
        "workflowName": row["schedule"],
    }


def build_kubernetes_row(row_index, rng):
    """Return the plain row `row_index` as a Job, with the smallest pod template."""
    row = build_plain_row(row_index, rng, zone="UTC")
    name, uid, end = f"{row['schedule']}-{row_index}", f"{row_index:036}", row["ended_at"]
    due_at = format_utc(get_due_time((row_index or 1000) // 1000, 7, "UTC"))
    labels = {"batch.kubernetes.io/controller-uid": uid, "batch.kubernetes.io/job-name": name}
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": row["schedule"], "uid": uid}
    pod = {"containers": [{"image": "busybox", "name": "job"}], "restartPolicy": "Never"}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {
            "annotations": {"batch.kubernetes.io/cronjob-scheduled-timestamp": due_at},
            "creationTimestamp": row["started_at"],
            "labels": labels,
            "name": name,
            "namespace": "default",
            "ownerReferences": [owner],
            "uid": uid,
        },
        "spec": {"backoffLimit": 6, "template": {"metadata": {"labels": labels}, "spec": pod}},
        "status": {
            "completionTime": end,
            "conditions": [
                {"lastTransitionTime": end, "status": "True", "type": condition}
                for condition in ("SuccessCriteriaMet", "Complete")
            ],
            "startTime": row["started_at"],
            "succeeded": 1,
        },
    }


def build_paperclip_row(row_index, rng):
    """Return Paperclip's run `row_index`. Each issue has ten runs, and only the first loops."""
    issue_index, turn = divmod(row_index, 10)
    start = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=30 * row_index + rng.random())
    reason = "issue_continuation_needed" if turn % 4 or not issue_index else "issue_commented"
    return {
        "id": f"{row_index:036}",
        "agentId": f"{issue_index % 50:036}",
        "status": "succeeded",
        "invocationSource": "automation",
        "retryOfRunId": f"{row_index - 1:036}" if turn else None,
        "errorCode": None,
        "createdAt": format_utc(start),
        "startedAt": format_utc(start),
        "finishedAt": format_utc(start + timedelta(seconds=11)),
        "contextSnapshot": {"issueId": f"{issue_index:036}", "wakeReason": reason},
        "resultJson": {"authoritativeDecision": "in_progress", "issueStatusAfter": "in_progress"},
    }


def format_csv(rows, quote=lambda name, cell: cell):
    """Yield a header and a line for each of `rows`, with `quote` applied to each cell."""
    for row_index, row in enumerate(rows):
        if not row_index:
            yield f"{','.join(row)}\n"
        yield f"{','.join(quote(*item) for item in row.items())}\n"


def format_quoted_csv(rows):
    """Yield `rows` as CSV in which every cell is quoted."""
    return format_csv(rows, lambda name, cell: f'"{cell}"')


def format_partly_quoted_csv(rows):
    """Yield `rows` as CSV in which only the job's name is quoted, because it has a comma."""
    return format_csv(rows, lambda name, cell: f'"{cell}, daily"' if name == "schedule" else cell)


def format_json_lines(rows):
    """Yield each of `rows` as a line of JSON."""
    return (f"{json.dumps(row)}\n" for row in rows)


def format_json_array(rows):
    """Yield a JSON array that has each of `rows` on a line of its own."""
    for row_index, row in enumerate(rows):
        yield f"{',' if row_index else '['}\n{json.dumps(row, separators=(',', ':'))}"
    yield "\n]\n"


class BenchmarkCase(NamedTuple):
    """How to write one log, the `baseline` program that parses it, and the audit's `options`."""

    build_row: object
    format_rows: object = format_csv
    baseline: str = PARSE_ISO + READ_CSV
    options: tuple[str, ...] = DAILY_OPTIONS


CASES = {
    "CSV of 3 columns": BenchmarkCase(build_plain_row),
    "CSV, schedules inferred": BenchmarkCase(build_plain_row, options=("--zone", ZONES[0])),
    "CSV, all cells quoted": BenchmarkCase(build_plain_row, format_quoted_csv),
    "CSV, names quoted": BenchmarkCase(build_plain_row, format_partly_quoted_csv),
    "CSV of local times": BenchmarkCase(build_local_row, baseline=PARSE_LOCAL + READ_CSV),
    "CSV of Unix times": BenchmarkCase(build_unix_row, baseline=PARSE_UNIX + READ_CSV),
    "CSV of 9 columns": BenchmarkCase(build_full_row),
    "CSV, --cron": BenchmarkCase(build_frequent_row, options=("--cron", "*/5 * * * *")),
    "CSV, --every": BenchmarkCase(build_frequent_row, options=("--every", "5m")),
    "JSON Lines": BenchmarkCase(build_plain_row, format_json_lines, PARSE_ISO + READ_JSON_LINES),
    "OpenClaw": BenchmarkCase(build_openclaw_row, format_json_lines, READ_OPENCLAW, ()),
    "GitHub Actions": BenchmarkCase(
        build_github_row, format_json_array, PARSE_ISO + READ_GITHUB, ()
    ),
    "Kubernetes": BenchmarkCase(
        build_kubernetes_row, format_json_array, PARSE_ISO + READ_KUBERNETES, ()
    ),
    "Paperclip": BenchmarkCase(build_paperclip_row, format_json_lines, PARSE_ISO + READ_JSON_LINES),
}


class ProcessUsage(NamedTuple):
    """How a process exited, and the resources that it used."""

    exit_status: int
    cpu_seconds: float
    peak_mib: float


def measure_process(*arguments):
    """Run Python with `arguments`, and return its exit status, CPU seconds and peak MiB."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return ProcessUsage(process.returncode, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def write_case(case, path, is_shuffled):
    """Write the log of `case` to `path`, with its rows in random order if `is_shuffled`."""
    rng, row_indexes = Random(1), array("l", range(ROW_COUNT))
    if is_shuffled:
        rng.shuffle(row_indexes)
    with path.open("w") as file:
        file.writelines(case.format_rows(case.build_row(index, rng) for index in row_indexes))


@pytest.mark.parametrize("order", ["in order", "shuffled"])
@pytest.mark.parametrize("name", CASES)
def test_a_million_rows(name, order, tmp_path, publish):
    """The audit of the case `name`, with its rows in `order`, meets the time and memory goals."""
    case, path = CASES[name], tmp_path / "runs"
    write_case(case, path, is_shuffled=order == "shuffled")
    audits, baselines = [], []
    for _ in range(ROUND_COUNT):
        audits.append(
            measure_process("-m", "onceward_fuzz", "audit", path, "--json", *case.options)
        )
        baselines.append(measure_process("-c", BASELINE_PRELUDE + case.baseline, path))
    path.unlink()
    assert {audit.exit_status for audit in audits} == {1}  # Each log has a violation.
    assert {baseline.exit_status for baseline in baselines} == {0}
    audit_seconds = min(audit.cpu_seconds for audit in audits)
    ratio = audit_seconds / min(baseline.cpu_seconds for baseline in baselines)
    memory_mib = max(audit.peak_mib for audit in audits)
    publish(
        f"audit, {name}, {order}: {audit_seconds:.1f} s, {ratio:.1f} times parsing "
        f"(goal: at most {MAX_TIME_RATIO}), {memory_mib:.0f} MiB (goal: under {MAX_MEMORY_MIB})"
    )
    assert ratio <= MAX_TIME_RATIO
    assert memory_mib < MAX_MEMORY_MIB
