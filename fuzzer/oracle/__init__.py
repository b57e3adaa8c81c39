"""True values, derivatives and error bounds, from mathematical definitions alone. Nothing here uses JAX."""
