"""The corpus of findings: its files, and running them again."""
