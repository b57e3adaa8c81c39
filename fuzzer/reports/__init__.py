"""Findings and results as people read them. Text that came from a user or a file stays text."""
