"""A composed program with its inputs, in a form that is easy to change."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fuzzer.composing.graph import Block
from fuzzer.composing.record import PROGRAMS, composition_of, keywords_for
from fuzzer.model import Case, Layer, Program, Spec
from strategies.formats import Array, is_float

JIT = (Layer("jit"),)


@dataclass(frozen=True, eq=False)
class Draft:
    """The block's parameters are ignored: `inputs` stands for them."""

    block: Block
    inputs: Mapping[str, Array]

    @staticmethod
    def of(case: Case) -> "Draft":
        return Draft(composition_of(case.program).block, dict(zip(case.program.operands, case.inputs, strict=True)))

    def case(self, layers: tuple[Layer, ...] = JIT, backend: str = "cpu") -> Case:
        """With nothing that the results do not need, and with its values numbered in order."""
        block = self.block.pruned()
        used = block.used()
        inputs = {name: x for name, x in self.inputs.items() if name in used}
        if not any(is_float(x.dtype) for x in inputs.values()):
            # Every case has a float operand, whose dtype it is filed under.
            inputs["unused"] = np.zeros((), np.float32)
        steps, counts = list(block.all_steps()), {letter: itertools.count() for letter in "xctp"}
        letters = {
            **dict.fromkeys(inputs, "x"),
            **{step.name: "c" if step.form == "constant" else "t" for step in steps},
            **{name: "p" for step in steps for inner in step.blocks for name in inner.parameters},
        }
        names = {name: f"{letter}{next(counts[letter])}" for name, letter in letters.items()}
        block, specs = block._replace(parameters=tuple(inputs)).renamed(names), tuple(map(Spec.of, inputs.values()))
        # The keywords name every dtype that a step makes.
        x64 = "float64" in repr((specs, block))
        program = Program(PROGRAMS.name, block.parameters, specs, keywords_for(block), layers, x64=x64)
        return Case(program, tuple(inputs.values()), backend)
