"""The contract as data: rules, wire types and the events that monitors read."""
