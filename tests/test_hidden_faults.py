"""Wrong results that one error model for a whole case would let by, each beside a healthy twin."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fuzzer
from tests.spoiling import EXPECTATIONS, scaled_rule

rng = np.random.default_rng(0)
f32, bf16 = np.float32, jnp.bfloat16


def normal(*shape, dtype=f32):
    return rng.normal(size=shape).astype(dtype)


def with_first(x, value):
    x[0] = value
    return x


def twins(name, make, factor, *args, **options):
    """The gradient of make(identity), healthy and with that identity's derivative scaled by `factor`."""
    return {
        f"{name}, healthy": ("no fault", partial(fuzzer.check, make(lambda x: x), *args, transform="grad", **options)),
        f"{name}, spoiled": (
            "fault",
            partial(fuzzer.check, make(scaled_rule(factor)), *args, transform="grad", **options),
        ),
    }


def sines(s):
    return lambda x: jnp.sin(s(x)).sum()


def gaussian_process(s):
    at = np.linspace(0, 5, 24, dtype=f32)
    seen = np.sin(at) + 0.1 * np.cos(17 * at)

    def loss(p):
        kernel = p["scale"] ** 2 * jnp.exp(-0.5 * (at[:, None] - at) ** 2 / p["length"] ** 2) + p[
            "noise"
        ] ** 2 * jnp.eye(24)
        factor = jnp.linalg.cholesky(kernel)
        z = jax.scipy.linalg.solve_triangular(factor, seen - s(p["mean"]), lower=True)
        return 0.5 * z @ z + jnp.log(jnp.diag(factor)).sum()

    return loss


def focal(s):
    def loss(logit, label):
        p = jax.nn.sigmoid(s(logit))
        hit = label * p + (1 - label) * (1 - p)
        return -((1 - hit) ** 2) * (label * jax.nn.log_sigmoid(s(logit)) + (1 - label) * jax.nn.log_sigmoid(-s(logit)))

    return loss


def naive_cross_entropy(logit, label):
    p = 1 / (1 + jnp.exp(-logit))
    return -label * jnp.log(p) - (1 - label) * jnp.log(1 - p)


def masked(s):
    return lambda x, mask: jax.nn.logsumexp(s(x) + mask)


def rump(a, b):
    return 333.75 * b**6 + a**2 * (11 * a**2 * b**2 - b**6 - 121 * b**4 - 2) + 5.5 * b**8 + a / (2 * b)


reversed_cotangent = jax.custom_vjp(lambda x: x)
reversed_cotangent.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent[::-1],))

spd = (lambda a: a @ a.T + 6 * np.eye(6, dtype=f32))(normal(6, 6))
hyper = {"scale": f32(1.3), "length": f32(0.9), "noise": f32(0.03), "mean": f32(0.2)}
many, left, right = normal(70_000), normal(8, 1024, dtype=bf16), normal(1024, 8, dtype=bf16)
product = left.astype(np.float64) @ right.astype(np.float64)
ramp = np.linspace(1, 2, 8, dtype=f32)

CASES = {
    # One odd element must not excuse the others.
    **twins("one subnormal", lambda s: lambda x: jnp.sqrt(x[0]) + sines(s)(x[1:]), -1000, with_first(normal(8), 1e-40)),
    **twins("one negative zero", sines, -1, with_first(normal(8), -0.0)),
    **twins("a mask of -inf", masked, -1, normal(8), with_first(np.zeros(8, f32), -np.inf)),
    **twins(
        "a kink elsewhere", lambda s: lambda x: jnp.linalg.norm(x[:2]) + jnp.sin(s(x[2:])).sum(), -1, f32([0, 0, 1, 2])
    ),
    **twins("many inputs at kinks", lambda s: lambda x: jnp.abs(s(x)).sum(), 1000, np.zeros(100, f32)),
    # One step's coarse bound must not loosen what does not depend on it.
    **twins("an unused bfloat16 argument", lambda s: lambda x, _: sines(s)(x), 1.02, normal(8), normal(2, dtype=bf16)),
    **twins("a Cholesky factor inside", gaussian_process, -1, hyper),
    **twins(
        "an FFT beside it", lambda s: lambda x: 1e6 * jnp.abs(jnp.fft.rfft(x[:8])).sum() + s(x[8]) ** 2, -1, normal(9)
    ),
    **twins(
        "conjugate gradients",
        lambda s: lambda b: jax.scipy.sparse.linalg.cg(spd, s(b), maxiter=2)[0].sum(),
        -1000,
        normal(6),
    ),
    # Labels are exact, and a result with no right digit is never a pass.
    "focal loss, healthy": ("no fault", partial(fuzzer.check, focal(lambda x: x), f32(12), f32(1), transform="grad")),
    "focal loss, spoiled": ("fails", partial(fuzzer.check, focal(scaled_rule(-1)), f32(12), f32(1), transform="grad")),
    "naive cross-entropy": (
        "fails",
        partial(fuzzer.check, naive_cross_entropy, f32(15), f32(1)),
    ),  # got 3.58e-7, exact 3.059e-7
    "Rump's polynomial": ("no pass", partial(fuzzer.check, rump, f32(77617), f32(33096))),  # exact -0.8273960599
    # float64 is as wrong as float32 here, so it proves nothing. The exact value is 2.
    "absorbed": ("fails", partial(fuzzer.check, lambda x: (x + 1) - x + 1, np.geomspace(1e17, 1e30, 2000).astype(f32))),
    # The bound needs as much precision as the value. Got -1771.53, exact -1774.03.
    "betaln near the largest float64": (
        "fails",
        partial(fuzzer.check, "jax.scipy.special.betaln", np.float64(2.5), np.float64(1.7e308)),
    ),
    # A cotangent of all ones hides a rule that permutes it.
    "reversed cotangent": (
        "fault",
        partial(fuzzer.check, lambda x: reversed_cotangent(jnp.sin(x)), normal(6), transform="vjp"),
    ),
    # Outputs from elsewhere.
    "long sum, healthy": ("passes", partial(fuzzer.check, "jax.numpy.sum", many, got=np.cumsum(many)[-1])),
    "long sum, zeroed": ("fault", partial(fuzzer.check, "jax.numpy.sum", many, got=f32(0))),
    "constant sum, left to right": (
        "no fault",
        partial(fuzzer.check, "jax.numpy.sum", np.full(70_000, 0.1, f32), got=np.cumsum(np.full(70_000, 0.1, f32))[-1]),
    ),
    "bfloat16 matmul, healthy": (
        "passes",
        partial(fuzzer.check, "jax.numpy.matmul", left, right, got=product.astype(bf16)),
    ),
    "bfloat16 matmul, 5% too large": (
        "fault",
        partial(fuzzer.check, "jax.numpy.matmul", left, right, got=(1.05 * product).astype(bf16)),
    ),
    "bfloat16 exp, zeroed": ("fault", partial(fuzzer.check, "jax.numpy.exp", bf16(20), got=bf16(0))),
    # An exemption says what may happen, and nothing else may.
    "subnormal input, NaN out": ("fails", partial(fuzzer.check, "jax.numpy.exp", f32(1e-40), got=f32(np.nan))),
    # Leaves of several dtypes.
    "mixed leaves": (
        "passes",
        partial(
            fuzzer.check,
            lambda p: (p["a"] ** 2).sum() + p["b"].astype(f32).sum(),
            {"a": ramp, "b": ramp.astype(bf16)},
            transform="grad",
        ),
    ),
}


@pytest.mark.parametrize(("expected", "check"), CASES.values(), ids=CASES)
def test_verdict(expected, check):
    result = check()
    assert EXPECTATIONS[expected](result), result.report


def test_a_staircase_passes_on_the_rounding_before_it_and_no_more():
    def rounded_up(x):
        return jnp.ceil((x * x).astype(jnp.bfloat16).astype(jnp.float32))

    x = np.float32([1234.5, 777.7])
    healthy = fuzzer.check(rounded_up, x)
    assert (healthy.verdict, fuzzer.check(rounded_up, x, got=healthy.got * np.float32([1, 1.09])).verdict) == (
        "pass",
        "fail",
    )
