"""The `scheduler` profile: checks an unmodified scheduler that runs on its own storage."""
