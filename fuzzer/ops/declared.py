"""What a user has declared of a function's operands, and how to make arrays keep to it."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from hypothesis.errors import InvalidArgument

from fuzzer.errors import UsageError
from strategies.constraints import constrained, constraint_for, plain_members
from strategies.domains import REALS, Domain
from strategies.formats import Array
from strategies.orderings import Order, Scale
from strategies.shapes import Shape


@dataclass(frozen=True)
class OperandSpec:
    """`sizes` bounds the named sizes. `below` names a size that the values stay under, as labels do.

    `constraint` is one of `strategies.constraints`, or "whole", which becomes a part of the domain. `above` is the
    position of an operand that this one exceeds. `comparisons` say the same by name, as (">", "low") or ("<", "high").
    """

    dtype: str
    shape: tuple[int | str, ...] = ()
    domain: Domain = REALS
    sizes: tuple[tuple[str, int, int], ...] = ()
    below: str | None = None
    constant: Any = None
    constraint: str | None = None
    above: int | None = None
    name: str | None = None
    comparisons: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        # Whole numbers are exact and have no derivative, which is just what a label needs.
        if self.constraint in ("whole", "one-hot", "signs"):
            domain = replace(self.domain, low=0, high=1) if (self.constraint, self.domain) == _ANY_ONE_HOT else None
            object.__setattr__(self, "domain", replace(domain or self.domain, whole=True))
        if self.constraint == "whole":
            object.__setattr__(self, "constraint", None)


_ANY_ONE_HOT = ("one-hot", REALS)


class Declared:
    """The operands' specs by name, and the range of each named size. Raises UsageError if no arrays can suit them."""

    def __init__(self, specs: Mapping[str, OperandSpec], sizes: Mapping[str, tuple[int, int]]) -> None:
        self.specs, self._sizes = list(specs.values()), sizes
        self._above = {at: spec.above for at, spec in enumerate(self.specs) if spec.above is not None}
        names = list(specs)
        try:
            for subject, spec in specs.items():  # noqa: B007  (The error names it.)
                self._check_constraint(spec)
            for upper, lower in self._above.items():
                subject = f"{names[upper]} > {names[lower]}"
                self._check_pair(self.specs[upper], self.specs[lower])
            subject = " and ".join(f"{names[upper]} > {names[lower]}" for upper, lower in self._above.items())
            self._order([spec.dtype for spec in self.specs])
        except InvalidArgument as error:
            raise UsageError(f"cannot draw {subject}: {error}") from None

    def _check_constraint(self, spec: OperandSpec) -> None:
        if spec.constraint:
            constraint_for(spec.constraint, spec.dtype, spec.shape)
            # One range may suit short vectors and not long ones. The shortest and the longest usual one tell.
            low, high = self._sizes[side] if isinstance(side := spec.shape[-1], str) else (side, side)
            for length in {low, min(high, max(low, 500))}:
                plain_members(spec.constraint, spec.dtype, length, spec.domain)

    def _check_pair(self, *pair: OperandSpec) -> None:
        if any(spec.constraint or spec.below or spec.dtype.startswith(("complex", "bool")) for spec in pair):
            raise InvalidArgument("an order is for real numbers with no other constraint")
        if any(a != b and 1 not in (a, b) for a, b in zip(*(spec.shape[::-1] for spec in pair), strict=False)):
            raise InvalidArgument("their shapes do not broadcast")

    def _order(self, dtypes: Sequence[str]) -> Order:
        ordered = {*self._above, *self._above.values()}
        fixed = {at: self.specs[at].constant for at in ordered if self.specs[at].constant is not None}
        return Order({at: Scale(dtypes[at], self.specs[at].domain) for at in ordered}, self._above, fixed)

    def _lengths(self, shapes: Sequence[Shape]) -> dict[int | str, set[int]]:
        """For each declared side, the lengths that it has in these shapes, which may have batch axes in front."""
        lengths: dict[int | str, set[int]] = {}
        for spec, shape in zip(self.specs, shapes, strict=True):
            for side, length in zip(spec.shape[::-1], shape[::-1], strict=False):
                lengths.setdefault(side, set()).add(length)
        return lengths

    def has_form(self, shapes: Sequence[Shape]) -> bool:
        """Whether one call's shapes have the ranks and the fixed sides, and one length for each name."""
        return [len(shape) for shape in shapes] == [len(spec.shape) for spec in self.specs] and all(
            len(lengths) == 1 if isinstance(side, str) else lengths == {side}
            for side, lengths in self._lengths(shapes).items()
        )

    def takes(self, shapes: Sequence[Shape]) -> bool:
        """The same, with each named size in its range."""
        lengths = self._lengths(shapes)
        return self.has_form(shapes) and all(low <= min(lengths[n]) <= high for n, (low, high) in self._sizes.items())

    def _limit(self, size: str, operands: Sequence[Array]) -> int:
        return min(self._lengths([np.shape(x) for x in operands]).get(size, {1}))

    def fitted(self, operands: Sequence[Array], batches: int = 0) -> list[Array]:
        """Values in their ranges, changed where they break anything else. Each has so many batch axes first."""
        fitted = []
        for spec, given in zip(self.specs, operands, strict=True):
            x = np.broadcast_to(spec.constant, given.shape) if spec.constant is not None else given
            x = x % self._limit(spec.below, operands) if spec.below else x
            fitted.append(np.asarray(x).astype(given.dtype))
        # Another dtype may have been asked for, and complex numbers have no order.
        for at, spec in enumerate(self.specs):
            if spec.constraint:
                domain = Domain(-0.5, self._limit(spec.below, operands) - 0.5, whole=True) if spec.below else None
                fitted[at] = constrained(_real(fitted[at]), spec.constraint, domain or spec.domain)
        if self._above:
            rank = max(x.ndim for x in fitted)
            aligned = [np.expand_dims(x, tuple(range(batches, batches + rank - x.ndim))) for x in fitted]
            for at in itertools.chain(*self._above.items()):
                aligned[at] = _real(aligned[at])
            fitted = self._order([x.dtype.name for x in aligned]).imposed(aligned)
        return [y.reshape(x.shape).astype(x.dtype, order="C") for x, y in zip(operands, fitted, strict=True)]

    def allows(self, *operands: Array, **_: Any) -> bool:
        """Whether one call's labels, constants and order are as declared."""

        def fits(spec: OperandSpec, x: Array) -> bool:
            if spec.constant is None:
                return not spec.below or bool(np.all(x < self._limit(spec.below, operands)))
            return np.shape(spec.constant) in ((), x.shape) and np.allclose(x, spec.constant, rtol=2.0**-7, atol=0)

        is_ordered = all(np.all(operands[upper].real > operands[lower].real) for upper, lower in self._above.items())
        return is_ordered and all(map(fits, self.specs, operands))


def _real(x: Array) -> Array:
    return x.real if x.dtype.kind == "c" else x
