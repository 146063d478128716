"""Generating continuation scenarios from a seed. `scenarios.py` is the entry point."""
