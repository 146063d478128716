"""The core invariants of each component, one predicate each.

A predicate is a pure function `find_<violation>(history)`. It returns None if the invariant holds
on `history`, and otherwise a description of the first counterexample. A history is immutable plain
data, recorded from the simulator's events independently of any monitor.

The monitors of a campaign and the `@invariant()` methods of the Hypothesis machines call the same
predicates, so each invariant is defined once.
"""
