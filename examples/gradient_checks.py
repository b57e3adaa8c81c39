"""`jax.test_util.check_grads` scales its tolerance by the output's size, and not by the length of the sums.

So it fails a correct sum, and passes some wrong derivatives. `fuzzer.check_grads` takes the same arguments.
"""

import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np

import fuzzer


def sine_with_slope_times(factor):
    @jax.custom_jvp
    def sine(x):
        return jnp.sin(x)

    sine.defjvps(lambda tangent, _, x: factor * jnp.cos(x) * tangent)
    return sine


flipped = sine_with_slope_times(-1)
ONE, MANY = np.float32(1), np.linspace(0, 1, 100_000, dtype=np.float32)
ONE_FLIP = np.where(np.arange(MANY.size) == 61_803, -1, 1).astype(np.float32)

# Whether the derivative is right, the function, and its argument.
CASES = {
    "sum of 1,000 ones": (True, jnp.sum, np.ones(1000, np.float32)),
    "sum of 100,000 sines": (True, lambda x: jnp.sin(x).sum(), MANY),
    "flipped, broadcast to 1,000": (False, lambda x: jnp.full(1000, flipped(x)), ONE),
    "flipped, times 1e-3": (False, lambda x: 1e-3 * flipped(x), ONE),
    "one flipped among 100,000": (False, sine_with_slope_times(ONE_FLIP), MANY),
}


def outcome(check_grads, f, x, mode):
    try:
        check_grads(f, (x,), order=1, modes=[mode])
    except AssertionError as error:
        return "unchecked" if str(error).startswith("unchecked") else "fail"
    return "pass"


def main():
    outcomes = {}
    print(f"{'':30}{'mode':6}{'should':8}{'JAX':8}fuzzer")
    for name, (is_right, f, x) in CASES.items():
        for mode in ("fwd", "rev"):
            theirs, ours = (outcome(check, f, x, mode) for check in (jax.test_util.check_grads, fuzzer.check_grads))
            outcomes[name, mode] = {"jax": theirs, "fuzzer": ours}
            print(f"{name:30}{mode:6}{'pass' if is_right else 'fail':8}{theirs:8}{ours}")
    return outcomes


if __name__ == "__main__":
    main()
