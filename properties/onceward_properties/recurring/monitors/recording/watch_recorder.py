"""Records which watched messages each passage received.

Cursors are stored data, which the harness never reads. Each watched message contains a unique
marker instead, and the markers in a start message show where the cursor was.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from onceward_properties.invariants.recurring_history import WatchedInput
from onceward_properties.recurring import events
from onceward_properties.recurring.monitors.recording.segment import TraceSegment, format_passage
from onceward_spec.recurring.calls import PassageClaim


@dataclass(slots=True)
class _Conversation:
    messages: list[events.WatchedMessagePosted] = field(default_factory=list)
    visible_count: int = 0
    """How many messages were posted before any read that is open now or starts later."""
    count_before_passage: int = 0
    """The value of `visible_count` when the latest passage began."""
    is_tracked: bool = True
    """False once the contract no longer determines the position of the cursor."""


class WatchRecorder:
    """Builds the `WatchedInput` records of one schedule."""

    def __init__(self) -> None:
        self._conversations: dict[str, _Conversation] = {}
        self._start_texts: dict[PassageClaim, list[str]] = {}
        self._unprocessed: list[events.WatchedMessagePosted] = []
        self._unprocessed_share = 0.0
        self._recorded_passage: PassageClaim | None = None
        self._watches: tuple[str, ...] | None = ()  # None if an edit has made them uncertain.

    @property
    def may_overflow(self) -> bool:
        """Whether the messages that no completed passage received may exceed one start input."""
        return round(self._unprocessed_share, 6) > 1

    def record_message(self, event: events.WatchedMessagePosted, is_concurrent: bool) -> None:
        """Record the message of `event`, which an open read may miss if `is_concurrent`."""
        conversation = self._conversations.setdefault(event.conversation, _Conversation())
        conversation.messages.append(event)
        self._unprocessed.append(event)
        self._unprocessed_share += event.capacity_share
        if event.is_oversize:
            # The contract does not say how to get past a message that can never fit.
            conversation.is_tracked = False
        if not is_concurrent:
            conversation.visible_count = len(conversation.messages)

    def record_admission(self, event: events.StartMessageAdmitted) -> None:
        """Record the start text of `event`."""
        self._start_texts.setdefault(event.claim, []).append(event.text)

    def extend_inputs(
        self, inputs: tuple[WatchedInput, ...], segment: TraceSegment
    ) -> tuple[WatchedInput, ...]:
        """Return `inputs` updated with the passages that started or completed in `segment`."""
        has_edit = any(attempt.action == "edit" for attempt in segment.activity.attempts)
        if has_edit:
            self._watches = None
        outcomes: list[tuple[PassageClaim, str | None]] = [
            (claim, result.outcome) for claim, result in segment.changes.archived
        ]
        if segment.after.pending:
            outcomes.append((segment.after.pending, None))
        if segment.changes.has_history_overflowed:
            for conversation in self._conversations.values():
                conversation.is_tracked = False  # An unseen passage may have completed.
        for claim, outcome in outcomes:
            if claim in segment.changes.begun:
                settings = segment.requests.settings_by_title.get(segment.before.snapshot.title)
                self._begin_passage(settings.watches if settings and not has_edit else None)
            if claim in self._start_texts and claim != self._recorded_passage:
                self._recorded_passage = claim
                inputs += self._build_inputs(claim, segment.runtime.input_may_overflow)
            if outcome == "completed":
                inputs = self._complete_inputs(inputs, claim, segment)
        for conversation in self._conversations.values():
            conversation.visible_count = len(conversation.messages)
        return inputs

    def _begin_passage(self, watches: tuple[str, ...] | None) -> None:
        self._watches = watches
        for conversation in self._conversations.values():
            conversation.count_before_passage = conversation.visible_count

    def _build_inputs(self, claim: PassageClaim, may_overflow: bool) -> tuple[WatchedInput, ...]:
        text = self._start_texts[claim][0]
        inputs = []
        for name, conversation in self._conversations.items():
            messages = conversation.messages
            if may_overflow and any(_is_split_pair(message, text) for message in messages):
                conversation.is_tracked = False  # The cursor may stop between the two.
            if conversation.is_tracked:
                indexes = [i for i, message in enumerate(messages) if _is_received(message, text)]
                must_fit = name in (self._watches or ()) and not may_overflow
                available_count = conversation.count_before_passage if must_fit else 0
                inputs.append(
                    WatchedInput(format_passage(claim), name, tuple(indexes), available_count)
                )
        return tuple(inputs)

    def _complete_inputs(
        self, inputs: tuple[WatchedInput, ...], claim: PassageClaim, segment: TraceSegment
    ) -> tuple[WatchedInput, ...]:
        texts = self._start_texts.get(claim, [""])
        self._unprocessed = [each for each in self._unprocessed if not _is_received(each, texts[0])]
        self._unprocessed_share = sum(each.capacity_share for each in self._unprocessed)
        # After a resend or a late delivery, the cursors may advance by a newer input than this.
        may_be_outdated = len(texts) > 1 or segment.runtime.get_family(claim).had_late_prompt
        passage = format_passage(claim)
        # A conversation whose first message arrived during the passage has no record yet.
        recorded_names = {watched.conversation for watched in inputs if watched.passage == passage}
        inputs += tuple(
            WatchedInput(passage, name, ())
            for name, conversation in self._conversations.items()
            if conversation.is_tracked and name not in recorded_names
        )
        return tuple(
            replace(
                watched,
                is_completed=True,
                skippable_count=self._get_skippable_count(watched, may_be_outdated),
            )
            if watched.passage == passage
            else watched
            for watched in inputs
        )

    def _get_skippable_count(self, watched: WatchedInput, may_be_outdated: bool) -> int:
        """Return the length of the conversation of `watched` if `may_be_outdated`, or else 0."""
        return len(self._conversations[watched.conversation].messages) if may_be_outdated else 0


def _is_received(message: events.WatchedMessagePosted, text: str) -> bool:
    return text.count(message.marker) >= message.marker_count


def _is_split_pair(message: events.WatchedMessagePosted, text: str) -> bool:
    """Return whether `message` stands for two equal messages, of which `text` has only one."""
    return message.marker_count > text.count(message.marker) == 2
