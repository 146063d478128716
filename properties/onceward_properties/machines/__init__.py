"""Stateful Hypothesis machines: one for each component, over the campaign's simulations."""
