"""Mutants of the gateway, its client and the human gate."""

from functools import partial

from onceward_fuzz.mutants.registry import register_mutant

register_gateway_mutant = partial(register_mutant, profile="gateway")
