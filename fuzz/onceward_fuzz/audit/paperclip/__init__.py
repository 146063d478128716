"""Checks Paperclip's exported runs for loops, retry storms and overlaps."""
