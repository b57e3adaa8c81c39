"""Records for all the methods of a distribution in jax.scipy.stats, from its standard form."""

import inspect
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuzzer.ops.record import Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import POSITIVE, PROBABILITY, REALS, Domain
from strategies.formats import Array

# Takes the arithmetic, a standardised point or a probability, and then the shape parameters.
Formula = Callable[..., Num]

WHOLE = Domain(whole=True)
_DEFAULTS = {"loc": 0, "scale": 1}


def log_tail(m: Arithmetic, tail: Num, other_tail: Callable[[], Num]) -> Num:
    """The logarithm of a probability. Near 1, only its complement still has the digits."""
    return m.where(tail > 0.5, lambda: m.log1p(-other_tail()), lambda: m.log(tail))


def mirrored(formula: Formula) -> Formula:
    return lambda m, z, *shapes: formula(m, -z, *shapes)


def mostly(wanted: Array, drawn: Array) -> Array:
    """About three in four of the drawn values are replaced. The rest still try the cases that `wanted` avoids."""
    if np.shape(wanted) != drawn.shape:
        return drawn
    chosen = np.random.default_rng(zlib.crc32(drawn.tobytes())).random(drawn.shape) < 0.75
    return np.where(chosen & np.isfinite(wanted) & np.isfinite(drawn), wanted, drawn)


def mostly_positive(operands: dict[str, Array], _: Mapping[str, Any]) -> dict[str, Array]:
    """A `prepare` for functions that are infinite or undefined at negative reals."""
    return {name: mostly(abs(x), x) for name, x in operands.items() if not np.iscomplexobj(x)}


def placed(z: Array, operands: Mapping[str, Array]) -> Array:
    """The point whose standard form is z."""
    return np.asarray(operands.get("loc", 0) + operands.get("scale", 1) * z)


@dataclass(frozen=True)
class Distribution:
    """A distribution with loc 0 and scale 1. Its formulas need to hold only on the closed `support`."""

    name: str
    log_density: Formula
    shapes: Mapping[str, Domain] = field(default_factory=dict)
    support: tuple[float, float] = (-math.inf, math.inf)
    cdf: Formula | None = None
    sf: Formula | None = None
    # Needed only where the tail itself is beyond even mpmath's range.
    logcdf: Formula | None = None
    logsf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    # Which of loc and scale it takes.
    placement: tuple[str, ...] = ("loc", "scale")
    # Its points and its loc are whole numbers.
    discrete: bool = False
    # The shape parameter at which a discrete support ends.
    last: str | None = None

    def ops(self, methods: str, *, fixed_shapes: bool = False, **fields: Any) -> list[Op]:
        """`fixed_shapes` says that JAX has no derivative in the shape parameters. `fields` go to each `Op`."""
        return [replace(self._op(method, fixed_shapes), **fields) for method in methods.split()]

    def _op(self, method: str, fixed_shapes: bool) -> Op:
        points = WHOLE if self.discrete else REALS
        first = {"q": PROBABILITY} if method in ("ppf", "isf") else {"k" if self.discrete else "x": points}
        shapes = {name: Operand(domain, differentiable=not fixed_shapes) for name, domain in self.shapes.items()}
        placement = {name: points if name == "loc" else POSITIVE for name in self.placement}

        def definition(m: Arithmetic, x: Num, *parameters: Num, loc: Num = 0, scale: Num = 1) -> Num:
            return self._evaluate(method, m, x, parameters, loc, scale)

        # An op's operands are read from its definition's signature.
        parameter = inspect.Parameter
        definition.__dict__["__signature__"] = inspect.Signature(
            [
                parameter(name, parameter.POSITIONAL_OR_KEYWORD, default=_DEFAULTS.get(name, parameter.empty))
                for name in ("m", *first, *shapes, *placement)
            ]
        )
        return Op(
            f"jax.scipy.stats.{self.name}.{method}",
            definition,
            {**first, **shapes, **placement},
            prepare=None if "q" in first or Domain(*self.support) == REALS else self._into_support,
        )

    def _into_support(self, operands: dict[str, Array], _: Mapping[str, Any]) -> dict[str, Array]:
        """Points that are drawn apart from loc and scale mostly miss the support, where every method is constant."""
        name = "k" if self.discrete else "x"
        z = Domain(*self.support, whole=self.discrete).fold(operands[name])
        if self.last:
            z = z % (operands[self.last] + 1)
        return {name: mostly(placed(z, operands), operands[name])}

    def _evaluate(self, method: str, m: Arithmetic, x: Num, shapes: tuple[Num, ...], loc: Num, scale: Num) -> Num:
        if method in ("ppf", "isf"):
            return loc + scale * getattr(self, method)(m, x, *shapes)
        z, (low, high) = (x - loc) / scale, self.support
        if method.endswith(("pdf", "pmf")):
            outside = (z < low) | (z > high) | m.isinf(z)
            log_density = m.where(outside, -m.inf, lambda: self.log_density(m, z, *shapes) - m.log(scale))
            # A density may ignore its point, as a flat one does, and still has no value at inf - inf.
            log_density = m.where(m.isnan(z), m.nan, log_density)
            return log_density if method.startswith("log") else m.exp(log_density)
        # A discrete distribution has mass at its lowest point, so its tails are constant only from one below.
        z = m.minimum(m.maximum(z, low - self.discrete), high)
        if formula := getattr(self, method):
            return formula(m, z, *shapes)
        tail, other = (self.cdf, self.sf) if method == "logcdf" else (self.sf, self.cdf)
        assert tail and other, f"{self.name}.{method} needs both tails"
        return log_tail(m, tail(m, z, *shapes), lambda: other(m, z, *shapes))
