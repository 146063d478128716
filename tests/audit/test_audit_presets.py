"""`onceward audit` on the variations of each tool's export that the labelled logs do not show."""

import json

import pytest
from audit_support import DATA_DIRECTORY, count_excluded_rows, list_findings, run_audit, write_file

from onceward_fuzz.audit.reading.presets import PRESETS
from support import ROOT, parse_instant

# Three healthy days, and then a run two seconds after the third.
STARTS = [f"2025-06-0{time}" for time in ("1T07:00:01", "2T07:00:01", "3T07:00:01", "3T07:00:03")]
DUPLICATE_DAY = "2025-06-03"


def write_records(records):
    return write_file("".join(f"{json.dumps(record)}\n" for record in records), "runs.json")


def load_sample(name):
    return json.loads((DATA_DIRECTORY / "audit" / name).read_text())


def test_manual_names_every_preset():
    page = (ROOT / "docs/audit-formats.md").read_text()
    assert [each.name for each in PRESETS if each.name.partition(" (")[0] not in page] == []


@pytest.mark.parametrize(
    "line_format",
    [
        "Jun  {day} {time} host CRON[{pid}]: (root) CMD (cd / && backup (all))",
        "Jun 0{day} {time}.123456 host /USR/SBIN/CRON[{pid}]: (root) CMD (cd / && backup (all))",
        "Jun 0{day} {time} CROND[{pid}]: (root) CMD ([{pid}] cd / && backup (all))",
        "{start}.123456+00:00 host CRON[{pid}]: (root) CMD (cd / && backup (all))",
        "{start}+0000 host crond[{pid}]: (root) CMD (cd / && backup (all))",
        "Sun 2025-06-0{day} {time} UTC host CRON[{pid}]: (root) CMD (cd / && backup (all))",
        "Sun 2025-06-0{day} {time} CEST host CRON[{pid}]: (root) CMD (cd / && backup (all))",
        "beat-1  | [2025-06-0{day} {time},004: INFO/MainProcess] "
        "Scheduler: Sending due task cd / && backup (all) (app.tasks.backup)",
    ],
)
def test_log_line_formats(line_format):
    other_lines = ["Jun  1 06:00:00 host sshd[1]: Accepted publickey"] * 2000
    lines = [
        line_format.format(start=start, day=start[9], time=start[11:], pid=100 + index)
        for index, start in enumerate(STARTS)
    ]
    path = write_file("\n".join([*other_lines, *lines, ""]), "syslog")
    _, report = run_audit(path, "--zone", "UTC", "--year", 2025)
    assert list_findings(report) == [("once-per-day", "cd / && backup (all)", DUPLICATE_DAY)]
    assert count_excluded_rows(report, "start no run") == 2000


def test_syslog_crosses_a_new_year_and_keeps_hosts_and_users_apart():
    lines = [
        f"{date} 07:00:01 {host} CRON[{pid}]: ({user}) CMD (backup)\n"
        for pid, date in enumerate(("Dec 30", "Dec 31", "Jan  1", "Jan  2"))
        for host, user in (("a", "root"), ("a", "app"), ("b", "root"))
    ]
    options = ("--zone", "UTC", "--year", 2023, "--schedule", "backup=0 7 * * *")
    status, report = run_audit(write_file("".join(lines)), *options)
    assert (status, report["schedules"], report["notes"], report["inferred"]) == (0, 3, [], [])


@pytest.mark.parametrize(
    ("last_line", "expected_status"),
    [
        ("d\xe9c. 17 04:30:01 birch CROND[1]: (deploy) CMD (/opt/bin/trim-cache)\n", 3),
        ("Dec 17 04:30:01 birch CROND[1]: (deploy) CMD (/opt/b", 0),
        ("\0\0\0Dec 17 04:30:01 birch CROND[1]: (deploy) CMD (/opt/bin/trim-cache)\n", 0),
    ],
    ids=["other language", "cut off", "after a crash"],
)
def test_syslog_line_that_may_be_a_run_is_never_dropped_silently(last_line, expected_status):
    lines = (DATA_DIRECTORY / "audit/syslog-cron-double.log").read_text().splitlines(keepends=True)
    content = "".join(line for line in lines if "trim-cache" in line) + last_line
    status, report = run_audit(write_file(content), "--zone", "UTC")
    accounted_count = (
        report["rows"] + count_excluded_rows(report, "cut off") + len(report["doubts"])
    )
    assert (status, accounted_count) == (expected_status, content.count("CMD"))


def test_warnings_before_json_are_counted():
    warning = "[2025-03-28T06:10:00.000+0000] {plugins.py:37} INFO - setup plugin\n"
    export = json.dumps(load_sample("airflow-weekdays-and-manual.json"))
    status, report = run_audit(write_file(warning * 2 + export))
    assert (status, report["rows"], count_excluded_rows(report, "before the JSON")) == (0, 20, 2)


def test_journal_as_json():
    records = [
        {
            "__REALTIME_TIMESTAMP": f"{parse_instant(start + 'Z')}000",
            "MESSAGE": message,
            "_PID": pid,
        }
        for pid, start in enumerate(STARTS)
        for message in ("(root) CMD (backup)", "pam_unix(cron:session): session opened", [104, 0])
    ]
    _, report = run_audit(write_records(records))
    assert list_findings(report) == [("once-per-day", "backup", DUPLICATE_DAY)]


def test_psql_table_with_bars_and_newlines_in_a_cell():
    lines = [
        " jobid | runid |      command      |       start_time       | jobname |  schedule",
        "-------+-------+-------------------+------------------------+---------+-----------",
    ]
    for index, start in enumerate(STARTS):
        lines += [
            f"     1 | {index:5} | select '日' || 1 +| {start}+00 | sales   | 0 7 * * *",
            "       |       | from t            |                        |         | ",
        ]
    _, report = run_audit(write_file("\n".join([*lines, "(4 rows)", ""])))
    assert list_findings(report) == [("once-per-day", "sales", DUPLICATE_DAY)]
    assert (report["rows"], report["inferred"]) == (4, [])


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("", "-[ RECORD {0} ]---+------\njobid      | 1\nrunid      | {0}\nstart_time | {1}+00\n"),
        ("jobid,runid,start_time\n", "1,{0},{1}+00\n"),
        ("jobid|runid|start_time\n", "1|{0}|{1}+00\n"),
        (
            "┌───────┬───────┬────────────┐\n"
            "│ jobid │ runid │ start_time │\n"
            "╞═══════╪═══════╪════════════╡\n",
            "│     1 │ {0}  ↵│ {1}+00 │\n│       │ x     │            │\n",
        ),
        ("", "├─[ RECORD {0} ]─┼─┤\n│ jobid │ 1 │\n│ runid │ {0} │\n│ start_time │ {1}+00 │\n"),
    ],
    ids=["expanded", "csv", "unaligned", "Unicode border", "expanded with a Unicode border"],
)
def test_other_psql_formats(header, row_format):
    rows = (row_format.format(index, start.replace("T", " ")) for index, start in enumerate(STARTS))
    footer = "(4 rows)\n" * ("|" in header)
    _, report = run_audit(write_file(header + "".join(rows) + footer))
    assert (report["schedules"], list_findings(report)) == (
        1,
        [("once-per-day", "1", DUPLICATE_DAY)],
    )


@pytest.mark.parametrize(("first_status", "expected_status"), [("error", 0), ("ok", 1)])
def test_openclaw_run_after_an_error_is_a_retry(first_status, expected_status):
    records = [
        {"jobId": "a", "runAtMs": parse_instant(f"{start}Z"), "durationMs": 900, "status": "ok"}
        for start in STARTS
    ]
    records[2]["status"] = first_status
    path = write_file(json.dumps({"entries": records, "total": 4, "hasMore": False}))
    assert run_audit(path)[0] == expected_status


@pytest.mark.parametrize(
    ("change", "expected_status"),
    [
        ({"event": "push"}, 0),
        ({"event": "pull_request", "workflowName": ""}, 0),
        ({"workflowName": ""}, 2),
        ({"event": "workflow_dispatch"}, 0),
        ({"attempt": 2, "createdAt": "2020-03-09T16:04:12Z"}, 0),
        ({"attempt": 1}, 1),
    ],
)
def test_github_events_and_reruns_are_neither_duplicates_nor_overlaps(change, expected_status):
    runs = [
        run | change if run["conclusion"] == "failure" else run
        for run in load_sample("gh-hourly-overlap.json")
    ]
    assert run_audit(write_records(runs))[0] == expected_status


def test_kubernetes_manual_and_unowned_jobs_and_namespaces():
    export = load_sample("kubectl-extra-run.json")
    jobs = export["items"]
    jobs[2]["metadata"]["annotations"] = {"cronjob.kubernetes.io/instantiate": "manual"}
    jobs += json.loads(json.dumps(jobs).replace('"billing"', '"staging"'))
    jobs.append({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migration"}})
    status, report = run_audit(write_file(json.dumps(export)), "--cron", "0 21 * * *")
    assert (status, report["schedules"], count_excluded_rows(report, "no job")) == (0, 2, 1)


def test_job_list_of_the_kubernetes_api_reads_like_that_of_kubectl():
    export = load_sample("kubectl-extra-run.json")
    items = [
        {key: job.get(key, {}) for key in ("metadata", "spec", "status")} for job in export["items"]
    ]
    job_list = {"kind": "JobList", "metadata": {"resourceVersion": "7"}, "items": items}
    expected = run_audit(write_file(json.dumps(export)))
    assert run_audit(write_file(json.dumps(job_list))) == expected


@pytest.mark.parametrize(
    ("run_id", "expected_status"),
    [
        ("scheduled__x", 1),
        ("manual__x", 0),
        ("backfill__x", 0),
        ("asset_triggered__x", 0),
        ("my id", 0),
    ],
)
def test_airflow_run_type_comes_from_the_run_id(run_id, expected_status):
    records = [
        {
            "dag_id": "etl",
            "run_id": run_id if start == STARTS[-1] else f"scheduled__{start}",
            "run_after": f"{start[:16]}:00+00:00",
            "logical_date": "",
            "start_date": f"{start}+00:00",
        }
        for start in STARTS
    ]
    assert run_audit(write_records(records))[0] == expected_status


@pytest.mark.parametrize("mode", ["manual", "retry", "webhook", "integrated", "error"])
def test_n8n_modes_other_than_trigger_use_no_slot(mode):
    export = load_sample("n8n-three-runs-a-day.json")
    for execution in export["data"]:
        if execution["startedAt"][17:19] != "00":
            execution["mode"] = mode
    assert run_audit(write_file(json.dumps(export)))[0] == 0


def test_map_overrides_one_field_of_a_preset():
    path = DATA_DIRECTORY / "audit/hermes-two-schedulers.json"
    _, report = run_audit(path, "--map", "schedule=source")
    assert report["formats"] == ["hermes-agent"]
    assert ("once-per-day", "builtin", "2026-07-05") in list_findings(report)
