"""Checks each library, and rewrites the replay files here and the table in docs/results.md.

Run it in the development environment, after `npm install` in examples/clock. The rows without an
adapter run in the directory $PEERS, which examples/blackbox/prepare.sh fills. Arguments name the
rows to check again; the default is every row.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

RESULTS_DIRECTORY = Path(__file__).resolve().parent
EXAMPLES, PAGE = RESULTS_DIRECTORY.parent, RESULTS_DIRECTORY.parent.parent / "docs/results.md"
SEED = 1
DBOS = "scheduler/dbos_adapter.py"
DBOS_SCENARIO_COUNT = 17  # The directed scenarios. Each start of DBOS takes seconds.
BLACKBOX = "--blackbox --"
PYTHON = shlex.quote(sys.executable)
DEBIAN_PACKAGES = {
    "robfig/cron": "golang-github-robfig-cron-dev",
    "BusyBox crond": "busybox-static",
    "Quartz": "libquartz2-java",
}

# For each row's directory: its library, its settings, and its adapter or its `--blackbox` options.
ROWS = {
    "apscheduler": (
        "APScheduler",
        "SQLite, defaults",
        f"{BLACKBOX} {PYTHON} apscheduler_launcher.py",
    ),
    "apscheduler-grace": (
        "APScheduler",
        "SQLite, `misfire_grace_time=None`",
        f"{BLACKBOX} {PYTHON} apscheduler_launcher.py --unlimited-grace",
    ),
    "celery": (
        "Celery",
        "beat, with eager tasks, 35 scenarios",
        f"--scenarios=35 {BLACKBOX} {PYTHON} celery_launcher.py",
    ),
    "croner-jobs": ("croner", "`protect: true`", f"{BLACKBOX} node croner_launcher.mjs"),
    "robfig": ("robfig/cron", "`SkipIfStillRunning`", f"{BLACKBOX} robfig/robfig"),
    "busybox": ("BusyBox crond", "defaults", f"{BLACKBOX} sh busybox_launcher.sh"),
    "quartz": (
        "Quartz",
        "in memory, `@DisallowConcurrentExecution`, 35 scenarios",
        f"--scenarios=35 {BLACKBOX} java -XX:TieredStopAtLevel=1 -cp jars/*:. QuartzLauncher",
    ),
    "bullmq": (
        "BullMQ",
        "a job scheduler on Redis",
        f"--server-command 'sh redis_server.sh' {BLACKBOX} node bullmq_launcher.mjs",
    ),
    "dbos": ("DBOS", "defaults", DBOS),
    "dbos-backfill": ("DBOS", "`automatic_backfill=True`", f"{DBOS} --backfill"),
    "dbos-serial": ("DBOS", "a queue with `global_concurrency=1`", f"{DBOS} --serial"),
    "apscheduler-trigger": ("APScheduler", "`CronTrigger`", "clock/apscheduler_adapter.py"),
    "croniter": ("croniter", "defaults", "clock/croniter_adapter.py"),
    "cronsim": ("cronsim", "defaults", "clock/cronsim_adapter.py"),
    "croner": ("croner", "defaults", "clock/croner_adapter.mjs"),
    "cron-parser": ("cron-parser", "defaults", "clock/cron_parser_adapter.mjs"),
    "cron": ("cron", "defaults", "clock/cron_adapter.mjs"),
}

# (rule, pattern in the trace, description). The first match wins. The default is the message.
DESCRIPTIONS = [
    ("once-per-day", "SIGKILL (before|after) write", "runs again after a kill at a write"),
    ("once-per-day", "SIGKILL +[A-Z][a-z]{2} .*restart on", "runs the day again after a restart"),
    ("once-per-day", "just after its effect", "runs again after a crash that follows the effect"),
    ("once-per-day", "SIGKILL at that moment", "runs again after a crash as the run starts"),
    ("once-per-day", "^(?!.*SIGKILL).*second (run|time)", "fires twice in a repeated hour"),
    ("no-backlog", "restart on", "runs every day missed while down"),
    ("no-backlog", "has jumped", "runs every day that the clock jumped over"),
    ("rollback", "restart on", "runs a day again after a rollback and a restart"),
    ("rollback", "resume", "runs a day again after a rollback and a resume"),
    ("rollback", "", "runs a day again after a rollback"),
    ("due-work-starts", "the long run ends", "is late after a long run"),
    ("pause-holds", "restart on", "a restart undoes a pause"),
    ("no-overlap", "", "starts a day while the last still runs"),
    ("next-is-later", "", "answers with the past around a repeated hour"),
    ("civil-time", "an error instead", "raises an error near a transition"),
    ("civil-time", "Dhaka.*within a minute of", "skips a day that ends in a gap"),
    ("civil-time", "Apr 02:00 .1030", "has no run just after a repeated half hour"),
    ("civil-time", "within a minute of", "has no run when a gap skips its time"),
    ("civil-time", "St_Johns.*started before", "fires early when midnight is repeated"),
    ("civil-time", "Apia|Fakaofo", "fires for a day that the zone skipped"),
    ("civil-time", "Troll.*by when", "takes either occurrence of a repeated time"),
    ("civil-time", "by when it is asked", "loses the day if asked just after a gap"),
    ("civil-time", ":59:59.*is skipped", "loses the day if asked in the last second before a gap"),
    ("civil-time", "^daily at 23:.*is skipped", "skips a day that ends in a gap"),
    ("civil-time", "is skipped", "skips a day near a transition"),
    ("civil-time", "", "is due at the wrong time near a transition"),
    ("once-per-slot", "", "fires a slot twice in a repeated hour"),
    ("slot-time", "TimeoutError", "loops forever near a transition"),
    ("slot-time", "an error instead", "raises an error near a transition"),
    ("slot-time", "(Apia|Fakaofo).*no slot", "fires for a day that the zone skipped"),
    ("slot-time", "by when it is asked", "has or loses a slot, depending on when it is asked"),
    ("slot-time", "is skipped", "loses a slot near a transition"),
    ("slot-time", "no slot", "is due where the expression has no slot"),
    ("wildcard-skips-gap", "", "runs a wildcard slot that is in a gap"),
    ("wildcard-repeats-fold", "", "skips an occurrence of a repeated wildcard slot"),
    ("fold-first", "", "takes the second occurrence of a repeated time"),
    ("gap-first-instant", "", "shifts a skipped time by the gap's length"),
    ("waits-for-resume", "", "resumes by itself"),
    ("missed-day-runs", "has jumped", "skips days that the clock jumped over"),
    ("missed-day-runs", "restart on", "skips days missed while down"),
    ("crash-loses-no-run", "", "drops a run that a crash interrupted"),
    ("effect-once", "", "enters an interrupted run again, under its ID"),
]

# (library, pattern in the description, where that project says that this is intended)
DOCUMENTED_INTENT = [
    (
        "APScheduler",
        "repeated hour|gap",
        "APScheduler's cron trigger page: a time in a transition may run more or less often than "
        'expected, and "This is not a bug."',
    ),
    (
        "APScheduler",
        "every day|skips days",
        "APScheduler's user guide, on missed executions: the grace time decides whether a late run "
        "starts, and without coalescing a job may run several times in succession.",
    ),
    (
        "DBOS",
        "missed while down",
        "The docstring of `DBOS.create_schedule`: missed executions are backfilled at start-up if "
        "`automatic_backfill` is set, and it is off by default.",
    ),
    ("DBOS", "interrupted run", "DBOS's README: a workflow resumes from its last completed step."),
    ("DBOS", "still runs", "The docstring of `DBOS.register_queue`: no limit is the default."),
    ("croner", "ends in a gap", "croner's README: a gap that ends at midnight skips that day."),
]


def build_target_arguments(row):
    """Return the arguments of `onceward check` that select the target of `row`."""
    if BLACKBOX in ROWS[row][2]:
        return shlex.split(ROWS[row][2])
    adapter, *options = ROWS[row][2].split()
    program = "node" if adapter.endswith(".mjs") else sys.executable
    limit = [f"--scenarios={DBOS_SCENARIO_COUNT}"] if adapter == DBOS else []
    return [*limit, "--", program, str(EXAMPLES / adapter), *options]


def get_working_directory(row):
    """Return the directory that has the launcher and the libraries of `row`."""
    if BLACKBOX not in ROWS[row][2]:
        return EXAMPLES / "clock"
    return Path(os.environ.get("PEERS") or sys.exit(f"{row}: set PEERS to a prepared directory"))


def check_row(row):
    """Return the JSON report for `row`, and replace its replay files if there is a verdict."""
    start_cpu_seconds = sum(os.times()[2:4])
    with TemporaryDirectory() as output_directory:
        checker = [sys.executable, "-m", "onceward_fuzz", "check", "--json", f"--seed={SEED}"]
        command = [*checker, "--out", output_directory, *build_target_arguments(row)]
        process = subprocess.run(command, stdout=subprocess.PIPE, cwd=get_working_directory(row))
        if process.returncode == 2 or not process.stdout:
            sys.exit(f"{row}: no verdict")
        report = json.loads(process.stdout)
        for key in ("failures", "differences"):
            report[key] = select_distinct(report[key])
        shutil.rmtree(RESULTS_DIRECTORY / row, ignore_errors=True)
        (RESULTS_DIRECTORY / row).mkdir()
        for violation in report["failures"] + report["differences"]:
            shutil.copy(violation["file"], RESULTS_DIRECTORY / row)
    unconfirmed = [violation["rule"] for violation in report["unconfirmed"]]
    extent = f"{report['scenarios']} scenarios and {report['crash_points']} crash points"
    cost = f"{report['seconds']:.0f} s, and {sum(os.times()[2:4]) - start_cpu_seconds:.0f} s of CPU"
    print(f"{row}: {report['verdict']} after {extent}, in {cost}", *unconfirmed, file=sys.stderr)
    return report


def describe_violation(violation):
    """Return the first of `DESCRIPTIONS` that matches `violation`, or else its message."""
    trace = [f"{step['when']} {step['text']}" for step in violation["story"]]
    text = " ".join([violation["setting"], *trace, violation["message"]])
    descriptions = (
        description
        for rule, pattern, description in DESCRIPTIONS
        if rule == violation["rule"] and re.search(pattern, text)
    )
    return next(descriptions, violation["message"])


def select_distinct(violations):
    """Return the first of `violations` for each rule and description."""
    first_by_key = {}
    for violation in violations:
        first_by_key.setdefault((violation["rule"], describe_violation(violation)), violation)
    return list(first_by_key.values())


def format_violation(row, violation):
    """Return a Markdown link to the replay file of `violation`, with its footnote numbers."""
    description = describe_violation(violation)
    footnotes = "".join(
        f"<sup>{number}</sup>"
        for number, (library, pattern, _) in enumerate(DOCUMENTED_INTENT, 1)
        if library == ROWS[row][0] and re.search(pattern, description)
    )
    return f"[{description}](../examples/results/{row}/{Path(violation['file']).name}){footnotes}"


def get_library_version(library, directory):
    """Return the version of the Debian, npm or Python package `library`, for use in `directory`."""
    if package := DEBIAN_PACKAGES.get(library):
        query = ["dpkg-query", "--show", "--showformat=${source:Upstream-Version}", package]
        return subprocess.check_output(query, text=True)
    if (manifest := directory / "node_modules" / library.lower() / "package.json").exists():
        return json.loads(manifest.read_text())["version"]
    return next(iter(distributions(name=library, path=[str(directory), *sys.path]))).version


def format_row(row, report):
    """Return the table line for `row`. Its first cell ends with a comment that names the row."""
    library, settings, _ = ROWS[row]
    if report["profiles"] == ["clock"]:
        scope = "daily and cron" if "cron" in report["features"] else "daily"
        settings = f"{scope} due times: {settings}"
    elif BLACKBOX in ROWS[row][2]:
        settings = f"no adapter: {settings}"
    failures = (f"`{each['rule']}`: {format_violation(row, each)}" for each in report["failures"])
    cells = (
        f"{library} {get_library_version(library, get_working_directory(row))}<!-- {row} -->",
        settings,
        report["verdict"],
        "<br>".join(failures),
        "<br>".join(format_violation(row, each) for each in report["differences"]),
    )
    return f"| {' | '.join(cell or 'none' for cell in cells)} |"


def main(selected_rows):
    """Check `selected_rows`, and rewrite the table with the other rows unchanged."""
    if unknown_rows := set(selected_rows) - ROWS.keys():
        sys.exit(f"there is no row {min(unknown_rows)!r}; the rows are {', '.join(ROWS)}")
    reports = {row: check_row(row) for row in selected_rows}
    before, start_marker, rest = PAGE.read_text().partition("<!-- Generated by compare.py. -->\n")
    table, end_marker, after = rest.partition("\n<!-- End of the generated part. -->")
    lines_by_row = {row: line for line, row in re.findall(r"(?m)^(.*<!-- (\S+) -->.*)$", table)}
    for row, report in reports.items():
        lines_by_row[row] = format_row(row, report)
    lines = [
        "| Library | Settings | Verdict | Required rules violated | Differences that conform |",
        "|---" * 5 + "|",
        *(lines_by_row[row] for row in ROWS if row in lines_by_row),
        "",
        f"Seed {SEED}, tzdata {report['tzdata']}. A number marks behaviour that is documented:",
        "",
        *(f"{number}. {note}" for number, (*_, note) in enumerate(DOCUMENTED_INTENT, 1)),
    ]
    PAGE.write_text(before + start_marker + "\n".join(lines) + "\n" + end_marker + after)


if __name__ == "__main__":
    main(sys.argv[1:] or list(ROWS))
