"""Operands of a user's function as text: `f32[4,V]`, `f32[] in 0..1`, `i32[B] in 0..V`, `f64[N=2..500]`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.errors import UsageError, unknown_name
from fuzzer.ops.record import Call, Op, Operand
from strategies.domains import REALS, Domain
from strategies.formats import FORMATS, Array, is_float
from strategies.shapes import sides

MOST_ELEMENTS = 10_000_000
_DTYPES = {
    **{name: name for name in (*FORMATS, "bool", "int32", "uint32")},
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
    "i32": "int32",
    "u32": "uint32",
}
_SPEC = re.compile(r"(?P<dtype>\w+)(?:\[(?P<shape>[^\]]*)\])?(?:(?:in|:|=)?(?P<range>.+))?", re.ASCII)
_SIDE = re.compile(
    r"(?P<fixed>\d{1,9})|(?P<name>[A-Za-z]\w*)(?:=(?P<low>\d{1,9})(?:\.\.(?P<high>\d{1,9}))?)?", re.ASCII
)
_RANGE = re.compile(
    r"(?P<low>[^,]*?)\.\.(?P<high>[^,]*)|(?P<bracket>[\[(])(?P<first>[^,]+),(?P<last>[^,]+)[\])]|(?P<only>[^,]+)"
)
_DEFAULT_SIZES = (1, 64)


@dataclass(frozen=True)
class OperandSpec:
    """`sizes` bounds the named sizes. `below` names a size that the values stay under, as labels do."""

    dtype: str
    shape: tuple[int | str, ...] = ()
    domain: Domain = REALS
    sizes: tuple[tuple[str, int, int], ...] = ()
    below: str | None = None
    constant: Any = None


def _with_range(spec: OperandSpec, text: str) -> OperandSpec:
    match = _RANGE.fullmatch(text)
    if not match:
        raise ValueError("write a range as LOW..HIGH")
    if match["only"]:
        return replace(spec, constant=float(match["only"]))
    low, high = match["low"] or match["first"] or "-inf", match["high"] or match["last"] or "inf"
    if high.isidentifier() and high not in ("inf", "nan"):
        if is_float(spec.dtype) or low != "0":
            raise ValueError(f"only an integer operand's range may end at a named size, as in 0..{high}")
        return replace(spec, domain=Domain(0, whole=True), below=high)
    if not float(low) < float(high):
        raise ValueError(f"the range {low}..{high} is empty")
    if spec.dtype.startswith("complex") or spec.dtype == "bool":
        raise ValueError(f"{spec.dtype} values have no range")
    return replace(
        spec, domain=Domain(float(low), float(high), open=match["bracket"] == "(", whole=not is_float(spec.dtype))
    )


def parse_spec(text: str) -> OperandSpec:
    """Ranges include their ends, unless written as (LOW,HIGH) or ending at a named size."""
    match = _SPEC.fullmatch(re.sub(r"\s+", "", re.sub(r"^\s*(\w+)\s+in\b", r"\1[]in", text[:400])))
    if not match or len(text) > 400:
        raise UsageError(f"cannot read the operand {text[:60]!r}: write it as f32[4,V], or f32[] in 0..1")
    if match["dtype"] not in _DTYPES:
        raise unknown_name("dtype", match["dtype"], _DTYPES)
    try:
        parsed = [
            _SIDE.fullmatch(side) for side in (match["shape"] or "").removesuffix(",").split(",") if match["shape"]
        ]
        shape = [side for side in parsed if side]
        if len(shape) != len(parsed) or len(shape) > 16:
            raise ValueError("each of up to 16 sides is a number, a name, or a name with a range such as N=2..64")
        sizes = tuple((s["name"], int(s["low"]), int(s["high"] or s["low"])) for s in shape if s["low"])
        if any(not 0 < low <= high for _, low, high in sizes):
            raise ValueError("a named size needs a range from 1 upward")
        if math.prod(int(s["fixed"] or s["high"] or s["low"] or 1) for s in shape) > MOST_ELEMENTS:
            raise ValueError(f"it has more than {MOST_ELEMENTS:,} elements")
        spec = OperandSpec(_DTYPES[match["dtype"]], tuple(s["name"] or int(s["fixed"]) for s in shape), sizes=sizes)
        return _with_range(spec, match["range"]) if match["range"] else spec
    except ValueError as error:
        raise UsageError(f"cannot read the operand {text[:60]!r}: {error}") from None


def named_sizes(specs: Sequence[OperandSpec]) -> dict[str, tuple[int, int]]:
    sizes = {side: _DEFAULT_SIZES for spec in specs for side in spec.shape if isinstance(side, str)}
    for spec in specs:
        if spec.below and spec.below not in sizes:
            raise UsageError(f"a range ends at {spec.below}, which is not a side of any operand")
    return sizes | {name: (low, high) for spec in specs for name, low, high in spec.sizes}


def with_operands(op: Op, specs: Sequence[OperandSpec], kwargs: Mapping[str, Any]) -> Op:
    """The op, ready to be fuzzed. Float operands that share the first one's dtype follow `--dtype`."""
    sizes, by_name = named_sizes(specs), dict(zip(op.required, specs, strict=True))
    main = next((spec.dtype for spec in specs if is_float(spec.dtype)), "float32")

    @st.composite
    def calls(draw: st.DrawFn, _budget: int) -> Call:
        drawn: dict[int | str, int] = {
            name: draw(sides(min_side=low, max_side=high)) for name, (low, high) in sizes.items()
        }
        shapes = {name: tuple(drawn.get(side) or int(side) for side in spec.shape) for name, spec in by_name.items()}
        return Call(shapes, dict(kwargs))

    def limit(spec: OperandSpec, operands: Sequence[Array]) -> int:
        """The named size, as the operands have it now: shrinking may have cut it, or a whole axis."""
        owner = next(i for i, other in enumerate(specs) if spec.below in other.shape)
        shape, axis = np.shape(operands[owner]), specs[owner].shape.index(spec.below) - len(specs[owner].shape)
        return shape[axis] if len(shape) >= -axis else 1

    def prepare(operands: dict[str, Array], _: Mapping[str, Any]) -> dict[str, Array]:
        labels = {
            name: operands[name] % limit(spec, list(operands.values())) for name, spec in by_name.items() if spec.below
        }
        return labels | {
            name: np.broadcast_to(spec.constant, operands[name].shape)
            for name, spec in by_name.items()
            if spec.constant is not None
        }

    def requires(*operands: Array, **_: Any) -> bool:
        def fits(spec: OperandSpec, x: Array) -> bool:
            if spec.constant is None:
                return not spec.below or bool(np.all(x < limit(spec, operands)))
            return np.shape(spec.constant) in ((), x.shape) and np.allclose(x, spec.constant, rtol=2.0**-7, atol=0)

        return all(map(fits, specs, operands))

    def operand(spec: OperandSpec) -> Operand:
        kind: Any = "float" if is_float(spec.dtype) else "bool" if spec.dtype == "bool" else "int"
        return Operand(spec.domain, kind, dtype=None if spec.dtype == main else spec.dtype)

    operands = {name: operand(spec) for name, spec in by_name.items()}
    return replace(op, operands=operands, dtypes=(main,), calls=calls, prepare=prepare, requires=requires)
