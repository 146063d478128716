"""The reference, as an `Implementation` that a simulation can run with its contracts on."""

from onceward.hosts.continuation import ContinuationProcess


class Reference:
    """The continuation reference, in this process."""

    features = frozenset(("transactions", "answers"))

    def get_continuation_process(self, index: int) -> ContinuationProcess:
        """Return a new process, whatever its `index`."""
        return ContinuationProcess()
