"""Mutation testing of the oracle with generated mutants. docs/mutation.md describes the method."""
