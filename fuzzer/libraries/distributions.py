"""The methods of a distribution or a bijector, and the values that each takes.

NumPyro declares its parameters' constraints and its support. Distrax declares neither, so its samples show the support.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzer.libraries.conventions import CLASSES, COUNT, LOGARITHM, NONNEGATIVE, POSITIVE, REAL, UNIT, Kind
from fuzzer.libraries.plans import Plan, Trial, Unfit, attempting
from strategies.formats import Array

# By the name of a constraint's class.
_CONSTRAINED = {
    "Real": Kind(),
    "Boolean": Kind("in 0..1", dtype="i32"),
    "Simplex": Kind("simplex", (CLASSES,)),
    "Sphere": Kind("unit-norm", (CLASSES,)),
    "L1Ball": Kind("in -0.2..0.2", (CLASSES,)),
    "ZeroSum": Kind(f"{REAL} zero-sum", (CLASSES,)),
    "OrderedVector": Kind(f"{LOGARITHM} sorted", (CLASSES,)),
    "PositiveOrderedVector": Kind(f"{POSITIVE} sorted", (CLASSES,)),
    "PositiveDefinite": Kind("positive-definite", (CLASSES, CLASSES)),
    "PositiveSemiDefinite": Kind("positive-definite", (CLASSES, CLASSES)),
    "LowerCholesky": Kind("cholesky", (CLASSES, CLASSES)),
    "SoftplusLowerCholesky": Kind("cholesky", (CLASSES, CLASSES)),
    "CorrMatrix": Kind("correlation", (CLASSES, CLASSES)),
    "CorrCholesky": Kind("correlation-cholesky", (CLASSES, CLASSES)),
}
_AT_A_VALUE = ("log_prob", "cdf", "log_cdf", "survival_function", "log_survival_function")
_OF_PARAMETERS = ("entropy", "mean", "variance")
# The base class has these as 1 - cdf, for want of better. That is one fault, and not one for each distribution.
_ONLY_ITS_OWN = ("survival_function", "log_survival_function")
_SAMPLES, _EVERYDAY = 256, 1000
SEVERAL_ARRAYS = "whose values are made of several arrays"


def _range(low: float, high: float, *, is_discrete: bool, is_closed: bool) -> str:
    if is_discrete or (low, high) not in ((0, 1), (0, np.inf)):
        low, high = max(low, -_EVERYDAY), min(high, _EVERYDAY)
        return f"in {low:.7g}..{high:.7g}" if is_discrete or is_closed else f"in ({low:.7g},{high:.7g})"
    return UNIT if high == 1 else NONNEGATIVE if is_closed else POSITIVE


def _unwrapped(constraint: Any) -> Any:
    return _unwrapped(constraint.base_constraint) if hasattr(constraint, "base_constraint") else constraint


def _bounds(constraint: Any) -> tuple[Any, Any]:
    return getattr(constraint, "lower_bound", -np.inf), getattr(constraint, "upper_bound", np.inf)


def _is_bounded(constraint: Any) -> bool:
    return bool(re.search("Interval|Than|Positive$|Nonnegative|Circular", type(constraint).__name__))


def declared_kind(constraint: Any) -> Kind | None:
    """None if it is unknown here, or depends on other parameters."""
    inner = _unwrapped(constraint)
    name = type(inner).__name__.lstrip("_")
    if name == "Dependent":
        is_discrete = vars(inner).get("_is_discrete") is True
        return Kind(COUNT, (), "i32") if is_discrete else None
    kind = _CONSTRAINED.get(name)
    if kind is None and _is_bounded(inner) and all(isinstance(bound, int | float) for bound in _bounds(inner)):
        is_closed = bool(re.search("Eq|Nonnegative", name))
        values = _range(*_bounds(inner), is_discrete=inner.is_discrete, is_closed=is_closed)
        kind = Kind(values, dtype="i32" if inner.is_discrete else "f32")
    return kind and replace(kind, shape=(CLASSES,) * constraint.event_dim)


def _operand_equal_to(bound: Any, operands: Mapping[str, Array]) -> str | None:
    return next((name for name, x in operands.items() if x.size == np.size(bound) and np.all(x == bound)), None)


def _between(low: str | None, high: str | None, plan: Plan, kind: Kind) -> tuple[Kind, dict[str, str]]:
    """A value between two operands, either of which may be missing, has the range of the first that is there."""
    values = plan.operands[str(low or high)].partition("] ")[2] if low else kind.values
    above = ({"value": low} if low else {}) | ({high: "value"} if high else {})
    return replace(kind, values=values), above


def _declared_support(
    support: Any, plan: Plan, operands: Mapping[str, Array], classes: int | None
) -> tuple[Kind, dict[str, str]]:
    inner = _unwrapped(support)
    low, high = _bounds(inner)
    if classes and inner.is_discrete and isinstance(high, int) and high == classes - 1 > 1:
        return Kind("in 0..K", dtype="i32"), {}
    if (kind := declared_kind(support)) and "Dependent" not in type(inner).__name__:
        return kind, {}
    names = [None if isinstance(x, int | float) else _operand_equal_to(x, operands) or "" for x in (low, high)]
    if not _is_bounded(inner) or "" in names:
        raise Unfit(f"no operand can be drawn from its support, {type(inner).__name__.lstrip('_')}")
    fixed = (-np.inf if names[0] else low), (np.inf if names[1] else high)
    values = _range(*fixed, is_discrete=inner.is_discrete, is_closed=False)
    return _between(names[0], names[1], plan, Kind(values, dtype="i32" if inner.is_discrete else "f32"))


def kind_of_samples(samples: Array, classes: int | None) -> Kind:
    """The narrowest of the usual ranges that holds them all. They lie along the first axis."""
    x, is_whole = samples.astype(float), bool(np.all(samples == np.rint(samples)))
    if x.ndim > 1 and np.allclose(x.sum(-1), x[0].sum(-1), rtol=1e-4) and x.min() >= 0:
        if not np.allclose(x.sum(-1), 1, rtol=1e-4):
            raise Unfit("no operand can be drawn from its support, the counts with a given total")
        return Kind("one-hot" if is_whole else "simplex")
    if samples.dtype.kind != "f":
        return Kind("in 0..K" if classes and x.max() < classes else "in 0..1" if x.max() < 2 else COUNT, dtype="i32")
    if is_whole:
        return Kind(f"{REAL} whole")
    if x.min() >= 0:
        return Kind(UNIT if x.max() <= 1 else POSITIVE)
    return Kind("in -0.9999..0.9999" if abs(x).max() <= 1 else REAL)


def _sampled_support(
    made: Any, plan: Plan, operands: Mapping[str, Array], classes: int | None
) -> tuple[Kind, dict[str, str]]:
    import jax

    samples = np.asarray(jax.jit(lambda key: made.sample(seed=key, sample_shape=_SAMPLES))(jax.random.key(0)))
    kind = kind_of_samples(samples, classes)
    if "loc" in plan.operands and kind.dtype == "f32" and "whole" not in kind.values:
        # A location moves the samples anywhere, wherever these happen to lie.
        kind = Kind()
    for high, low in plan.above.items():
        if np.all((operands[low] <= samples) & (samples <= operands[high])):
            return _between(low, high, plan, kind)
    return kind, {}


def _with_value(plan: Plan, trial: Trial, made: Any, operands: Mapping[str, Array]) -> Plan:
    """The plan with one more operand, `value`, which lies in the support."""
    with attempting():
        classes, shape = trial.sizes.get("K"), (*made.batch_shape, *made.event_shape)
        if not all(isinstance(side, int | np.integer) for side in shape):
            raise Unfit(f"no operand can be drawn from its support, {SEVERAL_ARRAYS}")
        if hasattr(made, "support"):
            kind, above = _declared_support(made.support, plan, operands, classes)
        else:
            kind, above = _sampled_support(made, plan, operands, classes)
    names = {size: name for name, size in reversed(trial.sizes.items())}
    value = kind.text(tuple(str(names.get(side, side)) for side in shape))
    return Plan(plan.call, {**plan.operands, "value": value}, {**plan.above, **above})


def _is_the_bases(kind: type, name: str) -> bool:
    return sum(name in vars(each) for each in kind.__mro__) < 2


def methods_of_distribution(
    plan: Plan, trial: Trial, made: Any, operands: Mapping[str, Array], value: Plan | None
) -> Iterator[tuple[str, Plan | str]]:
    """By name: a plan, or else why there is none. Whether the class implements the method is yet to be seen.

    `value` is what the user says of the support.
    """
    kind, argument = type(made), value.call if value else "value"
    try:
        valued: Plan | str = plan.then("", value.operands) if value else _with_value(plan, trial, made, operands)
    except Unfit as error:
        valued = str(error)
    for name in _AT_A_VALUE:
        if hasattr(kind, name) and not (name in _ONLY_ITS_OWN and _is_the_bases(kind, name)):
            yield name, valued.then(f".{name}({argument})") if isinstance(valued, Plan) else valued
    if hasattr(kind, "icdf"):
        yield "icdf", plan.then(".icdf(q)", {"q": Kind(UNIT).text()})
    for name in _OF_PARAMETERS:
        if (member := inspect.getattr_static(kind, name, None)) is not None:
            yield name, plan.then(f".{name}()" if inspect.isfunction(member) else f".{name}")


def methods_of_bijector(plan: Plan, trial: Trial, made: Any) -> Iterator[tuple[str, Plan]]:
    """The inverse takes what the forward map gives for wide inputs."""
    import jax

    rank = getattr(made, "event_ndims_in", 0)
    sides = (CLASSES,) * rank
    x = np.random.default_rng(0).normal(0, 30, (_SAMPLES, *(trial.sizes.get("K", 3),) * rank)).astype(np.float32)
    for name in ("forward", "forward_log_det_jacobian"):
        yield name, plan.then(f".{name}(x)", {"x": Kind(LOGARITHM).text(sides)})
    with attempting():
        image = kind_of_samples(np.asarray(jax.vmap(made.forward)(x)), None)
    for name in ("inverse", "inverse_log_det_jacobian"):
        yield name, plan.then(f".{name}(y)", {"y": image.text(sides)})
