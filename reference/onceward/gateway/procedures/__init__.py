"""Procedures that each handle one request or one user action through the ports, and return."""
