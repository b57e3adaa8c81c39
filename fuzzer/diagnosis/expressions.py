"""A step of a formula as an expression in the op's operands, such as `1 - logistic(...)`.

`labels` names a cause by this text, so one formula should read the same in every op that has it. Steps that only move
or convert data are skipped, and so are neutral ones such as `* 1` and `- loc`. Anything deeper than a given depth is
left out as "...".
"""

from collections.abc import Mapping, Sequence
from functools import cache

from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Slot, Step

LEFT_OUT = "..."
_INFIX = {"add": "+", "add_any": "+", "sub": "-", "mul": "*", "div": "/"}
_ARITHMETIC = (*_INFIX, "neg", "abs", "max", "min", "square", "integer_pow", "reduce_sum", "dot_general")
# These do not round, and are still more than a move.
_EXACT_FUNCTIONS = ("rem", "floor", "ceil", "round", "real", "imag", "complex", "reduce_max", "reduce_min")
# Second operands that leave the first as it is, or only put it in a distribution's units.
_NEUTRAL = {"add": ("0",), "sub": ("0", "loc"), "mul": ("1",), "div": ("1", "scale")}


class Expressions:
    """Arithmetic is written out. The arguments of other functions are left out, except at the top."""

    def __init__(self, graph: Graph, names: Sequence[str]) -> None:
        self._names: Mapping[Slot, str] = dict(zip(graph.inputs, names, strict=True))
        self._makers = {slot: step for step in graph.steps for slot in step.results}
        self._source = cache(self._find_source)

    def of(self, step: Step, depth: int) -> str:
        """The text of a step, with `depth` levels of arithmetic written out."""
        texts = [self._operand(slot, depth - 1) for slot in step.operands]
        if step.primitive == "integer_pow":
            return f"{_bracketed(texts[0])}**{step.params['y']}"
        if step.primitive == "square" or (step.primitive == "mul" and len({*step.operands}) == 1):
            return f"{_bracketed(texts[0])}**2"
        if step.primitive == "neg":
            return f"-{_bracketed(texts[0])}"
        if step.primitive == "sub" and {"loc", "-loc"} & {*texts}:
            return "x - loc"
        if step.primitive in _INFIX:
            return f" {_INFIX[step.primitive]} ".join(map(_bracketed, texts))
        return f"{step.primitive}({', '.join(texts)})"

    def calls_a_function(self, step: Step) -> bool:
        """Whether it or one of its own operands is more than arithmetic."""
        near = [step, *filter(None, (self._makers.get(self._source(slot)) for slot in step.operands))]
        return any(each.primitive not in _ARITHMETIC for each in near)

    def _find_source(self, slot: Slot) -> Slot:
        """Back through whatever only moves, picks or converts. Of several choices, the last computed is the usual."""
        while (step := self._makers.get(slot)) and step.operands:
            if step.primitive in _NEUTRAL and self._leaf(self._source(step.operands[1])) in _NEUTRAL[step.primitive]:
                slot = step.operands[0]
            elif _only_moves(step):
                slot = max(step.operands, key=self._likelihood)
            else:
                break
        return slot

    def _likelihood(self, slot: Slot) -> tuple[bool, bool, int]:
        """A key for the operand that a selection usually passes on: a float, that varies, and is computed last."""
        if not slot.format:
            return False, False, 0
        return True, self._source(slot).varies, self._makers[slot].index if slot in self._makers else -1

    def _leaf(self, slot: Slot) -> str | None:
        if slot.stored is not None and slot.stored.size == 1:
            return f"{complex(slot.stored.flat[0]).real:.3g}"
        return self._names.get(slot)

    def _operand(self, slot: Slot, depth: int) -> str:
        slot = self._source(slot)
        if (step := self._makers.get(slot)) is None:
            return self._leaf(slot) or LEFT_OUT
        if step.primitive not in _ARITHMETIC:
            return f"{step.primitive}({LEFT_OUT})"
        # A sign takes no room.
        depth += step.primitive in ("neg", "abs")
        return self.of(step, depth) if depth else LEFT_OUT


def _only_moves(step: Step) -> bool:
    computes = step.rounds or step.primitive in (*_ARITHMETIC, *_EXACT_FUNCTIONS)
    return step.primitive == "convert_element_type" or not computes


def _bracketed(text: str) -> str:
    level = 0
    for character in text:
        level += (character == "(") - (character == ")")
        if character == " " and not level:
            return f"({text})"
    return text
