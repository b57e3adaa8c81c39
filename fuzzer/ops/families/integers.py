"""Arithmetic on integers, which is judged exactly."""

import math
from collections.abc import Callable

import numpy as np

from fuzzer.ops.record import Bound, Op, Operand
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num

_ANY_INTEGER = Operand(kind="int", spans_its_dtype=True)


def _on_integers(name: str, function: Callable[[int, int], int]) -> Op:
    def definition(m: Arithmetic, x1: Num, x2: Num) -> Num:
        # Python's integers do not wrap around.
        return m.numbers(np.asarray(np.frompyfunc(lambda a, b: function(int(a), int(b)), 2, 1)(x1, x2), object))[()]

    operands = {"x1": _ANY_INTEGER, "x2": _ANY_INTEGER}
    return Op(name, definition, operands, dtypes=("float32",), bound=Bound.EXACT, result="int")


OPS = [_on_integers("jax.numpy.gcd", math.gcd), _on_integers("jax.numpy.lcm", math.lcm)]
