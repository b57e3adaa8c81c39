"""A formula's constants, as they were written.

In float16, `x / (1 / 1000)` is traced as `x / 0.0010004`. That rounding is part of the formula's error, so the
reference must not share it. A trace in float64 has the constant almost as written, but it may be another program:
`finfo(x.dtype).eps` and random draws change with the dtype. So it is used only if it differs in nothing else.
"""

from typing import Any

import numpy as np

from fuzzer.graph.graph import Graph
from strategies.formats import widen

_CASTS = ("convert_element_type",)
# One key gives other numbers in another dtype.
_DRAWS = ("uniform", "random_", "rng_")


def _literals(graph: Graph) -> list[Any]:
    return [slot for step in graph.steps for slot in step.operands if slot.stored is not None]


def _primitives(graph: Graph) -> list[tuple[str, list[str]]]:
    """Each with the dtypes that it draws in."""
    return [
        (step.primitive, [str(y.dtype) for y in step.results if step.primitive.startswith(_DRAWS)])
        for step in graph.steps
        if step.primitive not in _CASTS
    ]


def _rounds_to(wide: Any, narrow: Any) -> bool:
    # A literal that left the range has been restored already.
    versions = [wide.stored, narrow.format.round(wide.stored)] if narrow.format and wide.format else [wide.stored]
    return any(np.array_equal(widen(x), widen(narrow.stored), equal_nan=True) for x in versions)


def differs_only_in_rounding(wide: Graph | None, narrow: Graph) -> bool:
    """Whether two traces are one program, but for casts and the rounding of constants."""
    if wide is None or wide.unsupported or _primitives(wide) != _primitives(narrow):
        return False
    if [y.shape for y in wide.outputs] != [y.shape for y in narrow.outputs]:
        return False
    ours, theirs = _literals(wide), _literals(narrow)
    return len(ours) == len(theirs) and all(map(_rounds_to, ours, theirs))
