"""Draw programs of several ops, and reduce those that fail."""
