"""Hosts that run the reference's procedures in lockstep with the simulator.

A host implements the ports, and runs the loops that call the procedures. The hosts that perform
real I/O are in `onceward_service`.
"""
