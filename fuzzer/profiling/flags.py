"""Watch a simulated run for steps that lose something whole: an integer, a small number, a large one, or an update."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from fuzzer.graph.attribution import norm
from fuzzer.graph.graph import Graph
from fuzzer.graph.simulated import rounding_format
from fuzzer.graph.steps import Slot, Step, literal_behind
from fuzzer.oracle.operations import Rounding
from strategies.formats import FORMATS, Array

# For each kind: the share of a step's numbers from which it is flagged, and what happens to those.
_KINDS = {
    "lost integers": (0.0, "{count} of {total} whole numbers change in {dtype}"),
    "underflow": (0.01, "{count} of {total} nonzero numbers become 0 in {dtype}"),
    "overflow": (0.0, "{count} of {total} finite numbers become inf or NaN in {dtype}"),
    "saturation": (0.0, "{count} of {total} numbers are clipped at the end of a narrow dtype's range"),
    "absorbed update": (0.5, "{count} of {total} nonzero terms leave the {dtype} that they are added to as it was"),
}
# The ends of int8 and uint8, and of the narrow floats.
_ENDS = {127.0, 128.0, 255.0, *(fmt.max for fmt in FORMATS.values() if fmt.bits < 32)}
# Zeros from a step that is no cast matter only if they held this share of its norm. A softmax's are harmless.
_MISSED = 0.01
# Scaling by the largest entry may put that one a rounding past the end.
_PAST_THE_END = 1.01


class FlagWatch:
    """Call it as a `Watcher`, and then read `flags`."""

    def __init__(self, graph: Graph) -> None:
        self._counts: dict[tuple[Step, str], Counter[str]] = defaultdict(Counter)
        self._makers = {slot: step for step in graph.steps for slot in step.results}
        # The latest sum of two computed arrays, for a cast that may follow it: its slot and its terms.
        self._sum: tuple[Slot, Sequence[Array]] | None = None

    def _note(self, step: Step, kind: str, hit: Array, among: Array) -> None:
        self._counts[step, kind].update(count=int(np.count_nonzero(hit & among)), total=int(np.count_nonzero(among)))

    def _is_constant(self, slot: Slot) -> bool:
        return (stored := literal_behind(slot, self._makers)) is not None and stored.size == 1

    def __call__(self, step: Step, operands: Sequence[Array], exact: Array, rounded: Array) -> None:
        if step.primitive in ("max", "min", "clamp"):
            self._look_at_clamp(step, operands, exact)
        if rounding_format(step) is None or exact.dtype.kind == "c":
            return
        is_cast, is_finite = step.primitive == "convert_element_type", np.isfinite(exact)
        self._note(step, "overflow", ~np.isfinite(rounded), is_finite)
        is_lost = (rounded == 0) & (exact != 0)
        matters = is_cast or (is_lost.any() and norm(exact[is_lost]) > _MISSED * norm(exact))
        self._note(step, "underflow", is_lost & matters, exact != 0)
        if is_cast and (step.operands[0].format is None or _are_counts(step, exact)):
            self._note(step, "lost integers", rounded != exact, is_finite)
        self._look_at_sum(step, operands, rounded)

    def _look_at_clamp(self, step: Step, operands: Sequence[Array], result: Array) -> None:
        is_bound = [self._is_constant(slot) for slot in step.operands]
        bounds = {abs(x.flat[0]) for x, own in zip(operands, is_bound, strict=True) if own and x.size}
        if bounds & _ENDS and not all(is_bound):
            x = operands[is_bound.index(False)]
            self._note(step, "saturation", abs(x) > _PAST_THE_END * abs(result), np.ones(result.shape, bool))

    def _look_at_sum(self, step: Step, operands: Sequence[Array], rounded: Array) -> None:
        if step.primitive in ("add", "sub") and all(slot.moves for slot in step.operands):
            self._sum = step.results[0], operands
        if self._sum and self._sum[0] in (step.results[0], step.operands[0] if _narrows(step) else None):
            large, small = sorted(self._sum[1], key=norm, reverse=True)
            self._note(step, "absorbed update", abs(rounded) == abs(large), np.broadcast_to(small != 0, rounded.shape))

    def flags(self) -> Iterator[tuple[Step, str, str]]:
        """The step, the kind and a sentence, in the order of the steps."""
        for (step, kind), counts in self._counts.items():
            least, text = _KINDS[kind]
            if counts["count"] > least * counts["total"]:
                numbers = {key: f"{count:,}" for key, count in counts.items()}
                yield step, kind, text.format(**numbers, dtype=(rounding_format(step) or FORMATS["float32"]).name)


def _narrows(step: Step) -> bool:
    return step.operation.rounding is Rounding.NARROWING


def _are_counts(step: Step, exact: Array) -> bool:
    """Floats that are all whole, as positions from `arange` are. Past 2^24 every float32 is."""
    return exact.size > 1 and bool(exact.flat[-1] % 1 == 0 and np.all((exact % 1 == 0) & (abs(exact) < 2**24)))
