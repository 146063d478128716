"""The watched conversations, into which a scenario posts messages.

The monitors cannot read a cursor. Instead, each message begins and ends with a unique marker, such
as `MARKA3X` for the third message of `chat-a`, and they count the markers in each start text.
"""

from math import inf

from msgspec import json

from onceward_properties.recurring import actions, events
from onceward_properties.recurring.environment import RecurringEnvironment
from onceward_spec.recurring.calls import WatchedMessage

# What an implementation may add to each message in a start text, such as a label or JSON syntax.
_MESSAGE_OVERHEAD_BYTES = 120
# The worst case of JSON's ASCII escapes, for a two-byte character.
_ESCAPE_FACTOR = 3
_MAX_LARGE_MESSAGES_PER_STEP = 5  # Each can have 256 KiB.


class WatchedConversations:
    """Performs the actions on `watches`. Each method returns whether its action applied."""

    def __init__(self, environment: RecurringEnvironment, watches: tuple[str, ...]) -> None:
        self._environment = environment
        self._watches = watches
        sample_bytes = len(json.encode(environment.text_sample)) * _ESCAPE_FACTOR
        self._small_bytes = _MESSAGE_OVERHEAD_BYTES + sample_bytes
        # Small messages must always fit together. The rest is left for the instructions.
        self._capacity_bytes = environment.limits.input_bytes * 3 // 4
        self.remaining_small_count = self._capacity_bytes // self._small_bytes

    def post_messages(self, action: actions.PostMessage) -> bool:
        """Append `action.count` messages of `action.size` to `action.conversation`."""
        messages = self._get_messages(action.conversation)
        if messages is None:
            return False
        copy_count = 2 if action.duplicated else 1
        if action.size == "small":
            if action.count * copy_count > self.remaining_small_count:
                return False
            self.remaining_small_count -= action.count * copy_count
        elif action.count > _MAX_LARGE_MESSAGES_PER_STEP or action.duplicated:
            return False
        conversation, ids = action.conversation, self._environment.ids
        share = self._get_capacity_share(action.size) * copy_count
        for _ in range(action.count):
            marker = f"MARK{conversation[-1].upper()}{len(messages) + 1}X"
            text = self._build_text(marker, action.size)
            for _ in range(copy_count):
                message_id = ids.format_scoped_id(conversation, len(messages) + 1)
                messages.append(WatchedMessage(message_id, text))
            posted = events.WatchedMessagePosted(
                conversation, marker, 2 * copy_count, share, action.size == "oversize"
            )
            self._environment.emit(None, posted)
        return True

    def delete_conversation(self, action: actions.DeleteConversation) -> bool:
        """Delete `action.conversation`, so that every later read of it returns null."""
        if self._get_messages(action.conversation) is None:
            return False
        self._environment.runtime.conversations[action.conversation] = None
        self._environment.emit(None, events.ConversationDeleted(action.conversation))
        return True

    def _get_messages(self, conversation: str) -> list[WatchedMessage] | None:
        if conversation not in self._watches:
            return None
        return self._environment.runtime.conversations.setdefault(conversation, [])

    def _get_capacity_share(self, size: actions.MessageSize) -> float:
        environment = self._environment
        if size == "small":
            return self._small_bytes / self._capacity_bytes
        has_known_capacity = "limits" in environment.implementation.features
        if size == "large" and has_known_capacity and environment.text_sample.isascii():
            return (self._get_large_bytes() + self._small_bytes) / self._capacity_bytes
        return inf

    def _get_large_bytes(self) -> int:
        return self._environment.limits.input_bytes * 6 // 10

    def _build_text(self, marker: str, size: actions.MessageSize) -> str:
        """Return a text of `size` between two of `marker`. It is ASCII only if the sample is."""
        environment = self._environment
        head, tail = marker + environment.text_sample, f" {marker}"
        oversize_bytes = environment.limits.input_bytes - environment.instructions_bytes
        text_bytes = {"small": 0, "large": self._get_large_bytes(), "oversize": oversize_bytes}
        padding_bytes = max(0, text_bytes[size] - len((head + tail).encode()))
        wide_count = 0 if head.isascii() else padding_bytes // 2
        return head + "é" * wide_count + "." * (padding_bytes - 2 * wide_count) + tail
