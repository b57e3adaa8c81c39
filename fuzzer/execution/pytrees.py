"""A function of pytrees, as a function of flat arrays."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fuzzer.errors import UsageError
from fuzzer.execution.cases import numbers_in
from fuzzer.ops.meaning import common_format
from strategies.formats import Array, format_of, is_float, widen


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def _is_float_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic | jax.Array) and not _is_key(leaf) and is_float(leaf.dtype)


def _is_numbers(item: Any) -> bool:
    return all(map(_is_numbers, item)) if type(item) is list else type(item) in (int, float, complex)


def _with_arrays(argument: Any) -> Any:
    """A list of plain numbers is meant as an array."""
    return _Numbers(argument) if isinstance(argument, list) and _is_numbers(argument) else argument


class _Numbers:
    def __init__(self, nested: Any) -> None:
        try:
            self.array = np.array(nested)
        except ValueError as error:
            raise UsageError(f"an argument is not a rectangular array of numbers: {error}") from None


class Flattened:
    """Arrays and Python floats are `operands`. Other leaves, such as ints and strings, and the keywords stay fixed.

    The float leaves of the arguments in `joined` become one vector, since a derivative is taken in one operand.
    `batch_axes` leading axes are kept out of that. Several outputs of such a function become one vector too.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        joined: Sequence[int] = (),
        batch_axes: int = 0,
        *,
        join_outputs: bool = True,
    ) -> None:
        self._function, self._kwargs, self._batch_axes = function, kwargs, batch_axes
        self._structure: Any
        self._leaves, self._structure = jax.tree.flatten([_with_arrays(argument) for argument in args])
        owners = [i for i, child in enumerate(self._structure.children()) for _ in range(child.num_leaves)]
        arrays = self._arrays()
        self._shapes = {k: x.shape[batch_axes:] for k, x in arrays.items()}
        self._dtypes, self._owners = {k: x.dtype for k, x in arrays.items()}, owners
        self._joined = [k for k, x in arrays.items() if owners[k] in joined and is_float(x.dtype)]
        if joined and not self._joined:
            raise UsageError(f"argument {joined[0]} has no floating-point array to differentiate in")
        self.joined_sizes = tuple(math.prod(self._shapes[k]) for k in self._joined)
        self._joined_structure = self._structure.children()[joined[0]] if len(joined) == 1 else None
        self._joined_leaves = [k for k, owner in enumerate(owners) if owner in joined]
        self._places = [k for k in arrays if k not in self._joined[1:]]
        self.operands = [arrays[k] for k in self._places]
        self.wrt = self._places.index(self._joined[0]) if joined else 0
        if len(self._joined) > 1:
            self.operands[self.wrt] = self._vector([arrays[k] for k in self._joined])
        self.is_plain = len(self.operands) == len(args) == len(self._leaves)
        self._join_outputs = join_outputs and bool(joined)
        self._outputs: Any = None
        # Equal for arguments that differ only in the operands' values and shapes.
        fixed = [str(arrays[k].dtype) if k in arrays else repr(leaf) for k, leaf in enumerate(self._leaves)]
        self.key = (self._structure, *fixed)

    def _arrays(self) -> dict[int, Array]:
        typed = [leaf.dtype.name for leaf in self._leaves if _is_float_array(leaf)]
        fmt = common_format(typed or ["float64" if jax.config.read("jax_enable_x64") else "float32"])
        loose = {
            k: x.array if isinstance(x, _Numbers) else np.array(x)
            for k, x in enumerate(self._leaves)
            if type(x) in (_Numbers, int, float, complex)
        }
        # With no float at all, as in check(f, 3), whole numbers are meant as floats.
        has_floats = typed or any(x.dtype.kind in "fc" for x in loose.values())
        arrays = {}
        for k, leaf in enumerate(self._leaves):
            if k in loose and (loose[k].dtype.kind in "fc" or not has_floats):
                own = [fmt.real_name, "complex64"] if loose[k].dtype.kind == "c" else [fmt.real_name]
                arrays[k] = common_format(own).round(loose[k])
            elif _is_key(leaf):
                arrays[k] = np.array(jax.random.key_data(leaf))
            elif isinstance(leaf, np.ndarray | np.generic | jax.Array | _Numbers):
                # A case makes its own copy, and a model's weights need no second one.
                arrays[k] = numbers_in(loose.get(k, leaf), "an argument", copies=False)
        if not arrays:
            raise UsageError("no argument holds numbers")
        with jax.enable_x64(fmt.bits == 64 or jax.config.read("jax_enable_x64")):
            return {k: x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False) for k, x in arrays.items()}

    def _vector(self, parts: Sequence[Array]) -> Array:
        """In a dtype that holds them all exactly."""
        fmt = common_format([x.dtype.name for x in parts])
        rows = [x.reshape(*x.shape[: self._batch_axes], size) for x, size in zip(parts, self.joined_sizes, strict=True)]
        return np.concatenate([fmt.round(widen(x)) for x in rows], axis=-1)

    def _parts(self, vector: Any) -> list[Any]:
        """Each leaf in its own shape and, if the vector holds floats, its own dtype."""
        # The gradient of a slice would be as long as the whole vector, for every leaf.
        ends, parts = np.cumsum(self.joined_sizes)[:-1].tolist(), []
        flats: Any = jnp.split(vector, ends, -1) if isinstance(vector, jax.Array) else np.split(vector, ends, -1)
        for k, flat in zip(self._joined, flats, strict=True):
            part, dtype = flat.reshape((*vector.shape[:-1], *self._shapes[k])), self._dtypes[k]
            if is_float(part.dtype) and part.dtype != dtype:
                part = (part if dtype.kind == "c" else part.real).astype(dtype)
            parts.append(part[()])
        return parts

    def operands_of(self, arguments: Sequence[int]) -> tuple[int, ...]:
        """The positions of the operands that these arguments have become."""
        return tuple(position for position, k in enumerate(self._places) if self._owners[k] in arguments)

    def paths(self) -> tuple[tuple[str, ...], list[str]]:
        """Names for the function's arguments, and the text that reaches each operand from them, as `layer['w']`."""
        arguments = jax.tree.unflatten(self._structure, range(len(self._leaves)))
        try:
            own = list(inspect.signature(self._function).parameters.values())[: len(arguments)]
        except (TypeError, ValueError):
            own = []
        names = tuple(p.name for p in own if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
        names = names if len(names) == len(arguments) else tuple(f"x{k}" for k in range(len(arguments)))
        paths = [path for path, _ in jax.tree.leaves_with_path(arguments)]
        return names, [names[self._owners[k]] + jax.tree_util.keystr(paths[k][1:]) for k in self._places]

    def arguments(self, operands: Sequence[Any]) -> Sequence[Any]:
        """The function's own, with these operands in them."""
        given = dict(zip(self._places, operands, strict=True))
        if len(self._joined) > 1:
            given.update(zip(self._joined, self._parts(operands[self.wrt]), strict=True))
        leaves = [
            jax.random.wrap_key_data(given[k], impl=jax.random.key_impl(leaf)) if _is_key(leaf) else given.get(k, leaf)
            for k, leaf in enumerate(self._leaves)
        ]
        return list(jax.tree.unflatten(self._structure, leaves))

    def __call__(self, *operands: Any) -> Any:
        outputs, self._outputs = jax.tree.flatten(self._function(*self.arguments(operands), **self._kwargs))
        outputs = [jax.random.key_data(y) if _is_key(y) else jnp.asarray(y) for y in outputs]
        if self._join_outputs and len(outputs) > 1:
            return jnp.concatenate([y.ravel() for y in outputs if is_float(y.dtype)])
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def calling(self, function: Callable[..., Any]) -> "Flattened":
        """Another function of the same arguments, flattened in the same way."""
        other = copy.copy(self)
        other._function = function
        return other

    @property
    def bare(self) -> Callable[..., Any] | None:
        """The function itself, if calling it on the operands is the same."""
        return self._function if self.is_plain and not (self._kwargs or self.has_joined_outputs) else None

    @property
    def has_joined_outputs(self) -> bool:
        return bool(self._join_outputs and self._outputs is not None and self._outputs.num_leaves > 1)

    def like_outputs(self, flat: Any) -> Any:
        """The outputs in the function's own pytree."""
        return jax.tree.unflatten(self._outputs, flat if isinstance(flat, tuple) else [flat])

    def like_argument(self, flat: Any) -> Any:
        """A gradient in the pytree of its argument, with None for the leaves that have none."""
        if self._joined_structure is None:
            return flat
        parts = dict(zip(self._joined, self._parts(flat) if len(self._joined) > 1 else [flat], strict=True))
        return jax.tree.unflatten(self._joined_structure, [parts.get(k) for k in self._joined_leaves])

    def from_outputs(self, tree: Any) -> list[Any]:
        """The inverse of `like_outputs`."""
        return _leaves_like(self._outputs, tree)

    def from_argument(self, tree: Any) -> list[Any]:
        """The inverse of `like_argument`. Whatever stands where there is no gradient is passed over."""
        leaves = dict(zip(self._joined_leaves, _leaves_like(self._joined_structure, tree), strict=True))
        parts = [numbers_in(leaves[k], "got") for k in self._joined]
        if len(parts) == 1:
            return parts
        batch = self.operands[self.wrt].shape[: self._batch_axes]
        for part, k in zip(parts, self._joined, strict=True):
            if part.shape != batch + self._shapes[k]:
                raise UsageError(
                    f"got has a leaf of shape {part.shape} where the gradient has {batch + self._shapes[k]}"
                )
        return [
            self._vector(
                [
                    x if x.dtype.kind == "c" else format_of(self._dtypes[k]).round(widen(x))
                    for x, k in zip(parts, self._joined, strict=True)
                ]
            )
        ]


def _leaves_like(structure: Any, tree: Any) -> list[Any]:
    try:
        return list(structure.flatten_up_to(tree))
    except (TypeError, ValueError) as error:
        raise UsageError(f"got must be a pytree like {structure}: {str(error).splitlines()[0][:200]}") from None
