"""The reference schedulers on real stores, clocks and agents.

This package holds hosts and user interfaces. Every scheduling decision is made in `onceward`.
`service.py` assembles the parts, and is the place to start reading.
"""
