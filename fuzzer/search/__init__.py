"""Search a target for failing cases, and shrink those to findings."""
