"""Products of vectors, matrices and tensors."""

from hypothesis import strategies as st

from fuzzer.ops.calls import PRECISIONS, SOMETIMES, leading_axes
from fuzzer.ops.record import REAL_AND_COMPLEX, Call, Op
from strategies.shapes import broadcastable_to, shapes


@st.composite
def _matmul_calls(draw: st.DrawFn, budget: int) -> Call:
    rows, inner, columns = draw(shapes(min_rank=3, max_rank=3, max_size=4 * budget))
    batch = draw(leading_axes(budget // max(1, rows * inner * columns)))
    a = (inner,) if draw(SOMETIMES) else (*batch, rows, inner)
    b = (inner,) if draw(SOMETIMES) else (*draw(broadcastable_to(batch)), inner, columns)
    return Call({"a": a, "b": b})


OPS = [
    Op(
        "jax.numpy.matmul",
        lambda m, a, b, precision=None: m.matmul(a, b),
        dtypes=REAL_AND_COMPLEX,
        keywords={"precision": PRECISIONS},
        calls=_matmul_calls,
        accumulates=True,
        integer_exact=True,
    ),
]
