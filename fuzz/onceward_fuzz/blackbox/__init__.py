"""`onceward check --blackbox`: the `scheduler` profile on a program that has no adapter."""
