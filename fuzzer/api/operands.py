"""From what a caller of `fuzz` says of a function's operands, to a target."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fuzzer.api.hulls import within_draws
from fuzzer.api.subjects import Callee, as_function, catalogued_as
from fuzzer.drawing.choosing import draws
from fuzzer.errors import UsageError
from fuzzer.execution.cases import CallOptions, case_for
from fuzzer.execution.operand_specs import OperandSpec, parse_spec
from fuzzer.model import Case, Target
from fuzzer.model.cells import Cell, Draw, Turn
from fuzzer.model.program import Drawn, stack_text
from fuzzer.ops.record import Op
from fuzzer.targets.base import BaseTarget
from fuzzer.targets.function import Function, load_target
from fuzzer.targets.records import record_for
from fuzzer.targets.referenced import with_reference
from strategies.constrained import constrained_arrays
from strategies.domains import Domain
from strategies.formats import Array, is_float
from strategies.values import arrays

_DRAWS_AT_ONCE = 60


@dataclass(frozen=True)
class Described:
    """A caller's function, with the name for its findings, and how each call of it is made."""

    fn: Callee
    name: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    trusts_its_rules: bool = False
    # The positions of the arguments that carry no rounding.
    exact: tuple[int, ...] = ()
    reference: Callee | None = None

    @cached_property
    def _loaded(self) -> Any:
        return load_target(self.fn, 0) if isinstance(self.fn, str) else None

    @property
    def full_name(self) -> str:
        return str(self._loaded.name) if self._loaded else self.name

    def flattened(self, args: Sequence[Any]) -> tuple[Any, Function]:
        """As a function of the arrays in these arguments."""
        from fuzzer.execution.pytrees import Flattened

        function: Any = self._loaded.function if self._loaded else self.fn
        flat = Flattened(function, args, self.kwargs)
        target = as_function(self.full_name, function, flat, trusts_its_rules=self.trusts_its_rules)
        return flat, with_reference(replace(target, exact=flat.operands_of(self.exact)), self.reference, flat.calling)


def _spec_of(given: Any, like: Array | None) -> OperandSpec:
    if isinstance(given, str):
        return parse_spec(given)
    spec = OperandSpec("float32") if like is None else OperandSpec(like.dtype.name, like.shape)
    if given is None:
        # Labels, masks and keys are valid as they are, and might not be if they were drawn.
        return spec if is_float(spec.dtype) else replace(spec, constant=like)
    is_pair = isinstance(given, tuple | list) and len(given) == 2 and all(isinstance(x, Real) for x in given)
    if is_pair and given[0] < given[1]:
        given = Domain(float(given[0]), float(given[1]), whole=not is_float(spec.dtype))
    if not isinstance(given, Domain):
        raise UsageError(
            f"an operand is a strategy, text such as 'f32[4] in 0..1', or a range (low, high), not {given!r}"
        )
    return replace(spec, domain=given)


def target_with_ranges(described: Described, operands: Sequence[Any], like: Any) -> Target:
    specs = [_spec_of(given, None) for given in operands] if like is None else []
    if like is None and isinstance(described.fn, str):
        options = {"trusts_its_rules": described.trusts_its_rules, "exact": described.exact}
        target = load_target(described.fn, len(specs), specs=specs, kwargs=described.kwargs, **options)
        if target.op.required:
            return with_reference(target, described.reference)
    if like is None and not operands:
        raise UsageError(f"say what {described.full_name} takes: give a strategy or a range for each operand, or like=")
    if like is None:
        like = tuple(np.zeros((), spec.dtype) for spec in specs)
    flat, function = described.flattened(like if isinstance(like, tuple) else (like,))
    if operands and len(operands) != len(flat.operands):
        raise UsageError(f"like= has {len(flat.operands)} arrays, and {len(operands)} ranges were given")
    return replace(
        function, specs=specs or [_spec_of(*pair) for pair in itertools.zip_longest(operands, flat.operands)]
    )


def _as_strategy(given: Any) -> st.SearchStrategy[Any]:
    if isinstance(given, st.SearchStrategy):
        return given
    spec = _spec_of(given, None)
    is_tied = spec.comparisons or any(isinstance(side, str) for side in spec.shape)
    is_exact = spec.constant is not None or (spec.domain.whole and spec.constraint != "one-hot")
    if not is_float(spec.dtype) or is_tied or (is_exact and isinstance(given, str)):
        raise UsageError(f"beside Hypothesis strategies, {given!r} must be a strategy too")
    shape = tuple(map(int, spec.shape))
    if spec.constraint:
        return constrained_arrays(spec.constraint, spec.dtype, shape, domain=spec.domain)
    return arrays(spec.dtype, shape, domain=spec.domain)


class FromStrategies(BaseTarget):
    """A function whose arguments a caller's strategies draw. Each structure of arguments is a target of its own."""

    def __init__(self, described: Described, strategies: Sequence[Any], stacks: Sequence[Sequence[str]]) -> None:
        self._described, self._stacks = described, stacks
        self._strategy = st.tuples(*map(_as_strategy, strategies))
        self._catalogued = catalogued_as(described.fn) if described.reference is None else None
        self.op: Op = record_for(self._catalogued.name if self._catalogued else described.full_name, ())

    def cell(self, turn: Turn) -> Cell:
        return Cell("float32")

    def draw(self, draw: Draw) -> Iterator[Drawn]:
        examples = draws(self._strategy, _DRAWS_AT_ONCE, draw.seed)
        # Hypothesis starts with the simplest value, whatever the seed.
        for target, rows in self.grouped(examples[1:] or examples if draw.earlier_visits else examples).items():
            for row, stack in itertools.product(rows, self._stacks or [(), ("vjp",)]):
                yield from (Drawn(case.program, inputs=[case.inputs]) for case in self._cases(target, row, stack))

    def members(self) -> list[Target]:
        return list(self.grouped(draws(self._strategy, _DRAWS_AT_ONCE, 0)))

    def grouped(self, examples: Sequence[Sequence[Any]]) -> dict[Target, Sequence[Sequence[Any]]]:
        """The operands of these examples, by the target that takes them."""
        if self._catalogued:
            return {self._catalogued: examples}
        groups: dict[Any, tuple[Function, list[Sequence[Array]]]] = {}
        for flat, function in map(self._described.flattened, examples):
            groups.setdefault(flat.key, (function, []))[1].append(flat.operands)
        return {within_draws(function, rows): rows for function, rows in groups.values()}

    def _cases(self, target: Target, row: Sequence[Any], stack: Sequence[str]) -> Iterator[Case]:
        # A flattened function holds its keywords and its exact positions itself.
        kwargs, exact = (self._described.kwargs, self._described.exact) if self._catalogued else ({}, ())
        for wrt in range(len(row) if stack else 1):
            try:
                yield case_for(target, row, kwargs, CallOptions(stack_text(stack), wrt, exact=exact))
            except UsageError:
                # An operand may have no derivative, as labels have none.
                if not stack or (self._stacks and wrt == 0):
                    raise
