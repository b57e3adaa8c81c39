"""What a caller's function is to us, and the judge that all calls share."""

import atexit
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from fuzzer.errors import BeyondRecord, UsageError
from fuzzer.execution.cases import case_for
from fuzzer.execution.functions import function_op, is_function_name, load_function, operand_names
from fuzzer.execution.transforms import TRANSFORMS, parse_stack
from fuzzer.model import Case, Result
from fuzzer.ops.catalogue import by_any_name, find_op
from fuzzer.ops.record import Op
from fuzzer.verdict.judge import Judge

Function = Callable[..., Any] | str

# The runners and mpmath's precision are shared.
LOCK = threading.RLock()


@cache
def shared_judge() -> Judge:
    judge = Judge(timeout=60)
    atexit.register(judge.runners.close)
    return judge


def _loaded(name: str) -> Any:
    """The object of this public name, if its module has been imported."""
    module, _, attribute = name.rpartition(".")
    return vars(sys.modules[module]).get(attribute) if module in sys.modules else None


def catalogued(fn: Function) -> Op | None:
    if isinstance(fn, str):
        return None if is_function_name(fn) else find_op(fn)
    if not callable(fn):
        raise UsageError(f"expected a function or the name of one, not {type(fn).__name__}")
    return next((op for name, op in by_any_name().items() if _loaded(name) is fn), None)


def name_of(fn: Callable[..., Any]) -> tuple[str, bool]:
    """`module:name`, and whether that name leads back to the function."""
    module, name = getattr(fn, "__module__", None) or "function", getattr(fn, "__qualname__", type(fn).__name__)
    return f"{module}:{name}", module != "__main__" and _loaded(f"{module}.{name}") is fn


def trusts(custom_gradients: str) -> bool:
    if custom_gradients not in ("check", "trust"):
        raise UsageError(f'custom_gradients is "check" or "trust", not {custom_gradients!r}')
    return custom_gradients == "trust"


@dataclass(frozen=True)
class Subject:
    """A case, and how to give its outputs the caller's structure."""

    case: Case
    restore: Callable[[Any], Any] = lambda flat: flat

    def place_of(self, result: Result) -> str | None:
        """The element of a user's function that failed, as the caller would index it, such as `['w'][0, 2]`."""
        evidence = result.evidence
        if self.case.program.function is None or evidence is None or evidence.check != "elements":
            return None
        import jax

        several = isinstance(result.got, tuple)
        marks = [np.zeros(y.shape, bool) for y in result.outputs]
        marks[evidence.output].flat[evidence.indices[0]] = True
        for path, leaf in jax.tree.leaves_with_path(self.restore(tuple(marks) if several else marks[0])):
            if np.any(leaf):
                return jax.tree_util.keystr(path) + (str(np.argwhere(leaf)[0].tolist()) if np.ndim(leaf) else "")
        return None


def subject_of(
    fn: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    *,
    transform: str,
    wrt: int,
    output: int | str | None,
    backend: str = "cpu",
    custom_gradients: str = "check",
) -> Subject:
    options: dict[str, Any] = {"transform": transform, "output": output, "backend": backend}
    fields, kwargs, op = {"trusts_custom_gradients": trusts(custom_gradients)}, kwargs or {}, catalogued(fn)
    if op is not None:
        try:
            return Subject(case_for(op, args, kwargs, wrt=wrt, **options))
        except BeyondRecord:
            # The function may take more than its record does, and then its jaxpr is the reference.
            if isinstance(fn, str):
                raise
    if isinstance(fn, str):
        name, function = load_function(fn)
        named = function_op(name, function, len(args), is_importable=True, **fields)
        return Subject(case_for(named, args, kwargs, wrt=wrt, **options))
    import jax

    from fuzzer.execution.pytrees import Flattened

    transforms = [TRANSFORMS[name] for name in parse_stack(transform)]
    order, batch_axes = sum(each.order for each in transforms), sum(bool(each.batches) for each in transforms)
    if order and not 0 <= wrt < len(args):
        raise UsageError(f"wrt is {wrt}, but the arguments are numbered 0 to {len(args) - 1}")
    flat = Flattened(fn, args, kwargs, [wrt] if order else [], batch_axes, join_outputs=output is None)
    own = function_op(name_of(fn)[0], flat, len(flat.operands), **fields)
    own = replace(own, names=operand_names(fn, len(args))) if flat.is_plain else own
    try:
        case = case_for(own, flat.operands, {}, wrt=flat.wrt, x64=jax.config.read("jax_enable_x64"), **options)
    except UsageError as error:
        if flat.has_joined_outputs and "scalar output" in str(error):
            raise UsageError(f"{own.name} has several outputs; pick one for {transform}, as with output=0") from None
        raise
    if not order and output is None:
        return Subject(case, flat.like_outputs)
    is_gradient = order == 1 and {"grad", "vjp"} & set(parse_stack(transform))
    return Subject(case, flat.like_argument) if is_gradient else Subject(case)
