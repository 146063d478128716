"""`onceward check --blackbox` as a user runs it, including on programs that misbehave."""

import json
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from blackbox_support import SAMPLE_COMMAND, is_running
from onceward_fuzz.blackbox import target as blackbox_target
from onceward_fuzz.blackbox.options import BlackboxOptions
from onceward_fuzz.campaign.check import run_check
from onceward_fuzz.campaign.runner import CampaignConfig
from onceward_fuzz.reports.summary import format_headline
from onceward_fuzz.targets import adapter_deployment, stdio
from onceward_fuzz.targets.timeouts import DEFAULT_TIMEOUTS
from onceward_fuzz.targets.write_gate import format_stderr_tail
from onceward_properties.scheduler.policy import CONTRACT_POLICY
from onceward_properties.simulator.errors import ProgramError
from support import ONCEWARD, run_cli, run_cli_json

# Runs its one job at 07:00 UTC, and keeps no state.
DAILY_LOOP = 'while sleep $((86400 - ($(date +%s) - 25200) % 86400)); do "$ONCEWARD_JOB"; done'
FIXED_SCHEDULE = ("--blackbox", "--cron", "0 7 * * *", "--zone", "UTC")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no config >&2; exit 3", "exited with status 3, and must keep running"),
        ("while :; do :; done", "did not sleep for 1 seconds"),
        ("exec yes", "over 64 MiB of output"),
        ("setsid sleep 999 &", "left a daemon behind"),
        ("sleep 9999999", "ran no job in"),
        pytest.param("while :; do sleep 99 & done", "over 1,000 processes", marks=pytest.mark.slow),
    ],
)
def test_misbehaving_program_gets_a_clear_error(script, message):
    timeout = 1 if "did not sleep" in message else 150
    options = ("--blackbox", "--workers", 1, "--startup-timeout", timeout)
    process = run_cli("check", *options, "--", "sh", "-c", script)
    assert process.returncode == 2
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert "adapter" not in process.stderr
    assert ("no config" in process.stderr) == ("no config" in script)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--blackbox", "--blackbox needs a command"),
        ("--cron x -- true", "--cron needs --blackbox"),
        ("--blackbox --profile clock -- true", "and not `clock`"),
        ("--blackbox -- no-such-program", "cannot run 'no-such-program'"),
        ("--policy gap=never -- true", "not 'gap=never'"),
        ("--blackbox --server-command false -- true", "--server-command exited with status 1"),
    ],
)
def test_invalid_options_are_refused(options, message):
    process = run_cli("check", "--workers", 1, *options.split())
    assert (process.returncode, message in process.stderr) == (2, True), process.stderr


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"pause_command": "true"}, "give both --pause-command"),
        ({"cron": "0 7 * * *"}, "give both --cron"),
        ({"cron": "0 7 * * *", "zone": "Mars"}, "not 'Mars'"),
        ({"cron": "0 25 * * *", "zone": "UTC"}, "not a cron expression"),
        ({"features": ("pause",)}, "not 'pause'"),
    ],
)
def test_inconsistent_options_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        BlackboxOptions(**values)


def test_without_tracing_the_error_names_the_cause_and_the_adapter_route(monkeypatch):
    monkeypatch.setattr(blackbox_target, "find_tracing_obstacle", lambda: "it is forbidden")
    arguments = ["true"], BlackboxOptions(), CONTRACT_POLICY, DEFAULT_TIMEOUTS
    with pytest.raises(ProgramError, match=r"it is forbidden.*onceward init"):
        blackbox_target.open_blackbox_target(*arguments).__enter__()


def test_without_tracing_an_adapters_verdict_says_what_was_not_tried(monkeypatch):
    for module in (adapter_deployment, stdio):
        monkeypatch.setattr(module, "find_tracing_obstacle", lambda: "it is forbidden")
    command = [*SAMPLE_COMMAND, "conforming", "adapter"]
    report = run_check(
        lambda: stdio.open_stdio_target(command), CampaignConfig(1, scenario_count=1)
    )
    assert report.stats.reached["due-work-starts"] == 3
    assert "kills at writes were not tried: it is forbidden" in format_headline(report)


@pytest.mark.slow
def test_shell_loop_fails_only_on_a_rollback_and_its_failure_can_be_replayed_and_accepted():
    target = (*FIXED_SCHEDULE, "--", "sh", "-c", DAILY_LOOP)
    options = ("--seed", 1, "--scenarios", 11)
    for shard in (1, 2):
        _, report = run_cli_json("check", *options, "--shard", f"{shard}/2", *target)
        Path(f"{shard}.json").write_text(json.dumps(report))
    status, report = run_cli_json("merge", "1.json", "2.json")
    assert (status, {failure["rule"] for failure in report["failures"]}) == (1, {"rollback"})
    assert run_cli("replay", report["failures"][0]["file"], *target).returncode == 1
    run_cli("check", *options, "--write-known-failures", "known.json", *target)
    status, report = run_cli_json("check", *options, "--known-failures", "known.json", *target)
    assert (report["failures"], report["known"][0]["rule"]) == ([], "rollback")


@pytest.mark.slow
def test_every_report_says_why_a_daily_rule_is_not_checked_on_a_weekly_schedule():
    # It runs its job at 07:00 UTC on Thursdays, as 1970-01-01 was one.
    weekly_loop = DAILY_LOOP.replace("86400", "604800")
    options = ("--blackbox", "--cron", "0 7 * * 4", "--zone", "UTC", "--scenarios", 1)
    files = ("--junit", "junit.xml", "--html", "page.html")
    process = run_cli("check", *options, *files, "--", "sh", "-c", weekly_loop)
    assert "not checked without a daily schedule: once-per-day" in process.stdout
    for text in (Path("junit.xml").read_text(), Path("page.html").read_text()):
        assert "needs a daily schedule" in text
        assert "None" not in text


@pytest.mark.slow
def test_pytest_plugin_checks_an_unmodified_program():
    Path("test_loop.py").write_text(f"""
from onceward_fuzz.testing import BlackboxOptions, rule_tests
options = BlackboxOptions(cron="0 7 * * *", zone="UTC")
test_rule = rule_tests(["sh", "-c", {DAILY_LOOP!r}], blackbox=options, scenarios=11)
""")
    command = [sys.executable, "-m", "pytest", "-q", "-rf", "test_loop.py"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "FAILED test_loop.py::test_rule[rollback]" in output
    assert "1 failed" in output


def test_uploaded_reports_name_the_policy_and_hold_no_command():
    script = 'echo "$0" >&2; "$ONCEWARD_JOB"; "$ONCEWARD_JOB"; sleep 999999'
    controls = ("--pause-command", "true --token='hunter 2'", "--resume-command", "true hunter3")
    options = ("--scenarios", 1, "--policy", "retries=1", "--junit", "j.xml", "--html", "h.html")
    target = (*FIXED_SCHEDULE, *controls, "--", "sh", "-c", script, "hunter4")
    status, report = run_cli_json("check", *options, *target)
    assert (status, report["notes"]) == (1, ["checked against the policy retries=1"])
    for text in (json.dumps(report), Path("j.xml").read_text(), Path("h.html").read_text()):
        assert "hunter" not in text
        assert "the end of its stderr: REDACTED" in text


SERVER_SOURCE = """
import os, socket, sys
address = "127.0.0.1", int(os.environ["ONCEWARD_SERVER_PORT"])
if sys.argv[1] == "server":
    server, value = socket.create_server(address), b"0"
    while True:
        with server.accept()[0] as connection:
            connection.sendall(value)
            value = connection.recv(99) or value
import time
while True:
    with socket.create_connection(address) as connection:
        day = int(time.time() - 25200) // 86400
        last_day = int(connection.recv(99))
        if day > last_day > 0:
            os.system(os.environ["ONCEWARD_JOB"])
        if day > last_day:
            connection.sendall(b"%d" % day)
    time.sleep(30)
"""


@pytest.mark.slow
def test_kill_before_a_send_to_the_server_repeats_the_run():
    Path("program.py").write_text(SERVER_SOURCE)
    command = [sys.executable, "-S", "program.py"]
    server = ("--server-command", shlex.join([*command, "server"]))
    arguments = ("--shard", "18/100", "--scenarios", 18, *FIXED_SCHEDULE, *server)
    status, report = run_cli_json("check", *arguments, "--", *command, "client")
    (failure,) = report["failures"]
    assert (status, failure["rule"], report["crash_points"]) == (1, "once-per-day", 2)
    assert "SIGKILL before write 1 (send to the server)" in json.dumps(failure["story"])


@pytest.mark.slow
def test_runs_of_a_program_that_spins_are_still_checked():
    script = '"$ONCEWARD_JOB" & "$ONCEWARD_JOB" & while :; do :; done'
    status, report = run_cli_json(
        "check", "--scenarios", 1, *FIXED_SCHEDULE, "--", "sh", "-c", script
    )
    assert (status, report["failures"][0]["rule"]) == (1, "once-per-day")


def test_run_that_follows_many_short_sleeps_is_on_time():
    wait = "for _ in $(seq 20); do sleep 1; done"
    script = f"{wait}; " + DAILY_LOOP.replace("; do ", f"; do {wait}; ")
    _, report = run_cli_json("check", "--scenarios", 1, *FIXED_SCHEDULE, "--", "sh", "-c", script)
    statuses = {rule["id"]: rule["status"] for rule in report["rules"]}
    assert (statuses["due-work-starts"], report["failures"]) == ("holds", [])


# Renews a lease of 20 minutes every five, and starts the run again if that has expired.
LEASE_SOURCE = """
import os, time
last_renewal = time.time()
while True:
    time.sleep(300 - time.time() % 300)
    try:
        is_running = os.waitpid(-1, os.WNOHANG) == (0, 0)
    except ChildProcessError:
        is_running = False
    if is_running:
        open(os.environ["ONCEWARD_STATE_DIR"] + "/lease", "w").close()
    is_expired, last_renewal = is_running and time.time() > last_renewal + 1200, time.time()
    if is_expired or (not is_running and time.strftime("%H:%M") == "07:00"):
        os.posix_spawn(job := os.environ["ONCEWARD_JOB"], [job], {})
"""


def test_lease_that_is_renewed_in_time_lasts_through_a_long_run():
    arguments = ("--shard", "11/100", "--scenarios", 11, *FIXED_SCHEDULE)
    _, report = run_cli_json("check", *arguments, "--", sys.executable, "-Sc", LEASE_SOURCE)
    statuses = {rule["id"]: rule["status"] for rule in report["rules"]}
    assert (statuses["no-overlap"], report["failures"]) == ("holds", [])


def test_stderr_tail_has_the_error_and_not_its_stack():
    stderr = subprocess.run(["node", "-e", "JSON.parse('{x')"], capture_output=True).stderr
    assert format_stderr_tail(stderr).splitlines()[-1].startswith("SyntaxError")


def test_program_may_end_a_long_run_before_it_starts_the_next():
    script = DAILY_LOOP.replace('"$ONCEWARD_JOB";', 'kill $pid; "$ONCEWARD_JOB" & pid=$!;')
    arguments = ("--shard", "11/100", "--scenarios", 11, *FIXED_SCHEDULE)
    _, report = run_cli_json("check", *arguments, "--", "sh", "-c", script)
    statuses = {rule["id"]: rule["status"] for rule in report["rules"]}
    assert (statuses["no-overlap"], report["failures"]) == ("holds", [])


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGKILL])
@pytest.mark.parametrize("route", ["blackbox", "scheduler adapter", "any adapter"])
def test_no_process_survives_the_harness(route, signal_number):
    spin = "sh -c 'echo $$ >>pids; while :; do sleep 1; [ $TZ ] && while :; do :; done; done'"
    adapter = shlex.join([*SAMPLE_COMMAND, "conforming", "adapter"])
    arguments = {
        "blackbox": ["--blackbox", "--", "sh", "-c", f"setsid {spin} & wait"],
        # The processes that only answer `hello` are not traced.
        "scheduler adapter": [
            *("--", "sh", "-c"),
            f"grep -q 'TracerPid:.0' /proc/self/status && exec {adapter}; setsid {spin} & wait",
        ],
        "any adapter": ["--", "sh", "-c", f"(setsid {spin} &); sleep 999"],
    }[route]
    pids = Path("pids")
    with subprocess.Popen([*ONCEWARD, "check", "--workers", "2", *arguments]) as harness:
        wait_until(lambda: pids.exists() and pids.read_text())
        harness.send_signal(signal_number)
    wait_until(lambda: not any(map(is_running, pids.read_text().split())))
