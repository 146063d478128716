"""Models whose actions run the reference implementation, each checked against an abstract model.

`base.py` explains the refinement check, and `tasks.py` explains how a coroutine becomes a state.
"""
