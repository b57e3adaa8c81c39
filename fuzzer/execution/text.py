"""A program as Python text. The runner executes the very lines that a snippet shows."""

import ast
import inspect
import math
import re
import textwrap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from fuzzer.execution.staging import Staged
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.jax_internals import SHARD_MAP_IMPORTS
from fuzzer.model import Program
from fuzzer.ops.meaning import view_of

IMPORTS = "import jax, jax.numpy as jnp, numpy as np"
# The transformed function. No operand has this name, so no lambda can hide it.
FUNCTION = "fun"


def bare_lines(source: str) -> list[str]:
    """Without annotations, docstrings or blank lines, so that a snippet is short and needs no more imports."""
    module = ast.parse(textwrap.dedent(source))
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.FunctionDef):
            node.body = node.body[bool(ast.get_docstring(node)) :]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return [line for line in ast.unparse(module).splitlines() if line.strip()]


@cache
def source_lines(function: Callable[..., Any]) -> tuple[str, ...]:
    """One of our own functions, to be sent to a runner. It must import whatever it needs itself."""
    return tuple(bare_lines(inspect.getsource(function)))


@cache
def module_lines(name: str) -> tuple[str, ...]:
    """A module beside this one, to follow IMPORTS. It is read rather than imported, as importing JAX takes a second."""
    needless = ("import jax", "import numpy as np", "from typing import Any", "from collections.abc import Callable")
    lines = bare_lines(Path(__file__).with_name(f"{name}.py").read_text())
    return tuple(line for line in lines if line not in needless)


def literal(value: Any) -> str:
    """A keyword's value as source text. Only plain data gets through."""
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if value is None or type(value) in (bool, int, float, str):
        return ascii(value)
    raise ValueError(f"a keyword must be None, a number, a string or a tuple of those, not {type(value).__name__}")


def call_expression(name: str, program: Program) -> str:
    """A function of the operands alone, which calls `name` with the program's keywords and takes its view."""
    op = program.target.op
    by_name = [f"{operand}={operand}" for operand in program.operands[len(op.required) :]]
    values = {key: literal(value) for key, value in program.kwargs}
    if op.template:
        placed = set(re.findall(r"\{(\w+)\}", op.template))
        rest = [text for text in by_name + [f"{k}={v}" for k, v in values.items()] if text.split("=")[0] not in placed]
        operands = {operand: operand for operand in program.operands}
        call = op.template.format(**operands, **values, keywords=", ".join(rest)).replace(", )", ")")
    elif by_name or values or program.view is not None:
        call = f"{name}({', '.join([*op.required, *by_name, *(f'{k}={v}' for k, v in values.items())])})"
    else:
        return name
    if program.view is not None:
        call = view_of(op, program.view, dict(program.kwargs)).expression.replace("{}", call)
    return f"lambda {', '.join(program.operands)}: {call}"


def setup_lines(staged: Staged, *, has_objects: bool = False) -> list[str]:
    """What must run before the definition. A process that has the target's objects needs none of its setup."""
    lines = [IMPORTS] if has_objects else [IMPORTS, *staged.code.setup]
    if any(layer.name == "shard_map" for layer in staged.program.layers):
        lines += SHARD_MAP_IMPORTS
    return lines


def definition_lines(staged: Staged) -> list[str]:
    """Lines that define FUNCTION."""
    lines: list[str] = []
    own, expression = staged.code.definition, staged.code.expression
    for site in staged.sites:
        write = TRANSFORMS[site.layer.name].text
        # Nest while that stays readable; a lambda inside or around it gets a line of its own.
        if "(" in expression and "lambda" in write(site, expression):
            lines.append(f"{FUNCTION}{len(lines)} = {expression}")
            expression = f"{FUNCTION}{len(lines) - 1}"
        expression = write(site, expression)
    if (options := dict(staged.program.compiler_options)) and not any(site.options for site in staged.sites):
        expression = f"jax.jit({expression}, compiler_options={options!a})"
    if staged.program.highest_precision:
        if staged.states_a_precision:
            lines += module_lines("emulation")
            expression = f"emulated({expression}, 23, raising=True)"
        body = f'    with jax.default_matmul_precision("highest"): return ({expression})(*inputs)'
        return [*own, *lines, f"def {FUNCTION}(*inputs):", body]
    return [*own, *lines, f"{FUNCTION} = {expression}"]
