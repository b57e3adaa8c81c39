"""Draw programs and data, and shrink the cases that fail."""
