"""Put a program's transforms around its target. Whatever does not fit together raises ValueError here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from fuzzer.execution.transforms import TRANSFORMS, Site
from fuzzer.graph.graph import Graph
from fuzzer.model import Layer, Program, Spec
from fuzzer.model.semantics import Code, Semantics
from fuzzer.ops.meaning import Meaning
from fuzzer.ops.record import Op
from strategies.formats import FORMATS, FloatFormat

_WIDE_FLOATS = ("float64", "complex128")


@dataclass(frozen=True, eq=False)
class Staged:
    """A program, worked out from the inside.

    `plain` is the program without its transforms, and `semantics` are that one's. `sites` has each transform in its
    place, innermost first. `meaning` is the whole program's, and `names` has a variable for each of its inputs.
    """

    program: Program
    plain: Program
    semantics: Semantics
    sites: tuple[Site, ...]
    meaning: Meaning
    names: tuple[str, ...]

    @property
    def op(self) -> Op:
        return self.program.target.op

    @property
    def graph(self) -> Graph | None:
        return self.semantics.graph

    @cached_property
    def formats(self) -> set[FloatFormat]:
        """Those of its inputs and outputs, and of whatever steps can be seen."""
        dtypes = (*(spec.dtype for spec in self.program.inputs), *self.meaning.dtypes)
        return {*(FORMATS[name] for name in dtypes if name in FORMATS), *(self.graph.formats if self.graph else ())}

    @cached_property
    def precisions(self) -> set[str]:
        """What its products ask for, in lower case. Those that ask for nothing, or are hidden, are "default"."""
        if self.graph is None:
            return _names(dict(self.program.kwargs).get("precision"))
        return {"default"}.union(*map(_names, self._stated_precisions))

    @property
    def _stated_precisions(self) -> list[object]:
        return [asked for step in self.graph.steps if (asked := step.params.get("precision"))] if self.graph else []

    @property
    def states_a_precision(self) -> bool:
        """Whether a step asks for less than the highest, which `jax.default_matmul_precision` cannot overrule."""
        return any(_names(asked) != {"highest"} for asked in self._stated_precisions)

    @cached_property
    def code(self) -> Code:
        return self.program.target.code(self.plain)


def _names(precision: object) -> set[str]:
    """Of a value of `precision=`, which may be a pair, and either text or one of JAX's enums."""
    return {str(each or "default").lower() for each in (precision if type(precision) is tuple else [precision])}


def inner_specs(layer: Layer, specs: Sequence[Spec]) -> Sequence[Spec]:
    """The inputs of the function inside a layer, from those of the function that it makes."""
    transform = TRANSFORMS[layer.name]
    if not transform.batches:
        return specs[:-1] if transform.takes else specs
    inner = []
    for spec, axis in zip(specs, layer.in_axes, strict=True):
        if axis is not None and not 0 <= axis < len(spec.shape):
            raise ValueError(f"{layer.name} needs an axis {axis} to map over, and an operand has shape {spec.shape}")
        inner.append(spec if axis is None else Spec(spec.shape[:axis] + spec.shape[axis + 1 :], spec.dtype))
    return inner


def fits(program: Program) -> bool:
    try:
        staged(program)
    except ValueError:
        return False
    return True


def fitting_views(program: Program) -> list[str]:
    """The op's own views that suit this call."""
    return [view for view in staged(program).op.views if fits(replace(program, view=view))]


def needs_x64(program: Program) -> bool:
    """Whether an input or an output has 64 bits, which JAX narrows unless told not to."""
    dtypes = {spec.dtype for spec in program.inputs} | set(staged(program).meaning.dtypes)
    return bool(dtypes & {*_WIDE_FLOATS, "int64"})


@lru_cache(maxsize=64)
def _semantics(plain: Program) -> Semantics:
    return plain.target.semantics(plain)


@lru_cache(maxsize=64)
def staged(program: Program) -> Staged:
    if sum(layer.name == "shard_map" for layer in program.layers) > 1:
        raise ValueError("one shard_map cannot go inside another on the same devices")
    levels: list[Sequence[Spec]] = [program.inputs]
    for layer in reversed(program.layers):
        levels.insert(0, inner_specs(layer, levels[0]))
    if len(levels[0]) != len(program.operands):
        raise ValueError(f"{program.transform} of {program.target.name} does not take {len(program.inputs)} inputs")
    if not program.target.promises_accuracy and any(TRANSFORMS[layer.name].batches for layer in program.layers):
        raise ValueError(f"{program.target.name} have their batches inside them, and take none around them")
    x64 = program.x64 or any(spec.dtype in _WIDE_FLOATS for spec in levels[0])
    plain = replace(program, inputs=tuple(levels[0]), layers=(), x64=x64, highest_precision=False, compiler_options=())
    semantics = _semantics(plain)
    meaning, names = semantics.meaning, program.operands
    sites: list[Site] = []
    for layer, specs in zip(program.layers, levels[1:], strict=True):
        transform = TRANSFORMS[layer.name]
        if transform.takes:
            names += (transform.takes + (str(len(names)) if transform.takes in names else ""),)
        is_reversed = any(TRANSFORMS[site.layer.name].is_reverse for site in sites)
        is_outermost_jit = layer.name == "jit" and len(sites) == len(program.layers) - 1
        sites.append(Site(layer, meaning, names, specs, is_reversed, program.compiler_options * is_outermost_jit))
        meaning = transform.meaning(sites[-1])
    return Staged(program, plain, semantics, tuple(sites), meaning, names)
