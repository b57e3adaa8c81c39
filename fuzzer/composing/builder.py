"""Grow a program step by step, evaluating it on the way, so that every step is well typed and can be judged."""

import itertools
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

import numpy as np

from fuzzer.composing.dtypes import kind_of, range_of
from fuzzer.composing.emulation import value_of
from fuzzer.composing.forms import SOURCES, ops_of
from fuzzer.composing.forms.sharding import MESH_AXES
from fuzzer.composing.syntax import Body, Operand, Statement
from strategies.formats import Array, format_of, is_float
from strategies.shapes import Shape

T = TypeVar("T")

MOST_OPS = 8
_LARGEST = 400_000
# A constant is written out in its program, so a large one repeats. A prime period lines up with no axis.
_PERIOD = 31
# The numbers that simplifiers have rules for, and some that they have none for.
_EXACT_LITERALS = (0.0, 1.0, 1.0, -1.0, 2.0, 2.0, 3.0, -2.0, 4.0, 0.5, 5.0, -0.5, 7.0, 8.0)
_GENERAL_LITERALS = (0.1, 0.3, 0.7, 1.7, -1.3, 10.0, 1e-3, 1e-5, 1e4, 1 / math.sqrt(3), math.pi)


class Builder:
    """With `exact`, the data are small integers and halves, and no step may round."""

    def __init__(self, rng: Random, dtype: str, *, exact: bool) -> None:
        self.rng, self.dtype, self.exact = rng, dtype, exact
        self.values: dict[str, Array] = {}
        self.steps: list[Statement] = []
        self.inputs: dict[str, Array] = {}
        # For each input, how to draw other values for it.
        self.samplers: dict[str, Callable[[], Array]] = {}
        # The values that the next step can see.
        self.visible: list[str] = []
        self.depth = 0
        # Its outline so far.
        self.words: list[str] = []
        self._numbers, self._data = itertools.count(), np.random.default_rng(rng.getrandbits(64))
        self._is_positive, self._has_halves = self.chance(0.3), self.chance(0.25)
        self._has_wide_integers = self.chance(0.3)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def pick(self, *choices: T) -> T:
        if not choices:
            raise ValueError("nothing fits")
        return self.rng.choice(choices)

    def shape(self, name: str) -> Shape:
        return self.values[name].shape

    def dtype_of(self, name: str) -> str:
        return self.values[name].dtype.name

    def kind(self, name: str) -> str:
        return kind_of(self.dtype_of(name))

    def axis(self, name: str) -> int:
        """Mostly the last, and seldom one of length 1."""
        shape = self.shape(name)
        if not shape:
            raise ValueError("a scalar has no axis")
        weights = [(1 + 3 * (side > 1)) * (1 + (axis == len(shape) - 1)) for axis, side in enumerate(shape)]
        return self.rng.choices(range(len(shape)), weights)[0]

    def step_of(self, name: str) -> Statement | None:
        return next((step for step in self.steps if step.name == name), None)

    @property
    def op_count(self) -> int:
        return len(ops_of(Body((), tuple(self.steps), ())))

    def add(self, form: str, *operands: Operand, blocks: Sequence[Body] = (), **settings: Any) -> str:
        """A setting of None is left out. Raises ValueError for a step that is of no use."""
        given = tuple((key, value) for key, value in settings.items() if value is not None)
        step = Statement(f"t{next(self._numbers)}", form, operands, given, tuple(blocks))
        value, is_exact = value_of(step, self.values)
        is_blank = value.size > 3 and value.min() == value.max()
        is_idle = form not in (*SOURCES, "broadcast", "shard") and is_blank and not self.depth and self.chance(0.9)
        if value.size > _LARGEST or is_idle or (self.exact and not is_exact):
            raise ValueError("its result is too large, would show nothing, or may be rounded")
        self.values[step.name] = value
        self.steps.append(step)
        self.visible.append(step.name)
        return step.name

    def attempt(self, grow: Callable[[], str]) -> str | None:
        """None, and nothing added, if it does not work out."""
        steps, visible, depth = list(self.steps), list(self.visible), self.depth
        try:
            name = grow()
            if self.op_count <= MOST_OPS:
                return name
        except ValueError:
            pass
        self.steps, self.visible, self.depth = steps, visible, depth
        return None

    def block(self, arguments: Sequence[Any], body: Callable[..., str]) -> Body:
        """`body` takes the names of parameters, which have the values `arguments` while it is grown."""
        parameters = tuple(f"p{next(self._numbers)}" for _ in arguments)
        self.values.update(zip(parameters, arguments, strict=True))
        steps, visible = self.steps, self.visible
        self.steps, self.visible, self.depth = [], [*visible, *parameters], self.depth + 1
        result = body(*parameters)
        block = Body(parameters, tuple(self.steps), (result,)).pruned()
        self.steps, self.visible, self.depth = steps, visible, self.depth - 1
        return block

    def _values(self, shape: Shape, dtype: str) -> Array:
        if dtype == "bool":
            return np.asarray(self._data.random(shape) < 0.5)
        if kind_of(dtype) == "c":
            real, imaginary = (self._values(shape, format_of(dtype).real_name) for _ in range(2))
            # Identities of exp, log and powers hold only while an imaginary part is under pi.
            return np.asarray(real + (1j if self.exact else 2j) * imaginary, dtype)
        if kind_of(dtype) == "f" and not self.exact:
            sizes = np.exp2(self._data.uniform(-2, 1.5, shape))
            return format_of(dtype).round(sizes if self._is_positive else sizes * self._data.choice((-1, 1), shape))
        if kind_of(dtype) == "i" and self._has_wide_integers:
            return self._wide_integers(shape, dtype)
        most = 9 if dtype in ("float32", "float64", "int32", "uint32") and math.prod(shape) < 4096 else 3
        whole = self._data.integers(0 if self._is_positive or not range_of(dtype)[0] else 1 - most, most + 1, shape)
        return np.asarray(whole / 2 if self._has_halves and kind_of(dtype) == "f" else whole).astype(dtype)

    def _wide_integers(self, shape: Shape, dtype: str) -> Array:
        """Of every length, and often at a power of two: these show a sign bit misread, or a detour through floats."""
        low, high = range_of(dtype)
        powers = self._data.uniform(0, math.log2(high + 1) + 1, shape)
        sizes = np.where(self._data.random(shape) < 0.5, np.rint(2**powers), 2 ** np.floor(powers))
        whole = (sizes + self._data.integers(-1, 2, shape)) * self._data.choice((-1 if low else 1, 1), shape)
        return np.asarray(np.clip(whole, low, high), dtype)

    def argument(self, shape: Shape, dtype: str, sampler: Callable[[], Array] | None = None) -> str:
        if math.prod(shape) > _LARGEST:
            raise ValueError("it is too large")
        name = f"x{next(self._numbers)}"
        self.samplers[name] = sampler or (lambda: self._values(shape, dtype))
        self.inputs[name] = self.samplers[name]()
        self.values[name] = self.inputs[name]
        self.visible.append(name)
        return name

    def constant(self, values: Array, shape: Shape) -> str:
        """A complex one gets only the real parts, since a program holds only real numbers."""
        listed = tuple(values.real.ravel()[:_PERIOD].astype(np.float64).tolist())
        return self.add("constant", values=listed, shape=shape, dtype=values.dtype.name)

    def literal(self, dtype: str) -> float:
        if is_float(dtype) and not self.exact and self.chance(0.6):
            # Two large or small factors may each be in range, while the one that they are folded into is not.
            edge = float(f"{format_of(dtype).max ** 0.6:.0e}")
            return self.pick(edge, 1 / edge) if self.chance(0.06) else self.pick(*_GENERAL_LITERALS)
        if kind_of(dtype) == "i" and self._has_wide_integers and self.chance(0.4):
            return float(self._wide_integers((), dtype))
        low, high = range_of(dtype)
        return self.pick(*(x for x in _EXACT_LITERALS if low <= x <= high and (is_float(dtype) or x % 1 == 0)))

    def operand(self, shape: Shape, dtype: str) -> str:
        """A value that is there already, a new argument, or something that is known while compiling."""
        alike = [name for name in self.visible if (self.shape(name), self.dtype_of(name)) == (shape, dtype)]
        if alike and self.chance(0.4):
            return self.pick(*alike)
        new = self.argument(shape, dtype) if self.chance(0.6) else self.known(shape, dtype)
        return self._perhaps_sharded(new)

    def sharded(self, name: str) -> str:
        """Split over one axis of the mesh or both, evenly or not."""
        over: list[tuple[str, ...]] = [()] * len(self.shape(name))
        axis = self.axis(name)
        for each in self.rng.sample(MESH_AXES, self.pick(1, 2, 2)):
            over[axis] += (each,)
            axis = self.pick(axis, self.axis(name))
        return self.add("shard", name, over=tuple(over))

    def _perhaps_sharded(self, name: str) -> str:
        return self.sharded(name) if "shard" in self.words and self.shape(name) and self.chance(0.4) else name

    def known(self, shape: Shape, dtype: str) -> str:
        """An array that the compiler can see into."""
        if shape and kind_of(dtype) in "fi" and self.chance(0.2):
            return self.add("iota", shape=shape, axis=self.rng.randrange(len(shape)), dtype=dtype)
        count = 1 if self.chance(0.2) else min(math.prod(shape), _PERIOD)
        return self.constant(self._values((count,), dtype), shape)

    def indices(self, shape: Shape, side: int, *, distinct: bool = False) -> str:
        """Mostly inside an axis of this length, and now and then negative or past either end."""
        stray, dtype = self.chance(0.5), "int32" if self.chance(0.85) else self.pick("uint32", "uint8", "int8")
        low, high = range_of(dtype)
        if side > high:
            dtype, (low, high) = "int32", range_of("int32")

        def sample() -> Array:
            count = math.prod(shape)
            inside = self._data.choice(side, count, replace=not distinct or count > side)
            far = self._data.choice([-1, -2, -side, -side - 1, side, side + 2, high, low], count)
            chosen = np.where(stray & (self._data.random(count) < 0.4), far, inside)
            return np.asarray(np.clip(chosen, low, high).astype(dtype).reshape(shape))

        if self.chance(0.55):
            return self._perhaps_sharded(self.argument(shape, dtype, sample))
        if shape and self.chance(0.25):
            return self.add("iota", shape=shape, axis=len(shape) - 1, dtype=dtype)
        return self.constant(sample(), shape)
