"""Defaults for a target that an op's record describes. A new kind of target needs only that record and some text.

For example, in a file horner.py:

    class Horner(BaseTarget):
        op = Op("horner", lambda m, x: (x - 1) ** 3, {"x": Domain(0, 2)})
        callee = "horner"
        setup = ("def horner(x): return ((x - 3) * x + 3) * x - 1",)

    CUBE = Horner()

`python -m fuzzer run horner.py:CUBE` then draws, judges, shrinks, stores and replays its cases like any others.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fuzzer.drawing import structure_moves, value_moves
from fuzzer.drawing.cells import cell_for
from fuzzer.drawing.choosing import draw_one
from fuzzer.errors import UsageError
from fuzzer.execution.examples import example_inputs
from fuzzer.execution.staging import needs_x64, staged
from fuzzer.execution.text import call_expression
from fuzzer.execution.transforms import TRANSFORMS, order_of
from fuzzer.model import Case, Kind, Program, Result, Signature, Spec, Target
from fuzzer.model.cells import Cell, Draw, Turn
from fuzzer.model.program import Drawn, Loader, Moves, portable_backend
from fuzzer.model.semantics import Code, Description, Particulars, Semantics
from fuzzer.model.signature import EXTREME_REGIONS
from fuzzer.ops.meaning import meaning_of
from fuzzer.ops.record import Op
from fuzzer.targets.naming import callee_for, import_lines
from fuzzer.targets.records import meaning_from, record_for
from fuzzer.verdict.regions import region_of

# These keep the keywords, dtypes and ranks, which a user has chosen.
KEEPING_THE_CALL = Moves(
    parts=(structure_moves.isolated, structure_moves.fewer_layers, value_moves.untied),
    shapes=(structure_moves.without_batches, structure_moves.shorter_axes),
)


def check_names(program: Program) -> None:
    """Raises ValueError for an operand or a keyword that the target does not take. Both go into program text."""
    op, count = program.target.op, len(program.target.op.required)
    if program.operands[:count] != op.required or not set(program.operands[count:]) <= set(op.optional):
        raise ValueError(f"{op.name} takes the operands {', '.join(op.required + op.optional)}")
    if unknown := [name for name, _ in program.kwargs if not op.takes_keyword(name)]:
        raise ValueError(f"{op.name} has no keyword {unknown[0]!r}")


def _needs(case: Case, region: str) -> tuple[str, ...]:
    """What a case has beyond a plain real call on the CPU. The mode of a derivative is left out."""
    program, op = case.program, case.program.target.op
    needs = {layer.name for layer in program.layers if not TRANSFORMS[layer.name].order}
    needs |= {feed for layer in program.layers for feed in layer.feeds if feed != "argument"}
    needs |= {f"{name}=" for name in dict(program.kwargs).keys() - set(op.mandatory)}
    # Once an op leaves the range, any of its operands can take it there, and any derivative shows it.
    if region not in EXTREME_REGIONS:
        needs |= {f"{name}=" for name in program.operands[len(op.required) :]}
        # A scale matters only beside its location, by making x - loc large or small.
        needs -= {"scale="} if "loc=" in needs else set()
    if region not in EXTREME_REGIONS or not program.target.is_jaxs:
        needs |= {f"wrt {program.operands[x.wrt]}" for x in program.layers if 0 < x.wrt < len(program.operands)}
    if program.view is not None and not order_of(program.layers):
        needs.add(f"output {program.view}")
    if program.format.is_complex:
        needs.add("complex")
    if program.x64 and not needs_x64(program):
        needs.add("x64")
    if portable_backend(case.backend) != "cpu":
        needs.add(case.backend)
    return tuple(sorted(needs))


class BaseTarget:
    """`callee` is the name that `setup`, some lines of Python, gives to the function. See `Target` for the rest."""

    op: Op
    callee: str
    setup: tuple[str, ...] = ()
    is_jaxs = False
    promises_accuracy = True
    requires: tuple[str, ...] = ()
    share = 0.0
    moves = KEEPING_THE_CALL

    @cached_property
    def name(self) -> str:
        return self.op.name

    def cell(self, turn: Turn) -> Cell | None:
        return cell_for(self.op, turn)

    def draw(self, draw: Draw) -> Iterator[Drawn]:
        yield draw_one(self, draw)

    def code(self, program: Program) -> Code:
        return Code(call_expression(self.callee, program), self.setup)

    def semantics(self, program: Program) -> Semantics:
        check_names(program)
        return Semantics(meaning_of(self.op, program.operands, program.inputs, dict(program.kwargs), program.view))

    def particulars(self, case: Case) -> Particulars:
        return Particulars()

    def signature(self, case: Case, result: Result, region: str | None, compiler_part: str) -> Signature:
        assert result.kind is not None
        if result.kind in (Kind.WRONG_TYPE, Kind.ERROR, Kind.DEGRADED):
            region = "any"
        elif region is None:
            inputs = case.inputs if result.example is None else example_inputs(case, result.example)
            region = region_of(case.program, inputs)
        return Signature(self.name, order_of(case.program.layers), result.kind, region, _needs(case, region))

    def describe(self, program: Program) -> Description:
        short = self.name.replace("jax.numpy.", "jnp.").rpartition("<locals>.")[2].removeprefix("__main__:")
        return Description(self.name, short, program.kwargs)

    def stored(self, program: Program) -> Target:
        whole = staged(replace(staged(program).plain, view=None)).meaning
        dtypes = ["int32" if dtype == "int" else dtype for dtype in whole.dtypes]
        results = tuple(Spec(place.shape, dtype) for place, dtype in zip(whole.split.outputs, dtypes, strict=True))
        source = (*self.setup, f"{callee_for(self.name, program.operands)} = {self.callee}")
        return Stored(self.name, program.operands, results, is_importable=":" in self.name, source=source)

    def restored(self, load: Loader) -> Target:
        return self


def described_call(name: str) -> Description:
    """For a call into a library."""
    return Description(name, name.partition("#")[0].replace(":", "."), names_operands=True)


@dataclass(frozen=True, eq=False)
class _Facts:
    name: str
    operands: tuple[str, ...]
    results: tuple[Spec, ...]
    # Whether its name leads to it, as `module:function` does.
    is_importable: bool
    trusts_its_rules: bool = False
    # Lines that define a copy of it. A snippet shows them, and nothing here runs them.
    source: tuple[str, ...] = ()
    # The name of the function that it was judged against, if there was one.
    reference: str = ""
    # For a call into a library: its expression, and the library's name and version.
    call: str = ""
    release: str = ""


class Stored(_Facts, BaseTarget):
    """What a corpus knows of a user's target: enough to write a snippet, and to load it if the user allows that."""

    @cached_property
    def op(self) -> Op:  # type: ignore[override]
        return record_for(self.name, self.operands)

    def code(self, program: Program) -> Code:
        callee = callee_for(self.name, self.operands)
        blank = f"{callee} = ...  # the function that was checked, taking {', '.join(self.operands)}"
        imports = import_lines(self.name, callee) if self.is_importable else ()
        return Code(call_expression(callee, program), self.source or imports or (blank,))

    def semantics(self, program: Program) -> Semantics:
        check_names(program)
        return Semantics(meaning_from(program, self.results), unchecked="the function has not been loaded")

    def describe(self, program: Program) -> Description:
        return described_call(self.name) if self.call else super().describe(program)

    def stored(self, program: Program) -> Target:
        return self

    def restored(self, load: Loader) -> Target:
        if (target := load(self)) is not None:
            return target
        source = self.name.rpartition(":")[0]
        how = f"allow its import with --module {source}" if self.is_importable else "the test that found it replays it"
        how += f": pytest --fuzz-replay {shlex.quote(source)}" * ("::" in source)
        raise UsageError(f"it is about a user's function; {how}")
