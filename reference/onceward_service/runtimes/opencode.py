"""The session backend for an OpenCode 2 server, whose /openapi.json describes every call here."""

import asyncio
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx
from msgspec import DecodeError, json

from onceward.ports import PortError
from onceward_service.errors import ServiceError
from onceward_service.gateway.messages import FormField, OpenQuestion
from onceward_service.project import ProjectDirectory
from onceward_service.runtimes.launch import LaunchConfig
from onceward_service.runtimes.opencode_passages import record_session
from onceward_spec.gateway.state import Form, SessionOrigin
from onceward_spec.recurring.calls import ListKind, PassageClaim, SessionStatus, WatchedMessage

PAGE_SIZE = 200
RECONNECT_DELAY_S = 5.0
MAX_REGISTERED_FORMS = 1024
MAX_TERMINATION_SWEEPS, SWEEP_INTERVAL_S = 10, 0.2
_REQUIRED_ROUTES = ("inbox", "prompt", "form", "interrupt")
_HINT_EVENT_PREFIXES = ("session.execution.", "shell.exited")
_QUEUE_ROUTES = {"inbox": "inbox", "forms": "form", "permissions": "permission"}


class OpenCodeClient:
    """Implements `ConversationBackend`, and the form calls of the human gate, over HTTP."""

    def __init__(self, url: str, project: ProjectDirectory) -> None:
        self._url, self._project = url, project
        self._http = httpx.AsyncClient(
            base_url=parse_opencode_url(url),
            auth=("opencode", os.environ.get("OPENCODE_SERVER_PASSWORD", "")),
            timeout=20,
            trust_env=False,
        )
        self._are_routes_verified = False
        self._session_by_form: dict[str, str] = {}

    async def close(self) -> None:
        """Close the connections."""
        await self._http.aclose()

    async def create_session(self, session: str, claim: PassageClaim, launch: LaunchConfig) -> None:
        """Create `session` in the directory of `launch`. The server ignores a repeat."""
        try:
            record_session(self._project, claim.schedule, self._url, session)
        except OSError as error:
            raise PortError(f"cannot write {error.filename}: {error.strerror}") from None
        title = f"{claim.schedule} {claim.day or 'run now'}"
        body = {"id": session, "title": title, "location": {"directory": launch.directory}}
        await self._post("/api/session", body)

    async def send_prompt(
        self, session: str, claim: PassageClaim, launch: LaunchConfig, message_id: str, text: str
    ) -> None:
        """Send `text` to `session` as `message_id`, unless that message was delivered."""
        # Repeating a delivered prompt would add a successful turn, which could hide a cut one.
        if await self._get(_build_session_path(session, "message", message_id)) is None:
            await self._post(
                _build_session_path(session, "prompt"), {"id": message_id, "text": text}
            )

    async def terminate_sessions(self, sessions: Sequence[str]) -> bool:
        """End the turns and shells of `sessions` and their descendants. Return whether any ran.

        The end of a shell or a child starts a new turn of its parent, so this is repeated until it
        finds nothing to end.
        """
        for sweep_index in range(MAX_TERMINATION_SWEEPS):
            family = list(sessions)
            for session in family:
                family += await self.read_list("children", session)
            were_busy = [await self._terminate_session(session) for session in reversed(family)]
            if not any(were_busy):
                return sweep_index > 0
            await asyncio.sleep(SWEEP_INTERVAL_S)
        raise PortError(f"the sessions of {sessions[0]} keep starting new turns")

    async def discard_inbox_item(self, session: str, item_id: str) -> None:
        """Delete the undelivered message `item_id` from the inbox of `session`."""
        await self._request("DELETE", _build_session_path(session, "inbox", item_id))

    async def read_status(self, session: str) -> SessionStatus:
        """Return whether `session` is active, and how its turns ended."""
        # Activity is read first: a turn that this read misses has ended, and so left its outcome.
        is_active = session in await self._list_active_sessions()
        if (info := await self._get(_build_session_path(session))) is None:
            return SessionStatus()
        turn_ends = await self._list_messages(session, type="idle") or []
        is_cut = not is_active and info["time"].get("busy", 0) > info["time"].get("idle", 0)
        outcomes = tuple(turn_end["outcome"] for turn_end in turn_ends)
        return SessionStatus(is_active, is_cut, outcomes, info.get("parentID"))

    async def read_list(self, kind: ListKind, session: str) -> Sequence[str]:
        """Return the IDs in the list `kind` of `session`."""
        match kind:
            case "children":
                items = await self._get_all_pages("/api/session", parentID=session)
            case "messages":
                items = await self._list_messages(session, type="user")
            case "shells":
                items, _ = await self._list_running_shells(session)
            case _:
                items = await self._get(_build_session_path(session, _QUEUE_ROUTES[kind]))
        return [item["id"] for item in items or ()]

    async def read_conversation(
        self, session: str, cursor: str | None
    ) -> list[WatchedMessage] | None:
        """Return the finished messages of `session` after `cursor`, or None if it is deleted."""
        if (messages := await self._list_messages(session)) is None:
            return None
        message_ids = [message["id"] for message in messages]
        start_index = message_ids.index(cursor) + 1 if cursor in message_ids else 0
        unread = []
        for message in messages[start_index:]:
            role = message["type"]
            if role == "assistant" and "completed" not in message["time"]:
                if session in await self._list_active_sessions():
                    break  # The message is still being written.
            elif role in ("user", "assistant"):
                parts = [
                    part["text"] for part in message.get("content", ()) if part["type"] == "text"
                ]
                if text := message.get("text") or "\n".join(parts):
                    unread.append(WatchedMessage(message["id"], f"{role}: {text}"))
        return unread

    async def list_questions(self) -> list[OpenQuestion]:
        """Return the unanswered forms of every active session."""
        return [
            OpenQuestion(session, form["id"], [_parse_field(item, form) for item in form["fields"]])
            for session in await self._list_active_sessions()
            for form in await self._get(_build_session_path(session, "form")) or ()
        ]

    def register_form(self, session: str, form_id: str) -> None:
        """Remember that `form_id` belongs to `session`, which `read_form` needs to know."""
        self._session_by_form[form_id] = session
        if len(self._session_by_form) > MAX_REGISTERED_FORMS:
            del self._session_by_form[next(iter(self._session_by_form))]

    async def read_form(self, form_id: str) -> Form | None:
        """Return the registered form `form_id`, or None if it does not exist."""
        if (session := self._session_by_form.get(form_id)) is None:
            return None
        if (form := await self._get(_build_session_path(session, "form", form_id))) is None:
            return None
        answer = form["state"].get("answer")
        return Form(form["sessionID"], answer and "; ".join(map(str, answer.values())))

    async def reply_to_form(self, session: str, form_id: str, answer: str) -> None:
        """Answer `form_id` with `answer`, a JSON object that has a value for each field."""
        try:
            values = json.decode(answer, type=dict)
        except DecodeError, RecursionError:
            raise PortError(f"the answer {answer[:100]!r} is not a JSON object") from None
        await self._post(_build_session_path(session, "form", form_id, "reply"), {"answer": values})

    async def read_origin(self, session: str) -> SessionOrigin | None:
        """Return the latest subagent call that ran `session`, or None if there is none."""
        info = await self._get(_build_session_path(session)) or {}
        if not (parent := info.get("parentID")):
            return None
        calls = [
            part
            for message in await self._list_messages(parent, type="assistant") or ()
            for part in message["content"]
            if part.get("name") == "subagent"
            and part["state"].get("metadata", {}).get("sessionID") == session
        ]
        if not calls:
            return None
        prompt, is_fresh = calls[-1]["state"]["input"]["prompt"], len(calls) == 1
        return SessionOrigin(parent, calls[-1]["id"], prompt, is_fresh)

    async def listen_for_hints(self, on_hint: Callable[[], None]) -> None:
        """Call `on_hint` whenever a turn or a shell may have ended. Never returns."""
        while True:
            with suppress(httpx.HTTPError):
                timeout = httpx.Timeout(20, read=120)
                async with self._http.stream("GET", "/api/event", timeout=timeout) as events:
                    events.raise_for_status()
                    on_hint()  # The server does not replay events missed while disconnected.
                    async for line in events.aiter_lines():
                        if any(f'"type":"{prefix}' in line for prefix in _HINT_EVENT_PREFIXES):
                            on_hint()
            self._are_routes_verified = False
            await asyncio.sleep(RECONNECT_DELAY_S)

    async def _terminate_session(self, session: str) -> bool:
        shells, query = await self._list_running_shells(session)
        for shell in shells:
            await self._request("DELETE", f"/api/shell/{quote(shell['id'], safe='')}", params=query)
        is_active = session in await self._list_active_sessions()
        await self._request("POST", _build_session_path(session, "interrupt"))
        # The interrupt parks the server's notifications of the shells and children that ended.
        for item in await self._get(_build_session_path(session, "inbox")) or ():
            if item["type"] == "synthetic":
                await self.discard_inbox_item(session, item["id"])
        return is_active or bool(shells)

    async def _list_active_sessions(self) -> Any:
        return await self._get("/api/session/active")

    async def _list_messages(self, session: str, **query: str) -> list[Any] | None:
        return await self._get_all_pages(_build_session_path(session, "message"), **query)

    async def _list_running_shells(self, session: str) -> tuple[list[Any], dict[str, str]]:
        """Return the running shells of `session`, and the query that selects their Location."""
        if (info := await self._get(_build_session_path(session))) is None:
            return [], {}
        query = {"location[directory]": info["location"]["directory"]}
        shells = [
            shell
            for shell in await self._get("/api/shell", **query)
            if shell["status"] == "running" and shell["metadata"].get("sessionID") == session
        ]
        return shells, query

    async def _get_all_pages(self, path: str, **query: str) -> list[Any] | None:
        items: list[Any] = []
        paging = {"order": "asc"}
        while page := await self._request(
            "GET", path, params=query | paging | {"limit": PAGE_SIZE}
        ):
            items += page["data"]
            if len(page["data"]) < PAGE_SIZE:
                return items
            paging = {"cursor": page["cursor"]["next"]}
        return None

    async def _get(self, path: str, **query: str) -> Any:
        response = await self._request("GET", path, params=query)
        return response and response["data"]

    async def _post(self, path: str, body: object) -> None:
        if await self._request("POST", path, json=body) is None:
            raise PortError(f"OpenCode has no {path}")

    async def _request(self, method: str, path: str, **options: Any) -> Any:
        """Return the decoded response, or None if the resource does not exist.

        The routes are verified first, so that another server's 404 is never taken for absence.
        """
        if not self._are_routes_verified:
            routes = (await self._send("GET", "/openapi.json") or {}).get("paths", {})
            if not all(f"/api/session/{{sessionID}}/{name}" in routes for name in _REQUIRED_ROUTES):
                raise PortError(f"{self._http.base_url} lacks the routes of OpenCode 2")
            self._are_routes_verified = True
        return await self._send(method, path, **options)

    async def _send(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = await self._http.request(method, path, **options)
            if response.status_code == 401:
                raise PortError("OpenCode refuses the password in OPENCODE_SERVER_PASSWORD")
            if response.status_code == 404 and "NotFoundError" in response.text:
                return None
            if not response.is_success:
                raise PortError(f"OpenCode returned {response.status_code}: {response.text[:200]}")
            return json.decode(response.content or b"{}", type=dict)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise PortError(f"OpenCode at {self._http.base_url} is unreachable: {cause}") from None
        except DecodeError:
            raise PortError(f"{self._http.base_url} did not return a JSON object") from None


def parse_opencode_url(url: str) -> httpx.URL:
    """Parse `url`. Raise `ServiceError` unless it is HTTPS or loopback, without credentials."""
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        is_loopback = parsed.scheme == "http" and parsed.host in ("127.0.0.1", "::1", "localhost")
        if (is_loopback or parsed.scheme == "https") and not parsed.userinfo:
            return parsed
    raise ServiceError(
        "--opencode must be a URL like http://127.0.0.1:4096, or https for another machine,"
        " with the password in OPENCODE_SERVER_PASSWORD"
    )


def _build_session_path(*segments: str) -> str:
    return "/api/session/" + "/".join(quote(segment, safe="") for segment in segments)


def _parse_field(field: dict[str, Any], form: dict[str, Any]) -> FormField:
    label = field.get("description") or field.get("title") or form["title"]
    options = [option["value"] for option in field.get("options", ())]
    return FormField(field["key"], field["type"], label, options)
