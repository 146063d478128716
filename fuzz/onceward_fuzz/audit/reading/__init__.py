"""Turns files into batches of rows, and cells into instants. No rule is checked here."""
