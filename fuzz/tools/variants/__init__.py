"""Scoring the oracle on edits of the Node examples whose authors had not seen the oracle."""
