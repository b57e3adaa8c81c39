"""What a failure is put down to: a kind of cause, a sentence about it, and the step of the formula if one is to blame.

Every test of a hypothesis in this package returns a `Culprit`. `explain` words it for a person, and `labels` as a name.
The values of `Cause` are public, as `Explanation.cause`.
"""

from dataclasses import dataclass
from enum import StrEnum

from fuzzer.graph.origins import Source
from fuzzer.graph.steps import Step
from fuzzer.model import Case


class Cause(StrEnum):
    CANCELLATION = "cancellation"
    OVERFLOW = "overflow"
    UNDERFLOW = "underflow"
    ROUNDING = "accumulated rounding"
    NARROWING = "conversion to a narrower dtype"
    QUANTISATION = "quantisation"
    DERIVATIVE_RULE = "wrong derivative rule"
    METHOD = "wrong formula or approximation"
    REDUCED_PRODUCTS = "reduced-precision products"
    GUARD = "guard that depends on the dtype"
    BACKEND = "backend"


@dataclass(frozen=True)
class Culprit:
    cause: Cause
    detail: str
    step: Step | None = None
    # A place that is no step's.
    source: Source | None = None
    # The step alone, where the backend gets even that wrong.
    call: Case | None = None
    # In a user's function, it lies inside one call into JAX.
    is_in_jax: bool = False
    # Its step is the one with the largest share of a model's error, whose line has been widened in a simulation.
    is_by_share: bool = False
