"""An op's record and meaning, for a target that has no definition: it has a graph, or only the types of its results."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hypothesis import strategies as st

from fuzzer.errors import UsageError
from fuzzer.graph.graph import Graph
from fuzzer.model import Program, Spec
from fuzzer.ops.meaning import Meaning
from fuzzer.ops.record import Op
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.oracle.references import Reference
from fuzzer.oracle.splitting import split_call
from strategies.formats import is_float


def _no_definition(*_: Any, **__: Any) -> Any:
    raise OracleGaveUp("there is no definition to evaluate")


@dataclass(frozen=True, eq=False)
class _Record(Op):
    names: tuple[str, ...] = ()

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in self.names]

    def takes_keyword(self, name: str) -> bool:
        return name.isidentifier()

    def output_text(self, index: int) -> str:
        return f"jax.tree_util.tree_leaves({{}})[{index}]"


def record_for(name: str, operands: Sequence[str], family: str = "functions") -> Op:
    """It takes arrays of any type by position, and any keyword. Nothing says how to draw a call of it."""
    traits: dict[str, Any] = {"family": family, "only_finite": True, "keeps_dtypes": True}
    return _Record(name, _no_definition, calls=lambda _: st.nothing(), names=tuple(operands), **traits)


def meaning_from(program: Program, results: Sequence[Spec], graph: Graph | None = None) -> Meaning:
    """A view is the number of one result."""
    view = program.view
    if not results:
        raise UsageError("the function returns no array")
    if view is not None and not (view.isdecimal() and int(view) < len(results)):
        raise UsageError(f"the function has outputs 0 to {len(results) - 1}, and none called {view!r}")
    chosen = range(len(results)) if view is None else [int(view)]
    reference = graph.reference(chosen) if graph else Reference(_no_definition)
    shapes = [spec.shape for spec in program.inputs]
    dtypes = tuple(name if name == "bool" or is_float(name) else "int" for name in (results[k].dtype for k in chosen))
    return Meaning(split_call(reference, shapes, shapes, [results[k].shape for k in chosen]), dtypes)
