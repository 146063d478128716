"""Turns the events of one schedule into the immutable values that monitors and invariants read.

Nothing in this package checks a rule.
"""
