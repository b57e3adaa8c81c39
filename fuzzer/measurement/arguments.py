"""A caller's text specs, arrays and pytrees as flat operands, and a target as a function of those."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fuzzer.errors import UsageError
from fuzzer.execution.operand_specs import OperandSpec, parse_spec
from fuzzer.model import Target
from fuzzer.targets.function import Function
from fuzzer.targets.referenced import loaded_reference
from strategies.formats import Array, is_float

if TYPE_CHECKING:
    from fuzzer.execution.pytrees import Flattened


class Bound(NamedTuple):
    """One call of a target that takes flat arrays."""

    target: Target
    operands: Sequence[Array]
    kwargs: Mapping[str, Any]
    wrt: int


class Arguments:
    """`specs` has one for each text and each array. `are_plain` says that these are the arguments themselves."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.count = len(args)
        self._drawn = {at: parse_spec(text) for at, text in enumerate(args) if isinstance(text, str)}
        self.specs, self.are_plain = tuple(self._drawn.values()), True
        self._flat: Flattened | None = None
        self._targets: dict[Any, Target] = {}
        # A catalogued op with text specs is measured without JAX in this process.
        if len(self._drawn) < len(args):
            self._flatten(args)

    def _flatten(self, args: Sequence[Any]) -> None:
        import jax

        from fuzzer.execution.pytrees import Flattened

        filled = [np.zeros((), self._drawn[at].dtype) if at in self._drawn else x for at, x in enumerate(args)]
        flat = self._flat = Flattened(tuple, filled, {})
        drawn = {flat.operands_of([at])[0]: spec for at, spec in self._drawn.items()}
        self.specs = tuple(
            drawn.get(place) or OperandSpec(x.dtype.name, x.shape, constant=x) for place, x in enumerate(flat.operands)
        )
        has_keys = any(jax.numpy.issubdtype(getattr(x, "dtype", float), jax.dtypes.prng_key) for x in filled)
        self.are_plain = flat.is_plain and jax.tree_util.all_leaves(filled) and not has_keys

    def _places(self, argument: int) -> tuple[int, ...]:
        return self._flat.operands_of([argument]) if self._flat else (argument,)

    def described(self, operands: Sequence[str]) -> list[str]:
        """A text for each argument, from one for each operand."""

        def text(places: Sequence[int]) -> str:
            if len(places) < 2:
                return operands[places[0]] if places else "fixed"
            arrays = [self.specs[place].constant for place in places]
            dtypes = ", ".join(dict.fromkeys(x.dtype.name for x in arrays))
            return f"{len(arrays)} arrays with {sum(x.size for x in arrays):,} numbers given in {dtypes}"

        return [text(self._places(at)) for at in range(self.count)]

    def bound(self, target: Target, kwargs: Mapping[str, Any], wrt: int | None, operands: Sequence[Array]) -> Bound:
        """The arrays of the argument `wrt` become one operand. It is None if no derivative is taken."""
        is_object = isinstance(target, Function) and target.module is None
        if self.are_plain and not is_object:
            return Bound(target, operands, kwargs, wrt or 0)
        from fuzzer.execution.pytrees import Flattened

        if wrt is not None and not 0 <= wrt < self.count:
            raise UsageError(f"wrt is {wrt}, but the arguments are numbered 0 to {self.count - 1}")
        joined = () if wrt is None else self._places(wrt)
        if wrt is not None and not any(is_float(operands[place].dtype) for place in joined):
            raise UsageError(f"argument {wrt} has no floating-point array to differentiate in")
        called = target.called if isinstance(target, Function) else loaded_reference(target.name).function
        function = partial(called, **kwargs)
        flat = Flattened(self._flat.calling(function) if self._flat else function, operands, {}, joined)
        # Traces and compilations are kept by target, so calls of one type must share theirs.
        key = (target, joined, flat.key, *(x.shape for x in operands))
        own = self._targets.setdefault(key, Function.of(target.name, flat, len(flat.operands)))
        return Bound(own, flat.operands, {}, flat.wrt)
