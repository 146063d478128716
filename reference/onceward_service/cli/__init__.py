"""The commands that run and control the service. Each imports the service only when it runs."""
