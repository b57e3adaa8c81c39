"""Seeded samples from a strategy, for tests that loop over a table."""

from hypothesis import HealthCheck, Phase, given, seed, settings


def samples(strategy, count, seed_value=0):
    drawn = []

    @seed(seed_value)
    @settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(strategy)
    def collect(value):
        drawn.append(value)

    collect()
    return drawn
