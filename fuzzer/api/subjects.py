"""What a caller's function is to us, and the checker that all calls share."""

import atexit
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.errors import BeyondRecord, UsageError
from fuzzer.execution.cases import case_for, exact_positions, given_outputs
from fuzzer.execution.functions import function_op, is_function_name, load_function, operand_names
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS, parse_stack
from fuzzer.model import Case, Result
from fuzzer.ops.catalogue import by_any_name, find_op
from fuzzer.ops.record import Op
from strategies.formats import Array

Function = Callable[..., Any] | str

# The runners and mpmath's precision are shared.
LOCK = threading.RLock()


@cache
def shared_checker() -> Checker:
    checker = Checker(timeout=60)
    atexit.register(checker.runners.close)
    return checker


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
class Call:
    """What `check` was asked to judge. The fields are its arguments."""

    fn: Function
    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None = None
    transform: str = "eager"
    wrt: int = 0
    output: int | str | None = None
    backend: str = "cpu"
    custom_gradients: str = "check"
    exact: Sequence[int] | int = ()


@dataclass(frozen=True)
class Subject:
    """A case, with the ways from its flat outputs to the caller's pytree and back. Without them there is none."""

    case: Case
    to_tree: Callable[[Any], Any] | None = None
    from_tree: Callable[[Any], list[Any]] | None = None

    def restore(self, flat: Any) -> Any:
        return self.to_tree(flat) if self.to_tree else flat

    def outputs_from(self, got: Any) -> list[Array]:
        """The case's outputs, from a caller's. Raises UsageError if they are not of its structure and shapes."""
        if self.from_tree:
            return given_outputs(self.case, self.from_tree(got))
        has_several = len(staged(self.case.program).meaning.dtypes) > 1
        return given_outputs(self.case, list(got) if has_several and isinstance(got, tuple | list) else [got])

    def _by_path(self, flat: Any) -> dict[str, Any]:
        if self.to_tree is None:
            return {f"[{k}]": y for k, y in enumerate(flat)} if isinstance(flat, tuple) else {"": flat}
        import jax

        return {jax.tree_util.keystr(path): y for path, y in jax.tree.leaves_with_path(self.to_tree(flat))}

    def leaves_of(self, result: Result) -> dict[str, Result]:
        """The result's leaves by their paths, each with its own part of `got` and `exact`."""
        if result.got is None:
            return {}
        got, exact = self._by_path(result.got), {} if result.exact is None else self._by_path(result.exact)
        # An empty result has no elements to judge, and so no leaves of its own.
        leaves = list(result.leaves.values()) or [replace(result, report="")] * len(got)
        return {
            path: replace(leaf, got=got[path], exact=exact.get(path)) for path, leaf in zip(got, leaves, strict=True)
        }

    def place_of(self, result: Result) -> str | None:
        """The element of a user's function that failed, as the caller would index it, such as `['w'][0, 2]`."""
        evidence = result.evidence
        if self.case.program.function is None or evidence is None or evidence.check != "elements":
            return None
        marks = [np.zeros(y.shape, bool) for y in result.outputs]
        marks[evidence.output].flat[evidence.indices[0]] = True
        for path, leaf in self._by_path(tuple(marks) if isinstance(result.got, tuple) else marks[0]).items():
            if np.any(leaf):
                return path + (str(np.argwhere(leaf)[0].tolist()) if np.ndim(leaf) else "")
        return None


def subject_of(call: Call) -> Subject:
    fn, args, kwargs = call.fn, call.args, call.kwargs or {}
    options: dict[str, Any] = {"transform": call.transform, "output": call.output, "backend": call.backend}
    trusting, exact, op = trusts(call.custom_gradients), exact_positions(call.exact, len(args)), catalogued(fn)
    if op is not None:
        try:
            return Subject(case_for(op, args, kwargs, wrt=call.wrt, exact=exact, **options))
        except BeyondRecord:
            # The function may take more than its record does, and then its jaxpr is the reference.
            if isinstance(fn, str):
                raise
    if isinstance(fn, str):
        name, function = load_function(fn)
        named = function_op(name, function, len(args), is_importable=True, trusts_custom_gradients=trusting)
        return Subject(case_for(named, args, kwargs, wrt=call.wrt, exact=exact, **options))
    import jax

    from fuzzer.execution.pytrees import Flattened

    stack = parse_stack(call.transform)
    transforms = [TRANSFORMS[name] for name in stack]
    order, batch_axes = sum(each.order for each in transforms), sum(bool(each.batches) for each in transforms)
    if order and not 0 <= call.wrt < len(args):
        raise UsageError(f"wrt is {call.wrt}, but the arguments are numbered 0 to {len(args) - 1}")
    flat = Flattened(fn, args, kwargs, [call.wrt] if order else [], batch_axes, join_outputs=call.output is None)
    own = function_op(
        name_of(fn)[0], flat, len(flat.operands), trusts_custom_gradients=trusting, leaf_sizes=flat.joined_sizes
    )
    own = replace(own, names=operand_names(fn, len(args))) if flat.is_plain else own
    try:
        options |= {"wrt": flat.wrt, "exact": flat.operands_of(exact), "x64": jax.config.read("jax_enable_x64")}
        case = case_for(own, flat.operands, {}, **options)
    except UsageError as error:
        if flat.has_joined_outputs and "scalar output" in str(error):
            raise UsageError(
                f"{own.name} has several outputs; pick one for {call.transform}, as with output=0"
            ) from None
        raise
    if not order and call.output is None:
        return Subject(case, flat.like_outputs, flat.from_outputs)
    is_gradient = order == 1 and {"grad", "vjp"} & set(stack)
    return Subject(case, flat.like_argument, flat.from_argument) if is_gradient else Subject(case)
