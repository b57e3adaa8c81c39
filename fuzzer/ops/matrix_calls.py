"""Operands, calls and hooks that the linear-algebra families share."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import Calls, leading_axes
from fuzzer.ops.record import WIDE, Bound, Call, Op, Operand, View
from fuzzer.oracle import linalg, spectra
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.matrices import STRUCTURES
from strategies.shapes import Shape, broadcastable_to, sides

ON, OFF = st.just(True), st.just(False)

ANY_MATRIX = Operand(structures=tuple(STRUCTURES))
# JAX raises NotImplementedError for the derivatives of the ops that take these.
FIXED_MATRIX = Operand(structures=tuple(STRUCTURES), differentiable=False)
FIXED = Operand(differentiable=False)
POSITIVE_DEFINITE = Operand(structures=("spd", "diagonal", "near-rank-one", "repeated-eigenvalues"))

# The longest sides that keep the oracle quick. LAPACK changes its algorithms at 25 and at 32.
DIRECT_SIDE, SPECTRAL_SIDE, SHORT_SIDE = 69, 33, 9


def normwise(name: str, definition: Callable[..., Any], operands: Mapping[str, Operand], **fields: Any) -> Op:
    """An op in LAPACK's dtypes. Each operand gives its last two axes to an example, unless `cores` differs."""
    defaults = {"dtypes": WIDE, "cores": (2, 2, 2), "bound": Bound.NORMWISE}
    return Op(name, definition, operands, **{**defaults, **fields})


def sides_within(budget: int, longest: int = DIRECT_SIDE) -> st.SearchStrategy[int]:
    return sides(max_side=max(2, min(int(budget**0.5), longest)))


@st.composite
def matrix_shapes(
    draw: st.DrawFn, budget: int, longest: int = DIRECT_SIDE, *, square: bool = False, batched: bool = True
) -> Shape:
    rows = draw(sides_within(budget, longest))
    columns = rows if square or draw(st.booleans()) else draw(sides_within(budget, longest))
    return (*(draw(leading_axes(budget // (rows * columns))) if batched else ()), rows, columns)


def one_matrix(name: str, longest: int = DIRECT_SIDE, *, square: bool = False, batched: bool = True) -> Calls:
    return lambda budget: matrix_shapes(budget, longest, square=square, batched=batched).map(
        lambda shape: Call({name: shape})
    )


def maybe_hermitian(name: str, longest: int) -> Calls:
    """Any matrix, or a square one with `hermitian=True`."""
    square = one_matrix(name, longest, square=True)
    return lambda budget: st.one_of(
        one_matrix(name, longest)(budget),
        square(budget).map(lambda call: Call(call.shapes, {"hermitian": True})),
    )


def _could_be_vectors(a: Shape, b: Shape) -> bool:
    return len(b) > 1 and len(a) == len(b) + 1 and a[-1] == b[-1]


def systems(name: str, *, unambiguous: bool = False) -> Calls:
    """Square matrices, and a right-hand side `b` that is one vector or a stack of matrices."""

    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        *batch, n, _ = shape = draw(matrix_shapes(budget, square=True))
        stack = (*draw(broadcastable_to(tuple(batch))), n, draw(sides(max_side=max(n, 3))))
        if unambiguous and _could_be_vectors(shape, stack):
            stack = (1, *stack)
        return Call({name: shape, "b": (n,) if draw(st.booleans()) else stack})

    return calls


def system_cores(a: Shape, b: Shape) -> tuple[int, int]:
    return 2, min(len(b), 2)


def unambiguous_system_cores(a: Shape, b: Shape) -> tuple[int, int]:
    if _could_be_vectors(a, b):
        # jax.scipy.linalg warns of this: it has read such a b as vectors, and means to read it as matrices.
        raise ValueError("b could be a stack of vectors or of matrices; give it as many axes as the matrix has")
    return system_cores(a, b)


def leading_condition(m: Arithmetic, a: Array, pivoting: bool = False, **_: Any) -> float:
    """Of the columns that make the square part of a triangular factor."""
    return spectra.two_norm_condition(m, a if pivoting else a[:, : len(a)])


def make_hermitian(operands: dict[str, Array], keywords: Mapping[str, Any]) -> Mapping[str, Array]:
    """A `prepare` for ops that assume what `hermitian=True` tells them."""
    if not keywords.get("hermitian"):
        return {}
    return {name: a / 2 + a.conj().mT / 2 for name, a in operands.items()}


def is_hermitian_if_told(a: Array, hermitian: bool = False, **_: Any) -> bool:
    return not hermitian or np.array_equal(a, a.conj().T, equal_nan=True)


def along_hermitian(operand: str, view: View, *, conjugate: bool = True) -> View:
    """The view at the Hermitian part of the first operand, so that every direction is Hermitian too.

    An op that reads one triangle is documented for Hermitian matrices, and its derivative only along them.
    """

    def definition(m: Arithmetic, a: Num, *others: Num, **keywords: Any) -> Num:
        linalg.require_square(a)
        return view.definition(m, a / 2 + (m.conj(a) if conjugate else a).T / 2, *others, **keywords)

    mirrored = f"{operand}.conj().mT" if conjugate else f"{operand}.mT"
    return View(f"(lambda {operand}: {view.expression})({operand} / 2 + {mirrored} / 2)", definition, view.result)


def only_with(view: View, keyword: str, *values: Any) -> View:
    """The view, for calls that give the keyword one of these values. None stands for leaving it out."""

    def definition(m: Arithmetic, *operands: Num, **keywords: Any) -> Num:
        if keywords.get(keyword) not in values:
            raise ValueError(f"this view does not suit {keyword}={keywords.get(keyword)!r}")
        return view.definition(m, *operands, **keywords)

    return View(view.expression, definition, view.result)


def if_symmetrised(view: View) -> View:
    """An op that symmetrises its input has a derivative along every direction."""
    return only_with(view, "symmetrize_input", None, True)


def spoil_other_triangle(a: Array, *, lower: bool) -> Array:
    """Keep one triangle and change the other, which the op is documented to ignore."""
    kept = np.tri(a.shape[-1], dtype=bool)
    return np.where(kept if lower else kept.T, a, -a.mT / 2)
