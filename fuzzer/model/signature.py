"""What tells one cause of failure from another, and so gives a finding its id."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property

from fuzzer.model.result import Kind

# Regions where what goes wrong is the range of the dtype, and not its precision.
EXTREME_REGIONS = ("huge", "tiny", "non-finite")


@dataclass(frozen=True, eq=False)
class Signature:
    """What tells one cause from another. `needs` lists what the shrinker could not take away."""

    op: str
    order: int
    kind: Kind
    region: str
    needs: tuple[str, ...] = ()

    @cached_property
    def id(self) -> str:
        """An intermediate that leaves the range gives NaN at one input and a wrong number at the next."""
        is_range = self.kind is Kind.NONFINITE and self.region in EXTREME_REGIONS
        fields = asdict(self) | {"kind": Kind.INACCURATE} if is_range else asdict(self)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def symptom(self) -> str:
        """Words that no other signature has, which stand for a cause that is not known."""
        derivative = ("", "the derivative of ", "the second derivative of ", f"derivative {self.order} of ")
        where = f" at {self.region} inputs" * (self.region != "any")
        needs = f" ({', '.join(self.needs)})" * bool(self.needs)
        return f"untraced: {derivative[min(max(self.order, 0), 3)]}`{self.op}`, {self.kind}{where}{needs}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Signature) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)
