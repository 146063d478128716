"""The `clock` profile: checks a function that returns when a schedule is next due."""
