"""Operands of a user's function as text: `f32[4,V]`, `f32[] in 0..1`, `i32[B] in 0..V`, `p: f64[N=2..500] simplex`."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from fuzzer.errors import UsageError, unknown_name
from fuzzer.ops.declared import Declared, OperandSpec
from fuzzer.ops.record import Call, Op, Operand
from strategies.constraints import CONSTRAINTS, constraint_for
from strategies.domains import Domain
from strategies.formats import FORMATS, is_float
from strategies.shapes import sides

__all__ = ["MOST_ELEMENTS", "OperandSpec", "named_sizes", "parse_spec", "with_names_resolved", "with_operands"]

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
_NAME = re.compile(r"\s*(?P<name>[A-Za-z_]\w*)\s*:\s*(?=[A-Za-z])", re.ASCII)
_COMPARISON = re.compile(r"([<>])\s*([A-Za-z_]\w*)", re.ASCII)
_SPELLINGS = {name: name for name in (*CONSTRAINTS, "whole")} | {
    "spd": "positive-definite",
    "increasing": "sorted",
    "unit-vector": "unit-norm",
    "lower-cholesky": "cholesky",
    "corr-cholesky": "correlation-cholesky",
}
# The longest first, since one may begin or end another. No word counts inside the brackets of a shape.
_WORDS = {
    spelling: re.compile(rf"(?<=[\s\])]){spelling.replace('-', '[-_ ]?')}\b(?![^\[]*\])", re.IGNORECASE)
    for spelling in sorted(_SPELLINGS, key=len, reverse=True)
}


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


def _with_words(spec: OperandSpec, words: Sequence[str]) -> OperandSpec:
    if "whole" in words and (spec.dtype.startswith("complex") or spec.dtype == "bool"):
        raise ValueError(f"whole is for real numbers, not {spec.dtype}")
    spec = replace(spec, constraint="whole") if "whole" in words else spec
    constraints = [word for word in words if word != "whole"]
    if len(constraints) > 1:
        raise ValueError(f"it can have one constraint, and has {' and '.join(constraints)}")
    for constraint in constraints:
        if spec.constant is not None:
            raise ValueError(f"a constant cannot also be {constraint}")
        if not constraint_for(constraint, spec.dtype, spec.shape).takes_integers and spec.domain.whole:
            raise ValueError(f"{constraint} values cannot be kept whole")
        spec = replace(spec, constraint=constraint)
    return spec


def parse_spec(text: str) -> OperandSpec:
    """Ranges include their ends, unless written as (LOW,HIGH) or ending at a named size.

    Names that follow `>` and `<` are kept as they are, until `with_names_resolved` sees all the operands.
    """
    rest, name, words = text[:400], None, []
    if (named := _NAME.match(rest)) and named["name"] not in _DTYPES:
        rest, name = rest[named.end() :], named["name"]
    comparisons, rest = tuple(_COMPARISON.findall(rest)), _COMPARISON.sub(" ", rest)
    for spelling, word in _WORDS.items():
        rest, count = word.subn(" ", rest)
        words += [_SPELLINGS[spelling]] * bool(count)
    match = _SPEC.fullmatch(re.sub(r"\s+", "", re.sub(r"^\s*(\w+)\s+in\b", r"\1[]in", rest)))
    if not match or len(text) > 400:
        raise UsageError(f"cannot read the operand {text[:60]!r}: write it as f32[4,V], or f32[] in 0..1")
    if match["dtype"] not in _DTYPES:
        raise unknown_name("dtype", match["dtype"], _DTYPES)
    if unknown := re.search(r"(?<![.=\s])\s+(?!inf|nan)([A-Za-z][-\w]{3,})\s*$", rest):
        raise unknown_name("constraint", unknown[1], [*CONSTRAINTS, "whole"])
    try:
        if {"<", ">"} & set(rest):
            raise ValueError("> and < take the name of another operand; for a number, write a range such as in 0..")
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
        spec = replace(spec, name=name, comparisons=comparisons)
        return _with_words(_with_range(spec, match["range"]) if match["range"] else spec, words)
    except (ValueError, InvalidArgument) as error:
        raise UsageError(f"cannot read the operand {text[:60]!r}: {error}") from None


def named_sizes(specs: Sequence[OperandSpec]) -> dict[str, tuple[int, int]]:
    sizes = {side: _DEFAULT_SIZES for spec in specs for side in spec.shape if isinstance(side, str)}
    for spec in specs:
        if spec.below and spec.below not in sizes:
            raise UsageError(f"a range ends at {spec.below}, which is not a side of any operand")
    return sizes | {name: (low, high) for spec in specs for name, low, high in spec.sizes}


def with_names_resolved(specs: Sequence[OperandSpec], parameters: Sequence[str] = ()) -> list[OperandSpec]:
    """`above` says all that `>` and `<` did. An operand without a name of its own goes by its parameter's."""
    own = [spec.name for spec in specs if spec.name]
    if repeated := [name for name in own if own.count(name) > 1]:
        raise UsageError(f"two operands are called {repeated[0]}")
    places = {name: at for at, name in enumerate(parameters)}
    places |= {spec.name: at for at, spec in enumerate(specs) if spec.name}
    lowers = [set[int]() if spec.above is None else {spec.above} for spec in specs]
    for at, spec in enumerate(specs):
        for sign, name in spec.comparisons:
            if name not in places:
                raise unknown_name("operand", name, places)
            upper, lower = (at, places[name]) if sign == ">" else (places[name], at)
            lowers[upper].add(lower)
    if any(not 0 <= lower < len(specs) for each in lowers for lower in each):
        raise UsageError(f"an operand is to be above another that is not among the {len(specs)}")
    beneath = [set(each) for each in lowers]
    for middle, at in itertools.product(range(len(specs)), repeat=2):
        beneath[at] |= beneath[middle] if middle in beneath[at] else set()
    called = {at: name for name, at in places.items()}
    resolved = []
    for at, spec in enumerate(specs):
        nearest = lowers[at].difference(*(beneath[lower] for lower in lowers[at]))
        if at in beneath[at]:
            raise UsageError(f"the order goes round in a circle: {called.get(at, at)} would be above itself")
        if len(nearest) > 1:
            raise UsageError(f"{called.get(at, at)} is above two operands; put those in order too")
        resolved.append(replace(spec, above=min(nearest, default=None), comparisons=()))
    return resolved


def with_operands(op: Op, specs: Sequence[OperandSpec], kwargs: Mapping[str, Any]) -> Op:
    """The op, ready to be fuzzed. Float operands that share the first one's dtype follow `--dtype`."""
    specs = with_names_resolved(specs, op.required)
    sizes, by_name = named_sizes(specs), dict(zip(op.required, specs, strict=True))
    main = next((spec.dtype for spec in specs if is_float(spec.dtype)), "float32")

    @st.composite
    def calls(draw: st.DrawFn, _budget: int) -> Call:
        drawn: dict[int | str, int] = {
            name: draw(sides(min_side=low, max_side=high)) for name, (low, high) in sizes.items()
        }
        shapes = {name: tuple(drawn.get(side) or int(side) for side in spec.shape) for name, spec in by_name.items()}
        return Call(shapes, dict(kwargs))

    def operand(spec: OperandSpec) -> Operand:
        kind: Any = "float" if is_float(spec.dtype) else "bool" if spec.dtype == "bool" else "int"
        dtype = None if spec.dtype == main else spec.dtype
        return Operand(spec.domain, kind, dtype=dtype, constraint=spec.constraint)

    declared, operands = Declared(by_name, sizes), {name: operand(spec) for name, spec in by_name.items()}
    return replace(op, operands=operands, dtypes=(main,), calls=calls, requires=declared.allows, declared=declared)
