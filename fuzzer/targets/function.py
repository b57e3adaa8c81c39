"""Users' own functions. A function's meaning is its jaxpr, evaluated exactly, so nobody has to write a reference.

A function is given by name, as `losses.py:f`, or as an object. One with a name is imported wherever it is needed. An
object is pickled if it has to travel. JAX is imported only when a function is traced.
"""

import copy
import itertools
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import cloudpickle

from fuzzer.drawing.cells import stacks_for_a_function, with_stack
from fuzzer.errors import EndsTheProgram, UsageError
from fuzzer.execution.operand_specs import OperandSpec, with_operands
from fuzzer.execution.runners import active_runners
from fuzzer.execution.staging import staged
from fuzzer.execution.text import call_expression
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.graph.graph import Graph
from fuzzer.model import Case, Kind, Outcome, Program, Spec, Target
from fuzzer.model.cells import Cell, Turn
from fuzzer.model.semantics import Code, Particulars, Reading, Semantics
from fuzzer.ops.record import Op, Operand
from fuzzer.oracle.deadline import interrupted_after, time_limit
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.targets.base import BaseTarget, Stored, check_names
from fuzzer.targets.excerpts import source_of_named, source_of_object
from fuzzer.targets.modules import Module, printing_aside, split_name
from fuzzer.targets.naming import callee_for, import_lines, operand_names
from fuzzer.targets.records import meaning_from, record_for
from fuzzer.verdict.together import FEWEST_TOGETHER
from strategies.formats import is_float

# A graph is judged example by example, so it gets fewer than an elementwise op.
_BATCHED_ELEMENTS = 32
# Of a batch of calls, so many are searched for a catalogued op whose formula is wrong, for this long at most.
_MOST_WATCHED, _SECONDS_TO_WATCH = 64, 20
_IMPURE = (
    "the function is impure: it traces to another program each time, as when it draws from np.random or keeps a "
    "count; pass such values in as arguments"
)


@dataclass(frozen=True, eq=False)
class _Parts:
    name: str
    # What its operands are called. It takes them by position.
    operands: tuple[str, ...]
    # The function itself, or else the module where its name leads to it.
    given: Callable[..., Any] | None = None
    module: Module | None = None
    # How to draw the operands, with the keywords for each call; or only the domains that shrinking keeps to.
    specs: Sequence[OperandSpec] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    domains: Sequence[Operand] = ()
    # Take custom_jvp and custom_vjp rules as meant, as for a straight-through estimator.
    trusts_its_rules: bool = False
    # The positions of the operands that carry no rounding.
    exact: tuple[int, ...] = ()
    # The sizes of the leaves that the differentiated operand was joined from.
    leaf_sizes: tuple[int, ...] = ()
    # It was made here from another target's program, so tracing it holds no surprise.
    is_derived: bool = False


class Function(_Parts, BaseTarget):
    @staticmethod
    def of(name: str, function: Callable[..., Any], count: int, **options: Any) -> "Function":
        """For a function object that takes `count` arrays."""
        return Function(name, operand_names(function, count), function, **options)

    @cached_property
    def op(self) -> Op:  # type: ignore[override]
        domains = dict(zip(self.operands, self.domains, strict=False))
        op = replace(record_for(self.name, self.operands), operands=domains, exact=self.exact)
        return with_operands(op, self.specs, self.kwargs) if self.specs else op

    @cached_property
    def function(self) -> Any:
        return self.module.attribute(self._path) if self.module else self.given

    @property
    def _path(self) -> str:
        return self.name.rpartition(":")[2]

    def cell(self, turn: Turn) -> Cell:
        stacks, dtypes = turn.stacks or stacks_for_a_function(self.op), turn.dtypes or self.op.dtypes
        # Each visit has the next stack and the next dtype, and each round starts one dtype further on.
        rounds, place = divmod(turn.explored.visits, len(stacks))
        stack, dtype = stacks[place], dtypes[(rounds + place) % len(dtypes)]
        return replace(with_stack(dtype, stack, plain=True), batched_elements=_BATCHED_ELEMENTS)

    def code(self, program: Program) -> Code:
        callee = callee_for(self.name, self.operands)
        setup = import_lines(self.name, callee, self.module.at_hand().folder) if self.module else ()
        return Code(call_expression(callee, program), setup, objects={callee: self.called})

    def called(self, *args: Any, **kwargs: Any) -> Any:
        with printing_aside() if self.module else nullcontext():
            return self.function(*args, **kwargs)

    def semantics(self, program: Program) -> Semantics:
        """Raises Untraceable if the function cannot be traced at these types."""
        check_names(program)
        whole = replace(program, view=None, exact=())
        placeholder = meaning_from(whole, [Spec((), program.format.name)])
        try:
            stall, is_pure = (None, True) if self.is_derived else _vetted(replace(whole, reading=Reading()))
        except EndsTheProgram as error:
            return Semantics(placeholder, unchecked=str(error))
        if stall:
            return Semantics(placeholder, unchecked=f"it could not be traced: {stall.message}", stall=stall)
        graph = _traced(whole)
        return Semantics(
            meaning_from(program, graph.outputs, graph),
            graph,
            unchecked=graph.unsupported if is_pure else _IMPURE,
            trusts_its_rules=self.trusts_its_rules and graph.has_custom_gradients,
            leaf_sizes=self.leaf_sizes,
        )

    def particulars(self, case: Case) -> Particulars:
        if not any(is_float(spec.dtype) for spec in case.program.inputs):
            return Particulars(Reading(wide_integers=True))
        # Marks cannot go everywhere, as into a function that JAX transposes. Its jaxpr is then its meaning.
        with suppress(ValueError, TypeError, OracleGaveUp, TimeoutError):
            return Particulars(Reading(defined=_deviating_calls(case)))
        return Particulars()

    def stored(self, program: Program) -> Target:
        stage, callee = staged(program), callee_for(self.name, self.operands)
        results = stage.graph.outputs if stage.graph else (Spec((), program.format.name),)
        if self.module:
            source = source_of_named(self.module, self._path, callee, self.operands)
        else:
            source = source_of_object(self.given, callee, self.operands)
        return Stored(self.name, self.operands, results, bool(self.module), self.trusts_its_rules, source)

    @cached_property
    def _pickled(self) -> bytes:
        return bytes(cloudpickle.dumps({part.name: getattr(self, part.name) for part in fields(self)}))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (type(self), self._pickled)


@lru_cache(maxsize=64)
def _unpickled(kind: type[Function], data: bytes) -> Function:
    """Each job that names a function gets the same object, and so what has been traced for it."""
    function = kind(**pickle.loads(data))
    vars(function)["_pickled"] = data
    return function


@lru_cache(maxsize=64)
def _vetted(program: Program) -> tuple[Outcome | None, bool]:
    """The hang or crash that tracing this program ends in, if any, and whether every trace of it is the same."""
    from fuzzer.execution.local import fingerprint_here

    with active_runners() as runners:
        trial = Outcome() if program.target.code(program).is_local else runners.trial_trace(program)
        if trial.problem in (Kind.HANG, Kind.CRASH):
            return trial, True
        try:
            # A function that ended in the runner is not hurried here.
            with interrupted_after(runners.timeout, "") if trial.value is None else nullcontext():
                first = fingerprint_here(program)
        except TimeoutError:
            return Outcome.of_hang(runners.timeout), True
    return None, first == fingerprint_here(program) and trial.value in (None, first)


@lru_cache(maxsize=32)
def _traced(program: Program) -> Graph:
    from fuzzer.tracing.trace import trace

    (function,) = program.target.code(program).objects.values()
    return trace(partial(function, **dict(program.kwargs)), program.inputs, x64=program.x64, reading=program.reading)


def _deviating_calls(case: Case) -> frozenset[int]:
    """The catalogued ops inside a function whose formulas in JAX differ from their definitions at these inputs."""
    from fuzzer.tracing.catalogued import calls_an_op, deviating_calls

    stage = staged(case.program)
    if stage.graph is None or not calls_an_op(stage.graph):
        return frozenset()
    split, count = stage.meaning.split, len(case.program.operands)
    stacked = [placement.gather(x) for placement, x in zip(split.inputs, case.inputs, strict=True)]
    joined = as_one_example(case.program, split.count) if split.count >= FEWEST_TOGETHER else None
    if joined and not _deviating_calls(Case(joined, tuple(stacked))):
        return frozenset()
    marked = _traced(replace(stage.plain, view=None, exact=(), reading=Reading(defined=None)))
    examples = ([x[row, ...] for x in stacked] for row in range(split.count))
    calls = itertools.islice((call[:count] for example in examples for call in split.calls(example)), _MOST_WATCHED)
    with time_limit(_SECONDS_TO_WATCH):
        return frozenset().union(*(deviating_calls(marked, call) for call in calls))


@lru_cache(maxsize=32)
def as_one_function(program: Program) -> Program:
    """A program with no transforms, whose target is this one under its transforms, derivative rules and all."""
    from fuzzer.execution.local import built

    whole = Function.of(program.target.name, built(program), len(program.inputs), is_derived=True)
    return Program(whole, whole.operands, program.inputs, x64=program.x64, exact=program.exact)


@lru_cache(maxsize=32)
def _batched(plain: Program) -> Function:
    import jax

    from fuzzer.execution.local import built

    return Function.of(plain.target.name, jax.vmap(built(plain)), len(plain.inputs), is_derived=True)


def as_one_example(program: Program, count: int) -> Program | None:
    """For so many of a function's examples, stacked: a program whose function takes them all, with no batch around it.

    None unless each example is one call, or one jvp or vjp of it, and JAX can batch that.
    """
    stage, derivatives = staged(program), tuple(layer for layer in program.layers if TRANSFORMS[layer.name].order)
    is_plain = stage.meaning.split.plain and [layer.name for layer in derivatives] in ([], ["jvp"], ["vjp"])
    if not (is_plain and isinstance(program.target, Function)) or stage.semantics.referencing:
        return None
    places, batched = stage.meaning.split.inputs, _batched(replace(stage.plain, exact=()))
    inputs = tuple(Spec((count, *x.example_shape), spec.dtype) for x, spec in zip(places, program.inputs, strict=True))
    exact = (
        *program.exact,
        *(k for k, name in enumerate(program.operands) if not stage.op.operand(name).is_continuous),
    )
    joined = Program(batched, batched.operands, inputs, layers=derivatives, x64=program.x64, exact=exact)
    with suppress(ValueError):
        return None if staged(joined).semantics.unchecked else joined
    return None


def as_written(case: Case) -> Case:
    """The same case, with the jaxpr that JAX's transforms made as its meaning."""
    return Case(as_one_function(case.program), case.inputs, case.backend)


def written_graph(case: Case) -> Graph:
    """That jaxpr's graph."""
    return _traced(replace(staged(as_one_function(case.program)).plain, exact=()))


def load_target(name: str, count: int, **options: Any) -> Target:
    """Import `module:name` or `file.py:name`: a function of `count` arrays with these options, or a whole target."""
    module, path = split_name(name)
    found, name = module.attribute(path), f"{module.source}:{path}"
    if isinstance(found, BaseTarget):
        target = copy.copy(found)
        target.op, target.name = replace(found.op, name=name), name
        return target
    if not callable(found):
        raise UsageError(f"{name} is not a function")
    return Function(name, operand_names(found, count), module=module, **options)
