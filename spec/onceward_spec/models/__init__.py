"""TLA-style models of the contracts. `tla.py` defines their notation.

The models import nothing from the reference implementation.
"""
