"""How much of XLA's optimiser composed programs reach, and how soon they meet a planted miscompilation.

Programs are drawn as a campaign draws them, and compiled. Coverage is the number of distinct traits of the optimised
HLO. A planted fault is a pair of primitives with a condition, as a rewrite that misses one would have. Where a
program's jaxpr has that pair, one element of the step's result is spoiled. The fault is caught if the judge fails the
outputs that follow, and not those of the same evaluation without it.
"""

import argparse
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from unittest.mock import patch

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.execution.optimised import optimiser_traits
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.graph.graph import Graph
from fuzzer.graph.steps import Step
from fuzzer.model import Case, Verdict
from fuzzer.model.cells import Draw, Explored, Turn
from fuzzer.model.program import Drawn
from fuzzer.oracle.arithmetic import Float64
from fuzzer.targets import generated
from fuzzer.targets.function import written_graph
from strategies.formats import Array, widen


def _is_strided(step: Step) -> bool:
    return max(step.params["strides"] or [1]) > 1


def _crops(pad: Step) -> bool:
    return np.min(pad.params["padding_config"], initial=0) < 0


# The step, the one that feeds it or "" for any, and the condition on both.
PLANTED: dict[str, tuple[str, str, Callable[[Step, Step], object]]] = {
    "a strided slice of a pad": ("slice", "pad", lambda step, _: _is_strided(step)),
    "a strided slice of a concatenation": ("slice", "concatenate", lambda step, _: _is_strided(step)),
    "a strided slice of a flip": ("slice", "rev", lambda step, _: _is_strided(step)),
    "a pad of a negative pad": ("pad", "pad", lambda _, pad: _crops(pad)),
    "a window over a negative pad": ("reduce_window_sum", "pad", lambda _, pad: _crops(pad)),
    "a convolution of a pad": ("conv_general_dilated", "pad", lambda *_: True),
    "a batched product of a transpose": (
        "dot_general",
        "transpose",
        lambda dot, _: dot.params["dimension_numbers"][1][0],
    ),
    "a sum of a large product": ("reduce_sum", "dot_general", lambda _, dot: math.prod(dot.shape) >= 4096),
    "a slice of an updated slice": ("dynamic_slice", "dynamic_update_slice", lambda *_: True),
    "a power of a power": ("pow", "pow", lambda *_: True),
    "a division by a quotient": ("div", "div", lambda step, inner: step.operands[1] in inner.results),
    "log of exp": ("log", "exp", lambda *_: True),
    "a complex product of a conjugate": ("mul", "conj", lambda *_: True),
    "a 16-bit sum of a quotient": ("add", "div", lambda step, _: step.dtypes[0].endswith("16")),
    "the gradient of a max-pool": ("select_and_scatter_add", "", lambda *_: True),
    "cotangents that meet after a product": ("add_any", "dot_general", lambda *_: True),
}


def sites(graph: Graph, name: str) -> list[Step]:
    primitive, feeder, holds = PLANTED[name]
    makers = {slot: step for step in graph.steps for slot in step.results}
    return [
        step
        for step in graph.steps
        if step.primitive == primitive and math.prod(step.shape)
        for inner in ([makers[x] for x in step.operands if x in makers] if feeder else [step])
        if feeder in ("", inner.primitive) and holds(step, inner)
    ]


def outputs_with(graph: Graph, case: Case, spoiled: Sequence[Step]) -> list[Array]:
    def observer(step: Step, _: Sequence[Array], results: Sequence[Array]) -> Sequence[Array]:
        if step not in spoiled:
            return results
        y = np.array(results[0])
        y.flat[-1] = 1 - y.flat[-1]
        return [y]

    with np.errstate(all="ignore"):
        outputs = graph.evaluate(Float64(), list(map(widen, case.inputs)), observer=observer)
        return [np.asarray(y).astype(spec.dtype) for y, spec in zip(outputs, graph.outputs, strict=True)]


def caught_by(checker: Checker, case: Case, names: Sequence[str]) -> Iterator[str]:
    graph = written_graph(case.changed(layers=tuple(x for x in case.program.layers if TRANSFORMS[x.name].order)))
    for name in () if graph.unsupported else names:
        if spoiled := sites(graph, name):
            healthy, wrong = (checker.judge_outputs(case, outputs_with(graph, case, x))[0] for x in ((), spoiled))
            if wrong.failed and healthy.verdict is not Verdict.FAIL:
                yield name


def programs(seed: int, seen: set[Hashable]) -> Iterator[Drawn]:
    for visit in itertools.count():
        cell = generated.PROGRAMS.cell(Turn((), (), Explored(visit), seed))
        assert cell is not None
        yield from generated.PROGRAMS.draw(Draw(cell, 1000 * seed + visit, tried=seen))


def measure(checker: Checker, count: int, seed: int) -> tuple[list[int], dict[str, int]]:
    """The number of traits after each program, and the number of the program that caught each fault."""
    seen, counts, caught = set[Hashable](), [], dict[str, int]()
    for number, drawn in enumerate(itertools.islice(programs(seed, seen), count), 1):
        case = Case(drawn.program, tuple(drawn.inputs[0]))
        if not checker.run(case).problem:
            if not (traits := optimiser_traits(checker.runners["cpu"], case, checker.timeout)) <= seen:
                seen |= {*traits, drawn.keepsake}
            caught |= dict.fromkeys(caught_by(checker, case, [x for x in PLANTED if x not in caught]), number)
        counts.append(sum(isinstance(each, str) for each in seen))
    return counts, caught


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    unaimed = patch.multiple(generated, _OF_IDENTITIES=0, _OF_KEPT=0)
    with Checker() as checker:
        aimed = measure(checker, options.programs, options.seed)
        with unaimed:
            blind = measure(checker, options.programs, options.seed)
    print(f"{'':<44}{'aimed':>8}{'blind':>8}")
    for count in (options.programs // 4, options.programs // 2, options.programs):
        print(f"{f'traits after {count} programs':<44}{aimed[0][count - 1]:>8}{blind[0][count - 1]:>8}")
    for name in PLANTED:
        print(f"{name:<44}{aimed[1].get(name, '-'):>8}{blind[1].get(name, '-'):>8}")
    print(f"{f'caught, of {len(PLANTED)}':<44}{len(aimed[1]):>8}{len(blind[1]):>8}")


if __name__ == "__main__":
    main()
