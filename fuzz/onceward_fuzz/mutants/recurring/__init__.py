"""Mutants of the recurring reference, grouped by the part of the contract that they violate.

A mutant's ID is public, and appears in reports and on the command line. Its function's name is not.
"""
