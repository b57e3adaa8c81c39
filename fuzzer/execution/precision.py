"""What `precision=` takes from a program's products, as `jax.lax.Precision` and `DotAlgorithmPreset` document it."""

from dataclasses import dataclass

import numpy as np

from fuzzer.execution.backends import Backend, find_backend
from fuzzer.execution.staging import staged
from fuzzer.model import Case
from strategies.formats import FORMATS, FloatFormat, is_float, widen

_DEFAULT = ("default", "fastest", "bfloat16")
_HIGH = ("high", "bfloat16_3x", "tensorfloat32")
# The significant bits that each algorithm keeps of an operand, and the format whose range it has. X3 splits an operand
# in two and leaves out the product of the low halves. X6 and X9 split it in three, which holds a float32.
_ALGORITHMS = {
    "f16_f16_f16": (11, "float16"),
    "f16_f16_f32": (11, "float16"),
    "bf16_bf16_bf16": (8, "bfloat16"),
    "bf16_bf16_f32": (8, "bfloat16"),
    "bf16_bf16_f32_x3": (16, "bfloat16"),
    "bf16_bf16_f32_x6": (24, "bfloat16"),
    "bf16_bf16_f32_x9": (24, "bfloat16"),
    "tf32_tf32_f32": (11, "float32"),
    "tf32_tf32_f32_x3": (22, "float32"),
    "f32_f32_f32": (24, "float32"),
}


@dataclass(frozen=True)
class Reduction:
    """The unit roundoff of a product's operands. A named algorithm also confines them to the range of a `format`."""

    roundoff: float
    format: FloatFormat | None = None

    def may_leave_its_range(self, case: Case) -> bool:
        """Whether an input, its lowest part, or a sum of products of inputs could overflow or be subnormal."""
        if self.format is None:
            return False
        sizes = [abs(widen(x)).ravel() for x in case.inputs if is_float(x.dtype)]
        with np.errstate(all="ignore"):
            least = np.prod([x[x > 0].min(initial=1) for x in sizes])
            most = np.prod([x.max(initial=1) for x in sizes]) * max(map(len, sizes))
        # No algorithm splits a float16.
        lowest_part = 1 if self.format.name == "float16" else self.roundoff
        return not (least * lowest_part >= self.format.smallest_normal and most <= self.format.max)


def _reduction(precision: str, backend: Backend, *, has_singles: bool) -> Reduction | None:
    if precision in _ALGORITHMS:
        bits, name = _ALGORITHMS[precision]
        return Reduction(2.0**-bits, FORMATS[name])
    # DEFAULT and HIGH have an effect only on float32.
    if not has_singles or precision not in (*_DEFAULT, *_HIGH):
        return None
    roundoff = backend.product_roundoff if precision in _DEFAULT else backend.high_product_roundoff
    return Reduction(roundoff) if roundoff else None


def reduction_of(case: Case) -> Reduction | None:
    """The coarsest that any product of this case may be on its backend. None if all keep their dtype's precision."""
    stage = staged(case.program)
    has_singles = any(fmt.bits <= 32 for fmt in stage.formats)
    found = (_reduction(name, find_backend(case.backend), has_singles=has_singles) for name in stage.precisions)
    return max(filter(None, found), key=lambda each: each.roundoff, default=None)


def at_highest_precision(case: Case) -> Case:
    """A keyword outranks `jax.default_matmul_precision`, so both are changed."""
    keywords = tuple((key, "highest" if key == "precision" else value) for key, value in case.program.kwargs)
    is_ops = staged(case.program).graph is None
    return case.changed(kwargs=keywords if is_ops else case.program.kwargs, highest_precision=True)
