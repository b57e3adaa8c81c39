"""An unstable formula is flagged at the right line and for the right cause, and its rewrite passes."""

import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import erf, erfc

import fuzzer


# In each formula, the comment marks the line to blame.
def versine(x):
    cosine = jnp.cos(x)
    return 1 - cosine  # here


def expm1(x):
    grown = jnp.exp(x)
    return grown - 1  # here


def log1p(x):
    shifted = 1 + x
    return jnp.log(shifted)  # here


def root_gap(x):
    above, below = jnp.sqrt(x + 1), jnp.sqrt(x)
    return above - below  # here


def small_root(b):
    discriminant = b * b - 4
    numerator = jnp.sqrt(discriminant) - b  # here
    return numerator / 2


def variance(x):
    square = jnp.mean(x * x)
    mean = jnp.mean(x)
    return square - mean**2  # here


def sinh(x):
    gap = jnp.exp(x) - jnp.exp(-x)  # here
    return gap / 2


def arcsinh(x):
    root = jnp.sqrt(x * x + 1)
    total = x + root  # here
    return jnp.log(total)


def normal_tail(x):
    inside = erf(x)
    return 1 - inside  # here


def softmax(x):
    weights = jnp.exp(x)  # here
    return weights / weights.sum()


def softplus(x):
    grown = jnp.exp(x)  # here
    return jnp.log1p(grown)


def norm(x):
    squares = x * x  # here
    return jnp.sqrt(squares.sum())


def logsumexp(x):
    weights = jnp.exp(x)  # here
    return jnp.log(weights.sum())


def log_likelihood(p):
    likelihood = jnp.prod(p)  # here
    return jnp.log(likelihood)


def running_total(x):
    def add(total, term):
        return total + term, None  # here

    return jax.lax.scan(add, jnp.zeros((), x.dtype), x)[0]


def masked_root(x):
    root = jnp.sqrt(x)  # here
    return jnp.where(x > 0, root, 0)


def branching_softplus(x):
    ramp = jnp.maximum(x, 0)  # here
    return ramp + jnp.log1p(jnp.exp(-abs(x)))


@jax.custom_jvp
def wrong_jvp(x):
    return jnp.sin(x)


@wrong_jvp.defjvp  # here
def _wrong_jvp_rule(primals, tangents):
    return jnp.sin(*primals), -jnp.cos(*primals) * tangents[0]


@jax.custom_vjp
def wrong_vjp(x):
    return x**3


def _wrong_vjp_rule(x, cotangent):  # here
    return (2 * x**2 * cotangent,)


wrong_vjp.defvjp(lambda x: (x**3, x), _wrong_vjp_rule)


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvp(lambda primals, tangents: (jnp.round(*primals), tangents[0]))

RULE = "wrong derivative rule"
PAIRS = [
    (versine, lambda x: 2 * jnp.sin(x / 2) ** 2, 1e-3, "cancellation"),
    (expm1, lambda x: jnp.expm1(x), np.float64(1e-12), "cancellation"),
    (log1p, lambda x: jnp.log1p(x), 1e-5, "cancellation"),
    (root_gap, lambda x: 1 / (jnp.sqrt(x + 1) + jnp.sqrt(x)), 1e5, "cancellation"),
    (small_root, lambda b: -2 / (b + jnp.sqrt(b * b - 4)), 1e3, "cancellation"),
    (variance, lambda x: jnp.mean((x - x.mean()) ** 2), [10000.1, 10000.2, 10000.4], "cancellation"),
    (sinh, lambda x: jnp.sinh(x), 1e-5, "cancellation"),
    (arcsinh, lambda x: jnp.arcsinh(x), -1e3, "cancellation"),
    (normal_tail, lambda x: erfc(x), 4.0, "cancellation"),
    (softmax, lambda x: jax.nn.softmax(x), [100.0, 99.0], "overflow"),
    (softplus, lambda x: jnp.logaddexp(x, 0), 100.0, "overflow"),
    (norm, lambda x: jnp.hypot(*x), np.float16([300, 400]), "overflow"),
    (logsumexp, lambda x: jax.nn.logsumexp(x), [-200.0, -201.0], "underflow"),
    (log_likelihood, lambda p: jnp.log(p).sum(), [1e-5] * 10, "underflow"),
    (running_total, lambda x: x.sum(), np.ones(400, jnp.bfloat16), "accumulated rounding"),
    (masked_root, lambda x: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0), -1.0, RULE),
    (branching_softplus, lambda x: jnp.logaddexp(x, 0), 0.0, RULE),
    (wrong_jvp, lambda x: jnp.sin(x), 1.0, RULE),
    (wrong_vjp, lambda x: x**3, 1.5, RULE),
]


def marked_line(function):
    lines = Path(__file__).read_text().splitlines()
    start = inspect.getsourcelines(inspect.unwrap(function))[1]
    return next(number for number in range(start, len(lines)) if lines[number - 1].endswith("# here"))


@pytest.mark.parametrize("unstable, stable, x, cause", PAIRS, ids=[pair[0].__name__ for pair in PAIRS])
def test_a_textbook_pair(unstable, stable, x, cause):
    transform = "grad" if cause == RULE else "eager"
    result = fuzzer.check(unstable, x, transform=transform)
    assert (result.verdict, result.blame) == ("fail", "formula"), result
    why = result.explanation
    assert (why.cause, Path(why.file).name, why.line) == (cause, Path(__file__).name, marked_line(unstable))
    assert why.code in str(result)
    assert fuzzer.check(stable, x, transform=transform).verdict == "pass"


def test_the_bits_that_are_left_are_those_that_agree():
    x = np.float32(1e-3)
    agreeing = -np.log2(abs(float(versine(x)) / (2 * np.sin(float(x) / 2) ** 2) - 1))
    why = fuzzer.explain(versine, x)
    assert (why.bits_left, why.bits) == (pytest.approx(agreeing, abs=0.1), 24)
    assert fuzzer.explain(versine, 1.0) is None


@pytest.mark.parametrize(
    "function, x, remedy",
    [
        (softplus, np.float16(20), "float32"),
        (softplus, np.float16(100), None),
        (softplus, np.float32(100), "float64"),
        (softplus, np.float32(1000), None),
        (versine, np.float32(1e-10), None),
    ],
)
def test_a_wider_dtype_is_offered_only_where_it_helps(function, x, remedy):
    remedies = fuzzer.explain(function, x).remedies
    assert [text.split(",")[0] for text in remedies] == ([f"compute in {remedy}"] if remedy else [])


def test_reduced_precision_products_are_the_backends_doing():
    a, b = np.random.default_rng(0).normal(size=(2, 16, 16)).astype("float32")
    why = fuzzer.explain(lambda a, b: a @ b, a, b, backend="emulated-tf32")
    assert (why.cause, why.blame, why.operation) == ("reduced-precision products", "backend", "dot_general")
    assert 'precision="highest"' in why.remedies[0]
    assert not any("precision=" in text for text in fuzzer.explain(softplus, 100.0, backend="emulated-tf32").remedies)


def test_a_wrong_rule_is_found_inside_jit_beside_jaxs_own_and_has_no_remedy():
    why = fuzzer.explain(jax.jit(lambda x: jax.nn.relu(wrong_vjp(x))), 1.5, transform="grad")
    assert (why.line, why.remedies) == (marked_line(wrong_vjp), ())


def test_of_several_custom_rules_none_is_singled_out():
    why = fuzzer.explain(lambda x: wrong_jvp(wrong_vjp(x)), 1.1, transform="grad")
    assert why.line is None
    assert "_wrong_jvp_rule" in why.detail and "_wrong_vjp_rule" in why.detail


def test_a_trusted_rule_is_taken_as_meant_and_the_rest_is_still_judged():
    def quantised(x):
        return straight_through(x) * x

    assert 'custom_gradients="trust"' in str(fuzzer.check(quantised, 1.2, transform="grad"))
    trusting = {"transform": "grad", "custom_gradients": "trust"}
    trusted = fuzzer.check(quantised, 1.2, **trusting)
    assert (trusted.verdict, float(trusted.exact)) == ("pass", pytest.approx(2.2))
    assert fuzzer.check(lambda x: softplus(straight_through(x)), 100.2, **trusting).kind == "nonfinite"
    assert fuzzer.check(lambda x: branching_softplus(x), 0.0, **trusting).failed


def test_a_batching_rule_that_rounds_through_float16_is_blamed_at_the_cast():
    @jax.custom_batching.custom_vmap
    def triple(x):
        return 3 * x

    @triple.def_vmap
    def _(_size, batched, x):
        narrow = x.astype("float16")
        return 3 * narrow.astype(x.dtype), batched[0]

    why = fuzzer.explain(triple, np.linspace(1, 2, 40, dtype="float32"), transform="vmap")
    assert (why.cause, why.code) == ("conversion to a narrower dtype", 'narrow = x.astype("float16")')
