"""The JUnit, JSON and HTML forms of a report."""

import json
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from onceward_spec.rules import RULES
from support import ROOT, open_browser_page, run_cli, run_cli_json

CLOCK = ("--profile", "clock", "--scenarios", 150, "--seed", 1)
REPORT_FILES = ("--junit", "out/report.xml", "--html", "out/report.html")
MARKUP = "<img src=x><b>&amp;</b>]]>\x1b[31m\x00"
MARKUP_AS_TEXT = "<img src=x><b>&amp;</b>]]>\\x1b[31m\\x00"
# A clock that always answers one hour later, with markup in its name.
ADAPTER = f"""
import json, sys
for request in map(json.loads, sys.stdin):
    result = {{"name": {MARKUP!r}, "profiles": ["clock"]}}
    result["at"] = request["params"].get("after", 0) + 3_600_000
    is_unsupported = request["method"] == "clock.offset"
    reply = {{"error": {{"code": -32601}}}} if is_unsupported else {{"result": result}}
    print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **reply}}), flush=True)
"""
BROKEN_ADAPTER = ("--", sys.executable, "-c", f"import sys; sys.exit({MARKUP!r})")


def read_junit_cases():
    """Return each test case's result element, and check that the totals agree with them."""
    suite = ElementTree.parse("out/report.xml").find("testsuite")
    cases = {case.get("name"): case[0] for case in suite.iter("testcase")}
    tags = [result.tag for result in cases.values()]
    totals = [int(suite.get(each)) for each in ("tests", "failures", "errors", "skipped")]
    assert totals == [len(tags), *map(tags.count, ("failure", "error", "skipped"))]
    return cases


def test_junit_has_a_case_for_each_rule_with_the_trace_of_a_failure():
    assert (
        run_cli("check", *CLOCK, *REPORT_FILES, "--mutant", "short-day-skips-the-next").returncode
        == 1
    )
    cases = read_junit_cases()
    assert set(cases) == {rule.id for rule in RULES.values() if "clock" in rule.profiles}
    assert (cases["civil-time"].tag, cases["next-is-later"].tag) == ("failure", "system-out")
    assert cases["civil-time"].get("message")[:30] in cases["civil-time"].text
    assert "replay: onceward replay" in cases["civil-time"].text


def test_junit_is_green_exactly_when_the_check_passes():
    for status, options in [
        (0, (*CLOCK, "--mutant", "gap-shifts")),
        (2, ("--",)),
        (0, CLOCK),
        (2, ("--no-such-option",)),
        (0, CLOCK),
        (2, ("--shard", "/4")),
        (3, ("--profile", "recurring", "--scenarios", 1)),
        (2, BROKEN_ADAPTER),
    ]:
        assert run_cli("check", *REPORT_FILES, *options).returncode == status
        failed = [
            result for result in read_junit_cases().values() if result.tag in ("failure", "error")
        ]
        assert bool(failed) == bool(status)
    assert MARKUP_AS_TEXT in failed[0].text


def test_replay_need_not_reach_every_rule():
    assert run_cli("replay", ROOT / "tests/data/lost-pause.json", *REPORT_FILES).returncode == 0
    assert {result.tag for result in read_junit_cases().values()} == {"system-out", "skipped"}


def test_report_that_cannot_be_written_is_refused_before_the_campaign():
    Path("file").write_text("")
    done = run_cli("check", "--seconds", 600, "--html", "file/report.html")
    assert (done.returncode, "cannot write file/report.html" in done.stderr) == (2, True)


def test_json_of_format_1_still_has_every_key():
    _, report = run_cli_json("check", *CLOCK, "--mutant", "short-day-skips-the-next")
    released = "verdict target profiles seed scenarios steps calls seconds tzdata rules failures"
    assert {*released.split(), "differences", "unconfirmed"} <= set(report)
    [failure] = report["failures"]
    assert {"rule", "file", "steps", "message", "setting", "story"} <= set(failure)
    assert {"when", "text"} <= set(failure["story"][0])
    assert json.loads(Path(failure["file"]).read_text())["scenario"] == failure["scenario"]


@pytest.mark.slow
def test_page_in_a_browser():
    def open_report(page):
        page.goto(Path("out/report.html").resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("img, b, script").count() == 0

    def get_lane(page, text):
        """Return the heading of the column in which the note `text` is drawn."""
        table = page.locator(".timeline").first
        box = table.locator(".note", has_text=text).first.bounding_box()
        headings = {
            head.inner_text().lower(): head.bounding_box() for head in table.locator("th").all()
        }
        middle = box["x"] + box["width"] / 2
        return next(name for name, at in headings.items() if 0 < middle - at["x"] < at["width"])

    with open_browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        saved = ROOT / "tests/data/lost-pause.json"
        run_cli("replay", saved, *REPORT_FILES, "--mutant", "tick-writes-its-old-copy")
        open_report(page)
        notes = ("play", "shows running", "store.begin is delayed", "agent starts")
        assert [get_lane(page, note) for note in notes] == ["user", "scheduler", "store", "runtime"]
        assert "after a suspend" in page.locator(".clock").first.inner_text()
        assert "expected 'paused'" in page.locator(".violation").inner_text()
        assert "shows paused" in page.locator(".allowed .timeline").inner_text()

        with page.expect_download() as download:
            page.get_by_text("download the replay file").click()
        download.value.save_as(download.value.suggested_filename)
        _, *arguments = shlex.split(page.locator("pre").inner_text())
        assert "FAIL cas-non-overwrite" in run_cli(*arguments).stdout

        run_cli("explain", "crash-before-the-prompt", "--save", "crash.json")
        run_cli("replay", "crash.json", *REPORT_FILES)
        page.set_viewport_size({"width": 390, "height": 800})
        open_report(page)
        assert page.locator(".scroll").evaluate("table => table.scrollWidth <= table.clientWidth")
        assert "CRASH after session.create" in page.locator(".crash").inner_text()

        for target in (("--", sys.executable, "-c", ADAPTER), BROKEN_ADAPTER):
            run_cli("check", *CLOCK, *REPORT_FILES, *target)
            open_report(page)
            assert MARKUP_AS_TEXT in page.locator("header").inner_text()
            assert read_junit_cases()
        assert {url.rpartition("/")[2] for url in requests} == {"report.html"}


@pytest.mark.parametrize(
    ("option", "file_name", "content"),
    [
        ("--junit", "pom.xml", '<?xml version="1.0"?>\n<project></project>'),
        ("--junit", "pytest.xml", '<testsuites name="pytest tests"></testsuites>'),
        ("--html", "index.html", "<!doctype html>\n<title>Home</title>"),
        ("--html", "package.json", "{}"),
    ],
)
def test_file_that_onceward_did_not_write_is_not_replaced(option, file_name, content):
    Path(file_name).write_text(content)
    status, report = run_cli_json("check", *CLOCK, option, file_name)
    assert (status, Path(file_name).read_text()) == (2, content)
    assert f"{option} would overwrite {file_name}" in report["error"]


def test_misspelled_subcommand_invalidates_an_earlier_report():
    assert run_cli("check", *CLOCK, *REPORT_FILES).returncode == 0
    assert run_cli("chek", *CLOCK, *REPORT_FILES).returncode == 2
    assert [case.tag for case in read_junit_cases().values()] == ["error"]


@pytest.mark.parametrize(
    "program",
    [
        ADAPTER,
        ADAPTER.replace(repr(MARKUP), "str(sys.argv)"),
        "import sys; sys.exit(f'usage: {sys.argv}')",
        "import sys; sys.exit('bad password ' + sys.argv[2].split(':')[2][:7])",
    ],
    ids=["violation", "arguments-in-name", "arguments-in-stderr", "password-in-stderr"],
)
def test_reports_omit_the_arguments_of_the_adapter(program):
    Path("adapter.py").write_text(program)
    secrets = ("--db", "postgresql://u:hunter2@db/x", "--token=s3cr3t", "-pswordfish")
    command = ("--", sys.executable, "adapter.py", *secrets)
    process = run_cli("check", "--json", *CLOCK, *REPORT_FILES, *command)
    outputs = [process.stdout, *(path.read_text() for path in Path("out").iterdir())]
    assert all("REDACTED" in output for output in outputs)
    leaked = [word for word in ("hunter2", "s3cr3t", "swordfish") if word in "".join(outputs)]
    assert leaked == []
