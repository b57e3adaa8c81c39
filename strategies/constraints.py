"""Sets that tie the elements of an array together, such as a simplex, and the way onto each from any values.

A constraint acts on the last axis or the last two. Each vector or matrix along the others is a member. Members that
are in the set stay as they are, so the same code serves to draw values and to mend those that a search has changed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from hypothesis.errors import InvalidArgument

from strategies.domains import REALS, Domain
from strategies.formats import Array, format_of, is_float, widen
from strategies.orderings import Scale, increasing, is_increasing

# How far a member that misses its range is taken toward a plain one, in turn.
_BLENDS = (0.5, 0.9, 0.999)


@dataclass(frozen=True)
class Constraint:
    """`onto` and `holds` take a stack of members in float64. `plain` gives the simplest members with so long a side."""

    rank: int
    onto: Callable[[Array, Scale], Array]
    holds: Callable[[Array, Scale], Array]
    plain: Callable[[int, Scale], Sequence[Array]]
    takes_integers: bool = False


def _slack(x: Array, scale: Scale) -> float:
    """What rounding each element can do to a sum, with the error of taking that sum in float64."""
    return float(2 * scale.roundoff + x.shape[-1] * 2.0**-52)


def _relative(x: Array) -> Array:
    """Each vector over its largest magnitude, so that no sum overflows. One of zeros becomes ones."""
    largest = abs(x).max(-1, keepdims=True)
    return np.where(largest > 0, x / largest, 1)


def _summing_to(total: float, x: Array, otherwise: Array) -> Array:
    """Where little is missing the largest element makes up for it, which leaves short numbers short."""
    missing, largest = total - x.sum(-1, keepdims=True), abs(x).max(-1, keepdims=True)
    return np.where(abs(missing) < largest / 2, x + missing * _one_hot(abs(x)), otherwise)


def _one_hot(x: Array) -> Array:
    return np.asarray(np.arange(x.shape[-1]) == x.argmax(-1)[..., None], np.float64)


def _simplex(x: Array, scale: Scale) -> Array:
    shares = _relative(abs(x))
    shares = np.where(shares < scale.least * shares.sum(-1, keepdims=True), 0, shares)
    return _summing_to(1, abs(x), shares / shares.sum(-1, keepdims=True))


def _log_total(x: Array) -> Array:
    largest = x.max(-1, keepdims=True)
    return np.asarray(largest + np.log(np.exp(x - largest).sum(-1, keepdims=True)))


def _log_simplex(x: Array, _: Scale) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - _log_total(shifted))


def _unit_norm(x: Array) -> Array:
    relative = _relative(x)
    return np.asarray(relative / np.linalg.norm(relative, axis=-1, keepdims=True))


def _has_unit_norm(x: Array, scale: Scale) -> Array:
    return np.asarray(abs(np.linalg.norm(x, axis=-1) - 1) <= _slack(x, scale))


def _zero_sum(x: Array, _: Scale) -> Array:
    centred = x - (x / x.shape[-1]).sum(-1, keepdims=True)
    # A large mean leaves its rounding error behind.
    return _summing_to(0, x, centred - centred.mean(-1, keepdims=True))


def _diagonal(x: Array) -> Array:
    return np.diagonal(x, axis1=-2, axis2=-1)


def _with_unit_diagonal(x: Array) -> Array:
    roots = np.sqrt(_diagonal(x))
    return np.where(np.eye(x.shape[-1], dtype=bool), 1, x / (roots[..., None] * roots[..., None, :]))


def _mirrored(x: Array) -> Array:
    return np.asarray(np.tril(x) + np.tril(x, -1).mT)


def _positive_definite(x: Array, scale: Scale) -> Array:
    """The eigenvectors stay. Eigenvalues lose their signs, and the smallest are raised until rounding cannot."""
    largest = abs(np.tril(x)).max((-2, -1), keepdims=True)
    largest = np.where(largest > 0, largest, 1)
    values, vectors = np.linalg.eigh(np.tril(x) / largest)
    floor = min(max(math.sqrt(scale.roundoff), 8 * x.shape[-1] * scale.roundoff), 0.5)
    values = np.maximum(abs(values), floor * np.maximum(abs(values).max(-1, keepdims=True), 1))
    return _mirrored(vectors * values[..., None, :] @ vectors.mT * np.minimum(largest, scale.most / x.shape[-1]))


def _is_positive_definite(x: Array, scale: Scale) -> Array:
    """With room to spare, as a factorisation in the dtype needs."""
    scaled = np.clip(np.nan_to_num(_with_unit_diagonal(x)), -2, 2)
    has_room = np.linalg.eigvalsh(scaled)[..., 0] > min(2 * x.shape[-1] * scale.roundoff, 0.25)
    return np.asarray(has_room & (x == x.mT).all((-2, -1)) & (_diagonal(x) > 0).all(-1))


def _is_factor(x: Array) -> Array:
    return np.asarray((x == np.tril(x)).all((-2, -1)) & (_diagonal(x) > 0).all(-1))


def _factor(x: Array, scale: Scale) -> Array:
    """A triangle of random numbers is singular to any precision once it is large, so a matrix is factored."""
    return np.where(_is_factor(x)[:, None, None], x, np.linalg.cholesky(_positive_definite(x, scale)))


def _identities(n: int, scale: Scale) -> list[Array]:
    return [np.eye(n), np.eye(n) * scale.domain.high / 2, (np.eye(n) + 1) / 2, (np.eye(n) + 1) * scale.inner / 1.5]


CONSTRAINTS = {
    "simplex": Constraint(
        1,
        _simplex,
        lambda x, scale: (x >= 0).all(-1) & (abs(x.sum(-1) - 1) <= _slack(x, scale)),
        lambda n, _: [np.full(n, 1 / n), np.eye(1, n)[0]],
    ),
    "log-simplex": Constraint(
        1,
        _log_simplex,
        lambda x, scale: (
            (x <= 0).all(-1) & (abs(_log_total(x)[..., 0]) <= _slack(x, scale) * (1 + math.log(x.shape[-1])))
        ),
        lambda n, _: [np.full(n, 0 - math.log(n))],
    ),
    "one-hot": Constraint(
        1,
        lambda x, _: _one_hot(x),
        lambda x, _: (x == _one_hot(x)).all(-1),
        lambda n, _: [np.eye(1, n)[0]],
        takes_integers=True,
    ),
    "signs": Constraint(
        1,
        lambda x, _: np.where(x < 0, -1.0, 1.0),
        lambda x, _: (abs(x) == 1).all(-1),
        lambda n, _: [np.ones(n)],
        takes_integers=True,
    ),
    "unit-norm": Constraint(
        1, lambda x, _: _unit_norm(x), _has_unit_norm, lambda n, _: [np.eye(1, n)[0], np.full(n, n**-0.5)]
    ),
    "zero-sum": Constraint(
        1,
        _zero_sum,
        lambda x, scale: abs((x / x.shape[-1]).sum(-1)) <= _slack(x, scale) * abs(x / x.shape[-1]).sum(-1),
        lambda n, _: [np.zeros(n)],
    ),
    "sorted": Constraint(
        1,
        increasing,
        is_increasing,
        lambda n, scale: [np.arange(1.0, n + 1), increasing(np.full((1, n), scale.inner), scale)[0]],
        takes_integers=True,
    ),
    "positive-definite": Constraint(2, _positive_definite, _is_positive_definite, _identities),
    "correlation": Constraint(
        2,
        lambda x, scale: _with_unit_diagonal(_positive_definite(x, scale)),
        lambda x, scale: _is_positive_definite(x, scale) & (_diagonal(x) == 1).all(-1),
        _identities,
    ),
    "cholesky": Constraint(2, _factor, lambda x, _: _is_factor(x), _identities),
    "correlation-cholesky": Constraint(
        2,
        lambda x, scale: _unit_norm(_factor(x, scale)),
        lambda x, scale: _is_factor(x) & _has_unit_norm(x, scale).all(-1),
        _identities,
    ),
}


def constraint_for(name: str, dtype: str, shape: Sequence[object]) -> Constraint:
    """Raises InvalidArgument unless arrays of this dtype and shape can have it."""
    if name not in CONSTRAINTS:
        raise InvalidArgument(f"unknown constraint {name!r}; choose from {', '.join(CONSTRAINTS)}")
    constraint = CONSTRAINTS[name]
    if format_of(dtype).is_complex if is_float(dtype) else not constraint.takes_integers:
        raise InvalidArgument(f"{name} is for real floats, not {dtype}")
    if len(shape) < constraint.rank or 0 in shape[-constraint.rank :] or len(set(shape[-constraint.rank :])) > 1:
        needed = "a last axis" if constraint.rank == 1 else "two last axes of one length"
        raise InvalidArgument(f"{name} needs {needed}, of 1 or more, and the shape is [{','.join(map(str, shape))}]")
    return constraint


def _are_inside(constraint: Constraint, members: Array, scale: Scale) -> Array:
    in_range = (np.isfinite(members) & scale.domain.contains(members)).reshape(len(members), -1).all(-1)
    return np.asarray(in_range & constraint.holds(np.nan_to_num(members), scale))


@np.errstate(all="ignore")
def plain_members(name: str, dtype: str, side: int, domain: Domain = REALS) -> list[Array]:
    """The simplest vectors or matrices of the set, in float64. Raises InvalidArgument if the range has none."""
    constraint, scale = CONSTRAINTS[name], Scale(dtype, domain)
    members = scale.rounded(np.array(constraint.plain(side, scale)))
    if not (inside := list(members[_are_inside(constraint, members, scale)])):
        raise InvalidArgument(f"found no {name} array with a side of {side} in {domain.low:g}..{domain.high:g}")
    return inside


@np.errstate(all="ignore")
def constrained(values: Array, name: str, domain: Domain = REALS) -> Array:
    """The same array, with each member that is outside the set or the range moved into both."""
    constraint = constraint_for(name, values.dtype.name, values.shape)
    if not values.size:
        return values
    scale, given = Scale(values.dtype.name, domain), np.array(widen(values), np.float64)
    members = given.reshape(-1, *values.shape[-constraint.rank :])
    outside = np.flatnonzero(~_are_inside(constraint, members, scale))
    for blend in (0, *_BLENDS, 1):
        if not len(outside):
            break
        moved = np.nan_to_num(members[outside], nan=1, posinf=scale.most, neginf=-scale.most)
        if blend:
            moved = (1 - blend) * moved + blend * plain_members(name, scale.dtype, values.shape[-1], domain)[0]
        members[outside] = scale.rounded(moved if blend == 1 else constraint.onto(moved, scale))
        outside = outside[~_are_inside(constraint, members[outside], scale)]
    return members.reshape(values.shape).astype(values.dtype)
