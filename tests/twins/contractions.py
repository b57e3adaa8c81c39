import numpy as np

TWINS = {"jax.numpy.matmul": lambda a, b, precision=None: np.matmul(a, b)}
