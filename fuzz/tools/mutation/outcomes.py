"""What can become of a generated mutant."""

from enum import IntEnum, auto


class Outcome(IntEnum):
    """A mutant's outcome. A later member replaces an earlier one as more scenarios run."""

    UNREACHED = auto()  # No scenario executes the changed line.
    SAME_OUTPUT = auto()
    STORE_CALLS_DIFFER = auto()
    PROSE_DIFFERS = auto()
    SURVIVED = auto()  # Its observable output differs, and no rule is violated.
    IMPLEMENTATION_DEFINED = auto()  # It differs on an implementation-defined rule alone.
    DETECTED = auto()  # It violates a required rule.
    CRASHED = auto()
    INVALID_MESSAGE = auto()
    TIMED_OUT = auto()


# For each field of `OutputDigests`: the outcome if it is the first that differs.
OUTPUT_OUTCOMES = (Outcome.SURVIVED, Outcome.PROSE_DIFFERS, Outcome.STORE_CALLS_DIFFER)
# A user's check of such a mutant would exit 2.
ERROR_OUTCOMES = (Outcome.CRASHED, Outcome.INVALID_MESSAGE, Outcome.TIMED_OUT)
# A mutant with one of these is not run again.
FINAL_OUTCOMES = (Outcome.DETECTED, *ERROR_OUTCOMES)
