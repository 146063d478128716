"""Measuring how much work the campaign and the Hypothesis machines need to detect the mutants."""
