"""A whole new kind of target: (x - 1)^3 by Horner's rule, judged against the polynomial that it stands for."""

from fuzzer.ops.record import Domain, Op
from fuzzer.targets.base import BaseTarget


class Cube(BaseTarget):
    op = Op("cube", lambda m, x: (x - 1) ** 3, {"x": Domain(0, 2)})
    callee = "cube"

    def __init__(self, formula):
        self.setup = (f"def cube(x): return {formula}",)


EXPANDED = Cube("((x - 3) * x + 3) * x - 1")
FACTORED = Cube("(x - 1) ** 3")
