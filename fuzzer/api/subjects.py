"""From a caller's function and arguments to a case, and from its outputs back to the caller's pytrees."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuzzer.errors import BeyondRecord, UsageError
from fuzzer.execution.cases import CallOptions, case_for, exact_positions, given_outputs
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS, parse_stack
from fuzzer.model import Case, Result, Target
from fuzzer.ops.catalogue import by_any_name
from fuzzer.reports.terminal import Naming
from fuzzer.targets.catalogued import catalogued
from fuzzer.targets.function import Function, load_target
from fuzzer.targets.naming import is_function_name, operand_names
from fuzzer.targets.referenced import loaded_reference, with_reference
from strategies.formats import Array

# A function, or the name of one.
Callee = Callable[..., Any] | str


def _loaded(name: str) -> Any:
    """The object of this public name, if its module has been imported."""
    module, _, attribute = name.rpartition(".")
    return vars(sys.modules[module]).get(attribute) if module in sys.modules else None


def catalogued_as(fn: Callee) -> Target | None:
    if isinstance(fn, str):
        return None if is_function_name(fn) else catalogued(fn)
    if not callable(fn):
        raise UsageError(f"expected a function or the name of one, not {type(fn).__name__}")
    return next((catalogued(name) for name in by_any_name() if _loaded(name) is fn), None)


def name_of(fn: Callable[..., Any]) -> str:
    return f"{getattr(fn, '__module__', None) or 'function'}:{getattr(fn, '__qualname__', type(fn).__name__)}"


def as_function(name: str, fn: Callable[..., Any], flat: Any, **options: Any) -> Function:
    """The target for `flat`, which is `fn` as a function of flat arrays."""
    return Function(name, operand_names(fn if flat.is_plain else flat, len(flat.operands)), flat, **options)


def trusts(custom_gradients: str) -> bool:
    if custom_gradients not in ("check", "trust"):
        raise UsageError(f'custom_gradients is "check" or "trust", not {custom_gradients!r}')
    return custom_gradients == "trust"


@dataclass(frozen=True)
class Call:
    """What `check` was asked to judge. The fields are its arguments."""

    fn: Callee
    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None = None
    transform: str = "eager"
    wrt: int = 0
    output: int | str | None = None
    backend: str = "cpu"
    custom_gradients: str = "check"
    exact: Sequence[int] | int = ()
    timeout: float | str | None = None
    reference: Callee | None = None
    # For reports, if it is not the function's own.
    name: str = ""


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

    @property
    def gives_a_dict(self) -> bool:
        outputs = tuple(np.zeros(place.shape, bool) for place in staged(self.case.program).meaning.split.outputs)
        return isinstance(self.restore(outputs if len(outputs) > 1 else outputs[0]), dict)

    def naming(self, result: Result) -> Naming:
        """For a result whose outputs are still flat."""
        paths = list(self._by_path(result.got)) if result.got is not None else []
        leaves = dict(zip(paths, result.leaves.values(), strict=False)) if len(paths) > 1 else {}
        return Naming(self._place_of(result), leaves)

    def _place_of(self, result: Result) -> str | None:
        """The element of a user's function that failed, as the caller would index it, such as `['w'][0, 2]`."""
        evidence = result.evidence
        if self.case.program.target.is_jaxs or evidence is None or evidence.check != "elements":
            return None
        marks = [np.zeros(y.shape, bool) for y in result.outputs]
        marks[evidence.output].flat[evidence.indices[0]] = True
        for path, leaf in self._by_path(tuple(marks) if isinstance(result.got, tuple) else marks[0]).items():
            if np.any(leaf):
                return path + (str(np.argwhere(leaf)[0].tolist()) if np.ndim(leaf) else "")
        return None


def subject_of(call: Call) -> Subject:
    fn, args, kwargs = call.fn, call.args, call.kwargs or {}
    trusting, exact = trusts(call.custom_gradients), exact_positions(call.exact, len(args))
    options = CallOptions(call.transform, call.wrt, call.output, call.backend, exact=exact)
    if call.reference is not None and isinstance(fn, str):
        fn = fn if is_function_name(fn) else loaded_reference(fn).function
    if (target := catalogued_as(fn)) and call.reference is None:
        try:
            return Subject(case_for(target, args, kwargs, options))
        except BeyondRecord:
            # The function may take more than its record does, and then its jaxpr is the reference.
            if isinstance(fn, str):
                raise
    if isinstance(fn, str):
        target = with_reference(load_target(fn, len(args), trusts_its_rules=trusting), call.reference)
        return Subject(case_for(target, args, kwargs, options))
    import jax

    from fuzzer.execution.pytrees import Flattened

    stack = parse_stack(call.transform)
    transforms = [TRANSFORMS[name] for name in stack]
    order, batch_axes = sum(each.order for each in transforms), sum(bool(each.batches) for each in transforms)
    if order and not 0 <= call.wrt < len(args):
        raise UsageError(f"wrt is {call.wrt}, but the arguments are numbered 0 to {len(args) - 1}")
    flat = Flattened(fn, args, kwargs, [call.wrt] if order else [], batch_axes, join_outputs=call.output is None)
    own = as_function(call.name or name_of(fn), fn, flat, trusts_its_rules=trusting, leaf_sizes=flat.joined_sizes)
    own = with_reference(own, call.reference, flat.calling)
    options = replace(options, wrt=flat.wrt, exact=flat.operands_of(exact), x64=jax.config.read("jax_enable_x64"))
    try:
        case = case_for(own, flat.operands, {}, options)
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
