"""The host of the continuation procedures, and what users are shown of issues."""
