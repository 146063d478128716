"""The reference as an `Implementation`, for simulations that need no adapter or target."""

from onceward.hosts.lockstep import LockstepProcess
from onceward_spec.recurring.lockstep import FEATURES


class ReferenceImplementation:
    """The recurring reference in this process, with every feature."""

    features = frozenset(FEATURES)

    def get_recurring_process(self, index: int) -> LockstepProcess:
        """Return a new process, whatever its `index`."""
        return LockstepProcess()
