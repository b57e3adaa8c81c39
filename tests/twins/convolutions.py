import math

import numpy as np
import scipy.signal

from tests.twins.contractions import without_precision


def spread_out(x, steps, fill=0):
    """Puts holes between the elements of the last axes."""
    steps = (1,) * (x.ndim - len(steps)) + tuple(steps)
    wide = np.full([(n - 1) * step + 1 for n, step in zip(x.shape, steps, strict=True)], fill, x.dtype)
    wide[tuple(slice(None, None, step) for step in steps)] = x
    return wide


def padded(x, padding, spans, strides, fill=0):
    for axis, span, stride in zip(range(-len(spans), 0), spans, strides, strict=True):
        n = x.shape[axis]
        if isinstance(padding, str):
            total = 0 if padding == "VALID" else max(span - (n % stride or stride), 0)
            low = math.ceil(total / 2) if padding == "SAME_LOWER" else total // 2
            high = total - low
        else:
            low, high = padding[axis]
        widths = [(0, 0)] * x.ndim
        widths[axis] = (max(low, 0), max(high, 0))
        x = np.pad(x, widths, constant_values=fill)
        x = np.take(x, np.arange(max(-low, 0), x.shape[axis] + min(high, 0)), axis)
    return x


def reduce_window(x, init_value, computation, window_dimensions, padding="VALID", **steps):
    strides, base, spread = (
        steps.get(name, (1,) * x.ndim) for name in ("window_strides", "base_dilation", "window_dilation")
    )
    spans = spread_out(np.ones(window_dimensions), spread).shape
    x = padded(spread_out(x, base, init_value), padding, spans, strides, init_value)
    result = np.empty([len(range(0, n - k + 1, s)) for n, k, s in zip(x.shape, spans, strides, strict=True)])
    for index in np.ndindex(result.shape):
        window = tuple(slice(i * s, i * s + k, d) for i, s, k, d in zip(index, strides, spans, spread, strict=True))
        result[index] = {"add": np.sum, "max": np.max, "min": np.min}[computation](x[window])
    return result


def letters(dimension_numbers, rank):
    spatial = "xyz"[: rank - 2]
    lhs, rhs, out = dimension_numbers or ("NC" + spatial, "OI" + spatial, "NC" + spatial)
    return lhs, rhs, out, "".join(letter for letter in rhs if letter not in "OI")


def conv(lhs, rhs, window_strides, padding, lhs_dilation=(), rhs_dilation=(), dimension_numbers=None, **groups):
    left, right, out, spatial = letters(dimension_numbers, lhs.ndim)
    rhs = spread_out(np.einsum(f"{right}->OI{spatial}", rhs), rhs_dilation)
    lhs = padded(
        spread_out(np.einsum(f"{left}->NC{spatial}", lhs), lhs_dilation), padding, rhs.shape[2:], window_strides
    )
    if any(n < k for n, k in zip(lhs.shape[2:], rhs.shape[2:], strict=True)):
        return None
    by_feature, by_batch = groups.get("feature_group_count", 1), groups.get("batch_group_count", 1)
    channels = []
    for index, kernel in enumerate(rhs):
        images = np.split(lhs, by_batch)[index * by_batch // len(rhs)]
        images = np.split(images, by_feature, 1)[index * by_feature // len(rhs)]
        channels.append(scipy.signal.convolve(images, np.flip(kernel)[None], "valid", "direct"))
    strided = np.concatenate(channels, 1)[(..., *(slice(None, None, step) for step in window_strides))]
    return np.einsum(f"NC{spatial}->{out}", strided)


def patches(lhs, filter_shape, dimension_numbers=None, **keywords):
    left, right, _, spatial = letters(dimension_numbers, lhs.ndim)
    channels = lhs.shape[left.index("C")]
    selectors = np.eye(channels * math.prod(filter_shape)).reshape(-1, channels, *filter_shape)
    return conv(lhs, np.einsum(f"OI{spatial}->{right}", selectors), dimension_numbers=dimension_numbers, **keywords)


def local(lhs, rhs, **keywords):
    _, right, out, _ = letters(keywords.get("dimension_numbers"), lhs.ndim)
    if (unfolded := patches(lhs, **keywords)) is None:
        return None
    return np.einsum(f"{out.replace('C', 'I')},{right}->{out.replace('C', 'O')}", unfolded, rhs)


def conv_transpose(lhs, rhs, strides, padding, rhs_dilation=(), dimension_numbers=None, **flags):
    """Every input adds a copy of the kernel to the output, whose edges are then cut or extended."""
    axes = "xy"[: len(strides)]
    left, right, out, spatial = letters(dimension_numbers or (f"N{axes}C", f"{axes}IO", f"N{axes}C"), lhs.ndim)
    lhs, rhs = np.einsum(f"{left}->NC{spatial}", lhs), np.einsum(f"{right}->OI{spatial}", rhs)
    rhs = rhs.swapaxes(0, 1) if flags.get("transpose_kernel") else np.flip(rhs, range(2, rhs.ndim))
    rhs = spread_out(rhs, rhs_dilation)
    full = np.zeros((len(lhs), len(rhs), *(np.subtract(lhs.shape[2:], 1) * strides + rhs.shape[2:])), lhs.dtype)
    for place in np.ndindex(lhs.shape[2:]):
        window = [slice(i * s, i * s + k) for i, s, k in zip(place, strides, rhs.shape[2:], strict=True)]
        full[(..., *window)] += np.tensordot(lhs[(..., *place)], rhs, (1, 1))
    ends = []
    for axis, (k, s) in enumerate(zip(rhs.shape[2:], strides, strict=True)):
        if isinstance(padding, str):
            cut = max(k - s, 0) if padding == "SAME" else 0
            ends.append((-(cut // 2), cut // 2 - cut + max(s - k, 0)))
        else:
            ends.append([-p if flags.get("use_consistent_padding") else p - k + 1 for p in padding[axis]])
    result = padded(full, ends, strides, strides)
    return np.einsum(f"NC{spatial}->{out}", result)


_CONVOLUTIONS = {
    "jax.numpy.convolve": np.convolve,
    "jax.numpy.correlate": np.correlate,
    "jax.lax.conv": conv,
    "jax.lax.conv_with_general_padding": conv,
    "jax.lax.conv_general_dilated": conv,
    "jax.lax.conv_general_dilated_patches": patches,
    "jax.lax.conv_general_dilated_local": local,
    "jax.lax.conv_transpose": conv_transpose,
}

TWINS = {
    **{name: without_precision(function) for name, function in _CONVOLUTIONS.items()},
    "jax.lax.reduce_window": reduce_window,
}
