"""The page, in Chromium. With ONCEWARD_SCREENSHOTS set to a directory, screenshots go there."""

import json
import os
import signal
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect
from service_fixtures import DAY_MS

from support import open_browser_page

pytestmark = pytest.mark.slow
PHONE = {"width": 390, "height": 844}
DESKTOP = {"width": 1100, "height": 900}
ASK_ONCE = (
    '[ -e asked ] || { touch asked; onceward issue ask "$ONCEWARD_ISSUE" "$(cat question)"; }'
)
SHORTEN_TIMEOUTS = """() => {
    window.originalTimeout = AbortSignal.timeout.bind(AbortSignal);
    AbortSignal.timeout = (ms) => originalTimeout(ms / 20);
}"""
# Tests need not wait three seconds for each refresh. Shorter timers keep their length.
SHORTEN_POLLING = """{
    const original = setTimeout;
    window.setTimeout = (callback, ms) => original(callback, Math.min(ms, 500));
}"""


@pytest.fixture(scope="module")
def browser_page():
    with open_browser_page() as page:
        page.add_init_script(SHORTEN_POLLING)
        yield page


@pytest.fixture
def page(browser_page, project):
    """A page that is not yet logged in to the running service."""
    project.start_service()
    project.links = project.start_ui("--device-host", "phone.test")
    browser_page.set_viewport_size(DESKTOP)
    yield browser_page
    browser_page.goto("about:blank")
    browser_page.unroute_all(behavior="ignoreErrors")


def find_card(page, title):
    return page.locator("article", has=page.get_by_role("heading", name=title, exact=True))


def find_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def save_screenshot(page, name, **options):
    expect(page.locator("button[aria-disabled=true]:not(.stale *):visible")).to_have_count(0)
    page.screenshot(
        path=Path(os.environ.get("ONCEWARD_SCREENSHOTS", "."), f"{name}.png"), **options
    )


def assert_no_horizontal_overflow(page):
    overflowing = """[...document.querySelectorAll("html, main *")]
        .filter((element) => element.clientWidth && element.scrollWidth > element.clientWidth + 1)
        .map((element) => element.tagName)"""
    assert page.evaluate(overflowing) == []


def click_center(page, box):
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def test_first_screen_shows_what_needs_attention_and_why(project, page):
    for index in range(59):
        project.create_schedule(f"report-{index:02}", "true")
    script = "echo Resolving 214 packages; echo 'error: <registry> token has expired'; exit 3"
    project.create_schedule("zz-audit", script, "--title", "Dependency audit")
    for schedule_id in ("report-00", "report-01"):
        project.run_json("schedule", "play", schedule_id)
    project.kill_service()
    project.start_service()
    project.run_json("schedule", "play", "zz-audit")
    project.run_passage("zz-audit")
    Path("question").write_text("May I merge it?\n- It changes a public timeout.")
    project.create_issue(
        "flaky", ASK_ONCE, "--title", "Fix the flaky upload test", "--agent", "coder"
    )
    project.wait_for_issue("flaky", "approval pending")

    page.goto(project.run_json("ui", "login")["url"])  # A restart voids unused links.
    audit = find_card(page, "Dependency audit")
    for name, viewport in (("desktop", DESKTOP), ("phone", PHONE)):
        page.set_viewport_size(viewport)
        expect(audit.locator(".badge")).to_have_text(["failed"])
        for locator in (
            audit.get_by_text("error: <registry> token has expired"),
            find_button(page, "Resume all"),
            find_button(page, "Approve"),
        ):
            expect(locator).to_be_in_viewport(ratio=1)
        assert_no_horizontal_overflow(page)
        save_screenshot(page, f"attention-{name}")
    assert page.get_by_text("May I merge it?").inner_text() == Path("question").read_text()

    find_button(page, "Resume all").click()
    expect(find_card(page, "report-01").locator(".badge")).to_have_text(["running"])
    expect(find_button(page, "Resume all")).to_have_count(0)
    page.get_by_label("Filter").fill("report-4")
    expect(page.locator("article")).to_have_count(10)
    page.get_by_label("Filter").fill("failed")
    expect(page.locator("article h3")).to_have_text(["Dependency audit"])


def test_history_is_readable_at_phone_width(project, page):
    script = (
        "[ ! -e broken ] || { echo no network; exit 1; }; echo '14 commits, 2 of them to <head>'"
    )
    project.create_schedule("digest", script, "--report-on-exit", "--title", "Morning digest")
    page.set_viewport_size(PHONE)
    page.goto(project.links["url"])
    card = find_card(page, "Morning digest")
    expect(card.get_by_role("button")).to_have_text(["Play", "Stop", "Run now"])
    find_button(card, "Play").click()
    expect(card.get_by_role("button")).to_have_text(["Pause", "Stop", "Run now"])
    for count, days in enumerate((0.5, 1, 3), 1):
        Path("broken").touch() if count == 2 else Path("broken").unlink(missing_ok=True)
        project.advance_clock(int(days * DAY_MS))
        project.wait_for_archive("digest", count)
    card.locator("summary").click()
    expect(card.get_by_text("2 of them to <head>")).to_have_count(2)
    expect(card.locator("li pre")).to_have_text(["no network"])
    expect(card).to_contain_text("passed over")
    assert_no_horizontal_overflow(page)
    assert card.get_by_text("2 of them").first.bounding_box()["width"] > 300
    save_screenshot(page, "history-phone")


def test_second_click_or_key_press_never_acts_on_a_replacement(project, page):
    project.create_schedule("job", "true")
    project.run_json("schedule", "play", "job")
    project.create_issue("deploy", None)
    for question in ("May I merge?", "May I drop the production database?"):
        project.run_json("issue", "ask", "deploy", question)
    sent_paths = []
    page.on("request", lambda request: sent_paths.append(request.url.rpartition("/")[2]))
    page.goto(project.links["url"])
    # The page's clock stands still, so the second activation is early however slow the machine is.
    freeze_clock = "() => { const now = performance.now(); performance.now = () => now; }"

    for name, replacement in (("Approve", "May I drop"), ("Pause", "Play")):
        button = find_button(page, name).first
        expect(button).to_be_enabled()
        box = button.bounding_box()
        page.evaluate(freeze_clock)
        click_center(page, box)
        expect(page.get_by_text("May I merge?") if name == "Approve" else button).to_have_count(0)
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        expect(page.get_by_text(replacement)).to_be_visible()
        assert page.evaluate("document.activeElement.tagName") == "ARTICLE"
        page.keyboard.press("Enter")
        click_center(page, box)
        assert page.evaluate("document.activeElement.tagName") == "BUTTON"  # The click hit one.
        page.evaluate("delete performance.now")
    find_button(page, "Run now").dblclick(delay=1500)

    project.wait_for_archive("job")
    assert [sent_paths.count(path) for path in ("approve", "press")] == [1, 2]
    assert [*project.show_issue("deploy")["approvals"].values()] == [
        "May I drop the production database?"
    ]
    assert project.show_schedule("job")["state"] == "paused"


def test_blocked_issue_is_restarted_declined_and_finished_from_the_page(project, page):
    Path("question").write_text("May I force-push?")
    require_key = "[ -e asked ] || grep -q 'new key' prompt || { echo no key; exit 1; }"
    script = f"cat > prompt; {require_key}; {ASK_ONCE}; echo Opened a pull request"
    project.create_issue("job", script, "--report-on-exit")
    page.set_viewport_size(PHONE)
    page.goto(project.links["url"])
    card = find_card(page, "job")
    expect(card.locator("pre")).to_have_text("no key")
    save_screenshot(page, "blocked-phone")

    find_button(card, "Comment").click()
    expect(card.get_by_role("alert")).to_contain_text("16,384")
    expect(find_button(card, "Comment")).to_be_focused()
    card.get_by_label("Comment for the agent").fill("Use the new key")
    project.run_json("issue", "product", "job", "commit 1")  # Rebuilds the card.
    expect(card.get_by_role("alert")).to_have_count(0)
    expect(card.get_by_label("Comment for the agent")).to_be_focused()
    find_button(card, "Comment").click()

    card.get_by_label("Message (optional)").fill("Open a pull request instead")
    find_button(card, "Decline").click()
    expect(card.locator(".badge")).to_have_text("done")
    expect(card).to_contain_text("Opened a pull request")
    prompt = Path("prompt").read_text()
    assert "declined" in prompt.lower() and "Open a pull request instead" in prompt


def test_outage_is_visible_anywhere_on_the_page_until_it_ends(project, page):
    for index in range(15):
        project.create_schedule(f"job-{index:02}", "true")
    page.goto(project.links["url"])
    find_card(page, "job-14").scroll_into_view_if_needed()
    banner, play = page.locator("#banner"), find_button(find_card(page, "job-14"), "Play")

    project.service.send_signal(signal.SIGSTOP)
    page.evaluate(SHORTEN_TIMEOUTS)
    expect(banner).to_contain_text("did not respond")
    expect(banner).to_be_in_viewport(ratio=1)
    expect(play).to_be_disabled()
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    save_screenshot(page, "outage-desktop")
    page.evaluate("() => { AbortSignal.timeout = window.originalTimeout; }")
    project.kill_service()
    expect(banner).to_contain_text("no service runs")
    project.start_service()
    expect(banner).to_be_hidden()
    expect(play).to_be_enabled()


def test_logout_while_the_service_is_down_ends_the_login(project, page):
    address = project.links["url"].partition("#")[0]
    page.goto(project.links["url"])
    expect(page.get_by_text("all is well")).to_be_visible()
    headers = {"authorization": f"Bearer {page.evaluate('localStorage.token')}"}
    project.kill_service()
    with page.expect_response("**/api/logout"):
        find_button(page, "Log out").click()
    expect(page.get_by_role("alert")).to_contain_text("To log in")
    project.start_service()
    response = httpx.post(f"{address}api/schedules", json={}, headers=headers, trust_env=False)
    assert response.status_code == 401


def test_logout_is_retried_until_it_reaches_the_server(project, page):
    page.goto(project.links["url"])
    page.route("**/api/logout", lambda route: route.abort())
    find_button(page, "Log out").click()
    expect(page.get_by_role("alert")).to_contain_text("The logout has not reached")
    page.unroute_all()
    expect(page.get_by_role("alert")).not_to_contain_text("The logout has not reached")
    assert len(list(project.directory.path.glob("logout-*"))) == 1


def test_expired_login_hides_the_data_until_a_new_link_is_opened(project, page):
    project.create_schedule("job", "true")
    page.goto(project.links["url"].partition("#")[0])
    expect(page.get_by_role("alert")).to_contain_text("To log in")
    page.goto(project.links["url"])
    expect(find_card(page, "job")).to_be_visible()
    project.advance_clock(31 * DAY_MS)
    expect(page.get_by_role("alert")).to_contain_text("Your login has expired")
    expect(page.locator("main")).to_be_hidden()
    page.goto(project.run_json("ui", "login")["url"])
    expect(find_card(page, "job")).to_be_visible()
    expect(page.locator("#banner")).to_be_hidden()


def test_paired_device_works_through_a_tunnel_until_it_is_revoked(project, page):
    def forward_to_device_port(route):
        request = route.request
        url = request.url.replace("https://phone.test", f"http://127.0.0.1:{device_port}")
        headers = request.all_headers() | {"host": "phone.test"}
        response = httpx.request(
            request.method, url, headers=headers, content=request.post_data, trust_env=False
        )
        route.fulfill(
            status=response.status_code, headers=dict(response.headers), body=response.content
        )

    project.create_schedule("job", "true")
    browser_port = httpx.URL(project.links["url"]).port
    ui_ports = {
        connection.laddr.port for connection in psutil.Process(project.ui.pid).net_connections()
    }
    [device_port] = ui_ports - {browser_port}
    page.route("https://phone.test/**", forward_to_device_port)
    link = project.run_json("ui", "pair", "phone")["url"]
    assert link.startswith("https://phone.test/#")
    page.goto(link)
    find_button(page, "Play").click()
    expect(find_card(page, "job").locator(".badge")).to_have_text("running")
    project.run_json("ui", "revoke", "phone")
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_question_form_sends_typed_values_and_keeps_them_after_an_error(project, page):
    def build_field(key, field_type, *options):
        return {"key": key, "type": field_type, "text": f"Which {key}?", "options": options}

    fields = [
        build_field("name", "string"),
        build_field("count", "integer"),
        build_field("force", "boolean"),
        build_field("region", "string", "east", "west"),
        build_field("checks", "multiselect", "lint", "test", "docs"),
    ]
    question = {"session": "ses_child", "form": "frm_1", "fields": fields}
    page.route("**/api/questions", lambda route: route.fulfill(json={"data": [question]}))
    page.set_viewport_size(PHONE)
    page.goto(project.links["url"])
    page.get_by_label("Which name?").fill("v2")
    page.get_by_label("Which count?").fill("3")
    page.get_by_label("Which force?").check()
    page.get_by_label("Which region?").select_option("west")
    page.get_by_label("Which checks?").select_option(["lint", "docs"])
    with page.expect_request("**/api/answer") as sent:
        find_button(page, "Answer").click()
    expected = {
        "name": "v2",
        "count": 3,
        "force": True,
        "region": "west",
        "checks": ["lint", "docs"],
    }
    assert json.loads(sent.value.post_data_json["answer"]) == expected
    expect(find_card(page, "An agent asks").get_by_role("alert")).to_be_visible()  # No such form.
    expect(page.get_by_label("Which name?")).to_have_value("v2")
    assert_no_horizontal_overflow(page)
    save_screenshot(page, "question-phone")


def test_passage_of_a_paused_schedule_can_be_ended_without_stopping_it(project, page):
    project.create_schedule("job", "exec sleep 600")
    project.run_json("schedule", "run-now", "job")
    page.set_viewport_size(PHONE)
    page.goto(project.links["url"])
    find_button(page, "End passage").click()
    schedule = project.wait_for_archive("job")
    assert schedule["state"] == "paused"
    assert schedule["latestResult"]["outcome"] == "ended-without-report"
    expect(find_card(page, "job").get_by_role("button")).to_have_text(["Play", "Stop", "Run now"])
