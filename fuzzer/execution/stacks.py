"""Call one compiled program on a whole stack of inputs, one call for each, in a single exchange with its runner.

Each call is the very one that a case of its own would make, so nothing more is compiled, and a member that fails is
a case already. To the judge the stack looks like a vmap, whose examples it screens together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzer.execution.staging import staged
from fuzzer.model import Case, Layer, Program, Spec

_MOST_BATCHED = 256


def under_vmap(program: Program, count: int) -> Program:
    """The program for so many sets of its inputs, along a new first axis."""
    inputs = tuple(Spec((count, *spec.shape), spec.dtype) for spec in program.inputs)
    return replace(program, inputs=inputs, layers=(*program.layers, Layer("vmap", in_axes=(0,) * len(inputs))))


@dataclass(frozen=True, eq=False)
class Stack:
    """Cases of one program. `whole` has their inputs, and the program `under_vmap`."""

    program: Program
    whole: Case

    @staticmethod
    def of(program: Program, inputs: Sequence[np.ndarray[Any, Any]]) -> "Stack":
        return Stack(program, Case(under_vmap(program, len(inputs[0])), tuple(inputs)))

    def on(self, backend: str) -> "Stack":
        return Stack(self.program, replace(self.whole, backend=backend))

    def under_vmap(self) -> Case:
        """Its first members, as one batched call."""
        return self.whole.changed([x[:_MOST_BATCHED] for x in self.whole.inputs])

    def member_with(self, example: int) -> tuple[Case, int]:
        """The case that holds an example of the whole, and that example's number in it."""
        member, own = divmod(example, staged(self.program).meaning.split.count)
        return Case(self.program, tuple(np.array(x[member]) for x in self.whole.inputs), self.whole.backend), own


def one_at_a_time(function: Callable[..., Any], takes_numpy: bool) -> Callable[..., Any]:
    """Its source is sent to the runner. NumPy's arrays reach a compiled function far sooner than JAX's are made."""
    import jax
    import numpy as np

    def looped(*stacks: Any) -> Any:
        members = zip(*map(np.asarray, stacks))  # noqa: B905  (Python 3.9)
        results = [function(*(each if takes_numpy else map(jax.numpy.asarray, each))) for each in members]
        return jax.tree_util.tree_map(lambda *ys: np.array(list(map(np.asarray, ys))), *results)

    return looped
