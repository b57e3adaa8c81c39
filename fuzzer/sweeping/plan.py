"""What a sweep covers, as plain data from which any process can make its cases."""

import itertools
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from fuzzer.errors import UsageError
from fuzzer.execution.cases import CallOptions, case_for
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS, parse_stack
from fuzzer.model import Case, Target
from fuzzer.model.program import stack_text
from fuzzer.ops.record import Op
from fuzzer.sweeping.positions import values_at
from strategies.formats import FloatFormat, format_of

BLOCK = 1 << 19
# One binade of float32.
_SPAN = 1 << 23
# mpmath judges this many doubtful inputs one by one in a sweep, which is all that 16 bits can hold.
_ONE_BY_ONE = 1 << 17
_LEAST_IN_A_BLOCK = 256


@dataclass(frozen=True, eq=False)
class Plan:
    """`samples` is how many inputs mpmath sees of each stretch that float64 cannot settle."""

    target: Target
    positions: range
    options: CallOptions = field(default_factory=CallOptions)
    kwargs: dict[str, Any] = field(default_factory=dict)
    samples: int = 8
    timeout: float = 60

    @property
    def format(self) -> FloatFormat:
        return format_of(self.options.dtype)

    @property
    def one_by_one(self) -> int:
        """Each block's share."""
        return max(_LEAST_IN_A_BLOCK, _ONE_BY_ONE * BLOCK // max(len(self.positions), BLOCK), self.samples)

    def blocks(self) -> list[range]:
        """None holds both signs."""
        first, last = self.positions.start, self.positions.stop
        size = min(BLOCK, 1 << (self.format.bits - 1))
        return [range(max(start, first), min(start + size, last)) for start in range(first - first % size, last, size)]

    def spans(self) -> list[list[range]]:
        """The blocks, with the whole ones of a binade together if their values may be thinned."""
        stage = staged(_template(self, 1).program)
        if stage.graph or stage.meaning.split.core.order:
            return [[block] for block in self.blocks()]
        groups = itertools.groupby(self.blocks(), lambda block: (block.start // _SPAN, len(block) == BLOCK or block))
        return [list(blocks) for _, blocks in groups]

    def case(self, positions: range) -> Case:
        template = _template(self, len(positions))
        return Case(template.program, (values_at(positions, self.format), *template.inputs[1:]), self.options.backend)


def require_sweepable(dtype: str) -> FloatFormat:
    fmt = format_of(dtype)
    if fmt.is_complex or fmt.bits > 32:
        raise UsageError(
            f"{dtype} has 2^{8 * fmt.dtype.itemsize} values, too many to sweep. "
            "Choose float32 or a narrower real dtype, or sample it with `run` or `accuracy`"
        )
    return fmt


def _unary_op(plan: Plan) -> Op:
    """A user's function is taken to be one of a scalar. JAX's own are known to be elementwise, or not to be."""
    op = plan.target.op
    if plan.target.is_jaxs and not op.is_elementwise:
        raise UsageError(f"sweep needs a unary elementwise op, and {op.name} works on whole arrays; try `run`")
    if missing := [name for name in op.required[1:] if name not in plan.kwargs]:
        raise UsageError(
            f"sweep needs a unary op, and {op.name} takes {', '.join(op.required)}. "
            f"Hold the others fixed, as in --kw {missing[0]}=2"
        )
    if op.operand(op.required[0]).kind in ("int", "bool"):
        raise UsageError(f"the first operand of {op.name}, {op.required[0]}, is not a floating-point number")
    return op


def _over_lanes(transform: str, op: Op) -> str:
    """The stack, with a vmap around its derivatives wherever a whole array cannot be passed as it is."""
    stack = list(parse_stack(transform))
    inside = max((k + 1 for k, name in enumerate(stack) if TRANSFORMS[name].order), default=0)
    batches = [k for k, name in enumerate(stack) if TRANSFORMS[name].batches]
    if len(batches) > 1 or (batches and batches[0] < inside):
        raise UsageError(f"a sweep has one batch axis, outside its derivatives, which {transform} does not")
    if not batches and (inside or not op.is_elementwise):
        stack.insert(inside, "vmap")
    return stack_text(stack)


@lru_cache(maxsize=8)
def _template(plan: Plan, count: int) -> Case:
    op, kwargs = _unary_op(plan), dict(plan.kwargs)
    for name in kwargs.keys() & {*op.required, *op.optional}:
        if np.ndim(kwargs[name]) or name == op.required[0]:
            raise UsageError(f"{op.required[0]} is swept, and --kw can hold each other operand at one number")
        kwargs[name] = [np.asarray(kwargs[name]).item()] * count
    lanes, transform = np.zeros(count, plan.format.dtype), _over_lanes(plan.options.transform, op)
    case = case_for(plan.target, [lanes], kwargs, replace(plan.options, transform=transform))
    meaning = staged(case.program).meaning
    if len(meaning.dtypes) > 1:
        raise UsageError(f"{op.name} has {len(meaning.dtypes)} outputs; choose one, as in --output 0")
    if meaning.split.outputs[0].shape != (count,) or meaning.dtypes[0].startswith("complex") or case.program.x64:
        raise UsageError(f"sweep needs one real number of at most 32 bits for each input, and {op.name} gives others")
    return case
