"""Batched and unbatched inverses of a near-singular matrix may differ. Is that a bug?

JAX promises no equal bits, only an error within about cond * u, where u is the unit roundoff.
"""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import Phase, given, seed, settings

import fuzzer
import strategies

U = strategies.format_of("float32").unit_roundoff


@jax.custom_batching.custom_vmap
def spoiled_inverse(a):
    return jnp.linalg.inv(a)


@spoiled_inverse.def_vmap
def _through_float16(_size, _batched, a):
    return jnp.linalg.inv(a.astype(jnp.float16).astype(a.dtype)), True


def batch_of_matrices(level):
    """Eight 6-by-6 matrices with condition number 10**level."""
    batch = []

    @seed(level)
    @settings(max_examples=8, phases=[Phase.generate], database=None, deadline=None, derandomize=False)
    @given(strategies.matrices("float32", 6, level=level))
    def collect(matrix):
        batch.append(matrix)

    collect()
    return np.array(batch)


def worst_error(results):
    """The largest normwise relative error of any matrix."""
    got, exact = (np.array([getattr(r, part) for r in results], float).reshape(-1, 6, 6) for part in ("got", "exact"))
    return max(np.linalg.norm(g - e, 2) / np.linalg.norm(e, 2) for g, e in zip(got, exact, strict=True))


def main():
    singular = {}
    for last in (0.0, 1e-40):
        a = np.array([[1, 2, 3], [4, 5, 6], [last] * 3], np.float32)
        singular[last] = [fuzzer.check(jnp.linalg.inv, a), fuzzer.check(jnp.linalg.inv, a[None], transform="vmap")]
        print(f"Last row {last}: unbatched is {singular[last][0].verdict}, and vmap is {singular[last][1].verdict}")

    ladder = {}
    print(f"\n{'cond':8}{'cond * u':10}{'unbatched':15}{'batched':15}vmap")
    for level in range(1, 7):
        batch = batch_of_matrices(level)
        paths = {
            "unbatched": [fuzzer.check(jnp.linalg.inv, a) for a in batch],
            "batched": [fuzzer.check(jnp.linalg.inv, batch)],
            "vmap": [fuzzer.check(jnp.linalg.inv, batch, transform="vmap")],
        }
        ladder[level] = {
            path: (worst_error(results), "/".join(sorted({result.verdict for result in results})))
            for path, results in paths.items()
        }
        cells = (f"{error:.1e} {verdict:6}" for error, verdict in ladder[level].values())
        print(f"{10.0**level:<8.0e}{10**level * U:<9.1e}", *cells)

    spoiled = fuzzer.check(spoiled_inverse, batch_of_matrices(2), transform="vmap")
    print(f"\nWith a vmap rule that rounds to float16, at cond 1e+02: {worst_error([spoiled]):.1e} {spoiled.verdict}")
    return singular, ladder, spoiled


if __name__ == "__main__":
    main()
