"""Fill an op's operands with values."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from fuzzer.ops.record import Call, Op, Operand
from strategies.domains import Domain
from strategies.formats import Array, FloatFormat, format_of, widen
from strategies.matrices import SPECTRA, SQUARE_ONLY, build_matrix
from strategies.shapes import Shape
from strategies.values import Recipe

BENIGN = Recipe("unit")


def dtype_for(operand: Operand, fmt: FloatFormat) -> str:
    return operand.dtype or {"float": fmt.name, "real": fmt.real_name, "int": "int32", "bool": "bool"}[operand.kind]


def _matrices(operand: Operand, shape: Shape, fmt: FloatFormat, recipe: Recipe) -> Array:
    rng = np.random.default_rng(recipe.seed)
    allowed = [name for name in operand.structures if shape[-1] == shape[-2] or name not in SQUARE_ONLY]
    # Ops list their plainest structure first.
    benign = recipe.family == BENIGN.family
    structure = allowed[0] if benign else allowed[recipe.seed % len(allowed)]
    level = min(recipe.level_in(fmt), 1) + 0.3 if benign else recipe.level_in(fmt)
    spectrum = "geometric" if benign else str(rng.choice(list(SPECTRA)))
    # One matrix alone stays as plain as its structure is.
    own = shape if math.prod(shape[:-2]) != 1 else shape[-2:]
    stacked = build_matrix(rng, own, structure, level, spectrum, is_complex=fmt.is_complex).reshape(shape)
    if recipe.family == "non-finite" and stacked.size:
        stacked.flat[rng.integers(stacked.size)] = rng.choice((np.inf, -np.inf, np.nan))
    largest = np.max(abs(stacked), where=np.isfinite(stacked), initial=1)
    # A power of two that keeps the largest entry in range.
    scale = min(recipe.scale_in(fmt), 2.0 ** math.floor(math.log2(fmt.max / largest) - 1))
    return fmt.round(stacked * scale if recipe.family == "scaled" else stacked)


def _wide_integers(dtype: str, shape: Shape, recipe: Recipe) -> Array:
    """Of every length in bits. The "edges" have the dtype's ends among them."""
    rng, limits = np.random.default_rng(recipe.seed), np.iinfo(dtype)
    values = rng.integers(limits.min + 1, limits.max, shape, dtype) >> rng.integers(limits.bits, size=shape)
    ends = rng.choice((limits.min, limits.min + 1, limits.max), shape)
    return np.where((rng.random(shape) < 1 / 3) & (recipe.family == "edges"), ends, values).astype(dtype)


def fill(operand: Operand, shape: Shape, fmt: FloatFormat, recipe: Recipe) -> Array:
    """One operand, for a call in the format `fmt`."""
    if operand.constraint == "one-hot" and shape and shape[-1]:
        # Every class is as likely as another, which the largest of tied values would not make it.
        classes = np.random.default_rng(recipe.seed).integers(shape[-1], size=(*shape[:-1], 1))
        return np.asarray(classes == np.arange(shape[-1])).astype(dtype_for(operand, fmt))
    if operand.kind == "bool":
        return np.asarray(np.random.default_rng(recipe.seed).random(shape) < 0.75)
    if operand.spans_its_dtype and recipe.family in ("edges", "exponents"):
        return _wide_integers(dtype_for(operand, fmt), shape, recipe)
    if operand.kind == "int":
        low = operand.domain.low if math.isfinite(operand.domain.low) else min(-1000, operand.domain.high - 1)
        domain = Domain(low, min(operand.domain.high, max(low, 0) + 1000), whole=True)
        small = Recipe(recipe.family if recipe.family in ("halves", "dense") else "integers", recipe.seed)
        return small.expand("float64", shape, domain).astype(dtype_for(operand, fmt))
    own = format_of(dtype_for(operand, fmt))
    if operand.structures and len(shape) >= 2:
        return _matrices(operand, shape, own, recipe)
    return recipe.expand(own.dtype, shape, operand.domain)


def prepared(op: Op, call: Call, operands: Sequence[Array]) -> list[Array]:
    """The operands after the op's own `prepare`, or made to keep to what was declared, in their dtypes."""
    if op.declared:
        return op.declared.fitted(operands)
    if op.prepare is None:
        return list(operands)
    with np.errstate(all="ignore"):
        changed = op.prepare(dict(zip(call.shapes, map(widen, operands), strict=True)), call.kwargs)
        return [
            np.broadcast_to(changed.get(name, x), x.shape).astype(x.dtype, order="C")
            for name, x in zip(call.shapes, operands, strict=True)
        ]


def benign_operands(op: Op, call: Call, fmt: FloatFormat, seed: int = 0) -> list[Array]:
    """Magnitudes near 1 inside each domain, and well-conditioned matrices."""
    filled = [
        fill(op.operand(name), shape, fmt, Recipe(BENIGN.family, 16 * seed + index))
        for index, (name, shape) in enumerate(call.shapes.items())
    ]
    return prepared(op, call, filled)


def inside_domains(op: Op, operands: Mapping[str, Array], kwargs: Mapping[str, object]) -> bool:
    """Whether the op is defined at one example. NaN is in every domain."""
    wide = [widen(x) for x in operands.values()]
    for name, x in zip(operands, wide, strict=True):
        if x.dtype.kind in "fi" and not np.all(op.operand(name).domain.contains(x) | np.isnan(x)):
            return False
    args, keywords = op.arguments(list(operands), wide, kwargs)
    return op.requires is None or bool(np.all(op.requires(*args, **keywords)))
