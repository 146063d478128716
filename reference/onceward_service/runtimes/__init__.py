"""What runs agents: local commands, or an OpenCode server."""
