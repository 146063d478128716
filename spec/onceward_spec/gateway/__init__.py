"""The path from a user interface to the recurring service: client, gateway and bridge."""
