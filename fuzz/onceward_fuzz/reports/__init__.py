"""The report of a check, and its forms: text, JSON, JUnit XML and an HTML page."""
