"""The versioned JSON files that users keep."""
