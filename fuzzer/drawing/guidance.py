"""Aimed inputs: at the places where a program branches or leaves the range, and at the neighbours of a near miss."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fuzzer.drawing.conforming import conforming
from fuzzer.drawing.edges import edges_of
from fuzzer.execution.jaxprs import Listing
from fuzzer.execution.staging import staged
from fuzzer.model import Case
from fuzzer.ops.data import prepared
from fuzzer.ops.record import Call
from strategies.formats import Array, format_of, is_float, widen
from strategies.values import Recipe

_FEWEST_ENDS = 512


def free_operands(case: Case) -> list[int]:
    """Those whose elements may be set one by one, without breaking a structure that the op asks for."""
    op, program = staged(case.program).op, case.program
    if op.prepare and not (op.is_elementwise and len({x.shape for x in case.inputs[: len(program.operands)]}) == 1):
        return []
    return [
        index
        for index, name in enumerate(program.operands)
        if is_float(case.inputs[index].dtype) and case.inputs[index].size and not op.operand(name).structures
    ]


def _with_values(case: Case, values: dict[int, Array]) -> Case:
    op, program, inputs = staged(case.program).op, case.program, list(case.inputs)
    for index, wide in values.items():
        fmt, domain = format_of(inputs[index].dtype), op.operand(program.operands[index]).domain
        inputs[index] = fmt.round(wide) if fmt.is_complex else domain.store(wide, fmt)
    if op.declared:
        return replace(case, inputs=conforming(program, inputs))
    count = len(program.operands)
    call = Call({name: x.shape for name, x in zip(program.operands, inputs, strict=False)}, dict(program.kwargs))
    return replace(case, inputs=(*prepared(op, call, inputs[:count]), *inputs[count:]))


def _factors(rng: Generator, shape: tuple[int, ...], least: float, most: float) -> Array:
    """Near 1, with every scale of distance between these two as likely as any other."""
    distances = np.exp(rng.uniform(np.log(least), np.log(most), shape))
    return np.asarray(np.exp(distances * (2.0 * rng.integers(2, size=shape) - 1)))


@np.errstate(all="ignore")
def at_branch_points(case: Case, points: Sequence[float], rng: Generator) -> Case:
    """Puts elements at the points and to either side. What is compared is often a square or a reciprocal."""
    own, values, free = np.array(points), {}, free_operands(case)
    places = np.concatenate([own, own, own, own, np.sqrt(own), 1 / own])
    for index in free:
        x, roundoff = widen(case.inputs[index]), format_of(case.inputs[index].dtype).unit_roundoff
        near = np.where(rng.random(x.shape) < 0.1, 1, _factors(rng, x.shape, roundoff, 0.3))
        aimed = rng.choice(places, x.shape) * near * rng.choice((-1, 1), x.shape)
        if x.dtype.kind == "c":
            aimed = aimed + 1j * x.imag * rng.choice((0, 1e-3, 1), x.shape)
        values[index] = np.where(rng.random(x.shape) < 0.9 / len(free), aimed, x)
    return _with_values(case, values)


def at_edges(case: Case, listing: Listing, rng: Generator) -> Case | None:
    """For a program on scalars: examples at the edges that lie among this case's, and at all distances from them."""
    split, free = staged(case.program).meaning.split, free_operands(case)
    if not free or any(place.example_shape for place in split.inputs):
        return None
    # A few examples are too few to draw lines between.
    lanes = [
        np.resize(place.gather(x), max(split.count, _FEWEST_ENDS))
        for place, x in zip(split.inputs, case.inputs, strict=True)
    ]
    for index in free:
        domain = staged(case.program).op.operand(case.program.operands[index]).domain
        family = Recipe("mixed", int(rng.integers(2**32))).expand(lanes[index].dtype, lanes[index].shape, domain)
        lanes[index] = np.where(rng.random(len(family)) < 1 / len(free), family, lanes[index])
    edges, moved = edges_of(listing, lanes, free, rng)
    if not len(moved):
        return None
    chosen, values = rng.permutation(max(split.count, len(moved)))[: split.count], {}
    with np.errstate(all="ignore"):
        for index in (index for index, x in enumerate(case.inputs[: len(case.program.operands)]) if is_float(x.dtype)):
            factors = _factors(rng, chosen.shape, format_of(case.inputs[index].dtype).unit_roundoff, 0.5)
            is_beside = (chosen >= len(moved)) & (moved[chosen % len(moved)] == index)
            values[index] = split.inputs[index].scatter(
                edges[index][chosen % len(moved)] * np.where(is_beside, factors, 1)
            )
        return _with_values(case, values)


def around_examples(case: Case, examples: Sequence[int], rng: Generator) -> Case:
    """Every example becomes a neighbour of one of these, from the next float to several times as large."""
    split, values, free = staged(case.program).meaning.split, {}, free_operands(case)
    parents = rng.choice(examples, split.count)
    with np.errstate(all="ignore"):
        for index in free:
            placement, fmt = split.inputs[index], format_of(case.inputs[index].dtype)
            x = widen(placement.gather(case.inputs[index]))[parents]
            moved = np.empty_like(x)
            moved.real = x.real * _factors(rng, x.shape, 2 * fmt.unit_roundoff, 2)
            if fmt.is_complex:
                moved.imag = x.imag * _factors(rng, x.shape, 2 * fmt.unit_roundoff, 2)
            values[index] = placement.scatter(np.where(abs(moved) <= fmt.max, moved, x))
        return _with_values(case, values)


def harder(row: Sequence[Recipe], rng: Generator) -> list[Recipe]:
    """Data of the same kind, worse conditioned or further from 1."""
    step, shift = int(rng.integers(1, 3)), int(rng.integers(2))
    return [
        replace(each, seed=each.seed + shift, level=each.level + step, scale=min(max(each.scale * 1.25, -1), 1))
        for each in row
    ]
