"""Draw programs and inputs from an op's record, and propose simpler ones. Targets take their defaults from here."""
