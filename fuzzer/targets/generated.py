"""The target `programs`: generated programs of several ops, whose statements are their keywords.

Nobody claims that such a program is a stable formula. So it answers only for question A: is each result within what
rounding the program as written can do? Where nothing can round, that is equality.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from random import Random

import numpy as np

from fuzzer.composing import edits
from fuzzer.composing.draft import Draft
from fuzzer.composing.dtypes import FLOAT_DTYPES, kind_of, stored_literal
from fuzzer.composing.emulation import emulate, values_in
from fuzzer.composing.forms import FORMS, family_of, ops_of
from fuzzer.composing.forms.sharding import MESH, is_split_evenly
from fuzzer.composing.growing import CONTROL, FREE, Outline, draw_program
from fuzzer.composing.identities import IDENTITIES
from fuzzer.composing.lowering import lowered
from fuzzer.composing.syntax import Body, read_body
from fuzzer.composing.writing import Writer
from fuzzer.drawing.cells import cell_for, usable_dtypes
from fuzzer.errors import UsageError
from fuzzer.execution.cases import CallOptions, case_for
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.graph.graph import Graph
from fuzzer.jax_internals import failed_check
from fuzzer.model import Case, Kind, Layer, Program, Result, Signature, Spec, Target
from fuzzer.model.cells import Cell, Draw, Misfit, Turn
from fuzzer.model.program import Drawn, Move, Moves, portable_backend
from fuzzer.model.semantics import Code, Description, Particulars, Semantics
from fuzzer.targets import generated_calls as calls
from fuzzer.targets.base import BaseTarget
from fuzzer.targets.catalogued import catalogued
from fuzzer.targets.function import written_graph
from fuzzer.targets.generated_derivatives import derivative_particulars
from fuzzer.targets.records import meaning_from, record_for
from fuzzer.verdict.severity import is_extreme
from strategies.formats import COMPLEX_DTYPES, REAL_DTYPES, Array

JIT = (Layer("jit"),)
PARTITIONER, UNEVEN = "XLA's SPMD partitioner", "uneven shards"
_CALLEE = "program"
_PROGRAMS_A_VISIT = 24
# The shares of programs that follow an identity, that vary a kept one, and whose inputs are constant or donated.
_OF_IDENTITIES, _OF_KEPT, _WITH_FEEDS = 0.35, 0.3, 0.25
# Of the derivatives that are left, so many have a loop, a branch or a vmap.
_WITH_CONTROL = 0.5
# Of all programs, so many are split over several devices.
_SHARDED = 0.3
_TRIES = 20
# These only bring data into the shape that a fault needs.
_LAYOUTS = {"reshape", "transpose", "broadcast"}
_EXACT_FAMILIES = {"integers", "halves"}


@dataclass(frozen=True)
class _Checked:
    body: Body
    graph: Graph
    lines: tuple[str, ...]
    # For each of its `shard` steps, whether all devices get as much.
    even_splits: tuple[bool, ...]


def _checked(program: Program) -> _Checked:
    """Raises ValueError unless the program's keywords are well-typed statements."""
    return _checked_parts(program.operands, program.inputs[: len(program.operands)], program.kwargs)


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
        shards = (step for step in body.all_statements() if step.form == "shard")
        even_splits = tuple(is_split_evenly(types[step.name].shape, **step.options) for step in shards)
        return _Checked(body, graph, (*MESH * bool(even_splits), *Writer(types).function(_CALLEE, body)), even_splits)
    except (TypeError, LookupError) as error:
        raise ValueError(f"a step cannot be written: {error}") from error


def _is_uneven(program: Program) -> bool:
    return not all(_checked(program).even_splits)


def draft_of(case: Case) -> Draft:
    return Draft(_checked(case.program).body, dict(zip(case.program.operands, case.inputs, strict=False)))


def case_of(
    draft: Draft, layers: tuple[Layer, ...] = JIT, backend: str = "cpu", directions: Sequence[Array] = ()
) -> Case:
    """The layers count the draft's inputs, unused ones too. Raises ValueError if it does not take their derivatives."""
    used = draft.block.pruned().used()
    places = [at for at, name in enumerate(draft.inputs) if name in used]
    draft = draft.tidied()
    specs, keywords = (
        tuple(map(Spec.of, draft.inputs.values())),
        (("results", draft.block.results), ("steps", draft.block.steps)),
    )
    # The keywords name every dtype that a step makes.
    x64 = any(wide in repr((specs, keywords)) for wide in ("float64", "complex128"))
    plain = Program(PROGRAMS, tuple(draft.inputs), specs, keywords, x64=x64)
    return calls.under_layers(Case(plain, tuple(draft.inputs.values()), backend), layers, places, directions)


def _called_alike(case: Case, draft: Draft) -> Iterator[Case]:
    """An edited draft under the case's layers. A step's value that has become an input is also differentiated in."""
    count, layers = len(case.program.operands), case.program.layers
    # The feeds of directions would be taken for those of new inputs.
    choices = [tuple(replace(layer, feeds=layer.feeds[:count]) for layer in layers)]
    if len(draft.inputs) > count and order_of(layers):
        choices.append(tuple(replace(each, wrt=count) if TRANSFORMS[each.name].order else each for each in choices[0]))
    for choice in choices:
        with suppress(ValueError):
            edited = case_of(draft, choice, case.backend, case.inputs[count:])
            # Most real programs are split evenly, so a fault that they can meet is shown as one.
            if _is_uneven(edited.program) <= _is_uneven(case.program):
                yield edited


def _moves(*kinds: Callable[[Draft], Iterator[Draft]]) -> tuple[Move, ...]:
    def as_move(edit: Callable[[Draft], Iterator[Draft]]) -> Move:
        def move(case: Case, _: Result) -> Iterator[Case]:
            drafts = (draft for draft in edit(draft_of(case)) if ops_of(draft.block.pruned()))
            return (each for draft in drafts for each in _called_alike(case, draft))

        return move

    return tuple(map(as_move, kinds))


# This goes early, so that the partitioner is not blamed for a crash that there were no tries left to shrink.
(without_sharding,) = _moves(edits.without_sharding)


def _as_catalogued_call(case: Case, _: Result) -> Iterator[Case]:
    """One catalogued op that fails alone is that op's finding, and is shrunk as one from here on."""
    draft = draft_of(case)
    if not edits.is_single(draft.block) or not (form := FORMS[draft.block.steps[-1].form]).op:
        return
    step, values = draft.block.steps[-1], values_in(draft.block, draft.inputs)
    dtype = next(values[name].dtype.name for name in step.operands if isinstance(name, str))
    if dtype not in FLOAT_DTYPES:
        return
    operands = [values[x] if isinstance(x, str) else stored_literal(x, dtype) for x in step.operands]
    # What is no input is a constant, whose place is past theirs.
    count = len(draft.inputs)
    places = [list(draft.inputs).index(str(x)) if x in draft.inputs else count for x in step.operands]
    layers = [
        replace(layer, feeds=(*(layer.feeds[:count] or ["argument"] * count), "constant"))
        if layer.name == "jit"
        else layer
        for layer in case.program.layers
    ]
    with suppress(UsageError, ValueError):
        call = case_for(
            catalogued(form.op), operands, {**step.options, **form.keywords}, CallOptions(backend=case.backend)
        )
        yield calls.under_layers(call, layers, places, case.inputs[count:])


def _in_other_dtypes(case: Case, _: Result) -> Iterator[Case]:
    own = case.program.format.name
    for dtype in REAL_DTYPES if own in REAL_DTYPES else COMPLEX_DTYPES:
        if dtype != own:
            yield from _called_alike(case, edits.retyped(draft_of(case), own, dtype))


def _holds_extreme_numbers(case: Case) -> bool:
    """The numbers that are written into a program are its inputs too. An index in the billions is as extreme as any."""
    steps = list(_checked(case.program).body.all_statements())
    numbers = [x for step in steps for x in (*step.operands, *step.options.get("values", ())) if not isinstance(x, str)]
    written = case.program.format.round([x for x in numbers if math.isfinite(x)])
    whole = [x.astype(np.float64) for x in case.inputs if kind_of(x.dtype.name) == "i"]
    return any(is_extreme(x).any() for x in (written, *whole))


@cache
def _identities_in(dtype: str, *, exact: bool) -> list[Outline]:
    """A real dtype takes those of integers too."""
    fitting = (each for each in map(Outline, IDENTITIES) if not (exact and each.rounds))
    return [each for each in fitting if dtype in REAL_DTYPES or all("c" in form.kinds for form in each.forms)]


def _outline(rng: Random, draw: Draw, *, exact: bool | None, has_derivative: bool, is_sharded: bool) -> Outline:
    kept = sorted((each for each in draw.tried if isinstance(each, Outline)), key=repr)
    chance, outline = rng.random(), FREE
    if chance < _OF_IDENTITIES:
        outline = rng.choice(_identities_in(draw.cell.dtype, exact=bool(exact)))
    elif kept and chance < _OF_IDENTITIES + _OF_KEPT:
        outline = rng.choice(kept).varied(rng)
    elif has_derivative and rng.random() < _WITH_CONTROL:
        outline = Outline((rng.choice(CONTROL),))
    words = () if exact and outline.rounds else tuple(word for word in outline.words if word != "shard")
    return outline._replace(words=("shard",) * is_sharded + words)


def _drawn(rng: Random, draw: Draw) -> Drawn | None:
    """None if no program was found that suits its transforms."""
    wanted = {family in _EXACT_FAMILIES for family in draw.families or ()}
    exact, dtype, stack = wanted.pop() if len(wanted) == 1 else None, draw.cell.dtype, draw.cell.stack
    with_feeds = stack is None and rng.random() < _WITH_FEEDS
    stack = calls.draw_stack(rng, is_complex=dtype in COMPLEX_DTYPES) if stack is None else stack
    has_derivative = any(TRANSFORMS[name].order for name in stack)
    # Only under jit does JAX take an uneven split.
    is_sharded = rng.random() < _SHARDED and draw.may_shard and stack[-1:] == ("jit",)
    for _ in range(_TRIES):
        outline = _outline(rng, draw, exact=exact, has_derivative=has_derivative, is_sharded=is_sharded)
        grown = draw_program(rng, dtype, exact=exact, outline=outline, most_elements=calls.most_elements(stack))
        if (layers := calls.draw_layers(rng, grown, stack, with_feeds=with_feeds)) is None:
            continue
        # Other constants would make another program, and the directions count toward a derivative's cost.
        others = (
            () if with_feeds else itertools.islice(grown.with_other_data(draw.families), 1 if has_derivative else None)
        )
        with suppress(ValueError):
            cases = [
                case_of(Draft(each.block, {**grown.draft.inputs, **each.inputs}), layers)
                for each in (grown.draft, *others)
            ]
            staged(cases[0].program)
            return Drawn(cases[0].program, inputs=[case.inputs for case in cases], keepsake=grown.outline)
    return None


class Generated(BaseTarget):
    op = replace(record_for("programs", (), family="programs"), dtypes=FLOAT_DTYPES)
    is_jaxs = True
    promises_accuracy = False
    share = 0.2
    moves = Moves(
        parts=(
            calls.without_derivatives,
            without_sharding,
            calls.plainer_calls,
            *_moves(edits.fewer_results, edits.values_for_steps, edits.without_control, edits.without_steps),
            *_moves(edits.sharded_values, edits.less_sharding, edits.fewer_settings, edits.plainer_dtypes),
            _as_catalogued_call,
        ),
        shapes=(
            *_moves(edits.periodic_data, edits.shorter_axes, edits.fewer_axes, edits.smaller_settings),
            calls.plainer_directions,
        ),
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
        stack = draw.cell.stack or ()
        if any(TRANSFORMS[name].batches for name in stack):
            raise Misfit("composed programs have their loops and vmaps inside them, and take none around them")
        if draw.cell.dtype in COMPLEX_DTYPES and not calls.takes_complex(stack):
            raise Misfit("few composed programs are holomorphic, so in complex dtypes they take only jvp and vjp")
        yield from filter(None, (_drawn(Random(f"{draw.seed}/{number}"), draw) for number in range(_PROGRAMS_A_VISIT)))

    def code(self, program: Program) -> Code:
        checked = _checked(program)
        return Code(_CALLEE, ("from jax import lax",), checked.lines, is_sharded=bool(checked.even_splits))

    def semantics(self, program: Program) -> Semantics:
        if program.view is not None:
            raise ValueError("a composed program is judged by all of its results")
        # The forms have no slopes of their own. Those come from the jaxpr of the value, as for a user's function.
        graph = Graph(_checked(program).graph.block, for_derivatives=lambda: written_graph(Case(program, ())))
        return Semantics(meaning_from(program, graph.outputs, graph), graph)

    def particulars(self, case: Case) -> Particulars:
        program, is_extreme = case.program, _holds_extreme_numbers(case)
        emulated = emulate(_checked(program).graph, case.inputs[: len(program.operands)])
        as_written = np.concatenate([y.ravel() for y in emulated.outputs])
        undefined = np.isnan(as_written)
        if not order_of(program.layers):
            return Particulars(
                is_exact=emulated.is_exact, undefined=undefined, as_written=as_written, is_extreme=is_extreme
            )
        if undefined.any():
            return Particulars(undefined=np.ones(math.prod(staged(program).meaning.split.outputs[0].shape), bool))
        return replace(derivative_particulars(case), is_extreme=is_extreme)

    def signature(self, case: Case, result: Result, region: str | None, compiler_part: str) -> Signature:
        """A cause is known by the families of the ops that it needs, and by the part of XLA that it needs.

        Next to a product or a reduction, one elementwise op usually does as well as another.
        """
        assert result.kind is not None
        checked = _checked(case.program)
        ops = [step for step in ops_of(checked.body) if step.form != "shard"]
        families = {family_of(step) for step in ops} - {""}
        needs = sorted(families - _LAYOUTS or {family_of(step) or step.form for step in ops})
        if checked.even_splits:
            needs += [*[UNEVEN] * _is_uneven(case.program), PARTITIONER]
        elif compiler_part:
            needs.append(f"XLA's {compiler_part}")
        # These subtract the largest logit from all. If that gives NaN, how the logits were made is beside the point.
        if "softmax" in families and result.kind is Kind.NONFINITE:
            needs = ["softmax"]
        needs += calls.needs_of(case.program)
        # XLA has named the assertion, whichever ops lead to it.
        if result.kind is Kind.CRASH and (check := failed_check(result.reason)):
            needs = [check]
        if portable_backend(case.backend) != "cpu":
            needs.append(case.backend)
        return Signature(self.name, order_of(case.program.layers), result.kind, "any", tuple(needs))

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
