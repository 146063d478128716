"""The store port, on SQLite and on PostgreSQL."""
