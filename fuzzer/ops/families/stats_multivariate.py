"""The distributions of vectors in jax.scipy.stats, and kernel density estimates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES, Calls, leading_axes
from fuzzer.ops.families.special import ndtr, xlogy
from fuzzer.ops.families.special_gamma import log_gamma
from fuzzer.ops.matrix_calls import sides_within
from fuzzer.ops.record import WIDE_REAL, Bound, Call, Op, Operand
from fuzzer.oracle import linalg
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import COUNT, POSITIVE, PROBABILITY, Domain
from strategies.formats import FORMATS, Array, widen
from strategies.shapes import Shape, broadcastable_to, sides

_COVARIANCE = Operand(structures=("spd",))


def _with_plain(logarithm: Op, *methods: str) -> list[Op]:
    """A log-density's record, and those of the methods that give its exponential."""

    @wraps(logarithm.definition)
    def density(m: Arithmetic, *operands: Num, **keywords: Any) -> Num:
        return m.exp(logarithm.definition(m, *operands, **keywords))

    owner = logarithm.name.rpartition(".")[0]
    return [
        logarithm,
        *(
            replace(
                logarithm,
                name=f"{owner}.{method}",
                definition=density,
                template=logarithm.template and logarithm.template.replace("logpdf", method),
            )
            for method in methods
        ),
    ]


def _dirichlet(m: Arithmetic, x: Num, alpha: Num) -> Num:
    if np.ndim(alpha) != 1 or not np.ndim(x) or len(alpha) - len(x) not in (0, 1):
        raise ValueError("x needs as many rows as the vector alpha has entries, or one fewer")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - m.sum(x, 0, keepdims=True)])
    powers = m.sum(xlogy(m, alpha - 1, x.T).T, 0)
    log_density = powers + log_gamma(m, m.sum(alpha)) - m.sum(log_gamma(m, alpha))
    return m.where((x < 0).any(0), -m.inf, log_density)


@st.composite
def _dirichlet_calls(draw: st.DrawFn, budget: int) -> Call:
    parts = draw(sides(min_side=2, max_side=max(2, min(budget, 17))))
    points = draw(leading_axes(budget // parts))[:1]
    return Call({"x": (parts - draw(st.booleans()), *points), "alpha": (parts,)})


def _onto_simplex(operands: dict[str, Array], _: Mapping[str, Any]) -> dict[str, Array]:
    x = operands["x"]
    if len(x) < len(operands["alpha"]):
        return {"x": x / np.maximum(1, 1.25 * x.sum(0))}
    # In multiples of 1/256, the parts add to exactly 1 in every dtype.
    parts = 1 + np.floor(x / x.sum(0) * (256 - len(x)))
    parts[-1] += 256 - parts.sum(0)
    return {"x": parts / 256}


def _has_a_density(x: Any, alpha: Any) -> Any:
    """A full x must lie on the simplex. The last part must not be 0, where a density is a convention."""
    return x.sum(0) != 1 if len(x) < len(alpha) else x.sum(0) == 1


def _multinomial(m: Arithmetic, x: Num, n: Num, p: Num) -> Num:
    counts = m.numbers(x)
    log_mass = log_gamma(m, n + 1) + m.sum(xlogy(m, counts, p) - log_gamma(m, counts + 1))
    return m.where(np.sum(x) == n, log_mass, -m.inf)


@st.composite
def _multinomial_calls(draw: st.DrawFn, budget: int) -> Call:
    kinds = draw(sides(max_side=min(budget, 40)))
    batch = draw(leading_axes(budget // kinds))
    return Call({"x": (*batch, kinds), "n": (), "p": (*draw(broadcastable_to(batch)), kinds)})


def _adds_to_one(p: Array) -> bool:
    """As far as the narrowest dtype that holds these probabilities can show it."""
    formats = (FORMATS[name] for name in ("bfloat16", "float16"))
    narrowest = next((fmt for fmt in formats if np.array_equal(widen(p.astype(fmt.dtype)), p)), FORMATS["float32"])
    return bool(abs(p.sum() - 1) < 4 * narrowest.unit_roundoff)


def _matching_totals(operands: dict[str, Array], _: Mapping[str, Any]) -> dict[str, Array]:
    """JAX takes one n for all the rows of x."""
    x, p = operands["x"].copy(), operands["p"]
    n = x.sum(-1).max()
    x[..., -1] += n - x.sum(-1)
    return {"x": x, "n": n, "p": p / p.sum(-1, keepdims=True)}


def _normal_log_densities(m: Arithmetic, offsets: Array, cov: Array) -> Array:
    """At each offset from the mean. The first axis of `offsets` holds the coordinates."""
    factor = linalg.cholesky(m, (cov + cov.T) / 2)
    whitened = linalg.solve(m, factor, offsets.reshape(len(offsets), -1)).reshape(offsets.shape)
    exponent = m.sum(whitened * whitened, 0) + len(cov) * m.log(2 * m.pi)
    return np.asarray(-exponent / 2 - m.sum(m.log(factor.diagonal())))


def _multivariate_normal(m: Arithmetic, x: Num, mean: Num, cov: Num) -> Num:
    offset = np.atleast_1d(m.numbers(x - mean))
    if np.ndim(cov):
        return _normal_log_densities(m, offset, cov)
    return -(m.sum(offset * offset) / cov + len(offset) * m.log(2 * m.pi * cov)) / 2


@st.composite
def _normal_calls(draw: st.DrawFn, budget: int) -> Call:
    n = draw(sides_within(budget))
    batch = draw(leading_axes(budget // (n * n)))
    mean = (*draw(broadcastable_to(batch)), n)
    cov = () if draw(SOMETIMES) else (*draw(broadcastable_to(batch)), n, n)
    return Call({"x": (*batch, n), "mean": mean, "cov": cov})


def _positive_variance(operands: dict[str, Array], _: Mapping[str, Any]) -> dict[str, Array]:
    return {} if operands["cov"].ndim else {"cov": abs(operands["cov"])}


def _kernels(m: Arithmetic, dataset: Array, bw_method: str | float | None, weights: Num) -> tuple[Array, Array]:
    """The weights, adding to 1, and the covariance of each kernel, as SciPy documents them."""
    d, n = dataset.shape
    weights = m.numbers(np.ones(n)) if weights is None else weights
    weights = weights / m.sum(weights)
    concentration = m.sum(weights * weights)
    if isinstance(bw_method, float):
        factor = m.number(bw_method)
    else:
        factor = m.power(concentration / ((d + 2) / 4 if bw_method == "silverman" else 1), m.number(1) / (d + 4))
    # The weights were rounded here, which must not give equal points a spread.
    is_constant = (dataset == dataset[:, :1]).all(1, keepdims=True)
    centred = m.where(is_constant, 0, dataset - m.sum(dataset * weights, 1, keepdims=True))
    return weights, m.matmul(centred * weights, centred.T) * (factor * factor / (1 - concentration))


def _log_mixture(m: Arithmetic, points: Array, centres: Array, weights: Array, cov: Array) -> Num:
    terms = _normal_log_densities(m, points[:, :, None] - centres[:, None, :], cov) + m.log(weights)
    largest = m.max(terms, 1, keepdims=True)
    return largest[:, 0] + m.log(m.sum(m.exp(terms - largest), 1))


def _kde(m: Arithmetic, dataset: Num, points: Num, bw_method: Any = None, weights: Num = None) -> Num:
    return _log_mixture(m, points, dataset, *_kernels(m, dataset, bw_method, weights))


def _kde_box(m: Arithmetic, dataset: Num, low: Num, high: Num, bw_method: Any = None, weights: Num = None) -> Num:
    weights, cov = _kernels(m, dataset, bw_method, weights)
    start, end = ((m.numbers(limit) - dataset[0]) / m.sqrt(cov[0, 0]) for limit in (low, high))
    masses = m.where(start > 0, ndtr(m, -start) - ndtr(m, -end), ndtr(m, end) - ndtr(m, start))
    return m.sum(weights * masses)


def _kde_gaussian(m: Arithmetic, dataset: Num, mean: Num, cov: Num, bw_method: Any = None, weights: Num = None) -> Num:
    weights, own = _kernels(m, dataset, bw_method, weights)
    return m.exp(_log_mixture(m, mean[:, None], dataset, weights, own + cov)[0])


def _kde_product(m: Arithmetic, dataset: Num, other: Num, bw_method: Any = None, weights: Num = None) -> Num:
    (weights, own), (other_weights, others) = (
        _kernels(m, dataset, bw_method, weights),
        _kernels(m, other, None, None),
    )
    return m.sum(other_weights * m.exp(_log_mixture(m, other, dataset, weights, own + others)))


def _kde_calls(arguments: Callable[[int, int], dict[str, Shape]], max_dimension: int) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        d = draw(st.integers(1, max_dimension))
        n, count = (draw(sides(min_side=d + 2, max_side=max(d + 2, min(budget // d, 17)))) for _ in range(2))
        weights = {"weights": (n,)} if draw(SOMETIMES) else {}
        return Call({"dataset": (d, n), **arguments(d, count), **weights})

    return calls


def _kde_condition(m: Arithmetic, dataset: Num, *_: Num, bw_method: Any = None, weights: Num = None) -> Num:
    return linalg.scaled_condition(m, _kernels(m, dataset, bw_method, weights)[1])


def _kde_method(method: str, definition: Callable[..., Num], arguments: str, calls: Calls) -> Op:
    return Op(
        f"jax.scipy.stats.gaussian_kde.{method}",
        definition,
        {"weights": POSITIVE} | ({"cov": _COVARIANCE} if "{cov}" in arguments else {}),
        WIDE_REAL,
        {"bw_method": st.sampled_from(("scott", "silverman", 0.25, 2.0))},
        calls,
        bound=Bound.NORMWISE,
        template=f"jax.scipy.stats.gaussian_kde({{dataset}}, {{keywords}}).{method}({arguments})",
        condition=_kde_condition,
    )


_DIRICHLET = Op(
    "jax.scipy.stats.dirichlet.logpdf",
    _dirichlet,
    {"x": Domain(0.0, 1.0, open=True), "alpha": POSITIVE},
    calls=_dirichlet_calls,
    requires=_has_a_density,
    prepare=_onto_simplex,
)
_MULTINOMIAL = Op(
    "jax.scipy.stats.multinomial.logpmf",
    _multinomial,
    {"x": Operand(COUNT, "int"), "n": Operand(COUNT, "int"), "p": PROBABILITY},
    calls=_multinomial_calls,
    cores=(1, 0, 1),
    requires=lambda x, n, p: _adds_to_one(p),
    prepare=_matching_totals,
)
_NORMAL = Op(
    "jax.scipy.stats.multivariate_normal.logpdf",
    _multivariate_normal,
    {"cov": _COVARIANCE},
    WIDE_REAL,
    calls=_normal_calls,
    cores=lambda x, mean, cov: (min(len(mean), 1), min(len(mean), 1), min(len(cov), 2)),
    bound=Bound.NORMWISE,
    condition=lambda m, x, mean, cov: linalg.scaled_condition(m, cov) if np.ndim(cov) else 1.0,
    prepare=_positive_variance,
)
_KDE = _kde_method("logpdf", _kde, "{points}", _kde_calls(lambda d, count: {"points": (d, count)}, 3))

OPS = [
    *_with_plain(_DIRICHLET, "pdf"),
    *_with_plain(_MULTINOMIAL, "pmf"),
    *_with_plain(_NORMAL, "pdf"),
    *_with_plain(_KDE, "pdf", "evaluate"),
    _kde_method("integrate_box_1d", _kde_box, "{low}, {high}", _kde_calls(lambda *_: {"low": (), "high": ()}, 1)),
    _kde_method(
        "integrate_gaussian",
        _kde_gaussian,
        "{mean}, {cov}",
        _kde_calls(lambda d, _: {"mean": (d,), "cov": (d, d)}, 3),
    ),
    _kde_method(
        "integrate_kde",
        _kde_product,
        "jax.scipy.stats.gaussian_kde({other})",
        _kde_calls(lambda d, count: {"other": (d, count)}, 3),
    ),
]

UNCOVERED = {
    "jax.scipy.stats.gaussian_kde": "a class; its methods have records",
    "jax.scipy.stats.gaussian_kde.resample": "draws random numbers",
    **dict.fromkeys(
        ("jax.scipy.stats.gaussian_kde.integrate_box", "jax.scipy.stats.gaussian_kde.set_bandwidth"),
        "not implemented in JAX",
    ),
}
