"""Runs unmodified programs on a virtual clock, and intercepts their writes. Start at `core.py`."""
