"""Running an equation in JAX itself: for random bits, which have no other definition, and for choices of sign."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np

from fuzzer.graph.arrays import stored_as
from fuzzer.graph.steps import Slot
from strategies.formats import Array

_REMEMBERED_CALLS = 256


def is_key(dtype: Any) -> bool:
    return bool(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key))


def packed_keys(data: Array) -> Array:
    """One record for each key, so that NumPy moves keys as it moves numbers."""
    return np.ascontiguousarray(data).view([("words", data.dtype, data.shape[-1:])])[..., 0]


def to_numpy(value: Any) -> Array:
    if is_key(getattr(value, "dtype", np.float32)):
        return packed_keys(np.asarray(jax.random.key_data(value)))
    return np.asarray(value)


def _wrapped(slot: Slot, x: Any) -> Any:
    if not is_key(slot.dtype):
        return x
    found = []
    jax.eval_shape(lambda key: found.append(jax.random.key_impl(key)), jax.ShapeDtypeStruct((), slot.dtype))
    return jax.random.wrap_key_data(x, impl=found[0])


class Native:
    """Operands are rounded to their dtypes. Differences repeat the same rounded call, so answers are remembered."""

    def __init__(self, function: Callable[..., Any], slots: Sequence[Slot], *, x64: bool) -> None:
        self._slots, self._x64 = slots, x64
        self._function = jax.jit(lambda *arrays: jax.tree.leaves(function(*map(_wrapped, slots, arrays))))
        self._remembered = lru_cache(_REMEMBERED_CALLS)(self._run)

    def __call__(self, *operands: Array) -> list[Array]:
        pairs = zip(self._slots, operands, strict=True)
        stored = [stored_as(x, slot.format) if slot.format else x["words"] if x.dtype.names else x for slot, x in pairs]
        return self._remembered(*((x.tobytes(), x.dtype, x.shape) for x in stored))

    def _run(self, *operands: tuple[bytes, Any, tuple[int, ...]]) -> list[Array]:
        arrays = [np.frombuffer(raw, dtype).reshape(shape) for raw, dtype, shape in operands]
        with jax.enable_x64(self._x64), jax.debug_nans(False), jax.debug_infs(False):
            return [to_numpy(result) for result in self._function(*arrays)]


@lru_cache(maxsize=64)
def _shared(primitive: Any, params: tuple[tuple[str, Any], ...], types: tuple[Any, ...], x64: bool) -> Native:
    return Native(partial(primitive.bind, **dict(params)), [Slot(*each) for each in types], x64=x64)


def native_for(eqn: Any, slots: Sequence[Slot], *, x64: bool) -> Native:
    """One function is read into several graphs, and a sampler takes seconds to compile, so equal equations share."""
    return _shared(eqn.primitive, tuple(eqn.params.items()), tuple((slot.shape, slot.dtype) for slot in slots), x64)
