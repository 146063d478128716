"""The gateway behind the service socket, and the clients that talk to it."""
