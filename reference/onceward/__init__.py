"""The reference scheduler: pure decisions, and procedures that do all their I/O through ports.

The names exported here compute when a daily schedule is due, and can be used on their own.
"""

from onceward.clock import BadClock, DailyClock, Due, due_on, latest_due, next_due

__all__ = ["BadClock", "DailyClock", "Due", "due_on", "latest_due", "next_due"]
