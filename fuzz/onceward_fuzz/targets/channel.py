"""JSON-RPC with one child process, over its stdin and stdout.

Theory of operation
-------------------
The child is untrusted: it may never reply, stop reading, flood either output or start children of
its own. So no read or write blocks without a deadline, every buffer is bounded, and stderr is
drained during each wait so that the child cannot block on it. The child ends together with its
descendants: see `child.py`.

Every error quotes the last line in each direction and the end of the child's stderr.
"""

import fcntl
import os
import select
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

from msgspec import DecodeError, Raw, json

from onceward_fuzz.targets.affinity import AffinityTuner
from onceward_fuzz.targets.child import Child, GroupChild
from onceward_fuzz.targets.timeouts import DEFAULT_TIMEOUTS, Timeouts
from onceward_properties.simulator.errors import AdapterError
from onceward_spec.protocol import wire

MAX_LINE_BYTES = 16 << 20
MAX_STDERR_BYTES_PER_REPLY = 64 << 20
_READ_SIZE_BYTES = 65536
_LARGE_PIPE_BYTES = 256 << 10
_STDERR_TAIL_BYTES = 2000
_STDERR_TAIL_LINE_COUNT = 12
_EXCERPT_BYTES = 300
_REQUEST_TEMPLATE = b'{"jsonrpc":"2.0","id":%d,"method":"%b","params":%b}'
_REPLY_TEMPLATE = b'{"jsonrpc":"2.0","id":%b,"result":%b}\n'
_DECODE_ERRORS = (DecodeError, UnicodeError, RecursionError)
_decode_message = json.Decoder(wire.RpcMessage).decode
_decode_batch = json.Decoder(list[wire.RpcMessage] | wire.RpcMessage).decode


class ChildExitError(AdapterError):
    """The adapter ended, or closed its stdout, while a reply was due."""


class RpcError(AdapterError):
    """The adapter replied with the JSON-RPC error `error_object`. `message` adds the context."""

    def __init__(self, message: str, error_object: wire.RpcErrorObject) -> None:
        super().__init__(message, error_object)
        self.message, self.error_object = message, error_object

    def __str__(self) -> str:
        return self.message


class Channel:
    """Starts `command` with `start_child`, and exchanges JSON-RPC lines within `timeouts`."""

    def __init__(
        self,
        command: Sequence[str],
        timeouts: Timeouts = DEFAULT_TIMEOUTS,
        start_child: Callable[[Sequence[str], Sequence[int]], Child] = GroupChild,
    ) -> None:
        child_stdin_fd, self._stdin_fd = os.pipe()
        self._stdout_fd, child_stdout_fd = os.pipe()
        self._stderr_fd, child_stderr_fd = os.pipe()
        child_fds = child_stdin_fd, child_stdout_fd, child_stderr_fd
        try:
            self._child = start_child(command, child_fds)
        except AdapterError:
            self._close_pipes()
            raise
        finally:
            for fd in child_fds:
                os.close(fd)
        os.set_blocking(self._stdin_fd, False)
        os.set_blocking(self._stderr_fd, False)
        self._poll = select.poll()
        self._poll.register(self._stdout_fd, select.POLLIN)
        self._poll.register(self._stderr_fd, select.POLLIN)
        self._affinity = AffinityTuner(self._child.pid)
        self._last_request_id = self._stderr_bytes_since_reply = 0
        self._write_buffer = self._read_buffer = b""
        self._last_sent = self._last_received = self._stderr_tail = b""
        self.timeouts = timeouts
        self.closed = False

    def call[T](self, method: str, params: wire.Message, decoder: json.Decoder[T]) -> T:
        """Send `method` with `params`, and return its result as parsed by `decoder`."""
        result = self.receive_result(self.send_request(method, params), method, decoder)
        self._affinity.count_round_trip()
        return result

    def call_batch[T](
        self, method: str, all_params: Sequence[wire.Message], decoder: json.Decoder[T]
    ) -> list[T]:
        """Send `method` with each of `all_params` in one batch, and return the results in order."""
        first_id = self._last_request_id + 1
        requests = [self._encode_request(method, params) for params in all_params]
        self._last_sent = b"[%b]\n" % b",".join(requests)
        self._write(self._last_sent)
        batch = self._receive_line(_decode_batch)
        responses = batch if isinstance(batch, list) else [batch]
        for response in responses:
            self._raise_if_error(response)
        ids = [response.id for response in responses]
        if ids != (expected_ids := list(range(first_id, self._last_request_id + 1))):
            raise self.build_error(f"it answered the IDs {ids} of a batch; expected {expected_ids}")
        self._affinity.count_round_trip()
        description = f"its result for `{method}`"
        return [self.decode(response.result, decoder, description) for response in responses]

    def send_request(self, method: str, params: wire.Message) -> int:
        """Send `method` with `params` without waiting, and return the request's ID."""
        self._last_sent = self._encode_request(method, params) + b"\n"
        self._write(self._last_sent)
        return self._last_request_id

    def send_reply(self, request_id: int | str, result: wire.Message | None = None) -> None:
        """Answer the child's request `request_id` with `result`."""
        self._write(_REPLY_TEMPLATE % (json.encode(request_id), json.encode(result)))

    def receive_result[T](self, request_id: int, method: str, decoder: json.Decoder[T]) -> T:
        """Return the result of the request `request_id` for `method`, as parsed by `decoder`."""
        response = self.receive_message(is_startup=request_id == 1)
        if response.id != request_id or response.method:
            raise self.build_error(f"its response has the ID {response.id}; expected {request_id}")
        return self.decode(response.result, decoder, f"its result for `{method}`")

    def receive_message(self, is_startup: bool = False) -> wire.RpcMessage:
        """Return the child's next line. `is_startup` selects the longer of the two timeouts."""
        message = self._receive_line(_decode_message, is_startup)
        self._raise_if_error(message)
        return message

    def decode[T](self, raw: Raw, decoder: json.Decoder[T], description: str) -> T:
        """Parse `raw` with `decoder`. An error refers to the value as `description`."""
        try:
            return decoder.decode(raw or b"null")
        except _DECODE_ERRORS as error:
            raise self.build_error(f"{description} is malformed: {error}") from None

    def wait_for_line(self, timeout_seconds: float) -> bool:
        """Return whether a whole line is available on stdout within `timeout_seconds`."""
        deadline, new_data, has_polled = monotonic() + timeout_seconds, self._read_buffer, False
        while b"\n" not in new_data:
            self._last_received = self._read_buffer
            if len(self._read_buffer) > MAX_LINE_BYTES:
                raise self.build_error(f"it wrote a line of over {MAX_LINE_BYTES >> 20} MiB")
            if self._stderr_bytes_since_reply > MAX_STDERR_BYTES_PER_REPLY:
                size = f"{MAX_STDERR_BYTES_PER_REPLY >> 20} MiB"
                raise self.build_error(f"it wrote over {size} to stderr without answering")
            remaining_ms = max(0, (deadline - monotonic()) * 1000)
            if has_polled and not remaining_ms:
                return False
            has_polled = True
            for fd, _ in self._poll.poll(min(remaining_ms, 1 if self._write_buffer else 60_000)):
                if fd == self._stderr_fd:
                    self._stderr_bytes_since_reply += self._read_stderr()
                elif new_data := os.read(fd, _READ_SIZE_BYTES):
                    self._read_buffer += new_data
                else:
                    problem = f"it {self._describe_exit()} without answering"
                    raise ChildExitError(self._add_context(problem))
            if self._write_buffer:
                self._write(b"")
        return True

    def build_error(self, problem: str) -> AdapterError:
        """Return an error that states `problem`, and quotes the last traffic and stderr."""
        return AdapterError(self._add_context(problem))

    def build_timeout_error(self, is_startup: bool) -> AdapterError:
        """Return the error for a reply that took too long, which is the first if `is_startup`."""
        seconds = self.timeouts.startup_seconds if is_startup else self.timeouts.reply_seconds
        option = "--startup-timeout" if is_startup else "--reply-timeout"
        return self.build_error(
            f"it gave no answer in {seconds:g} seconds; end each answer with a newline and "
            f"flush stdout, or raise {option}"
        )

    def read_stderr_tail(self) -> bytes:
        """Return the end of what the child has written to stderr."""
        for _ in range(16):  # Bounded, because the child may still be writing.
            if self.closed or not self._read_stderr():
                break
        return self._stderr_tail

    def enlarge_pipes(self) -> None:
        """Let each side write a long line while the other is busy, where the system allows it."""
        if sys.platform == "linux":
            for fd in (self._stdin_fd, self._stdout_fd):
                with suppress(PermissionError):  # The user's quota of pipe memory is spent.
                    fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _LARGE_PIPE_BYTES)

    def close(self) -> None:
        """Kill the child and its descendants."""
        if not self.closed:
            self._affinity.unpin()
            self._child.kill()
            self.closed = True
            self._close_pipes()

    def _encode_request(self, method: str, params: wire.Message) -> bytes:
        self._last_request_id += 1
        return _REQUEST_TEMPLATE % (self._last_request_id, method.encode(), json.encode(params))

    def _receive_line[T](self, decode: Callable[[bytes], T], is_startup: bool = False) -> T:
        seconds = self.timeouts.startup_seconds if is_startup else self.timeouts.reply_seconds
        if not self.wait_for_line(seconds):
            raise self.build_timeout_error(is_startup)
        self._stderr_bytes_since_reply = 0
        self._last_received, _, self._read_buffer = self._read_buffer.partition(b"\n")
        try:
            return decode(self._last_received)
        except _DECODE_ERRORS as error:
            problem = f"it wrote a line that is not a JSON-RPC response ({error})"
            raise self.build_error(f"{problem}; send logs to stderr, not stdout") from None

    def _raise_if_error(self, message: wire.RpcMessage) -> None:
        if message.error is not None:
            raise RpcError(self._add_context("it answered with an error"), message.error)

    def _close_pipes(self) -> None:
        for fd in (self._stdin_fd, self._stdout_fd, self._stderr_fd):
            os.close(fd)

    def _write(self, data: bytes) -> None:
        """Append `data` to the write buffer, and write as much of that as the pipe accepts."""
        pending = self._write_buffer + data
        try:
            self._write_buffer = pending[os.write(self._stdin_fd, pending) :]
        except BlockingIOError:
            self._write_buffer = pending
        except BrokenPipeError:
            self._write_buffer = b""  # The next read reports how the child ended.

    def _read_stderr(self) -> int:
        """Move one chunk of stderr to its tail buffer, and return the chunk's length."""
        try:
            chunk = os.read(self._stderr_fd, _READ_SIZE_BYTES)
        except BlockingIOError:
            return 0
        if not chunk:
            with suppress(KeyError):
                self._poll.unregister(self._stderr_fd)
        self._stderr_tail = (self._stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]
        return len(chunk)

    def _describe_exit(self) -> str:
        if (status := self._child.wait(1)) is None:
            return "closed its stdout"
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    def _add_context(self, problem: str) -> str:
        lines = [problem, f"  sent:     {format_excerpt(self._last_sent)}"]
        if self._last_received:
            lines.append(f"  received: {format_excerpt(self._last_received)}")
        stderr_lines = self.read_stderr_tail().decode(errors="replace").splitlines()
        if stderr_lines:
            lines.append("  the end of its stderr:")
            lines.extend(f"    {line}" for line in stderr_lines[-_STDERR_TAIL_LINE_COUNT:])
        return "\n".join(lines)


def format_excerpt(line: bytes) -> str:
    """Decode the start of `line` for an error message."""
    text = line[:_EXCERPT_BYTES].decode(errors="replace").rstrip()
    return f"{text} ..." if len(line) > _EXCERPT_BYTES else text
