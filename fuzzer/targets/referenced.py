"""A user's function that is held to another: a plain JAX function which says what it should compute.

The meaning comes from the reference, evaluated exactly. The rounding that is allowed comes from the function's own
jaxpr, since that is where it declares its dtypes and its quantisation. A function with no jaxpr that can be followed,
such as a callback, is taken to round as its reference would in the arguments' dtypes.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

from fuzzer.errors import Untraceable, UsageError
from fuzzer.execution.staging import staged
from fuzzer.model import Case, Program, Result, Signature, Spec, Target
from fuzzer.model.semantics import Particulars, Reading, Referencing, Semantics
from fuzzer.ops.catalogue import by_any_name, find_op
from fuzzer.targets.base import Stored
from fuzzer.targets.function import Function, load_target
from fuzzer.targets.naming import is_function_name
from strategies.formats import format_of, is_float

T = TypeVar("T", bound=Target)
Adapter = Callable[[Callable[..., Any]], Callable[..., Any]]


def _widened(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In 16 bits, JAX would round the reference's literals, such as a scale of 1 / sqrt(48), as it traces them."""
    import jax

    def wide(x: Any) -> Any:
        is_narrow = isinstance(x, jax.Array) and is_float(x.dtype) and format_of(x.dtype).bits < 32
        return x.astype("float32") if is_narrow else x

    return function(*jax.tree.map(wide, args), **kwargs)


def _cast_like(function: Callable[..., Any], results: Sequence[Spec], *args: Any, **kwargs: Any) -> Any:
    import jax

    outputs = [jax.numpy.asarray(y) for y in jax.tree.leaves(function(*args, **kwargs))]
    pairs = zip(outputs, results, strict=True)
    return [y.astype(like.dtype) if is_float(y.dtype) and is_float(like.dtype) else y for y, like in pairs]


@dataclass(frozen=True, eq=False)
class Referenced(Function):
    """`forms` are the reference as a function of the operands: with those as they are, and widened to 32 bits."""

    reference_name: str = field(kw_only=True)
    forms: tuple[Callable[..., Any], Callable[..., Any]] = field(kw_only=True)

    @cached_property
    def _alone(self) -> Function:
        return Function(**{part.name: getattr(self, part.name) for part in fields(Function)})

    def semantics(self, program: Program) -> Semantics:
        own, stand_in, exact = _sides(replace(program, view=None, exact=(), reading=Reading()))
        if own and own.stall:
            return own
        meant = staged(replace(program, target=exact)).semantics
        followed = (self._alone, stand_in) if own and not own.unchecked else (stand_in,)
        assert meant.graph
        return Semantics(
            meant.meaning,
            staged(replace(program, target=followed[0], reading=Reading())).graph,
            unchecked=meant.unchecked and f"in the reference, {meant.unchecked}",
            leaf_sizes=self.leaf_sizes,
            referencing=Referencing(meant.graph, followed, stand_in),
        )

    def particulars(self, case: Case) -> Particulars:
        *_, exact = _sides(replace(staged(case.program).plain, view=None, exact=(), reading=Reading()))
        return exact.particulars(case.changed(target=exact))

    def signature(self, case: Case, result: Result, region: str | None, compiler_part: str) -> Signature:
        own = super().signature(case, result, region, compiler_part)
        return replace(own, needs=(*own.needs, "reference"))

    def stored(self, program: Program) -> Target:
        stored = super().stored(program)
        assert isinstance(stored, Stored)
        return replace(stored, reference=self.reference_name)


@lru_cache(maxsize=16)
def _sides(program: Program) -> tuple[Semantics | None, Function, Function]:
    """The function's own semantics if it can be traced, and the reference as two targets: rounded, and exact."""
    target, own = program.target, None
    assert isinstance(target, Referenced)
    with suppress(Untraceable):
        own = staged(replace(program, target=target._alone)).semantics

    def derived(form: Callable[..., Any]) -> Function:
        return Function(target.name, target.operands, form, is_derived=True)

    def results_of(form: Callable[..., Any]) -> Sequence[Spec]:
        graph = staged(replace(program, target=derived(form))).graph
        assert graph
        return graph.outputs

    plain, wide = target.forms
    try:
        results = results_of(plain)
    except Untraceable as error:
        raise Untraceable(f"in the reference, {error}") from None
    try:
        results_of(wide)
    except Untraceable:
        # It may carry 16 bits through a loop, whose type cannot change.
        wide = plain
    if own and own.graph:
        meant, given = ([list(each.shape) for each in specs] for specs in (results, own.graph.outputs))
        if meant != given:
            raise UsageError(f"the reference gives results of shapes {meant}, and the function of {given}")
        results = own.graph.outputs
    return own, derived(partial(_cast_like, plain, results)), derived(partial(_cast_like, wide, results))


def loaded_reference(reference: Any) -> Function:
    """From a function, `module:function`, `file.py:function`, or a catalogued name such as `jax.nn.softmax`."""
    if isinstance(reference, str):
        name = reference if is_function_name(reference) else ":".join(find_op(reference).name.rsplit(".", 1))
        if isinstance(loaded := load_target(name, 0), Function):
            return loaded
    if not callable(reference):
        raise UsageError(f"a reference is a JAX function or the name of one, not {reference!r}")
    return Function(getattr(reference, "__qualname__", type(reference).__name__), (), reference)


def with_reference(target: T, reference: Any, adapt: Adapter = lambda function: function) -> T | Referenced:
    """The target as it is, if the reference is None. `adapt` makes the reference take the target's operands."""
    if reference is None:
        return target
    if not isinstance(target, Function):
        raise UsageError(f"{target.name} has a definition of its own; to hold it to another, give it as module:name")
    loaded = loaded_reference(reference)
    parts = {part.name: getattr(target, part.name) for part in fields(Function) if part.name != "trusts_its_rules"}
    forms = adapt(loaded.called), adapt(partial(_widened, loaded.called))
    return Referenced(**parts, reference_name=loaded.name, forms=forms)


def is_catalogued(reference: str) -> bool:
    """For a stored name. Importing one of JAX's own functions needs nobody's leave."""
    return reference.replace(":", ".") in by_any_name()
