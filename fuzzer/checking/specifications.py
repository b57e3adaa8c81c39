"""From a case to what the judge needs: a specification of one example, and the way to stack the case's arrays."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import numpy as np

from fuzzer.errors import UsageError
from fuzzer.execution.functions import Reading, deviating_calls, read_as
from fuzzer.execution.releases import release_key
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Case, Layer, Program, Spec
from fuzzer.oracle.operations import Rounding
from fuzzer.oracle.references import Reference
from fuzzer.oracle.splitting import Split
from fuzzer.verdict.batch import Batch
from fuzzer.verdict.specification import Source, Specification
from fuzzer.verdict.verdicts import Effort
from strategies.formats import Array, is_float

# Of a batch of calls of a user's function, so many are searched for a catalogued op whose formula is wrong.
_MOST_WATCHED = 64


@dataclass(frozen=True, eq=False)
class Setting:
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
    op, traced = case.program.function, staged(case.program).traced
    return bool(traced and op.trusts_custom_gradients and traced.has_custom_gradients and order_of(case.program.layers))


def as_judged(case: Case) -> Case:
    """With custom rules that are taken as meant, a derivative is judged as the function that its jaxpr is."""
    if not trusts_its_rules(case):
        return case
    from fuzzer.execution.local import as_written

    return as_written(case)


def _split_of(program: Program) -> Split:
    """A user's function under a derivative that joins its calls is one example, as its jaxpr is one program."""
    split = staged(program).meaning.split
    return split.as_one() if program.function and not split.plain else split


def _read(program: Program, reading: Reading) -> Program:
    return replace(program, function=read_as(program.function, reading))


def without_guards(program: Program) -> Program:
    return _read(program, Reading(guards=0))


def _written(program: Program, split: Split) -> Reference | None:
    """One example's program as JAX runs it. Batching, jit and sharding are under test, and so are left out."""
    from fuzzer.execution.local import as_one_function

    if not split.core.order:
        return _split_of(program).core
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
        stage = staged(as_one_function(replace(program, layers=layers, inputs=inputs, compiler_options=())))
    except (UsageError, ValueError):
        return None
    return None if stage.traced.unsupported else stage.meaning.split.core


@lru_cache(maxsize=64)
def _setting(program: Program, reading: Reading, release: tuple[int, ...], is_tpu: bool) -> Setting:
    meant = _read(program, reading) if program.function else program
    stage, split = staged(meant), _split_of(meant)
    source = None
    if traced := stage.traced:
        members = sum(1 for _ in split.calls([np.zeros(place.example_shape, np.int8) for place in split.inputs]))
        source = Source(
            _written(program, split),
            traced.formats,
            traced.cost * members,
            traced.longest_sum * members,
            has_wide_integers=traced.has_wide_integers,
            has_special_functions=any(step.operation.rounding is Rounding.SPECIAL for step in traced.steps),
        )
        if traced.guards:
            unguarded, reguarded = (_split_of(_read(program, reading._replace(guards=k))).core for k in (0, 2))
            source = replace(source, unguarded=unguarded, reguarded=reguarded)
    derivatives = [layer for layer in program.layers if TRANSFORMS[layer.name].order]
    is_gradient = len(derivatives) == 1 and derivatives[0].name in ("grad", "vjp")
    spec = Specification(
        program,
        stage.op,
        split.core,
        tuple(Spec(place.example_shape, each.dtype) for place, each in zip(split.inputs, program.inputs, strict=True)),
        tuple(
            Spec(place.example_shape, dtype) for place, dtype in zip(split.outputs, stage.meaning.dtypes, strict=True)
        ),
        (stage.sites[0].inner if stage.sites else stage.meaning).split.core,
        split.calls,
        source,
        wrt=derivatives[0].wrt if derivatives else 0,
        has_tangent=bool(derivatives) and derivatives[-1].name == "jvp",
        leaf_sizes=program.function.leaf_sizes if program.function and is_gradient else (),
        release=release,
        flushes_every_format=is_tpu,
    )
    return Setting(spec, split)


def reading_of(case: Case) -> Reading:
    """How a user's function is read at these inputs."""
    program, stage = case.program, staged(case.program)
    if stage.traced is None:
        return Reading()
    if not any(is_float(spec.dtype) for spec in program.inputs):
        return Reading(wide_integers=True)
    if not stage.traced.calls_an_op:
        return Reading()
    split, count = stage.meaning.split, len(program.operands)
    stacked = [placement.gather(x) for placement, x in zip(split.inputs, case.inputs, strict=True)]
    examples = ([x[row, ...] for x in stacked] for row in range(min(split.count, _MOST_WATCHED)))
    calls = [call[:count] for example in examples for call in split.calls(example)][:_MOST_WATCHED]
    return Reading(defined=deviating_calls(program, stage.operand_specs, calls))


def setting_of(case: Case, release: tuple[int, ...] | None = None) -> Setting:
    """`release` is that of the JAX that ran the case, if it is not the one that is installed here."""
    return _setting(case.program, reading_of(case), release or installed_release(), case.backend == "tpu")
