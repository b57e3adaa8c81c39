"""Composed programs for users' own Hypothesis tests."""
