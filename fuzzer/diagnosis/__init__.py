"""Say where and why a failing case loses its digits, and try remedies. This traces the case, so it loads JAX."""
