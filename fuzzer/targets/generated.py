"""The target `programs`: generated programs of several ops, whose statements are their keywords.

Nobody claims that such a program is a stable formula. So it answers only for question A: is each result within what
rounding the program as written can do? Where nothing can round, that is equality.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from random import Random

import numpy as np

from fuzzer.composing import edits
from fuzzer.composing.draft import Draft
from fuzzer.composing.dtypes import kind_of, stored_literal
from fuzzer.composing.emulation import emulate, values_in
from fuzzer.composing.forms import FORMS, family_of, ops_of
from fuzzer.composing.growing import draw_program
from fuzzer.composing.lowering import lowered
from fuzzer.composing.syntax import Body, read_body
from fuzzer.composing.writing import Writer
from fuzzer.drawing.cells import cell_for, usable_dtypes
from fuzzer.errors import UsageError
from fuzzer.execution.cases import CallOptions, case_for
from fuzzer.graph.graph import Graph
from fuzzer.model import Case, Kind, Layer, Program, Result, Signature, Spec, Target
from fuzzer.model.cells import Cell, Draw, Misfit, Turn
from fuzzer.model.program import Drawn, Move, Moves, portable_backend
from fuzzer.model.semantics import Code, Description, Particulars, Semantics
from fuzzer.targets.base import BaseTarget
from fuzzer.targets.catalogued import catalogued
from fuzzer.targets.records import meaning_from, record_for
from fuzzer.verdict.severity import is_extreme
from strategies.formats import REAL_DTYPES

JIT = (Layer("jit"),)
_CALLEE = "program"
_PROGRAMS_A_VISIT = 24
# These only bring data into the shape that a fault needs.
_LAYOUTS = {"reshape", "transpose", "broadcast"}
_EXACT_FAMILIES = {"integers", "halves"}


@dataclass(frozen=True)
class _Checked:
    body: Body
    graph: Graph
    lines: tuple[str, ...]


def _checked(program: Program) -> _Checked:
    """Raises ValueError unless the program's keywords are well-typed statements."""
    return _checked_parts(program.operands, program.inputs, program.kwargs)


@lru_cache(maxsize=16)
def _checked_parts(
    operands: tuple[str, ...], specs: tuple[Spec, ...], kwargs: tuple[tuple[str, object], ...]
) -> _Checked:
    keywords = dict(kwargs)
    if keywords.keys() != {"steps", "results"}:
        raise ValueError("a composed program has the keywords steps and results, and no others")
    body = read_body((operands, keywords["steps"], keywords["results"]))
    graph, types = lowered(body, specs)
    try:
        return _Checked(body, graph, tuple(Writer(types).function(_CALLEE, body)))
    except (TypeError, LookupError) as error:
        raise ValueError(f"a step cannot be written: {error}") from error


def draft_of(case: Case) -> Draft:
    return Draft(_checked(case.program).body, dict(zip(case.program.operands, case.inputs, strict=True)))


def case_of(draft: Draft, layers: tuple[Layer, ...] = JIT, backend: str = "cpu") -> Case:
    draft = draft.tidied()
    specs, keywords = (
        tuple(map(Spec.of, draft.inputs.values())),
        (("results", draft.block.results), ("steps", draft.block.steps)),
    )
    # The keywords name every dtype that a step makes.
    x64 = "float64" in repr((specs, keywords))
    return Case(
        Program(PROGRAMS, tuple(draft.inputs), specs, keywords, layers, x64=x64), tuple(draft.inputs.values()), backend
    )


def _moves(*kinds: Callable[[Draft], Iterator[Draft]]) -> tuple[Move, ...]:
    def as_move(edit: Callable[[Draft], Iterator[Draft]]) -> Move:
        def move(case: Case, _: Result) -> Iterator[Case]:
            drafts = (draft for draft in edit(draft_of(case)) if ops_of(draft.block.pruned()))
            return (case_of(draft, case.program.layers, case.backend) for draft in drafts)

        return move

    return tuple(map(as_move, kinds))


def _as_catalogued_call(case: Case, _: Result) -> Iterator[Case]:
    """One catalogued op that fails alone is that op's finding, and is shrunk as one from here on."""
    draft = draft_of(case)
    if not edits.is_single(draft.block) or not (form := FORMS[draft.block.steps[-1].form]).op:
        return
    step, values = draft.block.steps[-1], values_in(draft.block, draft.inputs)
    dtype = next(values[name].dtype.name for name in step.operands if isinstance(name, str))
    if dtype not in REAL_DTYPES:
        return
    operands = [values[x] if isinstance(x, str) else stored_literal(x, dtype) for x in step.operands]
    feeds = tuple("argument" if x in draft.inputs else "constant" for x in step.operands)
    layers = (Layer("jit", feeds=feeds if "constant" in feeds else ()),) if case.program.layers else ()
    with suppress(UsageError):
        call = case_for(
            catalogued(form.op), operands, {**step.options, **form.keywords}, CallOptions(backend=case.backend)
        )
        yield call.changed(layers=layers)


def _in_other_dtypes(case: Case, _: Result) -> Iterator[Case]:
    own = case.program.format.name
    for dtype in REAL_DTYPES:
        if dtype != own:
            yield case_of(edits.retyped(draft_of(case), own, dtype), case.program.layers, case.backend)


def _holds_extreme_numbers(case: Case) -> bool:
    """The numbers that are written into a program are its inputs too. An index in the billions is as extreme as any."""
    steps = list(_checked(case.program).body.all_statements())
    numbers = [x for step in steps for x in (*step.operands, *step.options.get("values", ())) if not isinstance(x, str)]
    written = case.program.format.round([x for x in numbers if math.isfinite(x)])
    whole = [x.astype(np.float64) for x in case.inputs if kind_of(x.dtype.name) == "i"]
    return any(is_extreme(x).any() for x in (written, *whole))


class Generated(BaseTarget):
    op = replace(record_for("programs", (), family="programs"), dtypes=REAL_DTYPES)
    is_jaxs = True
    promises_accuracy = False
    share = 0.2
    moves = Moves(
        parts=(
            *_moves(edits.fewer_results, edits.values_for_steps, edits.without_control, edits.without_steps),
            *_moves(edits.fewer_settings, edits.plainer_dtypes),
            _as_catalogued_call,
        ),
        shapes=_moves(edits.periodic_data, edits.shorter_axes, edits.smaller_settings),
        values=_moves(edits.plainer_data, edits.plainer_constants, edits.literals_for_scalars),
        dtypes=(_in_other_dtypes,),
        most_programs=300,
        largest_hang=edits.LARGE,
    )

    def __reduce__(self) -> str:
        return "PROGRAMS"

    def cell(self, turn: Turn) -> Cell | None:
        usable, number = usable_dtypes(self.op, turn), turn.explored.visits
        if turn.stacks or not usable:
            return cell_for(self.op, turn)
        return Cell(usable[number // 2 % len(usable)] if number % 2 or "float32" not in usable else "float32")

    def draw(self, draw: Draw) -> Iterator[Drawn]:
        if draw.cell.stack not in (None, (), ("jit",)):
            raise Misfit("composed programs run under jit or eagerly; their loops and vmaps are drawn with them")
        wanted = {family in _EXACT_FAMILIES for family in draw.families or ()}
        exact, layers = wanted.pop() if len(wanted) == 1 else None, () if draw.cell.stack == () else JIT
        for number in range(_PROGRAMS_A_VISIT):
            grown = draw_program(Random(f"{draw.seed}/{number}"), draw.cell.dtype, exact=exact)
            cases = [case_of(draft, layers) for draft in (grown.draft, *grown.with_other_data(draw.families))]
            yield Drawn(cases[0].program, inputs=[case.inputs for case in cases])

    def code(self, program: Program) -> Code:
        return Code(_CALLEE, ("from jax import lax",), _checked(program).lines)

    def semantics(self, program: Program) -> Semantics:
        if program.view is not None:
            raise ValueError("a composed program is judged by all of its results")
        graph = _checked(program).graph
        return Semantics(meaning_from(program, graph.outputs, graph), graph)

    def particulars(self, case: Case) -> Particulars:
        emulated = emulate(_checked(case.program).graph, case.inputs)
        undefined = np.concatenate([np.isnan(y).ravel() for y in emulated.outputs])
        return Particulars(is_exact=emulated.is_exact, undefined=undefined, is_extreme=_holds_extreme_numbers(case))

    def signature(self, case: Case, result: Result, region: str | None, compiler_part: str) -> Signature:
        """A cause is known by the families of the ops that it needs, and by the part of XLA that it needs.

        Next to a product or a reduction, one elementwise op usually does as well as another.
        """
        assert result.kind is not None
        ops = ops_of(_checked(case.program).body)
        families = {family_of(step) for step in ops} - {""}
        needs = sorted(families - _LAYOUTS or {family_of(step) or step.form for step in ops})
        if compiler_part:
            needs.append(f"XLA's {compiler_part}")
        # These subtract the largest logit from all. If that gives NaN, how the logits were made is beside the point.
        if "softmax" in families and result.kind is Kind.NONFINITE:
            needs = ["softmax"]
        if portable_backend(case.backend) != "cpu":
            needs.append(case.backend)
        return Signature(self.name, 0, result.kind, "any", tuple(needs))

    def describe(self, program: Program) -> Description:
        try:
            checked = _checked(program)
        except ValueError:
            return Description("a composed program", self.name)
        chain = " > ".join(step.form for step in ops_of(checked.body))
        return Description("a composed program", chain if program.layers else f"({chain})", listing=checked.lines)

    def stored(self, program: Program) -> Target:
        return self


PROGRAMS = Generated()
