"""A call with a description of each operand, the target that it makes, and trial runs of it."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from fuzzer.execution.operand_specs import OperandSpec, named_sizes, parse_spec
from fuzzer.ops.data import benign_operands
from fuzzer.ops.record import Call
from fuzzer.oracle.deadline import interrupted_after
from fuzzer.targets.invocations import Invoked
from fuzzer.targets.modules import Module, printing_aside
from strategies.formats import Array, format_of, is_float

_SECONDS_FOR_A_TRIAL = 10


class Unfit(Exception):
    """A call cannot be made as planned. The message says why."""


@dataclass(frozen=True)
class Plan:
    """`operands` are as `--arg` takes them, by name. `above` has, for an operand, another that it must exceed."""

    call: str
    operands: Mapping[str, str] = field(default_factory=dict)
    above: Mapping[str, str] = field(default_factory=dict)

    def then(self, text: str, operands: Mapping[str, str] | None = None) -> "Plan":
        """With this text after the call, such as ".cdf(value)"."""
        return replace(self, call=self.call + text, operands={**self.operands, **(operands or {})})

    def _depth(self, name: str) -> int:
        return 1 + self._depth(self.above[name]) if name in self.above else 0

    @property
    def specs(self) -> dict[str, OperandSpec]:
        """Each comes after the one that it exceeds."""
        names = sorted(self.operands, key=self._depth)
        specs = {name: parse_spec(self.operands[name]) for name in names}
        return specs | {name: replace(specs[name], above=names.index(other)) for name, other in self.above.items()}

    def target(self, module: Module, path: str, **options: Any) -> Invoked:
        specs = self.specs
        # A stored finding keeps these positions, and not the operands' descriptions.
        exact = tuple(
            k
            for k, spec in enumerate(specs.values())
            if is_float(spec.dtype) and (spec.domain.whole or spec.constraint in ("one-hot", "signs"))
        )
        name = f"{module.source}:{path}"
        return Invoked(
            name, tuple(specs), module=module, specs=tuple(specs.values()), exact=exact, call=self.call, **options
        )


@contextmanager
def attempting() -> Iterator[None]:
    """Whatever a library raises in this block becomes Unfit."""
    try:
        in_time = interrupted_after(_SECONDS_FOR_A_TRIAL, "it takes too long to trace")
        with printing_aside(), warnings.catch_warnings(action="ignore"), in_time:
            yield
    except (Exception, SystemExit) as error:
        words = str(error).strip().partition("\n")[0][:160]
        raise Unfit(words if isinstance(error, Unfit) else f"{type(error).__name__}: {words}".rstrip(": ")) from None


class Trial:
    """A plan at sizes that all differ, so that it does not work by a coincidence of shapes. Raises Unfit."""

    def __init__(self, module: Module, plan: Plan) -> None:
        with attempting():
            self._specs, self._target = plan.specs, plan.target(module, "trial")
            ranges = enumerate(named_sizes(list(self._specs.values())).items())
            self.sizes = {name: min(max(low, 3 + k), high) for k, (name, (low, high)) in ranges}
        self.shapes = {
            name: tuple(self.sizes[side] if isinstance(side, str) else side for side in spec.shape)
            for name, spec in self._specs.items()
        }

    def traced(self) -> Any:
        """Its jaxpr, which has a float input and some numbers for a result."""
        import jax

        if not any(is_float(spec.dtype) for spec in self._specs.values()):
            raise Unfit("it takes no floating-point operand")
        types = [jax.ShapeDtypeStruct(self.shapes[name], spec.dtype) for name, spec in self._specs.items()]
        with attempting():
            jaxpr, result = jax.make_jaxpr(self._target.function, return_shape=True)(*types)
        if not any(math.prod(leaf.shape) for leaf in jax.tree.leaves(result)):
            raise Unfit("it returns no array")
        return jaxpr

    def made(self) -> tuple[Any, dict[str, Array]]:
        """What the call gives for harmless operands, and those."""
        import jax

        with attempting():
            values = benign_operands(self._target.op, Call(self.shapes), format_of(self._target.op.dtypes[0]))
            return self._target.function(*map(jax.numpy.asarray, values)), dict(zip(self.shapes, values, strict=True))
