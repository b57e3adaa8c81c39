"""A stand-in for `jax.test_util.check_grads` whose tolerance follows the terms that are really summed."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from fuzzer.api.checking import judged, raise_or_warn, severity_named
from fuzzer.api.session import session
from fuzzer.api.subjects import Subject, name_of, trusts
from fuzzer.errors import Untraceable, UsageError, unknown_name
from fuzzer.execution.cases import CallOptions, case_for, with_drawn_directions
from fuzzer.execution.pytrees import Flattened
from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import MAX_ORDER
from fuzzer.model import Case
from fuzzer.model.program import stack_text
from fuzzer.targets.function import Function

_MODES = {"fwd": "jvp", "rev": "vjp"}
# The error that a sum of n terms may have grows as n, and past this it could hide one that is 1% off.
_LONGEST_SUM = 8192
_MOST_BLOCKS = 128


def _with_directions(case: Case, rng: np.random.Generator) -> Iterator[Case]:
    """Random tangents and cotangents; a long one that is summed over also goes in block by block."""
    case = with_drawn_directions(case, rng)
    count, inputs = len(case.program.operands), case.inputs
    yield case
    direction, results = inputs[-1], math.prod(staged(case.program).meaning.split.outputs[0].shape)
    if len(inputs) == count + 1 and direction.size > max(_LONGEST_SUM, 2 * results):
        blocks = np.arange(direction.size).reshape(direction.shape) // max(_LONGEST_SUM, direction.size // _MOST_BLOCKS)
        for block in range(blocks.max() + 1):
            yield case.changed([*inputs[:-1], np.where(blocks == block, direction, np.zeros_like(direction))])


def _groups(args: Sequence[Any]) -> list[list[int]]:
    """The arguments with floats in them, joined where they share a dtype, so that mixed derivatives are seen."""
    groups: dict[str, list[int]] = {}
    for index, argument in enumerate(args):
        leaves = [x for x in jax.tree.leaves(argument) if hasattr(x, "dtype") or isinstance(x, float | complex)]
        dtypes = {str(getattr(x, "dtype", type(x).__name__)) for x in leaves}
        if floats := sorted(name for name in dtypes if "float" in name or "complex" in name):
            groups.setdefault(",".join(floats), []).append(index)
    return list(groups.values()) or [list(range(len(args)))]


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    *,
    fail_on: str = "medium",
    backend: str = "cpu",
    custom_gradients: str = "check",
    seed: int = 0,
    strict: bool = False,
) -> None:
    """Raise AssertionError unless f's derivatives up to `order` are right, in every composition of `modes`.

    >>> check_grads(jnp.sum, (jnp.ones(1000),), order=1)

    Args:
        f: any function that `jax.jit` can trace.
        args: a tuple of its arguments. Each one that holds floats is differentiated in.
        order: from 1 to 3.
        modes: "fwd", "rev" or both.
        atol, rtol, eps: taken so that calls of `jax.test_util.check_grads` work, and not used: nothing needs tuning.
        fail_on, strict: as for `assert_accurate`.
        backend, custom_gradients: as for `check`.
        seed: of the tangents and cotangents.
    """
    __tracebackhide__ = True
    least, rng = severity_named(fail_on), np.random.default_rng(seed)
    modes = [modes] if isinstance(modes, str) else list(modes)
    for mode in modes or [""]:
        if mode not in _MODES:
            raise unknown_name("mode", mode, _MODES)
    if not 1 <= order <= MAX_ORDER:
        raise UsageError(f"order must be from 1 to {MAX_ORDER}, not {order}")
    if not isinstance(args, tuple | list):
        raise UsageError("args must be a tuple of f's arguments, such as (x,)")
    names = [_MODES[mode] for mode in modes]
    stacks = [stack for depth in range(1, order + 1) for stack in itertools.product(names, repeat=depth)]
    with session() as checker:
        for group in _groups(args):
            flat = Flattened(f, args, {}, group)
            target = Function.of(name_of(f), flat, len(flat.operands), trusts_its_rules=trusts(custom_gradients))
            for stack in stacks:
                options = CallOptions(
                    stack_text(stack), flat.wrt, backend=backend, x64=jax.config.read("jax_enable_x64")
                )
                try:
                    case = case_for(target, flat.operands, {}, options)
                except Untraceable as error:
                    raise AssertionError(f"unchecked: {error}") from None
                for directed in _with_directions(case, rng):
                    result, _ = judged(checker, Subject(directed), with_exact=False)
                    raise_or_warn(result, least, strict=strict)
                    if result.failed:
                        break
