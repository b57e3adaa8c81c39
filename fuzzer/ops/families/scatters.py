"""Scatters that combine their updates with the operand, here along its first axis."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.record import REAL_AND_COMPLEX, Bound, Call, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import Domain
from strategies.formats import Array
from strategies.shapes import sides

_MOST_ROWS = 6
_DIMENSIONS = "jax.lax.ScatterDimensionNumbers(tuple(range(1, {operand}.ndim)), (0,), (0,))"


@st.composite
def _calls(draw: st.DrawFn, budget: int) -> Call:
    rows, row = draw(st.integers(1, _MOST_ROWS)), draw(st.sampled_from(((), (1,), (3,))))
    count = draw(sides(max_side=max(1, budget // max(row, default=1))))
    return Call({"operand": (rows, *row), "indices": (count,), "updates": (count, *row)})


def _targets(indices: Array, rows: int, mode: str) -> Array:
    return np.clip(indices, 0, rows - 1) if mode == "clip" else indices


def _scatter(name: str, reduction: str, sign: int = 1, **fields: Any) -> Op:
    def definition(m: Arithmetic, operand: Num, indices: Num, updates: Num, *, mode: str) -> Num:
        if mode not in ("drop", "clip") or np.shape(updates) != np.shape(indices) + np.shape(operand)[1:]:
            raise ValueError("give one row of updates for each index, and the mode 'drop' or 'clip'")
        targets = _targets(indices, len(operand), mode)
        signed = updates if sign > 0 else -updates
        groups = (np.concatenate([operand[row : row + 1], signed[targets == row]]) for row in range(len(operand)))
        return np.concatenate([getattr(m, reduction)(group, 0, keepdims=True) for group in groups])

    return Op(
        f"jax.lax.scatter_{name}",
        definition,
        {"indices": Operand(Domain(-1, _MOST_ROWS, whole=True), "int"), **fields.pop("operands", {})},
        keywords={"mode": st.sampled_from(("drop", "clip"))},
        calls=_calls,
        template=f"jax.lax.scatter_{name}({{operand}}, {{indices}}[:, None], {{updates}}, {_DIMENSIONS}, {{keywords}})",
        promises_nan=True,
        **fields,
    )


_SUMS: dict[str, Any] = {"dtypes": REAL_AND_COMPLEX, "accumulates": True}

OPS = [
    _scatter("add", "sum", integer_exact=True, **_SUMS),
    _scatter("sub", "sum", -1, **_SUMS),
    # JAX has a derivative in the updates only when no index repeats.
    _scatter(
        "mul", "prod", dtypes=REAL_AND_COMPLEX, accumulates=True, operands={"updates": Operand(differentiable=False)}
    ),
    _scatter("max", "max", bound=Bound.EXACT),
    _scatter("min", "min", bound=Bound.EXACT),
]
