"""Is it a bug, or just floating point? `judge.Judge` turns a case into a result; docs/verdicts.md has the rules."""
