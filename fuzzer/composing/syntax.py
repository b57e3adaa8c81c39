"""The statements of a composed program, as nested tuples, which is how a finding stores them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

# The name of an earlier value, or a literal number.
Operand = str | float

# A while loop's test, by name: how it is written, the form that it is, and the sign of a step that ends the loop.
TESTS = {
    "lt": ("<", "less", 1),
    "le": ("<=", "less_equal", 1),
    "gt": (">", "greater", -1),
    "ge": (">=", "greater_equal", -1),
}

_NAME = re.compile(r"[xcpt]\d{1,4}", re.ASCII)
_WORD = re.compile(r"\w{1,32}", re.ASCII)
_MOST_STEPS = 64
_DEEPEST = 3


class Statement(NamedTuple):
    """`name = form(*operands, **settings)`. Loops and branches have `blocks`, which see the values around them."""

    name: str
    form: str
    operands: tuple[Operand, ...] = ()
    settings: tuple[tuple[str, Any], ...] = ()
    blocks: tuple["Body", ...] = ()

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.settings)


class Body(NamedTuple):
    parameters: tuple[str, ...]
    steps: tuple[Statement, ...]
    results: tuple[str, ...]

    def all_statements(self) -> Iterator[Statement]:
        for step in self.steps:
            for block in step.blocks:
                yield from block.all_statements()
            yield step

    def used(self) -> set[Operand]:
        """Every operand and result, here or in a block inside."""
        inner = (block.used() for step in self.steps for block in step.blocks)
        return {*self.results, *(operand for step in self.steps for operand in step.operands)}.union(*inner)

    def free_names(self) -> list[str]:
        """Those that it uses and does not define."""
        defined = {*self.parameters}
        for step in self.all_statements():
            defined |= {step.name, *(name for block in step.blocks for name in block.parameters)}
        return sorted(name for name in self.used() - defined if isinstance(name, str))

    def rewritten(self, change: Callable[[Statement], Sequence[Statement]]) -> "Body":
        """With each step, at any depth, replaced by what `change` gives for it."""
        steps = (step._replace(blocks=tuple(block.rewritten(change) for block in step.blocks)) for step in self.steps)
        return self._replace(steps=tuple(new for step in steps for new in change(step)))

    def renamed(self, names: dict[Any, str]) -> "Body":
        def each(old: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(names.get(name, name) for name in old)

        steps = tuple(
            Statement(*each([step.name]), step.form, each(step.operands), step.settings, inner)  # type: ignore[call-arg]
            for step in self.steps
            for inner in [tuple(block.renamed(names) for block in step.blocks)]
        )
        return Body(each(self.parameters), steps, each(self.results))

    def pruned(self) -> "Body":
        """Without the steps that no result needs."""
        needed: set[Operand] = set(self.results)
        kept: list[Statement] = []
        for step in reversed(self.steps):
            if step.name in needed:
                kept.insert(0, step._replace(blocks=tuple(block.pruned() for block in step.blocks)))
                needed |= Body((), (kept[0],), ()).used()
        return self._replace(steps=tuple(kept))


def _sequence(data: Any, what: str, length: int | None = None) -> tuple[Any, ...]:
    if not isinstance(data, tuple) or len(data) != (length or len(data)):
        raise ValueError(f"{what} must be a list" + (f" of {length} items" if length else ""))
    return data


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    if isinstance(value, str):
        return bool(_WORD.fullmatch(value))
    return type(value) in (bool, int, float) and value == value


class _Reader:
    def __init__(self) -> None:
        self._defined: set[str] = set()
        self._steps = 0

    def _define(self, name: Any) -> str:
        if not isinstance(name, str) or not _NAME.fullmatch(name) or name in self._defined:
            raise ValueError(f"{name!r} cannot name a value: names are like x0 or t1, and each is defined once")
        self._defined.add(name)
        return name

    def block(self, data: Any, around: frozenset[str], depth: int) -> Body:
        parameters, listed, results = (_sequence(part, "a block's part") for part in _sequence(data, "a block", 3))
        if depth > _DEEPEST:
            raise ValueError("blocks are nested too deeply")
        visible, steps = around | set(map(self._define, parameters)), []
        for each in listed:
            steps.append(self._step(each, visible, depth))
            visible |= {steps[-1].name}
        if not results or not all(isinstance(name, str) and name in visible for name in results):
            raise ValueError("a block's results must be values that it can see")
        return Body(parameters, tuple(steps), results)

    def _step(self, data: Any, visible: frozenset[str], depth: int) -> Statement:
        name, form, operands, settings, blocks = _sequence(data, "a step", 5)
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise ValueError(f"a program has at most {_MOST_STEPS} steps")
        for operand in _sequence(operands, "a step's operands"):
            if not (operand in visible or (type(operand) is float and not math.isnan(operand))):
                raise ValueError(f"the operand {operand!r} is neither an earlier value nor a decimal number")
        keys = [_sequence(pair, "a setting", 2)[0] for pair in _sequence(settings, "a step's settings")]
        if not all(isinstance(word, str) for word in (form, *keys)) or not _is_plain((form, settings)):
            raise ValueError("a step's form and settings must be single words, numbers or lists of those")
        inner = tuple(self.block(block, visible, depth + 1) for block in _sequence(blocks, "a step's blocks"))
        return Statement(self._define(name), form, operands, settings, inner)


def read_body(data: Any) -> Body:
    """Raises ValueError for anything but names, numbers and single words in the right places."""
    return _Reader().block(data, frozenset(), 0)
