"""How long the harness waits for an adapter."""

from typing import NamedTuple


class Timeouts(NamedTuple):
    """Limits in real seconds. The defaults allow for a JVM on a loaded CI machine.

    An adapter that exits or writes an invalid line is rejected at once, whatever these are.
    """

    startup_seconds: float = 60.0  # Until the reply to `hello`.
    reply_seconds: float = 30.0  # For each later reply.


DEFAULT_TIMEOUTS = Timeouts()
