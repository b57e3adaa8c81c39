"""What can be told of a loop without running it: how long it may go on, and which of its steps choose its course."""

from collections.abc import Iterator

from fuzzer.graph.steps import Block, Slot, Step

_CHOICES = ("stop_gradient", "floor", "ceil", "round")


def most_turns(loop: Step) -> int | None:
    """The bound of a while loop that also counts its turns from 0 or more, as in `not done and turns < 100`."""
    test, body = loop.blocks
    carried = len(loop.results)
    makers = {slot: step for step in (*test.steps, *body.steps) for slot in step.results}

    def counts(slot: Slot) -> bool:
        if slot.format or slot not in test.inputs[-carried:]:
            return False
        place = test.inputs.index(slot) - len(test.inputs)
        start, maker = loop.operands[place].stored, makers.get(body.outputs[place])
        if start is None or start.shape or start < 0 or maker is None or maker.primitive != "add":
            return False
        return maker.operands[0] is body.inputs[place] and _whole_literal(maker.operands[1]) == 1

    def bounds(slot: Slot) -> Iterator[int]:
        step = makers.get(slot)
        if step and step.primitive == "and":
            yield from (bound for operand in step.operands for bound in bounds(operand))
        elif step and step.primitive == "lt" and counts(step.operands[0]):
            yield from filter(None, [_whole_literal(step.operands[1])])

    return min(bounds(test.outputs[0]), default=None)


def _whole_literal(slot: Slot) -> int | None:
    return None if slot.stored is None or slot.shape or slot.format else int(slot.stored)


def _choices(block: Block) -> Iterator[Step]:
    for step in block.steps:
        if step.primitive in ("while", "scan", "cond"):
            yield from (choice for inner in step.blocks for choice in _choices(inner))
        elif not step.blocks and any(slot.format and slot.moves for slot in step.operands):
            yield from [step] * (step.primitive in _CHOICES or not any(step.formats))


def _may_stop_early(step: Step) -> bool:
    """equinox writes a loop of bounded length as a scan whose body a cond skips."""
    if step.primitive == "scan":
        return any(each.primitive == "cond" for each in step.blocks[0].steps)
    return step.primitive == "while"


def mark_steering(block: Block) -> None:
    """Mark each adaptive loop, and the steps that choose its course: its comparisons, and what it holds fixed.

    An adaptive solver sets its next step's size behind a stop_gradient, and accepts it or stops by a comparison.
    """
    for step in block.steps:
        if step.is_jaxs or step.primitive not in ("while", "scan", "cond"):
            continue
        choices = [choice for inner in step.blocks for choice in _choices(inner)] if _may_stop_early(step) else []
        for each in [step, *choices] * bool(choices):
            each.steers = True
        for inner in () if choices else step.blocks:
            mark_steering(inner)
