"""Pure functions that compute each change to a schedule from immutable values.

A decision that changes nothing returns the object that it was given, and then nothing is written.
A decision refuses invalid user input with `CommandRefusedError`. Its `@require` conditions state
what its caller guarantees, and each `@ensure` condition names the rule that it upholds.
"""
