"""What one call of an op means: its reference, split into examples, and the types of its outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzer.ops.data import fill
from fuzzer.ops.record import Op, View
from fuzzer.oracle.arithmetic import Arithmetic, Float64
from fuzzer.oracle.numbers import Num
from fuzzer.oracle.references import defined_by
from fuzzer.oracle.splitting import Split, example_shapes, split_call
from fuzzer.specs import Spec
from strategies.formats import FORMATS, FloatFormat, format_of, is_float
from strategies.values import Recipe


@dataclass(frozen=True, eq=False)
class Meaning:
    """`dtypes` has one name for each output; "int" stands for any integer type."""

    split: Split
    dtypes: tuple[str, ...]


def common_format(dtypes: Sequence[str]) -> FloatFormat:
    """The narrowest format that holds all of these, as in JAX's promotion table. Integers count as float32."""
    formats = {format_of(name) for name in dtypes if is_float(name)} or {FORMATS["float32"]}
    holders = [
        wide
        for wide in FORMATS.values()
        if all(
            wide.unit_roundoff <= fmt.unit_roundoff and wide.max >= fmt.max and wide.is_complex >= fmt.is_complex
            for fmt in formats
        )
    ]
    return min(holders, key=lambda fmt: (fmt.is_complex, fmt.bits))


def _dtype_name(kind: str, fmt: FloatFormat) -> str:
    complex_name = "complex128" if fmt.bits == 64 else "complex64"
    return {"same": fmt.name, "real": fmt.real_name, "complex": complex_name}.get(kind, kind)


def _result_kinds(op: Op, kwargs: Mapping[str, Any]) -> str | tuple[str, ...]:
    return op.result(**kwargs) if callable(op.result) else op.result


def view_of(op: Op, name: str, kwargs: Mapping[str, Any]) -> View:
    """One of the op's own views, or the output with this number."""
    if name in op.views:
        return op.views[name]
    if not name.isdecimal():
        raise ValueError(f"{op.name} has no view {name!r}")
    index, kinds = int(name), _result_kinds(op, kwargs)
    kind = kinds if isinstance(kinds, str) else kinds[index]
    return View(op.output_text(index), lambda *args, **keywords: op.definition(*args, **keywords)[index], kind)


def bound_to(
    op: Op, function: Callable[..., Num], names: Sequence[str], kwargs: Mapping[str, Any], fmt: FloatFormat
) -> Callable[..., Num]:
    """`function`, which takes what the definition takes, as a function of `m` and the operands alone."""

    def of_operands(m: Arithmetic, *operands: Num) -> Num:
        m.format = fmt
        args, keywords = op.arguments(names, operands, kwargs)
        return function(m, *args, **keywords)

    return of_operands


def meaning_of(
    op: Op, names: Sequence[str], specs: Sequence[Spec], kwargs: Mapping[str, Any], view: str | None = None
) -> Meaning:
    """Raises ValueError for shapes or keywords that the op does not take."""
    shapes, fmt = [spec.shape for spec in specs], common_format([spec.dtype for spec in specs])
    try:
        chosen = None if view is None else view_of(op, view, kwargs)
        definition = bound_to(op, chosen.definition if chosen else op.definition, names, kwargs, fmt)
        core = defined_by(definition, lanewise=op.is_elementwise)
        ranks = op.cores(*shapes) if callable(op.cores) else op.cores
        if ranks is None:
            ranks = [0 if op.is_elementwise else len(shape) for shape in shapes]
        cores = example_shapes(shapes, ranks[: len(shapes)])
        # The shapes of the outputs come from the definition too, at harmless values.
        m, wide = Float64(), format_of("complex128" if fmt.is_complex else "float64")
        with np.errstate(all="ignore"):
            trial = [
                m.load(fill(op.operand(name), shape, wide, Recipe())) for name, shape in zip(names, cores, strict=True)
            ]
            results = [np.shape(output) for output in core(m, trial)]
    except (TypeError, IndexError, KeyError, ZeroDivisionError) as error:
        raise ValueError(str(error)) from error
    kinds = chosen.result if chosen else _result_kinds(op, kwargs)
    each = (kinds,) * len(results) if isinstance(kinds, str) else kinds
    return Meaning(split_call(core, shapes, cores, results), tuple(_dtype_name(kind, fmt) for kind in each))
