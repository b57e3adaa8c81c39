"""Programs of several ops, as data: what they mean, how far rounding can move them, and how they are written."""
