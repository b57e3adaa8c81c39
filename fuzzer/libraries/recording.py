"""Note the calls that other code makes into a package, as data: the call as text, and what each operand was like.

While a `Recorder` is open, the package's public functions and methods are wrapped. Only the outermost call counts,
since the package's calls of itself need not keep to its public domains.
"""

import functools
import importlib
import inspect
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import jax
import numpy as np

from fuzzer.errors import UsageError
from fuzzer.libraries.inference import operand_name
from fuzzer.libraries.recorded import Recorded, Seen, seen_in
from fuzzer.targets.invocations import is_defined_in, literal_text

# Objects whose making is remembered; and calls of one function that are noted.
_MOST_OBJECTS, _MOST_CALLS = 1000, 200
_MOST_OPERANDS, _LARGEST_LITERAL = 32, 16
Making = tuple[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]]


class _Proxy:
    """A jitted function, or one with a custom rule, keeps its attributes."""

    def __init__(self, original: Any, wrapper: Callable[..., Any]) -> None:
        self.__wrapped__, self._wrapper, self.__doc__ = original, wrapper, original.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


class _Writer:
    """Turns arguments into text, and arrays into operands. Raises ValueError for what is neither."""

    def __init__(self, recorder: "Recorder") -> None:
        self._recorder, self.operands = recorder, dict[str, Seen]()

    def _operand(self, name: str, seen: Seen) -> str:
        if len(self.operands) == _MOST_OPERANDS:
            raise ValueError(f"it takes more than {_MOST_OPERANDS} arrays")
        name = operand_name(name if name.isidentifier() and name.isascii() else "x")
        self.operands[name := name + str(len(self.operands)) * (name in self.operands)] = seen
        return name

    def _text(self, value: Any, name: str, *, is_setting: bool) -> str:
        def inner(item: Any, key: object = "") -> str:
            return self._text(item, key if isinstance(key, str) and key else name, is_setting=is_setting)

        if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            return "jax.random.key(0)"
        if isinstance(value, jax.Array | np.ndarray | np.floating) or (type(value) is float and not is_setting):
            is_key = np.shape(value) == (2,) and getattr(value, "dtype", None) == np.uint32
            return "jax.random.PRNGKey(0)" if is_key else self._operand(name, seen_in(value))
        if type(value) in (list, tuple):
            items = ", ".join(map(inner, value))
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if type(value) is dict:
            return "{" + ", ".join(f"{literal_text(key)}: {inner(item, key)}" for key, item in value.items()) + "}"
        if making := self._recorder.making_of(value):
            return self.call(*making)
        if callable(value) and (path := self._recorder.path_of(value)):
            return path
        with suppress(TypeError):
            value = np.dtype(value).name if isinstance(value, np.dtype | type) else value
        return literal_text(value.item() if isinstance(value, np.generic) else value)

    def call(self, callee: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """`function` is a method if `args` begins with its object."""
        parameters, is_method = inspect.signature(function).parameters, "." in function.__qualname__.rpartition(">.")[2]
        names = [*parameters, *[next(reversed(parameters), "x")] * len(args)]

        def text(name: str, value: Any) -> str:
            # A float with a default is a setting, unless it is a parameter of an object, as a distribution's scale is.
            has_default = name in parameters and parameters[name].default is not inspect.Parameter.empty
            return self._text(value, name, is_setting=has_default and function.__name__ != "__init__")

        texts = [text(*pair) for pair in list(zip(names, args, strict=False))[is_method:]]
        return f"{callee}({', '.join([*texts, *(f'{name}={text(name, value)}' for name, value in kwargs.items())])})"


class Recorder:
    """`calls` has what was noted, and `left_out` why a function's call was not, by the function's name."""

    def __init__(self, modules: list[str]) -> None:
        self.calls: list[Recorded] = []
        self.left_out: dict[str, str] = {}
        self._modules, self._state, self._counts = modules, threading.local(), dict[str, int]()
        self._objects: OrderedDict[int, tuple[Any, Making]] = OrderedDict()
        # By the id of a public function or class: its module and its name.
        self._names: dict[int, tuple[str, str]] = {}

    def making_of(self, value: Any) -> Making | None:
        return self._objects.get(id(value), (None, None))[1]

    def path_of(self, value: Any) -> str | None:
        found = self._names.get(id(value)) or self._names.get(id(getattr(value, "__wrapped__", None)))
        return found and ".".join(found)

    def _note(self, name: str, write: Callable[[_Writer], str]) -> None:
        self._counts[name] = self._counts.get(name, 0) + 1
        if self._counts[name] <= _MOST_CALLS:
            try:
                call = write(writer := _Writer(self))
                self.calls.append(Recorded(name, call, writer.operands))
            except (ValueError, TypeError, AttributeError, RuntimeError) as error:
                self.left_out.setdefault(name, str(error))

    def _watching(self, function: Any, after: Callable[[tuple[Any, ...], dict[str, Any]], None]) -> Any:
        """A call that raises is not noted, since a test may have made it to see that."""

        @functools.wraps(function, updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if getattr(self._state, "is_inside", False):
                return function(*args, **kwargs)
            self._state.is_inside = True
            try:
                result = function(*args, **kwargs)
                after(args, kwargs)
                return result
            finally:
                self._state.is_inside = False

        return wrapper if inspect.isfunction(function) else _Proxy(function, wrapper)

    def _of_function(self, function: Any, module: str, name: str) -> Any:
        def after(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            self._note(f"{module}:{name}", lambda writer: writer.call(f"{module}.{name}", function, args, kwargs))

        return self._watching(function, after)

    def _of_method(self, method: Any, name: str, *, is_property: bool = False) -> Any:
        def after(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            if not args or (known := self._names.get(id(type(args[0])))) is None:
                return
            if name == "__init__":
                self._objects[id(args[0])] = args[0], (".".join(known), method, args, kwargs)
                if len(self._objects) > _MOST_OBJECTS:
                    self._objects.popitem(last=False)
            elif making := self.making_of(args[0]):

                def write(writer: _Writer) -> str:
                    callee = writer.call(*making) + f".{name}" * (name != "__call__")
                    return callee if is_property else writer.call(callee, method, args, kwargs)

                self._note(f"{known[0]}:{known[1]}.{name}", write)

        return self._watching(method, after)

    def _public(self) -> Iterator[Any]:
        """Each under its shortest name."""
        for asked in self._modules:
            try:
                importlib.import_module(asked)
            except Exception as error:
                raise UsageError(f"importing {asked} failed with {type(error).__name__}: {error}") from None
            inside = [name for name in list(sys.modules) if f"{name}.".startswith(f"{asked}.")]
            for module in sorted((name for name in inside if "._" not in name[len(asked) :]), key=len):
                for name, thing in list(vars(sys.modules[module]).items()):
                    is_own = callable(thing) and is_defined_in(asked.partition(".")[0], thing)
                    if is_own and not name.startswith("_") and id(thing) not in self._names:
                        self._names[id(thing)] = module, name
                        yield thing

    def _replacements(self) -> Iterator[tuple[Any, str, Any]]:
        packages, things = {name.partition(".")[0] for name in self._modules}, list(self._public())
        classes = {base for thing in things if inspect.isclass(thing) for base in thing.__mro__}
        for kind in (kind for kind in classes if kind.__module__.partition(".")[0] in packages):
            for name, member in list(vars(kind).items()):
                if (name.startswith("_") and name not in ("__init__", "__call__")) or name.startswith("tree_"):
                    continue
                if inspect.isfunction(member):
                    yield kind, name, self._of_method(member, name)
                elif type(member) is property and inspect.isfunction(member.fget):
                    yield kind, name, member.getter(self._of_method(member.fget, name, is_property=True))
        functions = (thing for thing in things if inspect.isfunction(inspect.unwrap(thing)))
        wrappers = {id(each): self._of_function(each, *self._names[id(each)]) for each in functions}
        # Tests import functions from private modules too.
        for module in [sys.modules[name] for name in list(sys.modules) if name.partition(".")[0] in packages]:
            yield from ((module, name, wrappers[id(x)]) for name, x in list(vars(module).items()) if id(x) in wrappers)

    @contextmanager
    def open(self) -> Iterator[None]:
        """Raises UsageError if a module cannot be imported."""
        with ExitStack() as stack:
            for owner, name, replacement in list(self._replacements()):
                with suppress(AttributeError, TypeError):
                    original = vars(owner)[name]
                    setattr(owner, name, replacement)
                    stack.callback(setattr, owner, name, original)
            yield
