"""A trail of inputs through a finding's own, with one number that says where on it each lies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzer.execution.examples import example_inputs
from fuzzer.execution.staging import staged
from fuzzer.model import Case
from strategies.formats import Array, FloatFormat, format_of, is_float, real_parts, widen

_DECADES_AROUND = 2


@dataclass(frozen=True)
class Trail:
    """The finding lies at `stored`, which may be 0 or inf. `case_at` takes any position from `low` to `high`."""

    label: str
    method: str
    stored: float
    low: float
    high: float
    case_at: Callable[[float], Case]
    negative: bool = False
    # Positions mean little in themselves, so the condition number is the better axis where it varies.
    is_random: bool = False


def _span(size: float, fmt: FloatFormat) -> tuple[float, float]:
    """On both sides of `size`, and as far as 1, where a fault of extreme inputs has usually ended."""
    if not size:
        low, high = fmt.unit_roundoff**2, 1.0
    elif math.isinf(size):
        low, high = math.sqrt(fmt.max), fmt.max
    else:
        margin = 10 ** max(_DECADES_AROUND, abs(math.log10(size)) / 4)
        low, high = min(size / margin, 1.0), max(size * margin, 1.0)
    return max(low, fmt.smallest_normal), min(high, fmt.max)


def _with(case: Case, operands: Sequence[int], change: Callable[[int, Array], Array]) -> Case:
    with np.errstate(all="ignore"):
        inputs = [
            format_of(x.dtype).round(change(k, widen(x))) if k in operands else x for k, x in enumerate(case.inputs)
        ]
    return case.changed(inputs)


def _along_scalar(case: Case, operand: int, value: complex) -> Trail:
    name, fmt = case.program.operands[operand], format_of(case.inputs[operand].dtype)
    domain = staged(case.program).op.operand(name).domain
    # Beside the end of a domain, such as a probability near 1, it is the distance to the end that matters.
    origin = next((end for end in (domain.low, domain.high) if end and abs(value - end) < abs(value) / 8), 0.0)
    size = abs(value - origin)
    inward = -1.0 if origin == domain.high else 1.0
    direction = (value - origin) / size if 0 < size < math.inf else math.copysign(1, value.real) if size else inward
    low, high = _span(size, fmt)
    if origin:
        low = max(low, abs(origin) * fmt.unit_roundoff)
    if not fmt.is_complex:
        direction = direction.real
        room = domain.high - origin if direction > 0 else origin - domain.low
        high = min(high, room) if room > size else high

    def case_at(position: float) -> Case:
        # The other lanes of a batch may be what the fault needs, so only those with this value move.
        return _with(case, [operand], lambda _, x: np.where(x == value, origin + direction * position, x))

    label = (
        f"|{name} {'-' if origin > 0 else '+'} {abs(origin):g}|" if origin else f"|{name}|" if fmt.is_complex else name
    )
    method = f"varying {name}" + " alone" * (len(case.inputs) > 1)
    return Trail(label, method, size, low, high, case_at, negative=label == name and direction.real < 0)


def _along_scale(case: Case, operands: Sequence[int], size: float) -> Trail:
    def case_at(position: float) -> Case:
        return _with(case, operands, lambda _, x: np.where(np.isfinite(x), x / size * position, x))

    names = ", ".join(case.program.operands[k] for k in operands)
    low, high = _span(size, format_of(case.inputs[operands[0]].dtype))
    return Trail(f"largest magnitude in {names}", f"scaling {names}", size, low, high, case_at)


def _along_noise(case: Case, operands: Sequence[int]) -> Trail:
    op = staged(case.program).op

    def case_at(position: float) -> Case:
        def moved(k: int, x: Array) -> Array:
            noise = np.random.default_rng([k, int(abs(math.log(position)) * 1000)]).uniform(-1, 1, x.shape)
            if op.operand(case.program.operands[k]).structures:
                # Zeros and symmetry are kept, as the op may rely on them.
                is_symmetric = x.ndim > 1 and np.array_equal(x, x.swapaxes(-1, -2).conj())
                return x * (1 + position * ((noise + noise.swapaxes(-1, -2)) / 2 if is_symmetric else noise))
            return x + position * noise * np.where(x == 0, np.max(abs(x), where=np.isfinite(x), initial=0) or 1, x)

        return _with(case, operands, moved)

    low = case.program.format.unit_roundoff * 4
    method = "ever larger random changes to the operands"
    return Trail("relative change of the operands", method, 0.0, low, 1.0, case_at, is_random=True)


def trail_through(case: Case, example: int) -> Trail | None:
    """None if no operand can move. `example` is the one that fails."""
    op, own = staged(case.program).op, example_inputs(case, example)
    movable = [
        k
        for k, name in enumerate(case.program.operands)
        if is_float(own[k].dtype) and own[k].size and op.operand(name).is_continuous
    ]
    if all(own[k].size == 1 for k in movable):
        values = {k: complex(widen(own[k]).item()) for k in movable}
        values = {k: z for k, z in values.items() if math.isfinite(abs(z)) or (math.isinf(z.real) and z.imag == 0)}
        if not values:
            return None
        # The most extreme operand is the likeliest cause.
        operand = max(values, key=lambda k: abs(math.log(abs(values[k]))) if values[k] else math.inf)
        return _along_scalar(case, operand, values[operand])
    (low, high), largest = case.program.format.ordinary, {}
    for k in movable:
        sizes = abs(real_parts(own[k]))
        largest[k] = float(np.max(sizes, where=np.isfinite(sizes), initial=0))
    extreme = [k for k in movable if largest[k] > high] or [k for k in movable if 0 < largest[k] < low]
    return _along_scale(case, extreme, max(largest[k] for k in extreme)) if extreme else _along_noise(case, movable)
