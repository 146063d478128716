"""The HTTP routes."""

import stat

import httpx
from service_fixtures import DAY_MS


def log_in(link):
    """Return an HTTP client that is logged in with `link`, after checking that it works once."""
    address, code = link.split("#")
    http = httpx.Client(base_url=f"{address}api", trust_env=False, timeout=60)
    token = http.post("/login", json={"code": code}).json()["data"]
    assert http.post("/login", json={"code": code}).status_code == 401
    http.headers["authorization"] = f"Bearer {token}"
    return http


def get_status(http, **headers):
    return http.post("/schedules", json={}, headers=headers).status_code


def test_only_valid_logins_are_served_and_only_on_their_own_port(project):
    project.start_service()
    browser = log_in(project.start_ui()["url"])
    phone = log_in(project.run_json("ui", "pair", "phone")["url"])
    project.create_schedule("job", "true")

    assert get_status(browser) == get_status(phone) == 200
    assert get_status(browser, authorization="") == 401
    assert get_status(browser, host="other.example") == 403
    assert get_status(browser, origin="http://other.example") == 403
    assert get_status(browser, authorization=phone.headers["authorization"]) == 401
    assert get_status(phone, authorization=browser.headers["authorization"]) == 401
    assert browser.post("/schedule", content=b"[" * 100_000).status_code == 400
    assert browser.post("/schedule", content=b" " * 300_000).status_code == 413

    play = {"location": project.directory.name, "schedule": "job", "action": "play"}
    play |= {"request": "req-1", "attempt": "req-1", "expectedRevision": 0}
    assert phone.post("/control", json=play).json()["fate"]["complete"]
    stale = play | {"request": "req-2", "attempt": "req-2", "action": "pause"}
    assert browser.post("/control", json=stale).json()["code"] == "recurrence-revision-conflict"
    assert "/api/run-now" in browser.get("/openapi.json").json()["paths"]

    assert [device["name"] for device in project.run_json("ui", "devices")["devices"]] == ["phone"]
    assert "A-Za-z" in project.run_json("ui", "pair", "my phone", status=2)["error"]
    project.run_json("ui", "revoke", "phone")
    assert get_status(phone) == 401
    assert phone.post("/press", json={"schedule": "job", "action": "stop"}).status_code == 401
    assert phone.post("/cancel", json={"issue": "job"}).status_code == 401
    log_in(project.run_json("ui", "login")["url"])  # Rewrites the file of logins.
    assert (get_status(phone), get_status(browser)) == (401, 200)
    project.advance_clock(31 * DAY_MS)
    assert get_status(browser) == 401
    for file_name in (".", "token", "secret", "tool-token", "logins.json", "store.sqlite"):
        assert stat.S_IMODE((project.directory.path / file_name).stat().st_mode) & 0o077 == 0
