"""Scaled dot-product attention."""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES
from fuzzer.ops.families.normalisation import logsumexp, softmax
from fuzzer.ops.record import MASK, Call, Op, Operand, View
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from strategies.domains import REALS, Domain
from strategies.formats import Array
from strategies.shapes import Shape, sides

# Around the usual lengths of the drawn sequences. One past the end leaves nothing out.
_LENGTHS = Operand(Domain(1, 8, whole=True), kind="int")


def _within_reach(targets: int, sources: int, is_causal: bool, window: int | tuple[int, int] | None) -> Array:
    """Which sources each target may attend to by position."""
    ahead = np.arange(sources) - np.arange(targets)[:, None]
    left, right = np.broadcast_to(np.inf if window is None else window, 2)
    return np.asarray((ahead >= -left) & (ahead <= (0 if is_causal else right)))


def _attention(
    m: Arithmetic,
    query: Num,
    key: Num,
    value: Num,
    bias: Num = None,
    mask: Num = None,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: Num = None,
    key_value_seq_lengths: Num = None,
    local_window_size: int | tuple[int, int] | None = None,
    return_residual: bool = False,
) -> Num:
    """A target that is padding, or that may attend to nothing, has no answer."""
    if query.ndim not in (3, 4) or key.shape != value.shape or query.shape[-2] % key.shape[-2]:
        raise ValueError(f"shapes {query.shape}, {key.shape} and {value.shape} do not fit attention")
    (targets, heads, width), sources = query.shape[-3:], key.shape[-3]
    # Heads go before positions, and neighbouring query heads share a key head.
    q, k, v = (np.repeat(x, heads // x.shape[-2], -2).swapaxes(-2, -3) for x in (query, key, value))
    logits = m.matmul(q, k.swapaxes(-1, -2)) * (1 / m.sqrt(width) if scale is None else scale)
    logits = logits if bias is None else logits + bias

    allowed = _within_reach(targets, sources, is_causal, local_window_size) & (True if mask is None else mask)
    if query_seq_lengths is not None:
        allowed = allowed & (np.arange(targets)[:, None] < query_seq_lengths.reshape(-1, 1, 1, 1))
    if key_value_seq_lengths is not None:
        allowed = allowed & (np.arange(sources) < key_value_seq_lengths.reshape(-1, 1, 1, 1))
    logits = m.where(allowed, logits, -m.inf)

    output = m.matmul(softmax(m, logits), v).swapaxes(-2, -3)
    if not return_residual:
        return output
    return output, m.where(allowed.any(-1), logsumexp(m, logits, -1), m.nan).swapaxes(-1, -2)


def _output_view(with_residual: bool) -> View:
    def definition(m: Arithmetic, *operands: Num, return_residual: bool = False, **keywords: Any) -> Num:
        if return_residual != with_residual:
            raise ValueError(f"this view needs return_residual={with_residual}")
        return _attention(m, *operands, **keywords)

    return View("{}[0]" if with_residual else "{}", definition)


@st.composite
def _attention_calls(draw: st.DrawFn, budget: int) -> Call:
    batch = draw(st.sampled_from(((), (1,), (2,))))
    key_heads, group = draw(st.sampled_from(((1, 1), (2, 1), (1, 2), (2, 2))))
    room = max(budget // math.prod((*batch, key_heads, group)), 4)
    # There is a logit for each pair of positions.
    lengths = sides(max_side=int(room**0.5))
    targets = draw(lengths)
    sources = draw(lengths) if draw(SOMETIMES) else targets
    width = draw(sides(max_side=room // max(targets, sources)))

    keys = (*batch, sources, key_heads, width)
    operands: dict[str, Shape] = {
        "query": (*batch, targets, key_heads * group, width),
        "key": keys,
        "value": keys,
    }
    for name in ("bias", "mask"):
        if draw(SOMETIMES):
            operands[name] = (
                *(draw(st.sampled_from((n, 1))) for n in (*batch, key_heads * group)),
                targets,
                sources,
            )
    for name in ("query_seq_lengths", "key_value_seq_lengths"):
        if draw(SOMETIMES) and batch:
            operands[name] = batch

    # The docstring does not say how positions line up between sequences of different lengths.
    by_position: dict[str, st.SearchStrategy[Any]] = {
        "is_causal": st.just(True),
        "local_window_size": st.sampled_from((1, (2, 0), (0, 3))),
    }
    kwargs = {name: draw(values) for name, values in by_position.items() if sources == targets and draw(SOMETIMES)}
    return Call(operands, kwargs)


OPS = [
    Op(
        "jax.nn.dot_product_attention",
        _attention,
        {"bias": REALS, "mask": MASK, "query_seq_lengths": _LENGTHS, "key_value_seq_lengths": _LENGTHS},
        keywords={"scale": st.sampled_from((1.0, 0.125)), "return_residual": st.just(True)},
        calls=_attention_calls,
        # JAX puts the residual behind a stop_gradient on purpose, so only the output has a derivative.
        views={"output": _output_view(False), "first": _output_view(True)},
    ),
]

UNCOVERED = {
    "jax.nn.scaled_dot_general": "its quantisation is unspecified; without configs it is dot_general",
    "jax.nn.scaled_matmul": "has no implementation on CPU",
    "jax.nn.get_scaled_dot_general_config": "only builds a configuration",
}
