"""Any JAX function as a reference: its jaxpr, evaluated over an arithmetic with one rule per primitive."""
