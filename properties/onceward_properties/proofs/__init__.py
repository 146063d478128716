"""Proofs about the reference's pure decisions, by symbolic execution with CrossHair.

There are two sources of claims. `CONDITIONS` are written in this package, and `contracts.py` reads
the icontract postconditions from the reference itself. `prover.py` checks both. It and the modules
that it uses are the only ones that import CrossHair.
"""

from onceward_properties.proofs import clock, continuation, gateway, recurring, requests
from onceward_properties.proofs.conditions import CONDITIONS, Condition

__all__ = ["CONDITIONS", "Condition", "clock", "continuation", "gateway", "recurring", "requests"]
