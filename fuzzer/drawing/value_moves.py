"""Plainer numbers. Equal magnitudes change together, which keeps ties and symmetric matrices as they are."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from fuzzer.drawing.conforming import batches_first, laid_out
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Result
from fuzzer.verdict.regions import tied_operands
from strategies.constraints import CONSTRAINTS, plain_members
from strategies.formats import Array, format_of, is_float, real_parts, widen

# With more distinct magnitudes than this, they change only all at once.
_ONE_BY_ONE = 12
_FEW = 6
MOST_WALKED = 12


def _mapped(case: Case, change: Callable[[Array], Array], indices: Sequence[int] | None = None) -> Case:
    """Change the real numbers inside these inputs; by default, inside every operand."""
    inputs = list(case.inputs)
    for index in range(len(case.program.operands)) if indices is None else indices:
        x = inputs[index]
        if is_float(x.dtype):
            with np.errstate(all="ignore"):
                parts = np.array(change(real_parts(x)), np.float64)
            inputs[index] = (
                format_of(x.dtype).round(parts.view(np.complex128) if x.dtype.kind == "c" else parts).reshape(x.shape)
            )
    return case.changed(inputs)


def _sizes_of_parts(case: Case) -> Array:
    operands = [real_parts(x) for x in case.inputs[: len(case.program.operands)] if is_float(x.dtype)]
    return np.asarray(abs(np.concatenate([np.zeros(0), *operands])))


def _magnitudes(case: Case) -> list[float]:
    sizes = np.unique(_sizes_of_parts(case))
    return sorted(sizes[np.isfinite(sizes) & (sizes > 0)].tolist(), key=lambda size: -abs(math.log(size)))


def _replaced(case: Case, old: float, new: float) -> Case:
    return _mapped(case, lambda x: np.where(abs(x) == old, np.copysign(new, x) + 0.0, x))


def _to_digits(values: Array, digits: int) -> Array:
    return np.array([float(f"{value:.{digits}g}") for value in values])


def _digits_of(case: Case, size: float) -> int:
    real = format_of(case.program.format.real_name)
    return next((d for d in range(1, 17) if real.round(_to_digits(np.array([size]), d))[0] == real.round(size)), 17)


def _free_operands(case: Case) -> list[int]:
    """Those whose elements may change one at a time: floats with no structure and no constraint."""
    operands = map(staged(case.program).op.operand, case.program.operands)
    return [
        i
        for i, operand in enumerate(operands)
        if is_float(case.inputs[i].dtype) and not (operand.structures or operand.constraint)
    ]


def is_plainer(case: Case, other: Case) -> bool:
    """Whether its numbers are nearer to 1 or shorter. Mending a move's candidate may have undone what it gained."""

    def distance(each: Case) -> float:
        sizes = _sizes_of_parts(each)
        return float(abs(np.log2(sizes[np.isfinite(sizes) & (sizes > 0)])).sum())

    def digits(each: Case) -> int:
        return sum(_digits_of(each, size) for size in _magnitudes(each)[:64])

    return distance(case) < distance(other) - 0.5 or digits(case) < digits(other)


def _sparser(x: Array, rank: int) -> Iterator[Array]:
    """With zeros for elements that may play no part: those off a matrix's diagonal, or the small ones of a vector."""
    side = x.shape[-1]
    if rank == 2:
        yield x * np.eye(side)
        for at in range(side if 2 < side <= _FEW else 0):
            is_apart = np.arange(side) == at
            yield np.where(is_apart[:, None] ^ is_apart, 0, x)
    else:
        yield np.where(abs(x) < abs(x).max(-1, keepdims=True) / 100, 0, x)


def plain_members_of_sets(case: Case, _: Result) -> Iterator[Case]:
    """For an operand with a constraint: the simplest that it allows, such as the identity or equal probabilities."""
    program = case.program
    for index, operand in enumerate(map(staged(program).op.operand, program.operands)):
        if not operand.constraint or not case.inputs[index].size or case.inputs[index].dtype.kind == "c":
            continue
        x = batches_first(program, index, case.inputs[index])
        plain = plain_members(operand.constraint, x.dtype.name, x.shape[-1], operand.domain)
        # They are in order of plainness, so one that is reached is not left for a later one.
        reached = next((at for at, member in enumerate(plain) if (widen(x) == member).all()), None)
        sparser = _sparser(widen(x), CONSTRAINTS[operand.constraint].rank) if reached is None else ()
        for values in (*plain[:reached], *sparser):
            y = laid_out(program, index, np.broadcast_to(values + 0.0, x.shape).astype(x.dtype))
            yield case.changed([y if at == index else each for at, each in enumerate(case.inputs)])


def all_ones(case: Case, _: Result) -> Iterator[Case]:
    yield _mapped(case, np.ones_like)


def plain_signs(case: Case, _: Result) -> Iterator[Case]:
    count, largest = len(case.program.operands), case.program.format.max / 2
    for index in range(count, len(case.inputs)):
        yield case.changed([np.ones_like(x) if i == index else x for i, x in enumerate(case.inputs)])
    yield _mapped(case, lambda x: np.nan_to_num(x, nan=1, posinf=largest, neginf=-largest) + 0.0)
    yield _mapped(case, lambda x: np.where(np.isfinite(x), x + 0.0, 1))
    yield _mapped(case, lambda x: x + 0.0)
    yield _mapped(case, abs, _free_operands(case))
    yield from (_mapped(case, abs, [index]) for index in _free_operands(case))


def plain_elements(case: Case, _: Result) -> Iterator[Case]:
    """Set to 1 the numbers that play no part. A lone number only walks: a leap could land on another fault."""
    sizes, free = _magnitudes(case), _free_operands(case)
    if sum(real_parts(case.inputs[index]).size for index in free) == 1:
        return
    for index in free:
        count = real_parts(case.inputs[index]).size
        pieces = [slice(None), slice(count // 2), slice(count // 2, None)]
        for piece in pieces + [slice(i, i + 1) for i in range(count if count <= _ONE_BY_ONE else 0)]:
            chosen = np.zeros(count, bool)
            chosen[piece] = True
            yield _mapped(case, lambda x, chosen=chosen: np.where(chosen, 1, x), [index])  # type: ignore[misc]
    if len(free) < len(case.program.operands) and len(sizes) <= _ONE_BY_ONE:
        yield from (_replaced(case, size, new) for size in sizes if size != 1 for new in (0, 1))


def _steps_toward_one(size: float) -> Iterator[float]:
    """Short strides, so that the walk stays inside one region of failure. Some are spare, as errors are noisy."""
    distance = math.log2(size)
    stride = max(abs(distance) / 3, 1.5)
    for share in (1, 0.7, 0.4, 0.15):
        step = 2 ** (distance - math.copysign(min(share * stride, abs(distance)), distance))
        yield float(f"{step:.2g}")


def concentrated(case: Case, _: Result) -> Iterator[Case]:
    """Many modest terms may fail for the reason that a few large ones do. These let the axes be cut further."""
    if case.size > _FEW:
        largest = max(_magnitudes(case), default=0)
        for size in (largest, case.program.format.ordinary[1], 4 * largest):
            if size >= largest:
                yield _mapped(case, lambda x, size=size: np.full_like(x, size), _free_operands(case))  # type: ignore[misc]


def magnified(case: Case) -> Iterator[Case]:
    """Large numbers made larger by one factor, which keeps those that are close together so."""
    largest, fmt = max(_magnitudes(case), default=0), case.program.format
    for factor in (1e2, 1e6):
        if fmt.ordinary[1] < largest < fmt.max / factor:
            yield _mapped(case, partial(np.multiply, factor), _free_operands(case))


def off_zero(case: Case, _: Result) -> Iterator[Case]:
    if staged(case.program).op.is_elementwise and not case.program.format.is_complex:
        near_zero = case.program.format.ordinary[0]
        yield from (_mapped(case, lambda x: np.where(x == 0, near_zero, x), [i]) for i in _free_operands(case))


def untied(case: Case, _: Result) -> Iterator[Case]:
    """If a failure outlives the tie between two operands, the tie is not its cause."""
    if tied := tied_operands(case.program, case.inputs):
        yield from (_mapped(case, partial(np.multiply, factor), tied[-1:]) for factor in (2, 1.25, 0.75))
        yield from (_mapped(case, partial(np.add, step), [index]) for index in (tied[-1], 0) for step in (1, -1))


def toward_one(place: int | None, case: Case, _: Result) -> Iterator[Case]:
    """Move the number at this place among the operands' parts, with all of its magnitude; or with None, all at once."""
    sizes = _magnitudes(case)
    if place is None:
        middle = math.sqrt(max(sizes)) * math.sqrt(min(sizes)) if len(sizes) > 1 else 1.0
        for power in dict.fromkeys(round(math.log2(step) - math.log2(middle)) for step in _steps_toward_one(middle)):
            if power and abs(math.log2(middle) + power) < abs(math.log2(middle)):
                yield _mapped(case, lambda x, power=power: np.ldexp(x, power))  # type: ignore[misc]
        return
    parts = _sizes_of_parts(case)
    if (
        place < len(parts)
        and len(sizes) <= MOST_WALKED
        and (size := float(parts[place])) in sizes
        and size not in parts[:place]
    ):
        steps = (step for step in _steps_toward_one(size) if abs(math.log(step)) <= abs(math.log(size)) * 0.99)
        yield from (_replaced(case, size, step) for step in steps if step != size)


def fewer_digits(case: Case, _: Result) -> Iterator[Case]:
    sizes = _magnitudes(case)
    longest = max((_digits_of(case, size) for size in sizes[:64]), default=1)
    for digits in range(1, longest):
        yield _mapped(case, lambda x, digits=digits: _to_digits(x, digits), range(len(case.inputs)))  # type: ignore[misc]
    for size in sizes if len(sizes) <= _ONE_BY_ONE else ():
        for digits in range(1, _digits_of(case, size)):
            nearest = float(f"{size:.{digits}g}")
            other = nearest + math.copysign(10.0 ** (math.floor(math.log10(size)) - digits + 1), size - nearest)
            yield from (
                _replaced(case, size, float(f"{new:.{digits}g}")) for new in (nearest, other) if 0 < new < math.inf
            )
