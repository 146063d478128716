"""Generators of the pages, tables and traces that the manual takes from the code."""
