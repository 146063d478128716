"""Mutants of the continuation reference, grouped by the kind of mistake."""
