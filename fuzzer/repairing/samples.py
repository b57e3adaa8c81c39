"""Inputs for a search or a verification, from the whole of the operands' ranges. Their axis is the last."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence

import numpy as np

from fuzzer.drawing.conforming import batches_first, conforming
from fuzzer.drawing.inputs import inputs_from, recipe_row
from fuzzer.execution.stacks import under_vmap
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Program
from fuzzer.ops.data import inside_domains
from fuzzer.repairing.balls import Inputs
from fuzzer.repairing.goals import is_defined
from fuzzer.repairing.problem import Problem
from strategies.domains import Domain
from strategies.formats import Array, FloatFormat, format_of, is_float, widen

# So many scalars are searched on, and run at once, so that each of JAX's steps is compiled for one shape.
LANES = 1024
_FOR_SCALARS = ("mixed", "dense", "exponents", "ordinary", "thresholds", "near-integers", "edges", "halves", "dense")
_FOR_ARRAYS = ("dense", "offset", "scaled", "ordinary", "integers", "cancelling", "offset", "scaled", "exponents")
_LANDMARKS = (0.0, 1.0, -1.0, math.inf, -math.inf)
_MOST_DRAWS = 4
_MOST_OF_A_CASE = 32


def count_of(inputs: Inputs) -> int:
    return int(next(iter(inputs.values())).shape[-1])


def chosen(inputs: Inputs, lanes: Array | slice) -> Inputs:
    return {name: x[..., lanes] for name, x in inputs.items()}


def joined(*samples: Inputs) -> Inputs:
    """Some may be empty."""
    given = [each for each in samples if each]
    return {name: np.concatenate([each[name] for each in given], -1) for name in given[0]} if given else {}


def repeated(inputs: Inputs, count: int) -> Inputs:
    """Cut or repeated to this many."""
    return chosen(inputs, np.arange(count) % count_of(inputs))


def distinct(inputs: Inputs) -> Inputs:
    rows = [np.moveaxis(x, -1, 0).reshape(x.shape[-1], -1).copy().view(np.uint8) for x in inputs.values()]
    return chosen(inputs, np.sort(np.unique(np.concatenate(rows, 1), axis=0, return_index=True)[1]))


def lanes_for(program: Program) -> int:
    """Fewer for arrays, each of whose elements is moved in turn to find exact gradients and their conditioning."""
    if not any(spec.shape for spec in program.inputs):
        return LANES
    elements = sum(math.prod(spec.shape) for spec in program.inputs if is_float(spec.dtype))
    return int(2 ** np.clip(int(16 - math.log2(elements * (elements + 1) ** 2)), 4, 8))


def _spread(rng: np.random.Generator, domain: Domain, fmt: FloatFormat, shape: Sequence[int]) -> Array:
    """Evenly over the range's exponents, or for one input in four over the range itself. Arrays may be clustered."""
    low, high = max(domain.low, -fmt.max), min(domain.high, fmt.max)
    near, far = 0 if low < 0 < high else min(abs(low), abs(high)), max(abs(low), abs(high))
    least = (
        max(near, fmt.smallest_normal) if rng.random() < 0.5 or near else max(min(far, 1) * 1e-9, fmt.smallest_normal)
    )
    first = (shape[0], *[1] * (len(shape) - 1))
    own = first if rng.random() < 0.5 else shape
    values = np.exp2(rng.uniform(math.log2(min(least, far)), math.log2(far), own)) * rng.choice((-1, 1), own)
    values = np.where(domain.contains(values), values, -values)
    if math.isfinite(domain.high - domain.low):
        values = np.where(rng.random(first) < 1 / 4, rng.uniform(low, high, own), values)
    return np.asarray(values * (1 + rng.normal(size=shape) * _closeness(rng, fmt, first) * (own != shape)))


def _closeness(rng: np.random.Generator, fmt: FloatFormat, shape: Sequence[int]) -> Array:
    return np.asarray(fmt.unit_roundoff ** rng.random(shape) * rng.choice((-1, 1), shape))


@np.errstate(all="ignore")
def _varied(program: Program, operands: Sequence[Array], turn: int, rng: np.random.Generator) -> Iterator[Array]:
    """By turns as they are, spread over the range, at its landmarks, and near each other."""
    previous = None
    for name, x in zip(program.operands, operands, strict=True):
        operand = program.target.op.operand(name)
        if not (is_float(x.dtype) and operand.is_continuous):
            yield x
            continue
        domain, fmt, wide = operand.domain, format_of(x.dtype), widen(x)
        if turn % 2 and rng.random() < 0.8:
            wide = _spread(rng, domain, fmt, x.shape)
        if turn % 8 == 3 and previous is not None and previous.shape == x.shape:
            wide = previous * (1 + _closeness(rng, fmt, x.shape))
        wide = np.clip(wide, -fmt.max, fmt.max)
        if turn % 8 == 6:
            marks = [each for each in (*_LANDMARKS, domain.low, domain.high) if domain.contains(np.array(each))]
            wide = np.where(rng.random(x.shape) < 1 / 4, rng.choice(marks or [domain.inner_point], x.shape), wide)
        previous = wide
        # JAX may flush a subnormal input, so no formula can answer for one.
        yield domain.store(np.where((abs(wide) < fmt.smallest_normal) & (fmt.name != "float16"), 0, wide), fmt)


def drawn(problem: Problem, program: Program, count: int, seed: Sequence[int]) -> Inputs:
    """About so many, some of which may lie where the function is not defined."""
    rng, is_scalar = np.random.default_rng(seed), problem.is_on_scalars
    pick, each = random.Random(str(seed)).choice, min(count, 32 if is_scalar else 2)
    batch, rows = under_vmap(program, each), []
    for turn in range(max(count // each, 1)):
        row = recipe_row(batch, turn // 2, pick, _FOR_SCALARS if is_scalar else _FOR_ARRAYS)
        rows.append(conforming(batch, list(_varied(program, inputs_from(batch, row), turn, rng))))
    operands = [np.moveaxis(np.concatenate(xs), 0, -1) for xs in zip(*rows, strict=True)]
    inputs = distinct(dict(zip(problem.variables, operands, strict=True)))
    return _allowed(program, chosen(inputs, rng.permutation(count_of(inputs))))


def _allowed(program: Program, inputs: Inputs) -> Inputs:
    op, kwargs = program.target.op, dict(program.kwargs)
    if op.requires is None or op.declared:
        return inputs
    rows = (
        dict(zip(program.operands, chosen(inputs, np.array(k)).values(), strict=True)) for k in range(count_of(inputs))
    )
    return chosen(inputs, np.array([inside_domains(op, row, kwargs) for row in rows]))


def sample_of(problem: Problem, count: int, seed: Sequence[int]) -> Inputs:
    """Up to so many distinct inputs, nearly all of them where the function is defined."""
    found: Inputs = {}
    for draw in range(_MOST_DRAWS):
        inputs = drawn(problem, problem.program, count + count // 4, (*seed, draw))
        # A few others are kept for the poles and the infinite inputs among them.
        is_kept = is_defined(problem.term, inputs, problem.roles) | (_is_at_a_landmark(inputs) & (draw == 0))
        found = distinct(joined(found, chosen(inputs, is_kept))) if is_kept.any() else found
        if found and count_of(found) >= count:
            break
    return chosen(found, slice(count))


def _is_at_a_landmark(inputs: Inputs) -> Array:
    marks = [np.isin(widen(x), _LANDMARKS).reshape(-1, x.shape[-1]).any(0) for x in inputs.values()]
    return np.asarray(np.any(marks, 0))


def every_input(problem: Problem) -> Inputs:
    """For a function of one 16-bit number, all that its range holds but the subnormals of bfloat16. Otherwise none."""
    program, fmt = problem.program, problem.roles.format
    if len(problem.variables) > 1 or not problem.is_on_scalars or program.inputs[0].dtype != fmt.name or fmt.bits > 16:
        return {}
    values = np.arange(2**16, dtype=np.uint16).view(fmt.dtype)
    with np.errstate(all="ignore"):
        wide = widen(values)
        is_normal = (abs(wide) >= fmt.smallest_normal) | (wide == 0) | (fmt.name == "float16")
        return {
            problem.variables[0]: values[
                is_normal & program.target.op.operand(program.operands[0]).domain.contains(wide)
            ]
        }


def inputs_in(problem: Problem, case: Case, element: int = 0) -> Inputs:
    """Some calls that a case makes, among them the one that gives this element of its result."""
    plain, count = staged(case.program).plain, len(problem.variables)
    operands = [batches_first(case.program, k, x) for k, x in enumerate(case.inputs[:count])]
    depth = operands[0].ndim - len(plain.inputs[0].shape)
    if problem.is_on_scalars:
        rank = max(x.ndim for x in operands)
        aligned = [np.expand_dims(x, tuple(range(depth, depth + rank - x.ndim))) for x in operands]
        rows = [x.ravel() for x in np.broadcast_arrays(*aligned)]
    else:
        batch = np.broadcast_shapes(*(x.shape[:depth] for x in operands))
        rows = [np.broadcast_to(x, batch + x.shape[depth:]).reshape(-1, *x.shape[depth:]) for x in operands]
    lanes = itertools.chain([element % len(rows[0])], range(0, len(rows[0]), max(len(rows[0]) // _MOST_OF_A_CASE, 1)))
    inputs = {name: np.moveaxis(x, 0, -1) for name, x in zip(problem.variables, rows, strict=True)}
    return chosen(inputs, np.array(list(dict.fromkeys(lanes))))
