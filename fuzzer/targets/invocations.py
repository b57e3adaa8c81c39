"""A call into a library, as an expression of its operands: `distrax.Laplace(loc, scale).cdf(value)`.

That one form serves calls that were inferred, calls that were recorded, and stored findings about either. It may come
from a file, so it is checked before it runs: it holds only operands, plain data, and what the library itself defines.
"""

import ast
import importlib
import importlib.metadata
import inspect
import math
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from typing import Any

from fuzzer.drawing.choosing import draw_one
from fuzzer.drawing.everyday import everyday_inputs
from fuzzer.errors import UsageError
from fuzzer.execution.text import IMPORTS, call_expression
from fuzzer.model import Program, Target
from fuzzer.model.cells import Cell, Draw, Turn
from fuzzer.model.program import Drawn
from fuzzer.model.semantics import Code, Description
from fuzzer.ops.record import Op
from fuzzer.targets.base import Stored, described_call
from fuzzer.targets.function import Function
from fuzzer.targets.modules import Module
from fuzzer.targets.naming import callee_for
from strategies.formats import REAL_DTYPES

# What may be named beside the library: the makers of fixed arrays and keys, and numbers that have no literal.
_OF_JAX = ("np.array", "np.inf", "np.nan", "jax.random.key", "jax.random.PRNGKey")
_DATA = (ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.keyword, ast.UnaryOp, ast.USub, ast.Load)
_LONGEST = 20_000
# The call counts as the fuzzer's own code, so that a fault is put at a line of the library even if that is a framework.
_CALL_FILE = os.path.join(os.path.dirname(__file__), "<call>")
_BATCHED_ELEMENTS, _CASES = 256, 3


def import_name(module: Module) -> str:
    """A file is imported by its stem."""
    return os.path.basename(module.source).removesuffix(".py") if module.is_file else module.source


def package_of(module: Module) -> str:
    return import_name(module).partition(".")[0]


def is_defined_in(package: str, thing: Any) -> bool:
    """Also if it is jitted, or has a custom rule."""
    homes = (getattr(each, "__module__", None) for each in (thing, inspect.unwrap(thing), getattr(thing, "func", None)))
    return any(isinstance(home, str) and home.partition(".")[0] == package for home in homes)


def _dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


@cache
def _released(package: str) -> str:
    """Such as "optax 0.2.9", or nothing for a module that is not installed."""
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return ""


class _Vetter:
    def __init__(self, package: str, operands: Collection[str]) -> None:
        self._package, self._operands = package, operands

    def _named(self, path: str) -> Any:
        first, *rest = path.split(".")
        if first != self._package or any(name.startswith("__") for name in rest):
            raise ValueError(f"{path} is not a part of {self._package}")
        try:
            found = reduce(getattr, rest, importlib.import_module(first))
        except AttributeError:
            raise ValueError(f"this release of {self._package} has no {path}") from None
        if not (callable(found) and is_defined_in(self._package, found)):
            raise ValueError(f"{path} is not defined by {self._package}")
        return found

    def vet(self, node: ast.AST) -> None:
        if path := _dotted(node):
            if path not in (*self._operands, *_OF_JAX):
                self._named(path)
        elif isinstance(node, ast.Attribute):
            if node.attr.startswith("_") or not (isinstance(node.value, ast.Call) and _dotted(node.value.func)):
                raise ValueError(f"`{node.attr}` is not a public member of an object of {self._package}")
            self._named(str(_dotted(node.value.func)))
            self.vet(node.value)
        elif isinstance(node, (ast.Call, *_DATA)):
            for child in ast.iter_child_nodes(node):
                self.vet(child)
        else:
            raise ValueError(f"it holds `{ast.unparse(node)[:40]}`, which is neither data nor a call")


def function_from(module: Module, call: str, operands: Collection[str]) -> Any:
    """Imports the module. Raises UsageError if the call is more than the module's user has allowed."""
    module.imported_names()
    names, package = dict[str, Any](), package_of(module)
    exec(f"{IMPORTS}\nimport {import_name(module)}", names)
    try:
        if len(call) > _LONGEST:
            raise ValueError("it is too long")
        _Vetter(package, operands).vet(tree := ast.parse(call, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot make the call {call[:100]!r}: {error}") from None
    return eval(compile(f"lambda {', '.join(operands)}: {ast.unparse(tree)}", _CALL_FILE, "eval"), names)


@dataclass(frozen=True, eq=False)
class Invoked(Function):
    """Its name is `module:function` or `module:Class.method`, with `#label` if that is called in several ways."""

    call: str = field(kw_only=True)
    # It gets the other real dtypes too, after its own.
    varies_dtypes: bool = field(default=False, kw_only=True)

    @cached_property
    def op(self) -> Op:  # type: ignore[override]
        op = super().op
        others = REAL_DTYPES if self.varies_dtypes and op.dtypes[0] in REAL_DTYPES else ()
        # The classes take turns, so that a short campaign sees a method of each.
        return replace(op, family=self._path.partition(".")[0], dtypes=tuple(dict.fromkeys((*op.dtypes, *others))))

    @cached_property
    def function(self) -> Any:
        assert self.module
        return function_from(self.module, self.call, self.operands)

    def cell(self, turn: Turn) -> Cell:
        cell, has_arrays = super().cell(turn), any(spec.shape for spec in self.specs)
        # An eager call compiles each primitive apart. Only on scalars do hundreds of functions share those.
        is_slow = has_arrays and cell.stack and not turn.stacks and "jit" not in cell.stack and turn.is_wide
        return replace(cell, stack=(*(cell.stack or ()), *["jit"] * bool(is_slow)), batched_elements=_BATCHED_ELEMENTS)

    def draw(self, draw: Draw) -> Iterator[Drawn]:
        """Only everyday values, unless others are asked for. Extreme ones fail most formulas, and trouble few users."""
        drawn = draw_one(self, draw)
        seeds = range(draw.seed, draw.seed + (1 if draw.is_quick else _CASES))
        yield (
            drawn if draw.families else Drawn(drawn.program, inputs=[everyday_inputs(drawn.program, k) for k in seeds])
        )

    def _lines(self, folder: str) -> tuple[str, ...]:
        assert self.module
        path = [f"import sys; sys.path.insert(0, {folder!a})"] if self.module.files else []
        call = ast.unparse(ast.parse(self.call, mode="eval"))
        definition = f"{callee_for(self.name, self.operands)} = lambda {', '.join(self.operands)}: {call}"
        return *path, f"import {import_name(self.module)}", definition

    def code(self, program: Program) -> Code:
        assert self.module and self.function
        callee = callee_for(self.name, self.operands)
        lines = self._lines(self.module.at_hand().folder)
        return Code(call_expression(callee, program), lines, objects={callee: self.called})

    def describe(self, program: Program) -> Description:
        return described_call(self.name)

    def stored(self, program: Program) -> Target:
        stored = Function.stored(Function(self.name, self.operands, self.function), program)
        assert isinstance(stored, Stored) and self.module
        source = self._lines(os.path.dirname(self.module.source) or "." if self.module.is_file else ".")
        release = _released(package_of(self.module))
        changes = {"trusts_its_rules": self.trusts_its_rules, "call": self.call, "release": release}
        return replace(stored, is_importable=True, source=source, **changes)  # type: ignore[arg-type]


def literal_text(value: Any) -> str:
    """A plain value in a call. Raises ValueError for anything else."""
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if value is None or type(value) in (bool, int, float, str):
        return ascii(value)
    raise ValueError(f"it takes a {type(value).__name__}, which is not plain data")
