"""`onceward audit` on small logs, against stated and inferred schedules."""

import json
import re
from datetime import date, datetime, time, timedelta
from pathlib import Path

import pytest
from audit_support import (
    DAILY_AT_SEVEN,
    DAILY_IN_NEW_YORK,
    DATA_DIRECTORY,
    build_rows,
    join_messages,
    list_findings,
    run_audit,
    write_file,
    write_log,
)
from click.testing import CliRunner

from onceward_fuzz.cli import main
from onceward_fuzz.targets.cron_clock import get_next_cron_due
from onceward_spec.zones import DAY_MS, load_zone
from support import parse_instant

CASES = json.loads((DATA_DIRECTORY / "audit/cases.json").read_text())
FIRST_WEEK, SECOND_WEEK = build_rows(range(1, 8), [7]), build_rows(range(9, 16), [7])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_labelled_log(case, monkeypatch):
    monkeypatch.chdir(DATA_DIRECTORY / "audit")
    status, report = run_audit(*case["args"])
    assert status in case["exit"], case["expected"]
    diagnostics = json.dumps(report["findings"] if status == 1 else report["notes"])
    assert [text for text in case["mentions"] if text not in diagnostics] == []


def test_sample_log_has_a_duplicate_in_the_repeated_hour():
    status, report = run_audit(DATA_DIRECTORY / "runs.csv", *DAILY_IN_NEW_YORK)
    assert (status, list_findings(report)) == (1, [("once-per-day", "digest", "2025-11-02")])
    assert "01:30:02 EDT, 2025-11-02 01:30:01 EST" in report["findings"][0]["message"]
    assert [each["rule"] for each in report["undecided"]] == ["no-backlog"]


@pytest.mark.parametrize(
    ("rows", "fields", "expected_rule"),
    [
        ("1 07:00|2 07:00|2 07:00:01|3 07:00", "", "once-per-day"),
        ("1 07:00|2 07:00|3 02:00|3 07:00", "", "once-per-day"),
        ("1 06:59:58|2 06:59:58|3 06:59:58|3 07:00:01", "", "once-per-day"),
        ("1 07:00|3 06:59:30|3 07:00", "", "once-per-day"),
        ("1 07:00|3 07:00|3 15:00", "", "once-per-day"),
        ("1 07:00|1 07:10|1 07:20|1 07:30|1 07:40|2 07:00|3 07:00", "", "once-per-day"),
        (build_rows([1, 2, 3], range(7, 24)), "", "once-per-day"),
        ("1 07:00,failed|1 07:02,ok", "status", "once-per-day"),
        ("1 07:00,a|1 07:00,b", "run_id", "once-per-day"),
        ("1 07:00,cron_dispatch|1 07:01,cron_dispatch", "trigger", "once-per-day"),
        ("1 07:00,a,success|1 07:30,a,success", "run_id,status", "once-per-day"),
        ("1 07:00,1,success|1 07:30,2,success", "attempt,status", "once-per-day"),
        ("1 07:00,start|1 07:01,end|1 07:02,start|1 07:03,end", "event", "once-per-day"),
        ("1 07:00,1 07:00|2 06:00,1 07:00", "scheduled_for", "once-per-day"),
        ("1 07:00|4 10:00|4 10:20|4 10:40|5 07:00", "", "no-backlog"),
        ("1 07:00,1 07:00|3 09:00,2 07:00|3 09:01,3 07:00", "scheduled_for", "no-backlog"),
        ("1 07:00,2025-06-01|3 09:00,2025-06-02|3 09:01,2025-06-03", "scheduled_for", "no-backlog"),
        ("1 07:00,2 08:00|2 07:00,", "ended_at", "no-overlap"),
        ("1 07:00,90000000|2 07:00,1000", "duration_ms", "no-overlap"),
        ("1 07:00,1 08:00,|1 07:30,1 07:40,manual", "ended_at,trigger", "no-overlap"),
    ],
)
def test_violation_of_a_daily_schedule(rows, fields, expected_rule):
    status, report = run_audit(write_log(rows, fields), *DAILY_AT_SEVEN)
    assert (status, {each["rule"] for each in report["findings"]}) == (1, {expected_rule})


@pytest.mark.parametrize(
    ("rows", "fields", "expected_note"),
    [
        ("1 07:00|3 05:00|3 07:00", "", "1 late day: 2025-06-02 by 22 h"),
        ("1 07:00|3 06:57|3 07:00", "", "1 late day: 2025-06-02"),
        ("1 07:00|3 06:58|4 06:58|4 07:00|5 07:00", "", "2 late days"),
        ("1 07:00:02|2 06:59:57|3 07:00:01|4 06:59:59", "", ""),
        ("1 07:00|2 06:00|3 06:00|4 07:00", "", "2 early days"),
        ("1 07:00|5 07:00", "", "3 missed days: 2025-06-02 to 2025-06-04"),
        ("1 07:00|2 07:00|2 15:00|3 15:00|4 15:00", "", "time appears to have been changed"),
        ("1 07:00,cron|1 09:00,Manual|1 10:00,workflow_dispatch", "trigger", ""),
        ("1 07:00,1 08:00,|1 07:30,1 07:40,webhook", "ended_at,trigger", ""),
        ("1 07:00,cron|1 07:05,retry", "trigger", ""),
        ("1 07:00,up_for_retry|1 07:05,success", "status", ""),
        ("1 07:00,0|1 07:05,1|2 07:00,0", "attempt", ""),
        ("1 07:00,a,failed|1 07:05,a,success", "run_id,status", ""),
        ("1 07:00,ok|1 07:00:01,skipped|,queued|,", "status", ""),
        ("1 07:00,started|1 07:02,ok|2 07:00,started|2 07:00,ok|3 07:00,started", "status", ""),
        ("1 07:00,,running|1 07:00,1 07:02,ok", "ended_at,status", ""),
        ("1 07:00,,crashed|2 07:00,3 07:00,ok|3 07:00,NULL,", "ended_at,status", ""),
        ("2 07:00,1 07:00|3 07:00,2 07:00", "scheduled_for", "a day behind"),
        ("1 07:00,07:00|2 05:00,05:00|3 05:00,5:00AM", "time", ""),
        ("1 07:00,0 7 * * *|1 15:00,0 15 * * *|1 15:05,5m|1 15:10,5m", "cron", ""),
        ("1 07:00,|2 05:00,Europe/Berlin", "zone", ""),
    ],
)
def test_conforming_daily_log(rows, fields, expected_note):
    status, report = run_audit(write_log(rows, fields), *DAILY_AT_SEVEN)
    assert status == 0
    assert expected_note in join_messages(report) if expected_note else not report["notes"]


@pytest.mark.parametrize(
    ("rows", "options", "expected_rules"),
    [
        ("1 07:00|1 07:15|1 07:30|1 08:15", ("--cron", "*/15 * * * *"), []),
        ("1 07:00|1 07:15|1 07:22|1 07:30", ("--cron", "*/15 * * * *"), ["once-per-slot"]),
        ("1 07:00|1 09:40|1 09:41|1 09:42|1 10:00", ("--cron", "@hourly"), ["no-backlog"]),
        ("2 07:00|9 07:00|11 07:00|16 07:00", ("--cron", "0 7 * * 1"), ["once-per-day"]),
        ("1 07:02|1 07:07|1 07:12|1 09:00|1 09:05", ("--every", "5m"), []),
        ("1 07:00|1 08:20|1 09:21|1 10:01|1 11:15|1 12:00", ("--every", "1h"), []),
        ("1 07:00|1 08:00|1 08:30|1 09:00|1 10:00", ("--every", "1h"), ["once-per-slot"]),
        ("1 07:00|1 07:05|1 07:05:02|1 07:10", ("--schedule", "job=5m"), ["once-per-slot"]),
    ],
)
def test_stated_schedule(rows, options, expected_rules):
    status, report = run_audit(write_log(rows), *options, "--zone", "UTC")
    assert [each["rule"] for each in report["findings"]] == expected_rules
    assert status == bool(expected_rules)


@pytest.mark.parametrize(
    ("rows", "expected_rules"),
    [
        ("1 07:00,1 07:00|1 09:00:20,1 08:00|1 09:01,1 09:00", []),
        ("1 07:00,1 07:00|1 10:20,1 08:00|1 10:21,1 09:00|1 10:22,1 10:00", ["no-backlog"]),
    ],
)
def test_one_queued_run_is_no_backlog_but_a_burst_is(rows, expected_rules):
    _, report = run_audit(write_log(rows, "scheduled_for"), "--cron", "@hourly")
    assert [each["rule"] for each in report["findings"]] == expected_rules


def test_run_just_after_midnight_serves_the_evening_before():
    evening = ("--time", "23:55", "--zone", "UTC")
    assert run_audit(write_log("1 23:55|3 00:02|3 23:55"), *evening)[0] == 0
    _, report = run_audit(write_log("1 23:55|2 00:02|2 23:55"), *evening)
    assert list_findings(report) == [("once-per-day", "job", "2025-06-01")]


@pytest.mark.parametrize(
    ("rows", "expected_schedules"),
    [
        (build_rows([1], range(6)), ["every 1 h"]),
        (build_rows(range(1, 5), range(24)), ["daily every 1 h from 00:00 to 23:00 UTC"]),
        (build_rows(range(1, 4), [9, 17]), ["daily at 09:00, 17:00 UTC"]),
        (build_rows([2, 9, 16], range(9, 17)), ["on Mon every 1 h from 09:00 to 16:00 UTC"]),
        (build_rows([2, 9, 16], [7]), ["on Mon at 07:00 UTC"]),
        (build_rows(range(1, 12, 2), [7]), ["every 2 d"]),
        (
            f"{FIRST_WEEK}|{build_rows(range(7, 10), [15])}",
            ["daily at 07:00 UTC", "daily at 15:00 UTC"],
        ),
    ],
)
def test_inferred_schedule_is_reported_and_passes(rows, expected_schedules):
    status, report = run_audit(write_log(rows))
    assert (status, [each["schedule"] for each in report["inferred"]]) == (0, expected_schedules)


@pytest.mark.parametrize(
    ("rows", "fields", "expected_status"),
    [
        ("1 07:00|2 07:00|3 06:00|4 06:00", "", 0),
        ("1 07:00|2 07:00|2 07:00:02|3 07:00", "", 1),
        ("|".join(f"{day} 07:00|{day} 07:00:03" for day in range(1, 11)), "", 1),
        ("1 07:00|2 07:00|2 09:00|2 15:00|3 07:00", "", 1),
        (f"{FIRST_WEEK}|8 07:00|8 23:33|{SECOND_WEEK}", "", 1),
        ("1 07:00,1 07:00|1 09:00,1 07:00", "scheduled_for", 1),
        ("1 07:00,1 07:00|3 07:30,2 07:00|3 07:31,3 07:00", "scheduled_for", 1),
        ("1 07:00,2025-06-01|3 09:00,2025-06-02|3 09:01,2025-06-03", "scheduled_for", 3),
        ("1 07:00|2 07:00|2 15:00|3 07:00", "", 3),
        (f"{FIRST_WEEK}|2 15:00|8 07:00|9 15:00|{SECOND_WEEK}", "", 3),
        ("1 07:00|1 11:13|2 19:40|5 03:02|5 04:55", "", 3),
        ("1 07:00", "", 3),
        (f"{build_rows(range(1, 30), range(9, 15))}|{build_rows([30], range(9, 18))}", "", 3),
    ],
)
def test_without_a_schedule_only_what_none_explains_fails(rows, fields, expected_status):
    assert run_audit(write_log(rows, fields))[0] == expected_status


def test_daylight_saving_time_is_inferred_without_a_zone():
    dates = (date(2026, 3, 2) + timedelta(days) for days in range(28))
    starts = (datetime.combine(day, time(9), load_zone("America/Chicago")) for day in dates)
    rows = "".join(f"job,{start.isoformat()}\n" for start in starts if start.weekday() < 5)
    status, report = run_audit(write_file(f"schedule,started_at\n{rows}"), "--fail-on", "missed")
    [inferred] = report["inferred"]
    assert (status, inferred["schedule"]) == (
        0,
        "on Mon, Tue, Wed, Thu, Fri at 10:00 America/New_York",
    )


@pytest.mark.parametrize(
    ("expression", "day_count", "expected_schedule"),
    [
        ("*/10 8-17 * * 1-5", 29, "every 10 min from 08:00 to 17:50 Europe/Berlin"),
        ("0 4 */2 * *", 45, "every 2 days from day 1 of the month at 04:00"),
        ("0 9 1 */3 *", 800, "on day 1 of Jan, Apr, Jul, Oct at 09:00"),
    ],
)
def test_monitoring_passes_an_inferred_calendar(expression, day_count, expected_schedule):
    at = start = parse_instant("2026-03-02T00:00:00Z")
    rows = ["schedule,started_at"]
    while (at := get_next_cron_due(expression, "Europe/Paris", at)) < start + day_count * DAY_MS:
        rows.append(f"job,{at}")
    status, report = run_audit(write_file("\n".join(rows)), "--fail-on", "missed")
    assert (status, report["notes"]) == (0, [])
    assert expected_schedule in report["inferred"][0]["schedule"]


def test_recurring_gaps_fail_monitoring_only_against_a_stated_schedule():
    path = write_log(build_rows([1, 2, 5, 6, 9, 10, 13, 14, 17, 18], [7]))
    assert run_audit(path, "--fail-on", "missed")[0] == 3
    assert run_audit(path, "--fail-on", "missed", "--cron", "0 7 * * *")[0] == 1


def write_second_job(rows):
    content = Path(write_log(rows, name="other.csv")).read_text()
    return write_file(content.replace("job,", "other,"), "other.csv")


def test_one_unchecked_job_makes_the_log_inconclusive():
    irregular = write_second_job("1 07:00|1 11:13|2 19:40|5 03:02|5 04:55")
    status, report = run_audit(write_log(FIRST_WEEK), irregular)
    assert (status, list_findings(report, "doubts")) == (3, [("once-per-day", "other", None)])
    assert "--schedule" in join_messages(report, "doubts")


@pytest.mark.parametrize(
    ("rows", "fields", "expected_rule", "remedy"),
    [
        ("1 07:00,|2 07:00,2 07:01|3 07:00,3 07:01", "ended_at", "no-overlap", "--map ended_at="),
        ("1 07:00,begin|2 07:00,begin|2 07:02,end", "event", "no-overlap", "--map ended_at="),
        ("1 07:00,0 0 7 * * ?|1 08:00,0 0 7 * * ?|1 09:00,", "cron", "once-per-day", "--map cron="),
    ],
    ids=["run without an end", "start without a finish", "schedule in another dialect"],
)
def test_unchecked_rows_prevent_a_pass_until_the_remedy_is_applied(
    rows, fields, expected_rule, remedy
):
    path = write_log(rows, fields)
    status, report = run_audit(path)
    assert (status, list_findings(report, "doubts")) == (3, [(expected_rule, "job", None)])
    assert remedy in join_messages(report, "doubts")
    assert run_audit(path, *remedy.split())[0] == 0


def test_log_without_a_scheduled_run_does_not_pass():
    path = write_log("1 07:00,1 07:01,api|1 07:02,1 07:03,api", "ended_at,trigger")
    status, report = run_audit(path, *DAILY_AT_SEVEN)
    assert (status, "--trigger WORD=scheduled" in join_messages(report, "doubts")) == (3, True)
    assert run_audit(path, *DAILY_AT_SEVEN, "--trigger", "api=scheduled")[0] == 1


def test_frequent_job_beside_a_daily_one_is_not_failed_by_the_daily_time():
    files = write_log(FIRST_WEEK), write_second_job(build_rows(range(1, 8), range(24)))
    status, report = run_audit(*files, *DAILY_AT_SEVEN)
    assert (status, report["findings"]) == (3, [])
    assert run_audit(*files, *DAILY_AT_SEVEN, "--schedule", "other=@hourly")[0] == 0
    assert run_audit(*files, *DAILY_AT_SEVEN, "--schedule", "other=07:00")[0] == 1


@pytest.mark.parametrize(
    ("other_rows", "expected_status"),
    [
        ("1 08:00|2 08:00|3 08:00|5 07:30|5 08:00|6 08:00|7 08:00", 0),
        ("1 11:13|1 19:40|2 12:02|2 14:55|4 09:10|4 23:50", 3),
        ("1 23:00|2 23:00|2 23:00:02|3 23:00", 1),
    ],
)
def test_job_at_another_time_is_checked_by_itself(other_rows, expected_status):
    paths = write_log(FIRST_WEEK), write_second_job(other_rows)
    assert run_audit(*paths, *DAILY_AT_SEVEN)[0] == expected_status


def test_days_off_are_not_missed():
    weekdays = [day for day in range(2, 28) if day % 7 > 1 and day != 11]
    status, report = run_audit(
        write_log(f"{build_rows(weekdays, [7])}|16 07:00:05"), *DAILY_AT_SEVEN
    )
    assert (status, list_findings(report)) == (1, [("once-per-day", "job", "2025-06-16")])
    assert "1 missed day: 2025-06-11" in join_messages(report)


@pytest.mark.parametrize(
    ("rows", "options", "expected_text"),
    [
        ("1 07:00,ok|3 07:00,ok", (), "1 missed day"),
        ("1 07:00,ok|2 07:00,ok", ("--until", "2025-06-04T12:00Z"), "gone silent"),
        ("1 07:00,failed|2 07:00,error", (), "every run failed"),
        ("1 07:00,ok|2 07:00,failed|3 07:00,failed|4 07:00,failed", (), "last 3 runs failed"),
    ],
)
def test_fail_on_missed_turns_a_note_into_a_violation(rows, options, expected_text):
    arguments = (write_log(rows, "status"), *DAILY_AT_SEVEN, *options)
    status, report = run_audit(*arguments)
    assert (status, expected_text in join_messages(report)) == (0, True)
    status, report = run_audit(*arguments, "--fail-on", "missed")
    assert (status, expected_text in join_messages(report, "findings")) == (1, True)


def test_fail_on_missed_passes_a_complete_log():
    options = ("--fail-on", "missed", "--until", "2025-06-08T07:10Z")
    assert run_audit(write_log(FIRST_WEEK), *DAILY_AT_SEVEN, *options)[0] == 0


def test_schedule_for_an_absent_job_is_inconclusive():
    status, report = run_audit(write_log(FIRST_WEEK), "--schedule", "jbo=@daily")
    assert (status, list_findings(report, "doubts")) == (3, [("due-work-starts", "jbo", None)])


def test_unknown_trigger_is_inconclusive_until_an_option_explains_it():
    path = write_log("1 07:00,cron|1 09:00,Button", "trigger")
    status, report = run_audit(path, *DAILY_AT_SEVEN)
    assert (status, "`Button`" in join_messages(report, "doubts")) == (3, True)
    assert run_audit(path, *DAILY_AT_SEVEN, "--trigger", "button=manual")[0] == 0
    assert run_audit(path, *DAILY_AT_SEVEN, "--trigger", "button=scheduled")[0] == 1
    rows = "1 07:00,1 07:00,|3 07:00,3 07:00,|3 09:00,2 07:00,Button"
    _, report = run_audit(write_log(rows, "scheduled_for,trigger"), *DAILY_AT_SEVEN)
    assert list_findings(report, "doubts") == [("no-backlog", "job", "2025-06-03")]


def test_exports_that_share_rows_are_merged():
    old = write_log("1 07:00,1 07:05|2 07:00,", "ended_at", "old.csv")
    new = write_log("2 07:00,2 07:05,b|3 07:00,3 07:05,c", "ended_at,run_id", "new.csv")
    assert run_audit(old, new, old, new, *DAILY_AT_SEVEN)[0] == 0
    assert run_audit(old, new, *DAILY_AT_SEVEN) == run_audit(new, old, *DAILY_AT_SEVEN)
    replica = write_log("1 07:00,1 07:06", "ended_at", "replica.csv")
    assert run_audit(old, replica, *DAILY_AT_SEVEN)[0] == 1


def test_identical_rows_in_one_file_are_inconclusive():
    status, report = run_audit(write_log("1 07:00|1 07:00|2 07:00"), *DAILY_AT_SEVEN)
    assert (status, list_findings(report, "doubts")) == (3, [("once-per-day", "job", None)])


@pytest.mark.parametrize(
    ("rows", "options", "expected_status"),
    [
        (
            ["00:30,", "01:00,", "01:30,", "01:00,", "01:30,", "02:00,"],
            ("--cron", "*/30 * * * *"),
            0,
        ),
        (["00:30,", "01:30,", "01:30,", "01:30,", "02:30,"], ("--cron", "30 * * * *"), 1),
        (["01:50,2025-11-02 01:10:00"], ("--time", "01:50"), 0),
        (["01:30,2025-11-02 01:50:00", "01:40,,manual"], ("--time", "01:30"), 3),
    ],
)
def test_local_times_in_a_fold(rows, options, expected_status):
    lines = [
        f"job,{index},2025-11-02 {row.replace(',', ':00,', 1)}\n" for index, row in enumerate(rows)
    ]
    path = write_file("schedule,run_id,started_at,ended_at,trigger\n" + "".join(lines))
    assert run_audit(path, *options, "--zone", "America/New_York")[0] == expected_status


def test_nearly_equal_names_get_a_note():
    names = ["caf\xe9", "cafe\u0301", "Caf\xe9"]
    rows = [f"{name},2025-06-0{day}T07:00Z" for day, name in enumerate(names, 1)]
    _, report = run_audit(write_file("\n".join(["schedule,started_at", *rows])), *DAILY_AT_SEVEN)
    assert (report["schedules"], "nearly the same" in join_messages(report)) == (2, True)


def test_slots_across_centuries_are_counted_and_not_listed():
    path = write_file("schedule,started_at\njob,1980-01-01T07:00:00Z\njob,8980-01-01T07:00:00Z")
    assert "2,556,697 missed days" in join_messages(run_audit(path, *DAILY_AT_SEVEN)[1])


def test_text_report_escapes_names_and_counts_what_it_omits():
    rows = [f"\x1b[2J{job},2025-06-01T07:00:0{second}Z" for job in range(25) for second in (0, 1)]
    path = write_file("\n".join(["schedule,started_at", *rows]))
    result = CliRunner().invoke(main, ["audit", path, *DAILY_AT_SEVEN], color=True)
    assert result.exit_code == 1
    assert "\x1b[2J" not in result.output
    assert "\\x1b[2J0" in result.output
    assert "5 more, which --json lists" in result.output
    assert "no run has `ended_at`" in result.output


def test_html_page_marks_duplicates_and_missed_slots_and_escapes_names():
    content = Path(write_log("1 07:00|2 07:00|2 07:00:02|5 07:00")).read_text()
    path = write_file(content.replace("job,", "<script>,"))
    assert run_audit(path, *DAILY_AT_SEVEN, "--html", "out/audit.html")[0] == 1
    page = Path("out/audit.html").read_text()
    section = page[page.index("<section>") :]
    marks = ('circle class="violation"', 'circle class="run"', 'path class="missed"')
    assert [section.count(mark) for mark in marks] == [2, 2, 2]
    assert "<script>" not in page
    assert "&lt;script&gt;" in section


def test_html_page_labels_a_storm_with_all_its_runs():
    path = write_log(f"{FIRST_WEEK}|{build_rows([8], range(7, 24))}|{SECOND_WEEK}|30 07:00")
    run_audit(path, *DAILY_AT_SEVEN, "--html", "audit.html")
    labels = re.findall(r'class="count".*>(\d+)<', Path("audit.html").read_text())
    assert labels == ["17"]


@pytest.mark.parametrize(
    ("statuses", "options", "expected_status", "expected_text"),
    [
        ("failed failed failed running", (), 1, "every run failed: 3 since"),
        ("ok error error error in_progress", (), 1, "its last 3 runs failed"),
        ("ok ok error error running", (), 0, ""),
        ("cancelled killed OOMKilled aborted", (), 1, "every run failed: 4 since"),
        ("error - error - error", (), 0, ""),
        ("ok ok ok skipped skipped skipped", (), 1, "gone silent"),
        ("ok ok ok queued queued queued", (), 0, ""),
        ("1 1 1 1", (), 3, "--status 1=failed"),
        ("ok failed KO failed", (), 3, "--status ko=failed"),
        ("ok ok ok KO", (), 0, ""),
        ("✓ ✗ ✗ ✗", ("--status", "✓=succeeded", "--status", "✗=failed"), 1, "its last 3 runs"),
        ("0 1 1 1", ("--status", "0=succeeded", "--status", "1=failed"), 1, "its last 3 runs"),
        ("1 1 1 0", ("--status", "0=succeeded", "--status", "1=failed"), 0, ""),
    ],
)
def test_monitoring_passes_only_if_the_latest_statuses_show_work_done(
    statuses, options, expected_status, expected_text
):
    rows = [f"{day} 07:00,{status}" for day, status in enumerate(statuses.split(), 1)]
    path = write_log("|".join(rows), "status")
    status, report = run_audit(path, *DAILY_AT_SEVEN, "--fail-on", "missed", *options)
    assert status == expected_status
    assert expected_text in join_messages(report, "findings") + join_messages(report, "doubts")


@pytest.mark.parametrize(("trigger", "expected_status"), [("manual", 1), ("retry", 0)])
def test_only_a_retry_and_no_manual_run_clears_scheduled_failures(trigger, expected_status):
    rows = f"1 07:00,failed,cron|2 07:00,failed,cron|2 09:00,ok,{trigger}"
    path = write_log(rows, "status,trigger")
    assert run_audit(path, *DAILY_AT_SEVEN, "--fail-on", "missed")[0] == expected_status


def test_monitoring_does_not_pass_a_job_whose_silence_cannot_be_checked():
    content = Path(write_log(build_rows(range(1, 9), [7]))).read_text()
    path = write_file(content + "other,2025-06-01T09:00:00Z\n")
    assert run_audit(path)[0] == 0
    status, report = run_audit(path, "--fail-on", "missed")
    assert (status, list_findings(report, "doubts")) == (3, [("due-work-starts", "other", None)])


@pytest.mark.parametrize(
    ("rows", "expected_status"),
    [
        ("1 07:00,cron|3 06:59:57,catch-up|3 07:00:01,cron", 0),
        ("1 07:00,cron|3 06:59:57,cron|3 07:00:01,cron", 1),
        ("2 07:00,cron|3 06:59:57,catch-up|3 07:00:01,cron", 1),
        ("1 07:00,cron|3 07:00:01,catch-up|3 07:00:02,cron", 1),
    ],
)
def test_marked_catch_up_seconds_before_a_slot_serves_the_missed_one(rows, expected_status):
    assert run_audit(write_log(rows, "trigger"), *DAILY_AT_SEVEN)[0] == expected_status
