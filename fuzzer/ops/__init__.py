"""The catalogue: one record for each op, with its mathematical definition. Nothing here imports JAX."""
