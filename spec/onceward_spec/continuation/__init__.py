"""Durable continuation: its rules and its wire types."""
