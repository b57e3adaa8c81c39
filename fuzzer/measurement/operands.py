"""The operands that errors are measured at: their shapes, their ranges and their values."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzer.errors import UsageError, unknown_name
from fuzzer.execution.operand_specs import OperandSpec, named_sizes
from fuzzer.ops.data import dtype_for, fill, prepared
from fuzzer.ops.meaning import common_format
from fuzzer.ops.record import Call, Op, Operand
from strategies.constraints import constrained
from strategies.domains import REALS, Domain
from strategies.formats import Array, FloatFormat, format_of, is_float
from strategies.values import Recipe

Sizes = Mapping[str, int | Sequence[int]]

# A range without an end is cut to this width.
_WIDTH = 10.0


def _bounded(domain: Domain) -> Domain:
    low = domain.low if math.isfinite(domain.low) else domain.high - _WIDTH if domain.high < math.inf else -_WIDTH / 2
    return replace(domain, low=low, high=domain.high if math.isfinite(domain.high) else low + _WIDTH)


def _shape(spec: OperandSpec, size: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(size[side] if isinstance(side, str) else side for side in spec.shape)


def _is_given(spec: OperandSpec) -> bool:
    return isinstance(spec.constant, np.ndarray)


@dataclass(frozen=True)
class Operands:
    """`owner` is a catalogued op, whose domains and matrix structures apply where a spec gives no range.

    A given array is the constant of its spec. It keeps its dtype, unless it has floats and `rounds_given` is set.
    """

    specs: tuple[OperandSpec, ...]
    kwargs: Mapping[str, Any]
    owner: Op | None = None
    rounds_given: bool = False

    @property
    def are_all_given(self) -> bool:
        return all(map(_is_given, self.specs))

    @property
    def main_dtype(self) -> str:
        """Drawn operands of this dtype take each dtype that is measured."""
        for spec in sorted(self.specs, key=_is_given):
            if is_float(spec.dtype):
                return spec.dtype
        raise UsageError("at least one operand must have a floating-point dtype")

    def _record(self, index: int) -> Operand:
        named = self.owner.required if self.owner else ()
        return self.owner.operand(named[index]) if self.owner and index < len(named) else Operand()

    def _is_matrix(self, index: int) -> bool:
        spec = self.specs[index]
        return bool(self._record(index).structures) and spec.domain == REALS and len(spec.shape) >= 2

    def _domain(self, index: int) -> Domain:
        spec, own = self.specs[index], self._record(index).domain
        domain = own if spec.domain == REALS else spec.domain
        domain = replace(domain, low=max(domain.low, 0)) if spec.dtype == "uint32" else domain
        return replace(_bounded(domain), whole=own.whole or not is_float(spec.dtype))

    def dtypes(self, fmt: FloatFormat) -> list[str]:
        main = self.main_dtype

        def dtype(index: int, spec: OperandSpec) -> str:
            if not (self.rounds_given and is_float(spec.dtype) if _is_given(spec) else spec.dtype == main):
                return spec.dtype
            if _is_given(spec) and format_of(spec.dtype).is_complex:
                return common_format([fmt.name, "complex64"]).name
            return dtype_for(self._record(index), fmt)

        return [dtype(index, spec) for index, spec in enumerate(self.specs)]

    def shapes(self, size: Mapping[str, int]) -> list[tuple[int, ...]]:
        return [_shape(spec, size) for spec in self.specs]

    def described(self) -> list[str]:
        def values(index: int, spec: OperandSpec) -> str:
            if _is_given(spec):
                return f"given in {spec.dtype}"
            if spec.constant is not None:
                return f"all {spec.constant:g}"
            if spec.dtype == "bool" or spec.below:
                return f"whole numbers below {spec.below}" if spec.below else "random booleans"
            if spec.constraint:
                return f"drawn, and made {spec.constraint}"
            if self._is_matrix(index):
                return f"a well-conditioned {self._record(index).structures[0]} matrix"
            domain = self._domain(index)
            return f"{'whole numbers in' if domain.whole else 'uniform on'} {domain.low:g}..{domain.high:g}"

        fitted = ", then fitted to the op" if self._is_prepared else ""
        return [f"[{','.join(map(str, spec.shape))}] {values(i, spec)}{fitted}" for i, spec in enumerate(self.specs)]

    @property
    def _is_prepared(self) -> bool:
        free = all(spec.domain == REALS and spec.constant is None for spec in self.specs)
        return bool(self.owner and self.owner.prepare and free and len(self.specs) == len(self.owner.required))

    def _values(self, index: int, size: Mapping[str, int], dtype: str, rng: np.random.Generator) -> Array:
        spec, domain = self.specs[index], self._domain(index)
        shape = _shape(spec, size)
        wide = dtype if not is_float(dtype) else "complex128" if format_of(dtype).is_complex else "float64"
        if spec.constant is not None:
            return np.full(shape, spec.constant, wide)
        if dtype == "bool":
            return np.asarray(rng.random(shape) < 0.5)
        if self._is_matrix(index):
            return fill(self._record(index), shape, format_of(wide), Recipe("unit", int(rng.integers(2**31))))
        if domain.whole:
            low = math.floor(domain.low) + 1 if domain.open else math.ceil(domain.low)
            high = size[spec.below] if spec.below else math.ceil(domain.high) if domain.open else domain.high // 1 + 1
            limits = np.iinfo("int64" if is_float(dtype) else dtype)
            if not limits.min <= low < high <= limits.max + 1:
                raise UsageError(f"{domain.low:g}..{domain.high:g} is not a range of whole numbers in {dtype}")
            return np.asarray(rng.integers(low, int(high), shape)).astype(wide)

        def uniform() -> Array:
            # As a blend of the ends, since their difference may overflow.
            share = rng.random(shape)
            return np.asarray(domain.low * (1 - share) + domain.high * share)

        return np.asarray(uniform() + 1j * uniform()) if wide == "complex128" else uniform()

    def drawn(self, size: Mapping[str, int], fmt: FloatFormat, seed: int, call: int) -> list[Array]:
        """One call's operands before rounding. All real dtypes get the same ones."""
        values = [
            self._values(index, size, dtype, np.random.default_rng((seed, call, index)))
            for index, dtype in enumerate(self.dtypes(fmt))
        ]
        if any(spec.comparisons for spec in self.specs):
            raise UsageError("accuracy draws each operand on its own; in place of < or >, give ranges that do not meet")
        for index, spec in enumerate(self.specs):
            values[index] = (
                constrained(values[index], spec.constraint, spec.domain) if spec.constraint else values[index]
            )
        if self.owner is None or not self._is_prepared:
            return values
        shapes = dict(zip(self.owner.required, self.shapes(size), strict=True))
        return prepared(self.owner, Call(shapes, self.kwargs), values)

    def points(self, sizes: Sequence[Sizes]) -> list[dict[str, int]]:
        """Every combination within each of `sizes`. A name that is left out takes the ends of its spec's range."""
        known = {
            name: sorted(set(ends)) if any(name == own[0] for spec in self.specs for own in spec.sizes) else [ends[1]]
            for name, ends in named_sizes(self.specs).items()
        }
        points: list[tuple[int, ...]] = []
        for given in sizes or [{}]:
            chosen = {name: np.ravel(sides).tolist() for name, sides in given.items()}
            for name, sides in chosen.items():
                if name not in known:
                    raise unknown_name("size", name, known)
                if not sides or not all(type(side) is int and side > 0 for side in sides):
                    raise UsageError(f"the size {name} takes whole numbers from 1 upward, not {given[name]!r}")
            points += itertools.product(*(known | chosen).values())
        return [dict(zip(known, point, strict=True)) for point in dict.fromkeys(points)]
