"""Generating, shrinking and confirming scenarios."""
