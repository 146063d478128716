"""Coroutines that each handle one command, or one wake of a Job, through the ports.

A procedure keeps no state after it returns, and a crash can end it at any `await`. It changes the
document only by passing a decision to `storage.update_schedule`. A host runs the loops.
"""
