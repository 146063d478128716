"""Targets: the ways to reach an implementation under test, in this process or over a pipe."""
