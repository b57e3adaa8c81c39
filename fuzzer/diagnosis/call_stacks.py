"""The functions of JAX that made each step of a formula.

JAX keeps a traceback with each equation, but replaces it when it differentiates a jitted function. So the formula is
traced here with jit turned off. Then the subtraction in the derivative of `mish` has the stack

    nn.mish > numpy.tanh > lax.tanh > the rule of lax.tanh > lax.sub
"""

import linecache
from collections import defaultdict
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

import jax

from fuzzer.errors import Untraceable
from fuzzer.execution.local import built
from fuzzer.graph.graph import Graph
from fuzzer.graph.origins import Source, source_of
from fuzzer.graph.steps import Step
from fuzzer.jax_internals import CALLERS_OF_FORMULAS, Site, owner_of_rule, package_in_jax
from fuzzer.model import Program
from fuzzer.tracing.trace import trace


class Function(NamedTuple):
    """`name` is such as `scipy.special.betaln`. For a derivative rule it is that of the function with the rule."""

    name: str
    is_rule: bool = False

    def __str__(self) -> str:
        return f"the derivative rule of `{self.name}`" if self.is_rule else f"`{self.name}`"


class Frame(NamedTuple):
    function: Function
    site: Site


def unjitted_graph(program: Program) -> Graph:
    """The program's formula, transforms and all, with every call stack intact. Raises Untraceable."""
    function = built(program)

    def unjitted(*inputs: Any) -> Any:
        with jax.disable_jit():
            return function(*inputs)

    try:
        return trace(unjitted, program.inputs, x64=program.x64)
    except Untraceable:
        # Some loops need jit. Only the stacks of derivatives are the poorer for it.
        return trace(function, program.inputs, x64=program.x64)


@cache
def _function_of(code: CodeType, file: str) -> Function | None:
    """A nested function counts as the one around it, and `_std` as `std`, so that names outlast refactorings."""
    name = code.co_qualname.partition(".")[0]
    if (package := package_in_jax(file)) is None or name.endswith(CALLERS_OF_FORMULAS):
        return None
    owner = owner_of_rule(name, linecache.getlines(file)[: code.co_firstlineno])
    return Function(f"{package}.{(owner or name).strip('_').removesuffix('_impl')}", is_rule=bool(owner))


class CallStacks:
    def __init__(self, graph: Graph) -> None:
        self.frames = {step: self._frames_of(step) for step in graph.steps}
        self.steps_in: dict[Function, set[Step]] = defaultdict(set)
        # The calls in each function that lead to a rounding.
        self._sites: dict[Function, set[Site]] = defaultdict(set)
        for step, frames in self.frames.items():
            for function, site in dict(frames).items():
                self.steps_in[function].add(step)
                if step.rounds and step.primitive not in ("convert_element_type", "iota", "add_any"):
                    self._sites[function].add(site)

    @staticmethod
    def _frames_of(step: Step) -> list[Frame]:
        functions = ((_function_of(site[0], site[0].co_filename), site) for site in step.origin.stack)
        return [Frame(function, site) for function, site in functions if function]

    def calls_in(self, function: Function) -> int:
        """How many of its calls compute something."""
        return len(self._sites[function])

    def is_formula(self, function: Function) -> bool:
        """False for a wrapper, such as `numpy.add`, which only passes its operands on."""
        return self.calls_in(function) > 1

    def source_in(self, function: Function, step: Step | None) -> Source:
        """The function's line that leads to a step, or else the first line of its definition."""
        if step in self.steps_in[function]:
            return source_of(dict(self.frames[step])[function])
        first = min(self.steps_in[function], key=lambda each: each.index)
        code, _ = dict(self.frames[first])[function]
        lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
        decorators = next((k for k, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
        return Source(code.co_filename, code.co_firstlineno + decorators * (code.co_name != "<lambda>"), code.co_name)
