"""Every op, found by name. A family is a module of `fuzzer.ops.families` with a list called OPS."""

import fnmatch
import importlib
import pkgutil
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from types import ModuleType

from fuzzer.errors import unknown_name
from fuzzer.ops import families
from fuzzer.ops.record import Op

_SHORT_FORMS = {"jnp": "jax.numpy", "jsp": "jax.scipy", "lax": "jax.lax", "nn": "jax.nn"}


def _families() -> dict[str, ModuleType]:
    names = (module.name for module in pkgutil.iter_modules(families.__path__))
    return {name.replace("_", "-"): importlib.import_module(f"{families.__name__}.{name}") for name in names}


@cache
def all_ops() -> dict[str, Op]:
    """By public name, aliases left out."""
    ops: dict[str, Op] = {}
    for family, module in _families().items():
        for op in module.OPS:
            assert op.name not in ops, f"{op.name} is defined twice"
            ops[op.name] = replace(op, family=family)
    return ops


def uncovered_reasons() -> dict[str, str]:
    return {name: why for module in _families().values() for name, why in getattr(module, "UNCOVERED", {}).items()}


@cache
def by_any_name() -> dict[str, Op]:
    return {name: op for op in all_ops().values() for name in (op.name, *op.aliases)}


def full_name(name: str) -> str:
    head, dot, rest = name.partition(".")
    return _SHORT_FORMS[head] + dot + rest if dot and head in _SHORT_FORMS else name


def find_op(name: str) -> Op:
    try:
        return by_any_name()[full_name(name)]
    except KeyError:
        raise unknown_name("op", name, by_any_name()) from None


def select_ops(patterns: Iterable[str]) -> list[Op]:
    """The ops that these names or globs match, each once. No pattern means all."""
    chosen: dict[str, Op] = {}
    for pattern in list(patterns) or ["*"]:
        names = [name for name in by_any_name() if fnmatch.fnmatchcase(name, full_name(pattern))]
        chosen.update((op.name, op) for op in map(find_op, names or [pattern]))
    return list(chosen.values())
