"""The convolutions of neural networks, which do not flip the kernel."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.ops.calls import SOMETIMES, Calls
from fuzzer.ops.families.contractions import contraction
from fuzzer.ops.families.tensor_products import contract
from fuzzer.ops.families.windows import Padding, Steps, dilated, small_steps, window_sides, windows
from fuzzer.ops.record import Call
from fuzzer.oracle.arithmetic import Arithmetic, Float64
from fuzzer.oracle.numbers import Num
from strategies.formats import Array
from strategies.shapes import Shape, shapes

Layouts = tuple[str, str, str]
_SPATIAL = "HWD"


def _layouts(dimension_numbers: Layouts | None, rank: int) -> Layouts:
    spatial = "".join(map(str, range(rank - 2)))
    return dimension_numbers or (f"NC{spatial}", f"OI{spatial}", f"NC{spatial}")


def _spatial(layouts: Layouts) -> str:
    """Strides, padding and dilations follow the order of the kernel's letters."""
    return layouts[1].replace("O", "").replace("I", "")


def _relaid(x: Array, old: str, new: str) -> Array:
    return np.transpose(x, [old.index(letter) for letter in new])


def _patches(m: Arithmetic, lhs: Array, layouts: Layouts, kernel: Sequence[int], *settings: Any) -> Array:
    """Axes: the batch, the positions, and each channel's window in turn, flattened."""
    each = windows(_relaid(lhs, layouts[0], "NC" + _spatial(layouts)), m.number(0), kernel, *settings)
    each = np.moveaxis(each, 1, lhs.ndim - 1)
    return each.reshape(*each.shape[: lhs.ndim - 1], math.prod(each.shape[lhs.ndim - 1 :]))


def _output(channels_last: Array, layouts: Layouts) -> Array:
    return _relaid(channels_last, f"N{_spatial(layouts)}C", layouts[2])


def _conv(
    m: Arithmetic,
    lhs: Num,
    rhs: Num,
    *,
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Steps = None,
    rhs_dilation: Steps = None,
    dimension_numbers: Layouts | None = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Num:
    """Groups split the channels or the batch into consecutive blocks, each with its own output channels."""
    layouts = _layouts(dimension_numbers, lhs.ndim)
    kernels = _relaid(rhs, layouts[1], "OI" + _spatial(layouts))
    patches = _patches(m, lhs, layouts, kernels.shape[2:], window_strides, padding, lhs_dilation, rhs_dilation)
    blocks = [
        block for part in np.split(patches, batch_group_count) for block in np.split(part, feature_group_count, -1)
    ]
    groups = zip(blocks, np.split(kernels.reshape(len(kernels), -1), len(blocks)), strict=True)
    products = [m.matmul(block.reshape(-1, block.shape[-1]), own.T) for block, own in groups]
    return _output(np.concatenate(products, -1).reshape(*blocks[0].shape[:-1], len(kernels)), layouts)


def _conv_patches(
    m: Arithmetic,
    lhs: Num,
    *,
    filter_shape: Sequence[int],
    window_strides: Sequence[int],
    padding: Padding,
    lhs_dilation: Steps = None,
    rhs_dilation: Steps = None,
    dimension_numbers: Layouts | None = None,
    precision: Any = None,
) -> Num:
    layouts = _layouts(dimension_numbers, lhs.ndim)
    return _output(
        _patches(m, lhs, layouts, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation), layouts
    )


def _conv_local(
    m: Arithmetic,
    lhs: Num,
    rhs: Num,
    *,
    window_strides: Sequence[int],
    padding: Padding,
    filter_shape: Sequence[int],
    lhs_dilation: Steps = None,
    rhs_dilation: Steps = None,
    dimension_numbers: Layouts | None = None,
    precision: Any = None,
) -> Num:
    layouts = _layouts(dimension_numbers, lhs.ndim)
    patches = _patches(m, lhs, layouts, filter_shape, window_strides, padding, lhs_dilation, rhs_dilation)
    return contract(m, [patches, rhs], [f"N{_spatial(layouts)}I", layouts[1]], layouts[2].replace("C", "O"))


def _transposed_padding(forward: str | tuple[int, int], span: int, stride: int) -> tuple[int, int]:
    """The padding that undoes a forward convolution's. The names give Keras's output lengths."""
    if isinstance(forward, str):
        total = {"SAME": span - stride, "VALID": min(span - stride, 0)}[forward]
        forward = (max(total, 0) // 2, total - max(total, 0) // 2)
    return span - 1 - forward[0], span - 1 - forward[1]


def _conv_transpose(
    m: Arithmetic,
    lhs: Num,
    rhs: Num,
    *,
    strides: Sequence[int],
    padding: Padding,
    rhs_dilation: Steps = None,
    dimension_numbers: Layouts | None = None,
    transpose_kernel: bool = False,
    use_consistent_padding: bool = False,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Num:
    spatial, ones = _SPATIAL[: len(strides)], (1,) * len(strides)
    layouts = dimension_numbers or (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
    axes = tuple(map(layouts[1].index, _spatial(layouts)))
    if transpose_kernel:
        rhs = np.swapaxes(np.flip(rhs, axes), layouts[1].index("I"), layouts[1].index("O"))
    if isinstance(padding, str) or use_consistent_padding:
        spans = map(dilated, (rhs.shape[axis] for axis in axes), rhs_dilation or ones)
        forward = [padding] * len(axes) if isinstance(padding, str) else padding
        padding = list(map(_transposed_padding, forward, spans, strides))
    dilations: dict[str, Any] = {"lhs_dilation": strides, "rhs_dilation": rhs_dilation}
    return _conv(m, lhs, rhs, window_strides=ones, padding=padding, dimension_numbers=layouts, **dilations)


def _shape(layout: str, lengths: dict[str, int], spatial: str, spatial_sides: Shape) -> Shape:
    return tuple((lengths | dict(zip(spatial, spatial_sides, strict=True)))[letter] for letter in layout)


@st.composite
def _any_layouts(draw: st.DrawFn, rank: int) -> Layouts:
    spatial = _SPATIAL[:rank]
    if draw(st.booleans()):
        return f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"
    lhs, rhs, out = ("".join(draw(st.permutations(letters + spatial))) for letters in ("NC", "OI", "NC"))
    return lhs, rhs, out


@st.composite
def _paddings(draw: st.DrawFn, lengths: Shape, *, named: bool) -> Any:
    """Negative padding leaves at least one element."""
    if named and draw(SOMETIMES):
        return draw(st.sampled_from(("SAME", "VALID", "SAME_LOWER")))
    ends = [st.sampled_from([end for end in (0, 1, 2, -1, 3, -2) if length + 2 * end > 0]) for length in lengths]
    return tuple((draw(end), draw(end)) for end in ends)


_WIDE = st.sampled_from((8, 16, 4, 9))


def _conv_calls(*, dilations: st.SearchStrategy[bool], layouts: bool = False, groups: bool = False) -> Calls:
    @st.composite
    def calls(draw: st.DrawFn, budget: int) -> Call:
        batch, inputs, outputs, *rest = draw(shapes(min_rank=4, max_rank=6, min_side=1, max_size=2 * budget))
        if budget >= 64 and draw(st.booleans()):
            # Kernels change method once the channels fill a vector register.
            inputs, outputs = draw(_WIDE), draw(_WIDE)
            batch, *rest = draw(shapes(min_rank=2, max_rank=3, min_side=1, max_size=min(budget, 600) // 4))
        lengths, rank = tuple(rest), len(rest)
        kwargs: dict[str, Any] = {"window_strides": draw(small_steps(rank))}
        kwargs |= {key: draw(small_steps(rank)) for key in ("lhs_dilation", "rhs_dilation") if draw(dilations)}
        # JAX refuses a named padding with a dilated input.
        kwargs["padding"] = draw(_paddings(lengths, named=set(kwargs.get("lhs_dilation", (1,))) == {1}))
        if layouts and draw(st.booleans()):
            kwargs["dimension_numbers"] = draw(_any_layouts(rank))
        if groups and draw(SOMETIMES):
            kwargs[draw(st.sampled_from(("feature_group_count", "batch_group_count")))] = draw(st.integers(2, 3))
        by_feature, by_batch = kwargs.get("feature_group_count", 1), kwargs.get("batch_group_count", 1)
        counts = {
            "N": batch * by_batch,
            "C": inputs * by_feature,
            "I": inputs,
            "O": outputs * by_feature * by_batch,
        }
        order = _layouts(kwargs.get("dimension_numbers"), rank + 2)
        lhs = _shape(order[0], counts, _spatial(order), lengths)
        return Call({"lhs": lhs, "rhs": _shape(order[1], counts, _spatial(order), draw(window_sides(lengths)))}, kwargs)

    return calls


def _unfolded_calls(*, with_kernels: bool) -> Calls:
    def unfolded(call: Call) -> Call:
        (lhs, rhs), kwargs = call.shapes.values(), call.kwargs
        layouts = _layouts(kwargs.get("dimension_numbers"), len(lhs))
        kernel = tuple(rhs[layouts[1].index(letter)] for letter in _spatial(layouts))
        if not with_kernels:
            return Call({"lhs": lhs}, {**kwargs, "filter_shape": kernel})
        settings = map(kwargs.get, ("window_strides", "padding", "lhs_dilation", "rhs_dilation"))
        _, *positions, inputs = _patches(Float64(), np.zeros(lhs), layouts, kernel, *settings).shape
        rhs = _shape(layouts[1], {"I": inputs, "O": rhs[layouts[1].index("O")]}, _spatial(layouts), tuple(positions))
        return Call({"lhs": lhs, "rhs": rhs}, {**kwargs, "filter_shape": kernel})

    return lambda budget: _conv_calls(dilations=SOMETIMES, layouts=True)(max(1, budget // 4)).map(unfolded)


@st.composite
def _transpose_calls(draw: st.DrawFn, budget: int) -> Call:
    batch, inputs, outputs, *rest = draw(shapes(min_rank=4, max_rank=5, min_side=1, max_size=budget))
    lengths, spatial = tuple(rest), _SPATIAL[: len(rest)]
    explicit = st.tuples(*[st.tuples(st.integers(0, 2), st.integers(0, 2))] * len(lengths))
    kwargs: dict[str, Any] = {"strides": draw(small_steps(len(lengths)))}
    kwargs["padding"] = draw(st.sampled_from(("SAME", "VALID")) | explicit)
    if draw(SOMETIMES):
        kwargs["rhs_dilation"] = draw(small_steps(len(lengths)))
    if draw(SOMETIMES):
        kwargs["dimension_numbers"] = draw(_any_layouts(len(lengths)))
    if draw(st.booleans()):
        kwargs["transpose_kernel"] = True
    # The forward convolution's padding must leave an output.
    if min(lengths) > 4 and draw(st.booleans()):
        kwargs["use_consistent_padding"] = True
    layouts = kwargs.get("dimension_numbers", (f"N{spatial}C", f"{spatial}IO", ""))
    channels = "OI" if "transpose_kernel" in kwargs else "IO"
    counts = {"N": batch, "C": inputs, channels[0]: inputs, channels[1]: outputs}
    kernel = draw(window_sides(tuple(length + 2 for length in lengths)))
    lhs, rhs = (_shape(layout, counts, spatial, own) for layout, own in zip(layouts, (lengths, kernel), strict=False))
    return Call({"lhs": lhs, "rhs": rhs}, kwargs)


OPS = [
    contraction("jax.lax.conv", _conv, _conv_calls(dilations=st.just(False))),
    contraction("jax.lax.conv_with_general_padding", _conv, _conv_calls(dilations=st.just(True))),
    contraction("jax.lax.conv_general_dilated", _conv, _conv_calls(dilations=SOMETIMES, layouts=True, groups=True)),
    contraction(
        "jax.lax.conv_general_dilated_patches", _conv_patches, _unfolded_calls(with_kernels=False), keywords={}
    ),
    contraction("jax.lax.conv_general_dilated_local", _conv_local, _unfolded_calls(with_kernels=True)),
    contraction("jax.lax.conv_transpose", _conv_transpose, _transpose_calls),
]
