"""The reference scheduler for daily recurring missions.

A schedule gives an agent the same instructions every day, and one execution of it is a passage.
`decisions` holds the pure functions that compute each change to a schedule. `procedures` holds the
coroutines that apply those changes and their effects through `ports`.

Start with `decisions/document.py`, `decisions/passages.py` and `procedures/wake.py`.
"""
