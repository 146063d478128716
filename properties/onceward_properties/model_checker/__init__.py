"""An explicit-state model checker for the models of `onceward_spec.models`.

It is written in Python, rather than delegated to TLC, because the actions of the models in
`onceward_properties.refinement` run the reference implementation's coroutines.
"""
