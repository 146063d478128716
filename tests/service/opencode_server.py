"""A real OpenCode server with a scripted model, in a namespace that has only loopback."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from service_fixtures import find_free_port, is_in_namespace, wait_until

OPENCODE_BINARY = Path(sys.prefix, "opencode/node_modules/@opencode/cli-linux-x64/bin/opencode")
DISABLED_FEATURES = "AUTOUPDATE MODELS_FETCH FREE_MODELS PROJECT_CONFIG CLAUDE_CODE FFF FILEWATCHER"
DISABLED_PLUGINS = (
    "provider.* websearch.* wellknown browser tool.webfetch tool.websearch tool.grep tool.glob"
)
ASKER_AGENT = """---
description: Asks the user
mode: subagent
permissions: [{action: question, resource: "*", effect: allow}]
---
"""


class ScriptedModelHandler(BaseHTTPRequestHandler):
    """A session's script is chosen by a keyword in its first prompt. Each call takes one step.

    A step is a tool call `(name, arguments)`, an HTTP status, text, or a function that returns one.
    """

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]
        self.server.messages_by_session[self.headers["x-opencode-session-id"]] = messages
        prompts = [message["content"] for message in messages if message["role"] == "user"]
        first_prompt, scripts = json.dumps(prompts[:1]), self.server.scripts
        script = next((scripts[keyword] for keyword in scripts if keyword in first_prompt), [])
        step_index = sum(message["role"] == "assistant" for message in messages)
        step = script[step_index] if step_index < len(script) else "Finished."
        with suppress(ConnectionError):
            self.send_step(step(messages) if callable(step) else step, f"call_{step_index}")

    def send_step(self, step, call_id):
        if isinstance(step, int):
            self.send_error(step)
            return
        delta, finish_reason = {"content": step}, "stop"
        if isinstance(step, tuple):
            function = {"name": step[0], "arguments": json.dumps(step[1])}
            calls = [{"index": 0, "id": call_id, "type": "function", "function": function}]
            delta, finish_reason = {"tool_calls": calls}, "tool_calls"
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for choice in ({"delta": delta}, {"delta": {}, "finish_reason": finish_reason}):
            chunk = json.dumps({"choices": [{"index": 0, **choice}]})
            self.wfile.write(f"data: {chunk}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


class OpenCodeServer:
    def __init__(self, directory, plugin_source):
        assert is_in_namespace() and "eth0" not in dict(socket.if_nameindex()).values()
        self.model = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedModelHandler)
        self.scripts = self.model.scripts = {}
        self.messages_by_session = self.model.messages_by_session = {}
        self.directory, self.port = directory, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(
            base_url=self.url, auth=("opencode", "pw"), trust_env=False, timeout=60
        )
        xdg_names = [f"XDG_{kind}_HOME" for kind in ("CONFIG", "DATA", "CACHE", "STATE")]
        self.environment = {name: str(directory / name) for name in ("HOME", "TMPDIR", *xdg_names)}
        for path in self.environment.values():
            os.makedirs(path)
        self.environment |= {f"OPENCODE_DISABLE_{name}": "1" for name in DISABLED_FEATURES.split()}
        self.environment["OPENCODE_SERVER_PASSWORD"] = "pw"
        config_directory = directory / "XDG_CONFIG_HOME" / "opencode"
        (config_directory / "plugins").mkdir(parents=True)
        (config_directory / "plugins" / "onceward.js").write_text(plugin_source)
        (config_directory / "agents").mkdir()
        (config_directory / "agents" / "asker.md").write_text(ASKER_AGENT)
        (config_directory / "opencode.json").write_text(json.dumps(self.build_config()))

    def build_config(self):
        model_url = f"http://127.0.0.1:{self.model.server_port}/v1"
        return {
            "model": "mock/m",
            "share": "disabled",
            "update": "disable",
            "lsp": False,
            "formatter": False,
            "snapshots": False,
            "plugins": [f"-opencode.{name}" for name in DISABLED_PLUGINS.split()],
            "policies": [
                {"effect": "deny", "action": "provider.use", "resource": "*"},
                {"effect": "allow", "action": "provider.use", "resource": "mock"},
            ],
            "providers": {
                "mock": {
                    "package": "@opencode/ai/providers/openai-compatible",
                    "settings": {"baseURL": model_url, "apiKey": "x"},
                    "models": {"m": {"name": "m"}},
                }
            },
        }

    def __enter__(self):
        threading.Thread(target=self.model.serve_forever, daemon=True).start()
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.model.shutdown()

    def start(self):
        arguments = "serve", "--hostname", "127.0.0.1", "--port", str(self.port), "--stdio"
        self.process = subprocess.Popen(
            [OPENCODE_BINARY, *arguments],
            env=self.environment,
            cwd=self.directory,
            stdin=subprocess.PIPE,
        )
        wait_until(self.is_ready)

    def is_ready(self):
        with suppress(httpx.HTTPError):
            return self.http.get("/api/session/active").is_success

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def get_transcript(self, session):
        """Return the messages of the latest model call of `session`, as JSON."""
        return json.dumps(self.messages_by_session.get(session))
