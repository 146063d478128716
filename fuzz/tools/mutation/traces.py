"""Recording everything that the reference outputs during a scenario, to compare mutants with it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha1
from typing import Any, NamedTuple, get_args
from unittest.mock import patch

from msgspec import json

from onceward.hosts.gateway import ClientProcess, GatewayProcess
from onceward.hosts.tasks import TaskHost
from onceward_fuzz.targets.local import LocalTarget
from onceward_spec.protocol.lockstep import StepInput, StepOutput
from onceward_spec.protocol.store import StoreCall

_STORE_CALL_TYPES = frozenset(get_args(StoreCall))
_PROSE_FIELD = re.compile(rb',"(?:detail|notice)":"(?:[^"\\]|\\.)*"')
_encode = json.Encoder(enc_hook=repr, order="deterministic").encode


class OutputDigests(NamedTuple):
    """Hashes of a scenario's output. Each field covers more than the one before it."""

    observable: bytes
    with_prose: bytes  # Adds the fields that are text for people, which no rule checks.
    with_store_calls: bytes  # Adds store calls with their values, and the gateway's permits.


class OutputRecording:
    """The output of every process of the reference, in order."""

    def __init__(self) -> None:
        self.observable: list[object] = []
        self.internal: list[object] = []

    def add_output(self, host: TaskHost[Any], now: int, output: StepOutput) -> None:
        """Record the `output` of `host` at `now`, without the IDs that only pair messages."""
        for request in output.calls or ():
            entries = self.internal if type(request.call) in _STORE_CALL_TYPES else self.observable
            entries.append((now, request.call))
        self.observable.extend((now, result.reply) for result in output.done or ())
        self.observable.extend((now, timer.after_ms) for timer in output.timers or ())
        if output.cancelled or output.exited:
            self.observable.append((now, len(output.cancelled or ()), len(output.exited or ())))
        if type(host) is ClientProcess:
            self.observable.append(host.ports.memory)
        elif type(host) is GatewayProcess:
            self.internal.append((host.ports.memory.permits, host.ports.memory.pending_deletions))

    def compute_digests(self) -> OutputDigests:
        """Return the hashes of everything recorded so far."""
        text = _encode(self.observable)
        texts = _PROSE_FIELD.sub(b"", text), text, text + _encode(self.internal)
        return OutputDigests(*(sha1(each).digest() for each in texts))


@contextmanager
def record_output() -> Iterator[OutputRecording]:
    """Yield a recording that receives the reference's output until the context ends."""
    recording, send, next_due = OutputRecording(), TaskHost.send, LocalTarget.query_next_due

    def send_and_record(host: TaskHost[Any], message: StepInput) -> StepOutput:
        output = send(host, message)
        recording.add_output(host, message.now, output)
        return output

    def get_next_due_and_record(target: LocalTarget, time: str, zone: str, after: int) -> int:
        recording.observable.append(due_at := next_due(target, time, zone, after))
        return due_at

    with (
        patch.object(TaskHost, "send", send_and_record),
        patch.object(LocalTarget, "query_next_due", get_next_due_and_record),
    ):
        yield recording
