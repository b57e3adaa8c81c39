"""The names of users' functions, such as `losses.py:f` and `optax.losses:log_cosh`, and their names in program text."""

import inspect
import keyword
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

_IDENTIFIERS = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
IMPORTABLE = re.compile(rf"(?P<source>.+\.py|{_IDENTIFIERS}):(?P<path>{_IDENTIFIERS})")
# Names that the program's text and the snippet use for things of their own.
_TAKEN = re.compile(r"jax|jnp|np|os|old|P|row|got|exact|outputs|tolerance|shard_map|emulated|(fun|(co)?tangent)\d*")


def is_function_name(target: str) -> bool:
    return ":" in target


def is_free(name: str) -> bool:
    """Whether it can name a variable in a program's text."""
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and not _TAKEN.fullmatch(name)


def operand_names(function: Callable[..., Any], count: int) -> tuple[str, ...]:
    """The function's own names for its first parameters, where they can stand in a program's text."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[:count]
    except (TypeError, ValueError):
        parameters = []
    names = tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return names if len(names) == count and all(map(is_free, names)) else tuple(f"x{i}" for i in range(count))


def callee_for(name: str, operands: Sequence[str]) -> str:
    last = re.split("[:.]", name)[-1]
    return last if is_free(last) and last not in operands else "your_function"


def import_lines(name: str, callee: str, folder: str = "") -> tuple[str, ...]:
    """Lines that bind `callee` to the function of this name. `folder` holds its module, if the name does not say."""
    if not (match := IMPORTABLE.fullmatch(name)):
        return ()
    source, (first, dot, rest) = match["source"], match["path"].partition(".")
    if source.endswith(".py"):
        file = os.path.join(folder, os.path.basename(source)) if folder else source
        path = f"import runpy, sys; sys.path.insert(0, {os.path.dirname(file) or '.'!a})"
        return path, f"{callee} = runpy.run_path({file!a})[{first!a}]{dot}{rest}"
    lines = [f"import sys; sys.path.insert(0, {folder!a})"] if folder else []
    if rest:
        return *lines, f"from {source} import {first}; {callee} = {match['path']}"
    return *lines, f"from {source} import {first}" + (f" as {callee}" if first != callee else "")
