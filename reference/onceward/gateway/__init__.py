"""The gateway, its client, and the service's end of the bridge between gateway and service."""
