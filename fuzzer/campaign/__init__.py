"""A campaign decides what to visit next, and keeps what is found."""
