"""A composed program with its inputs, in a form that is easy to change."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fuzzer.composing.syntax import Body
from strategies.formats import Array, is_float


@dataclass(frozen=True, eq=False)
class Draft:
    """The block's parameters are ignored: `inputs` stands for them."""

    block: Body
    inputs: Mapping[str, Array]

    def tidied(self) -> "Draft":
        """With nothing that the results do not need, and with its values numbered in order."""
        block = self.block.pruned()
        used = block.used()
        inputs = {name: x for name, x in self.inputs.items() if name in used}
        if not any(is_float(x.dtype) for x in inputs.values()):
            # Every case has a float operand, whose dtype it is filed under.
            inputs["unused"] = np.zeros((), np.float32)
        steps, counts = list(block.all_statements()), {letter: itertools.count() for letter in "xctp"}
        letters = {
            **dict.fromkeys(inputs, "x"),
            **{step.name: "c" if step.form == "constant" else "t" for step in steps},
            **{name: "p" for step in steps for inner in step.blocks for name in inner.parameters},
        }
        names = {name: f"{letter}{next(counts[letter])}" for name, letter in letters.items()}
        return Draft(block.renamed(names), {names[name]: x for name, x in inputs.items()})
