"""The decisions of the gateway and its client, as pure functions over immutable values."""
