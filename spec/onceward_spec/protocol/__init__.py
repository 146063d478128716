"""The messages that every profile shares: JSON-RPC, lockstep and the store."""
