"""Mutants: plausible bugs, each in one function of the reference, that the oracle must detect."""

from importlib import import_module
from pkgutil import walk_packages

from onceward_fuzz.mutants.registry import MUTANTS, Mutant

__all__ = ["MUTANTS", "Mutant"]

# Importing a module registers its mutants.
for _module in walk_packages(__path__, f"{__name__}."):
    import_module(_module.name)
