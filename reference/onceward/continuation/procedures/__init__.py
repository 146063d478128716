"""Each procedure handles one command or one tick through the ports, and ends."""
