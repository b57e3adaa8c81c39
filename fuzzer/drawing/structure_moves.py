"""Simpler programs and smaller shapes. Each move yields candidates, most of which will not fit or not fail."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fuzzer.drawing.conforming import has_declared_shapes
from fuzzer.execution.examples import plain_call, primal_of
from fuzzer.execution.staging import fits, needs_x64, staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Case, Layer, Result
from fuzzer.model.program import portable_backend
from strategies.formats import format_of, is_float, widen

_ABOUT_AXES = ("axis", "axes", "keepdims")


def _with_layer(case: Case, at: int, *layers: Layer) -> tuple[Layer, ...]:
    return (*case.program.layers[:at], *layers, *case.program.layers[at + 1 :])


def _without_input(case: Case, index: int, layers: Sequence[Layer], **fields: object) -> Case:
    def trimmed(layer: Layer) -> Layer:
        in_axes, feeds = (
            layer.in_axes[:index] + layer.in_axes[index + 1 :],
            layer.feeds[:index] + layer.feeds[index + 1 :],
        )
        return replace(layer, in_axes=in_axes, feeds=feeds, wrt=layer.wrt - (layer.wrt > index))

    return case.changed(case.inputs[:index] + case.inputs[index + 1 :], layers=tuple(map(trimmed, layers)), **fields)


def _without_derivative(case: Case, at: int, *instead: Layer) -> Case:
    layers, site = case.program.layers, staged(case.program).sites[at]
    if not TRANSFORMS[layers[at].name].takes:
        return case.changed(layers=_with_layer(case, at, *instead))
    changed = _without_input(case, len(site.names) - 1, layers[at + 1 :])
    return changed.changed(layers=(*layers[:at], *instead, *changed.program.layers))


def isolated(case: Case, result: Result) -> Iterator[Case]:
    """The failing example alone. A hang or a crash names none, so the first is as good as any."""
    if staged(case.program).meaning.split.count and (plain := plain_call(case, result.example or 0)):
        yield plain


def lower_orders(case: Case, _: Result) -> Iterator[Case]:
    """If the value is already wrong, so is its derivative, and the cause is one."""
    layers = case.program.layers
    if order_of(layers):
        yield primal_of(case).changed(view=None)
    if order_of(layers) > 1:
        for at, layer in reversed(list(enumerate(layers))):
            if TRANSFORMS[layer.name].order:
                yield _without_derivative(case, at, *[replace(layer, name="jacrev")] * (layer.name == "hessian"))


def on_plain_cpu(case: Case, _: Result) -> Iterator[Case]:
    if portable_backend(case.backend) != "cpu":
        yield replace(case, backend="cpu")


def fewer_layers(case: Case, _: Result) -> Iterator[Case]:
    program = case.program
    if program.x64 and not needs_x64(program):
        yield case.changed(x64=False)
    for at, layer in enumerate(program.layers):
        transform = TRANSFORMS[layer.name]
        if not transform.order and not transform.batches:
            yield case.changed(layers=_with_layer(case, at))
        if layer.name in ("scan", "shard_map"):
            yield case.changed(layers=_with_layer(case, at, replace(layer, name="vmap")))
        if layer.name in ("scan", "shard_map", "checkpoint"):
            yield case.changed(
                layers=_with_layer(case, at, *[replace(layer, name="vmap")] * bool(transform.batches), Layer("jit"))
            )
        if layer.out_axis:
            yield case.changed(layers=_with_layer(case, at, replace(layer, out_axis=0)))
        for index in (None, *range(len(layer.feeds))) if layer.feeds else ():
            feeds = tuple("argument" if index in (None, i) else feed for i, feed in enumerate(layer.feeds))
            yield case.changed(layers=_with_layer(case, at, replace(layer, feeds=feeds * (set(feeds) != {"argument"}))))


def fewer_keywords(case: Case, _: Result) -> Iterator[Case]:
    for name, _value in case.program.kwargs:
        yield case.changed(kwargs=tuple(item for item in case.program.kwargs if item[0] != name))


def fewer_operands(case: Case, _: Result) -> Iterator[Case]:
    program = case.program
    for index, name in enumerate(program.operands):
        if name in program.target.op.optional and not any(layer.wrt == index for layer in program.layers):
            without = _without_input(
                case, index, program.layers, operands=program.operands[:index] + program.operands[index + 1 :]
            )
            yield without
            first, dropped = case.inputs[0], case.inputs[index]
            if is_float(first.dtype) and dropped.dtype == first.dtype and dropped.shape == first.shape:
                # A location or a scale can often be folded into the first operand.
                with np.errstate(all="ignore"):
                    folded = [
                        format_of(first.dtype).round(fold(widen(first), widen(dropped)))
                        for fold in (np.subtract, np.divide)
                    ]
                yield from (without.changed([x, *without.inputs[1:]]) for x in folded)


def real_inputs(case: Case, _: Result) -> Iterator[Case]:
    if case.program.format.is_complex:
        for part in (np.real, np.abs):
            yield case.changed(
                [
                    format_of(format_of(x.dtype).real_name).round(part(x)) if is_float(x.dtype) else x
                    for x in case.inputs
                ]
            )


def without_batches(case: Case, _: Result) -> Iterator[Case]:
    """Take away a batch of one, following its axis out through the layers around it."""
    for at, site in enumerate(staged(case.program).sites):
        if not TRANSFORMS[site.layer.name].batches or site.batch_size != 1:
            continue
        axes: list[int | None] = list(site.layer.in_axes)
        out_axis: int | None = site.layer.out_axis
        outer = []
        for layer in case.program.layers[at + 1 :]:
            if layer.in_axes:
                pairs = [
                    _around(mine, theirs)
                    for mine, theirs in zip([*axes, out_axis], [*layer.in_axes, layer.out_axis], strict=True)
                ]
                (*axes, out_axis), (*in_axes, theirs) = zip(*pairs, strict=True)
                layer = replace(layer, in_axes=tuple(in_axes), out_axis=theirs)
            axes += {"jvp": [axes[layer.wrt]], "vjp": [out_axis]}.get(layer.name, [])
            out_axis = axes[layer.wrt] if layer.name in ("grad", "vjp") else out_axis
            outer.append(layer)
        if all(axis is None or x.shape[axis : axis + 1] == (1,) for x, axis in zip(case.inputs, axes, strict=True)):
            inputs = [x if axis is None else x.squeeze(axis) for x, axis in zip(case.inputs, axes, strict=True)]
            yield case.changed(inputs, layers=(*case.program.layers[:at], *outer))


def _around(mine: int | None, theirs: int | None) -> tuple[int | None, int | None]:
    """Where my axis lies once theirs is put in, and where theirs lies once mine is gone."""
    if mine is None or theirs is None:
        return mine, theirs
    return (mine + 1, theirs) if theirs <= mine else (mine, theirs - 1)


def _selections(length: int) -> Iterator[Sequence[int]]:
    """Which indices of an axis to keep: a few, then halves, then ever more, which closes in on a size threshold."""
    sizes = [
        1,
        2,
        3,
        *(few for few in (16, 256) if 4 * few <= length),
        (length + 1) // 2,
        *(length - max(length >> shift, 1) for shift in range(2, length.bit_length() + 1)),
    ]
    for size in dict.fromkeys(size for size in sizes if 0 < size < length):
        yield range(size)
        yield range(length - size, length)
    if length <= 8:
        yield from ([i for i in range(length) if i != dropped] for dropped in range(1, length - 1))


def shorter_axes(case: Case, _: Result) -> Iterator[Case]:
    """Axes that must shrink together have one length. Which ones they are is found by trying."""

    def cut(axes: Sequence[tuple[int, int]], kept: Sequence[int]) -> Case:
        inputs = list(case.inputs)
        for index, axis in axes:
            inputs[index] = inputs[index].take(kept, axis)
        return case.changed(inputs)

    for length in sorted({side for x in case.inputs for side in x.shape if side > 1}, reverse=True):
        alike = [
            (index, axis) for index, x in enumerate(case.inputs) for axis, side in enumerate(x.shape) if side == length
        ]
        groups: list[set[tuple[int, int]]] = []
        for count in (*range(1, min(len(alike), 5)), len(alike)):
            for axes in itertools.islice(itertools.combinations(alike, count), 40):
                if any(group & set(axes) for group in groups):
                    continue
                # An axis of length 1 would broadcast, and so fit where it should not.
                probe = cut(axes, range(2) if length > 2 else [0, 1, 1]).program
                if has_declared_shapes(probe, at_any_size=True) and fits(probe):
                    groups.append(set(axes))
        for group in groups if set(alike) in groups else [*groups, set(alike)]:
            yield from (cut(sorted(group), kept) for kept in _selections(length))


def lower_ranks(case: Case, _: Result) -> Iterator[Case]:
    if any(layer.in_axes for layer in case.program.layers):
        return
    without_axes = tuple(item for item in case.program.kwargs if item[0] not in _ABOUT_AXES)
    least = 0 if staged(case.program).op.is_elementwise else 1
    for reshape in (np.squeeze, lambda x: x[0] if x.ndim > 1 and len(x) == 1 else x, np.ravel):
        inputs = [np.asarray(reshape(x)) if x.ndim > least else x for x in case.inputs]
        inputs = [y.reshape(-1) if x.ndim >= least > y.ndim else y for x, y in zip(case.inputs, inputs, strict=True)]
        if [x.shape for x in inputs] != [x.shape for x in case.inputs]:
            yield case.changed(inputs, kwargs=without_axes)
            yield case.changed(inputs)


def as_vjp(case: Case, _: Result) -> Iterator[Case]:
    """The gradient of an element, with the choice of element as data, so that it survives the cutting of axes."""
    sites = staged(case.program).sites
    if sites and sites[-1].layer.element is not None:
        output = sites[-1].output
        cotangent = np.zeros(output.shape, output.dtype)
        cotangent.flat[sites[-1].layer.element] = 1
        yield case.changed(
            [*case.inputs, cotangent], layers=(*case.program.layers[:-1], Layer("vjp", sites[-1].layer.wrt))
        )


def as_grad(case: Case, _: Result) -> Iterator[Case]:
    """`grad` and `hessian` are what a reader knows best."""
    layers = case.program.layers
    if (
        [layer.name for layer in layers] == ["grad", "grad"]
        and layers[0].wrt == layers[1].wrt
        and layers[0].element is None
    ):
        yield case.changed(layers=(Layer("hessian", layers[0].wrt),))
    for at, site in enumerate(staged(case.program).sites):
        if site.layer.name in ("jvp", "vjp", "jacfwd", "jacrev"):
            elements = range(min(math.prod(site.output.shape), 6)) if site.output.shape else [None]
            yield from (_without_derivative(case, at, Layer("grad", site.layer.wrt, element)) for element in elements)
        if site.layer.wrt and staged(case.program).op.is_elementwise:
            # A symmetric op has the same fault in its first operand.
            inputs, wrt = list(case.inputs), site.layer.wrt
            inputs[0], inputs[wrt] = inputs[wrt], inputs[0]
            swapped = tuple(
                replace(layer, wrt={0: wrt, wrt: 0}.get(layer.wrt, layer.wrt))
                if TRANSFORMS[layer.name].order
                else layer
                for layer in layers
            )
            if inputs[0].dtype == inputs[wrt].dtype and sum(layer.wrt for layer in swapped) < sum(
                layer.wrt for layer in layers
            ):
                yield case.changed(inputs, layers=swapped)
