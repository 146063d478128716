"""The simulation of the recurring contract: actions, environment, generators and monitors."""
