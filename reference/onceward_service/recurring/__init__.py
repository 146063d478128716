"""The host of the recurring procedures, and what users are shown of schedules."""
