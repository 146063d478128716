"""The runs and slots of one job or issue, counted in equal bins of time for drawing."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from onceward_fuzz.audit.instants import MINUTE, Instant

BIN_COUNT = 120


class TimelineMark(StrEnum):
    """What a bin can contain. The values are the page's CSS classes."""

    SLOT = "slot"
    MISSED_SLOT = "missed"
    RUN = "run"
    FAILED_RUN = "failed"
    UNSCHEDULED_RUN = "unscheduled"
    INCONCLUSIVE_RUN = "unsure"
    VIOLATING_RUN = "violation"


@dataclass(slots=True)
class Timeline:
    """The marks of `subject` from `start` to `end`. `caption` describes its schedule."""

    subject: str
    caption: str
    zone: str
    start: Instant
    end: Instant
    bins: dict[int, Counter[TimelineMark]] = field(default_factory=dict)
    # The instant of each bin's first mark. Drawing a bin there keeps regular runs evenly spaced.
    bin_instants: dict[int, Instant] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.end = max(self.end, self.start + MINUTE)

    def add_mark(self, mark: TimelineMark, at: Instant, count: int = 1) -> None:
        """Count `mark` `count` times in the bin of the instant `at`."""
        at = min(max(at, self.start), self.end)
        bin_index = round(self.get_position(at))
        self.bins.setdefault(bin_index, Counter())[mark] += count
        self.bin_instants.setdefault(bin_index, at)

    def add_marks_between(
        self, mark: TimelineMark, first: Instant, last: Instant, count: int
    ) -> None:
        """Spread `count` marks evenly from `first` to `last`, and add those up to `end`."""
        spacing = (last - first) / max(count - 1, 1)
        if last > self.end:
            count = (self.end - first) // spacing + 1 if spacing else 0
        stride = max(count // (2 * BIN_COUNT), 1)
        for index in range(0, count, stride):
            self.add_mark(mark, first + index * spacing, min(stride, count - index))

    def get_position(self, at: Instant) -> float:
        """Return where the instant `at` is, from 0 at `start` to `BIN_COUNT - 1` at `end`."""
        return (at - self.start) / (self.end - self.start) * (BIN_COUNT - 1)
