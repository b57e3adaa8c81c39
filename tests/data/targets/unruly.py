"""Functions that a fuzzer must outlive, and one that needs the module beside it."""

import os
import sys

import jax.numpy as jnp
import numpy as np
import unruly_helpers
from jax import lax

print("imported")


def softplus(x):
    print("traced")
    os.write(1, b"past sys.stdout\n")
    return unruly_helpers.log_of_one_plus(lax.exp(x))


def endless(x):
    return lax.while_loop(lambda s: jnp.all(s == s), lambda s: s + 1, x)


def long(x):
    return lax.scan(lambda s, _: (s * 0.999 + jnp.sin(s) * 1e-3, None), x, None, length=10**6)[0]


def spinning(x):
    while True:
        pass


def aborting(x):
    os.abort()


def leaving(x):
    sys.exit(0)


def random(x):
    return x + np.random.rand()


def noting_its_worker(x):
    with open(os.path.join(os.environ["WORKERS_SEEN"], str(os.getpid())), "w") as note:
        note.write(" ".join(sys.orig_argv))
    return 2 * x
