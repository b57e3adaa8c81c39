"""How a generated program is called: under which derivatives, and with which inputs constant or donated."""

import math
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np

from fuzzer.composing.edits import cast, plainer
from fuzzer.composing.growing import Grown
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model import Case, Layer, Program, Result, Spec
from strategies.formats import Array, is_float

# Innermost first, with how often each is drawn. All go under jit.
_STACKS = {
    (): 24,
    ("vjp",): 6,
    ("jvp",): 3,
    ("grad",): 1,
    ("checkpoint", "vjp"): 2,
    ("vjp", "jvp"): 1,
    ("vjp", "vjp"): 1,
    ("jvp", "checkpoint", "vjp"): 0.5,
    ("jacrev",): 0.5,
    ("hessian",): 1,
}
_WHOLE_MATRICES = ("jacfwd", "jacrev", "hessian")
# Elements in an array, within what the reference does in a moment: for a whole matrix, and otherwise by order.
_MOST_FOR_A_MATRIX, _MOST_BY_ORDER = 6, (math.inf, 20_000, 300, 30)
# XLA folds constants one element at a time.
_MOST_IN_A_CONSTANT = 5000
_DIRECTIONS = (1, 2, -1, 3, -2, 1, -3)


def takes_complex(stack: Sequence[str]) -> bool:
    """JAX's grad and Jacobians take a complex function only if it is holomorphic."""
    return not {"grad", *_WHOLE_MATRICES} & set(stack)


def draw_stack(rng: Random, *, is_complex: bool) -> tuple[str, ...]:
    usable = [stack for stack in _STACKS if not is_complex or takes_complex(stack)]
    return (*rng.choices(usable, [_STACKS[stack] for stack in usable])[0], "jit")


def most_elements(stack: Sequence[str]) -> float:
    if set(stack) & set(_WHOLE_MATRICES):
        return _MOST_FOR_A_MATRIX
    return _MOST_BY_ORDER[sum(TRANSFORMS[name].order for name in stack)]


def draw_layers(rng: Random, grown: Grown, stack: Sequence[str], *, with_feeds: bool) -> tuple[Layer, ...] | None:
    """Their places are those of the draft's inputs. None if the program does not suit this stack."""
    draft, most = grown.draft, most_elements(stack)
    names, result, wrt = list(draft.inputs), grown.builder.values[draft.block.results[-1]], 0
    if any(TRANSFORMS[name].order for name in stack):
        candidates = [name for name in grown.differentiable if draft.inputs[name].size <= most]
        has_while = any(step.form == "while" for step in draft.block.all_statements())
        is_reversed = any(TRANSFORMS[name].is_reverse for name in stack)
        if not candidates or len(draft.block.results) > 1 or result.size > 4 * most or (has_while and is_reversed):
            return None
        wrt = names.index(rng.choice(candidates))
    layers = [Layer(name, wrt if TRANSFORMS[name].order else 0) for name in stack]
    if "grad" in stack:
        layers[stack.index("grad")] = Layer("grad", wrt, rng.randrange(result.size))
    if with_feeds:
        reusable = Spec.of(draft.inputs[names[wrt]] if stack[-2:-1] in (("vjp",), ("grad",)) else result)
        layers[-1] = Layer("jit", feeds=tuple(_feed(rng, x, reusable) for x in draft.inputs.values()))
    return tuple(layers)


def _feed(rng: Random, x: Array, result: Spec) -> str:
    """Only a buffer of the result's type can be reused for it."""
    if Spec.of(x) == result and rng.random() < 0.6:
        return "donated"
    return "constant" if x.size <= _MOST_IN_A_CONSTANT and rng.random() < 0.65 else "argument"


def under_layers(plain: Case, layers: Sequence[Layer], places: Sequence[int], directions: Sequence[Array] = ()) -> Case:
    """A plain case under layers that were made for other inputs. Raises ValueError if they do not fit.

    `places` says where each of its inputs was among those. Tangents and cotangents are fitted from `directions`.
    """
    case, given = plain, iter(directions)
    floats = [at for at, x in enumerate(plain.inputs) if is_float(x.dtype)]
    for layer in layers:
        inputs = case.inputs
        if TRANSFORMS[layer.name].order:
            meaning = staged(case.program).meaning
            shape, wrt = meaning.split.outputs[0].shape, places.index(layer.wrt) if layer.wrt in places else floats[-1]
            element = min(layer.element or 0, math.prod(shape) - 1) if layer.name == "grad" and shape else None
            layer = Layer(layer.name, wrt, element)
            if TRANSFORMS[layer.name].takes:
                spec = Spec.of(inputs[wrt]) if layer.name == "jvp" else Spec(shape, meaning.dtypes[0])
                inputs += (_direction(next(given, None), spec),)
        elif layer.feeds:
            feeds = [layer.feeds[at] if at < len(layer.feeds) else "argument" for at in places]
            layer = _with_feeds([*feeds, *["argument"] * (len(inputs) - len(feeds))])
        case = case.changed(inputs, layers=(*case.program.layers, layer))
    return case


def _direction(old: Array | None, spec: Spec) -> Array:
    numbers = np.array(_DIRECTIONS) * (1 - 1j) if old is None else old
    return cast(np.resize(numbers, spec.shape), spec.dtype)


def _with_feeds(feeds: Sequence[str]) -> Layer:
    return Layer("jit", feeds=tuple(feeds) if set(feeds) != {"argument"} else ())


def needs_of(program: Program) -> list[str]:
    """What its call has beyond jit and derivatives, for a signature."""
    needs = {each for layer in program.layers for each in (layer.name, *layer.feeds)}
    return sorted(needs & {"checkpoint", "constant", "donated"}) + ["complex"] * program.format.is_complex


def without_derivatives(case: Case, _: Result) -> Iterator[Case]:
    """If the value is wrong under the same jit, that is the fault."""
    count, layers = len(case.program.operands), case.program.layers
    if layers[:-1] and layers[-1].name == "jit":
        yield case.changed(case.inputs[:count], layers=(_with_feeds(layers[-1].feeds[:count]),))


def plainer_calls(case: Case, _: Result) -> Iterator[Case]:
    """With no checkpoint, or with more inputs as plain arguments."""
    layers = case.program.layers
    for at, layer in enumerate(layers):
        if layer.name == "checkpoint":
            yield case.changed(layers=(*layers[:at], *layers[at + 1 :]))
        for index in (None, *range(len(layer.feeds))) if layer.feeds else ():
            feeds = ["argument" if index in (None, k) else feed for k, feed in enumerate(layer.feeds)]
            yield case.changed(layers=(*layers[:at], _with_feeds(feeds), *layers[at + 1 :]))


def plainer_directions(case: Case, _: Result) -> Iterator[Case]:
    for at in range(len(case.program.operands), len(case.inputs)):
        yield from (case.changed([*case.inputs[:at], x, *case.inputs[at + 1 :]]) for x in plainer(case.inputs[at]))
