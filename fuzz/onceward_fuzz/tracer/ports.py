"""Lets the scenarios of a program that binds a fixed port take turns, across all workers."""

import socket
from contextlib import suppress
from time import monotonic, sleep

_CLAIM_PREFIX = "\0onceward-port-"  # A leading NUL makes a socket's name abstract.
_RETRY_SECONDS = 0.005
_MAX_WAIT_SECONDS = 600


class PortClaims:
    """The ports that one tracer has claimed. The kernel releases them if this process dies."""

    def __init__(self) -> None:
        self.waited_seconds = 0.0
        self._claims: dict[int, socket.socket] = {}

    def claim(self, port: int) -> None:
        """Wait until no other tracer has `port`, and keep it until `release_all` is called."""
        if port in self._claims:
            return
        claim = self._claims[port] = socket.socket(socket.AF_UNIX)
        started_at = monotonic()
        while monotonic() - started_at < _MAX_WAIT_SECONDS:
            with suppress(OSError):
                claim.bind(f"{_CLAIM_PREFIX}{port}")
                break
            sleep(_RETRY_SECONDS)
        self.waited_seconds += monotonic() - started_at

    def release_all(self) -> None:
        """Release every port."""
        while self._claims:
            self._claims.popitem()[1].close()
