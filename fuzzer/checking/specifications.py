"""From a case to what the judge needs: a specification of one example, and the way to stack the case's arrays.

The judge sees one example's function and a stack of examples, and knows nothing of transforms. `vmap(grad(f))` on an
array of shape (8, 3) becomes the specification of `grad(f)` on shape (3,), and a split that gathers 8 examples from the
inputs and outputs. A specification depends on little but the program, so it is cached.
"""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from fuzzer.errors import UsageError
from fuzzer.execution.releases import release_key
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Case, Layer, Program, Spec
from fuzzer.model.semantics import Reading
from fuzzer.oracle.operations import Rounding
from fuzzer.oracle.splitting import Split
from fuzzer.targets.function import as_one_example, as_one_function, as_written
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.specification import Specification, TracedProgram
from fuzzer.verdict.verdicts import Effort
from strategies.formats import Array


@dataclass(frozen=True, eq=False)
class SplitSpecification:
    """A specification, with the split that lays a case's arrays out by example."""

    spec: Specification
    split: Split

    def stacked_inputs(self, inputs: Sequence[Array]) -> list[Array]:
        return [placement.gather(x) for placement, x in zip(self.split.inputs, inputs, strict=True)]

    def stacked_outputs(self, outputs: Sequence[Array]) -> list[Array]:
        return [placement.gather(y) for placement, y in zip(self.split.outputs, outputs, strict=True)]

    def batch(self, inputs: Sequence[Array], outputs: Sequence[Array], effort: Effort) -> Batch:
        return Batch(self.spec, self.stacked_inputs(inputs), self.stacked_outputs(outputs), effort)

    def place_of(self, example: int, element: int) -> tuple[int, int]:
        """The output that an element of an example's row is in, and its flat index there."""
        output = int(self.spec.output_of[element])
        return output, int(self.split.outputs[output].index[example].flat[element - sum(self.spec.sizes[:output])])


@cache
def installed_release() -> tuple[int, ...]:
    return release_key(importlib.metadata.version("jax"))


def trusts_its_rules(case: Case) -> bool:
    return staged(case.program).semantics.trusts_its_rules and order_of(case.program.layers) > 0


def as_judged(case: Case) -> Case:
    """With custom rules that are taken as meant, a derivative is judged as the function that its jaxpr is."""
    return as_written(case) if trusts_its_rules(case) else case


def _split_of(program: Program) -> Split:
    """A graph under a derivative that joins its calls is one example, as its jaxpr is one program."""
    stage = staged(program)
    split = stage.meaning.split
    return split.as_one() if stage.graph and not split.plain else split


def without_guards(program: Program) -> Program:
    return replace(program, reading=Reading(guards=0))


def _written(program: Program) -> Program | None:
    """One example's program as JAX runs it. Batching, jit and sharding are under test, and so are left out."""
    split = _split_of(program)
    if not split.core.order:
        return program
    if split.plain:
        layers = tuple(layer for layer in program.layers if TRANSFORMS[layer.name].order)
        inputs = tuple(
            Spec(place.example_shape, spec.dtype) for place, spec in zip(split.inputs, program.inputs, strict=True)
        )
    else:
        kept = (layer for layer in program.layers if layer.name not in ("jit", "checkpoint"))
        layers = tuple(Layer("vmap", in_axes=each.in_axes) if each.name == "shard_map" else each for each in kept)
        inputs = program.inputs
    try:
        whole = as_one_function(replace(program, layers=layers, inputs=inputs, compiler_options=()))
        return None if staged(whole).semantics.unchecked else whole
    except (UsageError, ValueError):
        return None


def _together(program: Program, release: tuple[int, ...], stacked: Sequence[Array]) -> Specification | None:
    joined = as_one_example(program, len(stacked[0]))
    return split_specification(Case(joined, tuple(stacked)), release).spec if joined else None


def _traced(program: Program, meant: Program, split: Split) -> TracedProgram | None:
    stage = staged(meant)
    if (graph := stage.graph) is None:
        return None
    referencing = stage.semantics.referencing
    for target in referencing.followed if referencing else [program.target]:
        if written := _written(replace(program, target=target)):
            break
    members = sum(1 for _ in split.calls([np.zeros(place.example_shape, np.int8) for place in split.inputs]))
    traced = TracedProgram(
        _split_of(written).core if written else None,
        graph.formats,
        graph.cost * members,
        graph.longest_sum * members,
        has_wide_integers=graph.has_wide_integers,
        has_special_functions=any(step.operation.rounding is Rounding.SPECIAL for step in graph.steps),
        graph=staged(written).graph if written and written.view is None else None,
    )
    if referencing:
        return replace(
            traced,
            cost=max(graph.cost, referencing.graph.cost) * members,
            was_run=target is not referencing.stand_in,
            has_reference=True,
            is_quantised=len(graph.quantisers) > len(referencing.graph.quantisers),
        )
    if not graph.guards:
        return traced
    unguarded, reguarded = (_split_of(replace(meant, reading=meant.reading._replace(guards=k))).core for k in (0, 2))
    return replace(traced, unguarded=unguarded, reguarded=reguarded)


@lru_cache(maxsize=64)
def _of_program(program: Program, reading: Reading, release: tuple[int, ...], is_tpu: bool) -> SplitSpecification:
    meant = replace(program, reading=reading)
    stage, split = staged(meant), _split_of(meant)
    derivatives = [layer for layer in program.layers if TRANSFORMS[layer.name].order]
    is_gradient = len(derivatives) == 1 and derivatives[0].name in ("grad", "vjp")
    traced = _traced(program, meant, split)
    if traced and split.plain and not traced.has_reference:
        traced = replace(traced, together=partial(_together, program, release))
    spec = Specification(
        program,
        split.core,
        tuple(Spec(place.example_shape, each.dtype) for place, each in zip(split.inputs, program.inputs, strict=True)),
        tuple(
            Spec(place.example_shape, dtype) for place, dtype in zip(split.outputs, stage.meaning.dtypes, strict=True)
        ),
        (stage.sites[0].inner if stage.sites else stage.meaning).split.core,
        split.calls,
        traced,
        wrt=derivatives[0].wrt if derivatives else 0,
        has_tangent=bool(derivatives) and derivatives[-1].name == "jvp",
        leaf_sizes=stage.semantics.leaf_sizes if is_gradient else (),
        release=release,
        flushes_every_format=is_tpu,
    )
    return SplitSpecification(spec, split)


@lru_cache(maxsize=4)
def split_specification(case: Case, release: tuple[int, ...] | None = None) -> SplitSpecification:
    """The specification and split for a case. `release` is that of the JAX that ran it, if not the installed one."""
    particulars = case.program.target.particulars(case)
    split_spec = _of_program(case.program, particulars.reading, release or installed_release(), case.backend == "tpu")
    if particulars.undefined is None and not particulars.unchecked:
        return split_spec
    return replace(split_spec, spec=replace(split_spec.spec, particulars=particulars))
