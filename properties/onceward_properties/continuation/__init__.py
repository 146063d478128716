"""The simulation, generators and monitors of the `continuation` profile."""
