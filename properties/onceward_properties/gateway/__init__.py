"""The simulation of clients, a gateway and a service, joined by two unreliable networks."""
