"""Source for a function object, with the values that it closes over or is called with.

A local function is written inside a maker whose parameters are its free variables, so their names hide none of the
snippet's or the file's. Whatever has no faithful text raises ValueError.
"""

import ast
import functools
import inspect
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fuzzer.execution.text import literal

# A larger array is written as its bytes, which is shorter.
_MOST_WRITTEN_OUT = 32


def _is_jitted(value: Any) -> bool:
    return type(value).__name__ == "PjitFunction"


def _begins(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return node.name == code.co_name and first_line == code.co_firstlineno
    if not (isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno):
        return False
    # Of several on one line, it is the one whose body is the span of this code's instructions.
    spans = [(line, start, last, end) for line, last, start, end in code.co_positions() if end]
    body = node.body
    ends = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return all(ends[0] <= span[:2] and span[2:] <= ends[1] for span in spans)


def _public_name(value: Any) -> tuple[ModuleType, str] | None:
    """The module and the name under which this very object is found, if any."""
    module, name = sys.modules.get(getattr(value, "__module__", None) or ""), getattr(value, "__name__", "")
    return (module, name) if module and vars(module).get(name) is value else None


def _is_installed(module: ModuleType) -> bool:
    folders = [sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")]
    return (getattr(module, "__file__", None) or folders[0]).startswith(tuple(folders))


class Writer:
    """`statements` must run before any text that it has given. They may use the top-level names of `home`."""

    def __init__(self, names: Mapping[int, str]) -> None:
        """`names` has the text for some objects already, by their ids."""
        self.statements: list[ast.stmt] = []
        self.home: ast.Module = ast.Module([], [])
        self._globals: dict[str, Any] | None = None
        self._names, self._under_way = dict(names), set[int]()

    def call(self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        arguments = [*map(self.text, args), *(f"{name}={self.text(value)}" for name, value in kwargs.items())]
        return f"{function}({', '.join(arguments)})"

    def text(self, value: Any) -> str:
        if id(value) in self._names:
            return self._names[id(value)]
        if id(value) in self._under_way:
            raise ValueError("it refers to itself")
        self._under_way.add(id(value))
        try:
            return self._callable(value) if callable(value) else self._data(value)
        finally:
            self._under_way.remove(id(value))

    def _data(self, value: Any) -> str:
        if type(value) in (tuple, list):
            items = "".join(f"{self.text(item)}, " for item in value)
            return f"({items})" if type(value) is tuple else f"[{items}]"
        if type(value) is dict:
            return f"{{{', '.join(f'{self.text(key)}: {self.text(item)}' for key, item in value.items())}}}"
        if type(value) is complex:
            return f"complex({literal(value.real)}, {literal(value.imag)})"
        if isinstance(value, ModuleType):
            return self._imported(value)
        if isinstance(value, np.dtype):
            return f"jnp.dtype({value.name!a})"
        return self._array(value) if hasattr(value, "dtype") else literal(value)

    def _array(self, value: Any) -> str:
        import jax

        if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            data, kind = self.text(jax.random.key_data(value)), str(jax.random.key_impl(value))
            return f"jax.random.wrap_key_data({data}, impl={kind!a})"
        if not isinstance(value, np.ndarray | np.generic | jax.Array) or value.dtype.kind not in "biufcV":
            raise ValueError(f"{type(value).__name__} is no array of numbers")
        x = np.asarray(value)
        if getattr(value, "weak_type", False) and not x.ndim:
            return f"jnp.asarray({self.text(x.item())})"
        text = f"np.frombuffer(bytes.fromhex({x.tobytes().hex()!a}), {x.dtype.name!a}).reshape({x.shape})"
        if 0 < x.size <= _MOST_WRITTEN_OUT:
            text = f"np.array({self.text(x.tolist())}, {x.dtype.name!a})" + "[()]" * isinstance(value, np.generic)
        # The snippet turns x64 on only after these lines, and until then JAX would narrow 64 bits.
        return f"jnp.array({text})" if isinstance(value, jax.Array) and x.real.itemsize < 8 else text

    def _imported(self, module: ModuleType) -> str:
        alias = f"_{module.__name__.replace('.', '_')}"
        self.statements += ast.parse(f"import {module.__name__} as {alias}").body
        self._names[id(module)] = alias
        return alias

    def _callable(self, value: Any) -> str:
        if public := _public_name(value):
            module, name = public
            is_home = not _is_installed(module) and self._is_at_home(vars(module), module)
            return name if is_home else f"{self._imported(module)}.{name}"
        if isinstance(value, functools.partial):
            return self.call(f"{self._imported(functools)}.partial", [value.func, *value.args], value.keywords)
        if _is_jitted(value):
            return self.text(value.__wrapped__)
        if isinstance(value, FunctionType) and self._is_at_home(value.__globals__, value.__code__):
            if "__wrapped__" in vars(value) and _is_installed(sys.modules[value.__globals__["__name__"]]):
                raise ValueError("it is a library's transform of another function")
            return self._local(value)
        raise ValueError(f"{type(value).__name__} has no source")

    def _is_at_home(self, names: dict[str, Any], located: ModuleType | CodeType) -> bool:
        """The file of the first function that is met is the one that the snippet has an excerpt of."""
        if self._globals is None:
            self._globals, self.home = names, ast.parse("".join(inspect.findsource(located)[0]))
            for node in ast.walk(self.home):
                if isinstance(node, ast.ImportFrom) and node.level and names.get("__package__"):
                    package = names["__package__"].rsplit(".", node.level - 1)[0]
                    node.module, node.level = ".".join(filter(None, [package, node.module])), 0
        return names is self._globals

    def _local(self, function: FunctionType) -> str:
        code = function.__code__
        # A lambda that holds another also spans that one's instructions, and the walk meets it first.
        *_, found = (each for each in ast.walk(self.home) if _begins(each, code))
        node: Any = ast.parse(ast.unparse(found)).body[0]
        node = node if isinstance(node, ast.FunctionDef) else node.value
        # Defaults were evaluated in a scope that is gone, and this is the function inside its decorators.
        keywords, node.decorator_list = function.__kwdefaults__ or {}, []
        node.args.defaults = [self._node(value) for value in function.__defaults__ or ()]
        node.args.kw_defaults = [
            self._node(keywords[x.arg]) if x.arg in keywords else None for x in node.args.kwonlyargs
        ]
        cells = zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True)
        free = {name: value for name, value in cells if not (value is function and name == code.co_name)}
        if isinstance(node, ast.Lambda) and not free:
            return f"({ast.unparse(node)})"
        made = self.call("", [], free)
        maker: Any = ast.parse(f"def _make_{len(self.statements)}({', '.join(free)}): pass").body[0]
        maker.body = [ast.Return(node)] if isinstance(node, ast.Lambda) else [node, ast.Return(ast.Name(node.name))]
        self.statements.append(maker)
        return f"{maker.name}{made}"

    def _node(self, value: Any) -> ast.expr:
        return ast.parse(self.text(value), mode="eval").body
