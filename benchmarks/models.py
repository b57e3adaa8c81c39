"""Mixed-precision faults that are planted in flax and equinox models, each beside its healthy twin.

A fault is caught if `check` fails it at medium or high. It is placed if the first line of its profile is the one that
is marked with its name below. A healthy twin is accused if it fails above low.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import fuzzer
from fuzzer.api.session import session
from fuzzer.api.subjects import Call, subject_of
from fuzzer.model import Result

F32 = jnp.float32


class Planted(nn.Module):
    """Each risky step is in float32, unless it is the `fault`."""

    dtype: Any
    width: int
    fault: str = ""

    def at(self, name: str) -> Any:
        return self.dtype if name == self.fault else F32

    def dense(self, x: Any, width: int | None = None) -> Any:
        return nn.Dense(width or self.width, dtype=self.dtype)(x)

    def normalised(self, x: Any, axes: Any = -1) -> Any:
        x = x.astype(F32)
        mean = x.mean(axes, keepdims=True)
        if self.fault == "one-pass variance":
            y = x.astype(self.dtype)
            variance = abs((y * y).mean(axes, keepdims=True) - mean.astype(y.dtype) ** 2)  # one-pass variance
        else:
            variance = (x - mean).astype(self.at("squares")) ** 2  # squares
            variance = variance.astype(F32).mean(axes, keepdims=True)
        return ((x - mean) * jax.lax.rsqrt(variance.astype(F32) + 1e-5)).astype(self.dtype)


class Transformer(Planted):
    def turned(self, x: Any, positions: Any) -> Any:
        own, half = self.at("rotary angles"), x.shape[-1] // 2
        angles = positions.astype(own)[:, None, None] * (1e4 ** (-jnp.arange(half) / half)).astype(own)  # rotary angles
        cos, sin = jnp.cos(angles).astype(x.dtype), jnp.sin(angles).astype(x.dtype)
        first, second = x[..., :half], x[..., half:]
        return jnp.concatenate([first * cos - second * sin, first * sin + second * cos], -1)

    def attention(self, x: Any, positions: Any) -> Any:
        q, k, v = (self.dense(x).reshape(len(x), 2, -1) for _ in range(3))
        q, k = self.turned(q, positions), self.turned(k, positions)
        scores = jnp.einsum("qhd,khd->hqk", q, k, preferred_element_type=F32) / np.sqrt(q.shape[-1]).item()
        # A bias by position is the same for all queries, up to a constant that the softmax ignores.
        scores = (scores + positions / 16).astype(self.at("biased scores"))  # biased scores
        weights = jax.nn.softmax(jnp.where(np.tri(len(x), dtype=bool), scores.astype(F32), -jnp.inf))
        return self.dense(jnp.einsum("hqk,khd->qhd", weights.astype(self.dtype), v).reshape(x.shape))

    def feed_forward(self, x: Any) -> Any:
        hidden = nn.gelu(self.dense(x, 2 * self.width))
        if self.fault.startswith("float8"):
            scale = {"float8": 1.0, "float8 underflow": 2.0**-12, "float8 overflow": 2.0**9}[self.fault]
            hidden = (hidden * scale).astype(jnp.float8_e4m3fn)  # float8 underflow; float8 overflow
            hidden = hidden.astype(self.dtype) / scale
        return self.dense(hidden)

    @nn.compact
    def __call__(self, x: Any, positions: Any) -> Any:
        for _ in range(2):
            x = x + self.attention(self.normalised(x), positions).astype(F32)
            x = x + self.feed_forward(self.normalised(x)).astype(F32)
        return self.dense(self.normalised(x))


class Convolutional(Planted):
    @nn.compact
    def __call__(self, x: Any) -> Any:
        for _ in range(2):
            x = nn.relu(nn.Conv(self.width // 4, (3, 3), dtype=self.dtype)(self.normalised(x, (0, 1, 2))))
        pixels = x.reshape(len(x), -1, x.shape[-1]).swapaxes(0, 1).astype(own := self.at("pooling"))
        total, _ = jax.lax.scan(lambda total, x: (total + x, None), jnp.zeros(pixels.shape[1:], own), pixels)  # pooling
        return self.dense(total.astype(self.dtype) / len(pixels))


def recurrent(dtype: Any, fault: str, cell: Any, inputs: Any, times: Any) -> Any:
    """A GRU with a slow memory beside it, and the time of day as a feature."""
    cell = jax.tree.map(lambda x: x.astype(dtype), cell)
    own, of_times = (dtype if fault == name else F32 for name in ("slow memory", "time of day"))
    phases = jnp.sin(times.astype(of_times) * 0.25)  # time of day

    def step(state: Any, given: Any) -> Any:
        hidden = cell((given[0] + given[1]).astype(dtype), state[0])
        memory = state[1] + (hidden.astype(own) + 2 - state[1]) * 2.0**-11  # slow memory
        return (hidden, memory), hidden

    start = jnp.zeros(cell.hidden_size, dtype), jnp.ones(cell.hidden_size, own)
    (_, memory), states = jax.lax.scan(step, start, (inputs, phases))
    return memory.astype(F32) - 1, states[-4:]


@dataclass(frozen=True)
class Plant:
    """The inputs are normal, with this `mean` and `spread`."""

    model: str
    fault: str
    dtype: str
    mean: float = 0
    spread: float = 1

    def call(self, seed: int, width: int, *, is_faulty: bool) -> tuple[Callable[..., Any], list[Any]]:
        fault = self.fault if is_faulty else "float8" * self.fault.startswith("float8")
        rng, key = np.random.default_rng(seed), jax.random.key(seed)

        def data(*shape: int) -> np.ndarray:
            return rng.normal(self.mean, self.spread, shape).astype(np.float32)

        if self.model == "recurrent":
            args = [eqx.nn.GRUCell(8, width, key=key), data(160, 8), np.arange(20_000, 20_160, dtype=np.int32)]
            return lambda *args: recurrent(self.dtype, fault, *args), args
        if self.model == "transformer":
            model, args = Transformer(self.dtype, width, fault), [data(16, width), np.arange(4000, 4016, dtype="int32")]
        else:
            model, args = Convolutional(self.dtype, width, fault), [data(1, 32, 32, 3)]
        return model.apply, [jax.jit(model.init)(key, *args), *args]


PLANTS = [
    *(Plant("transformer", "rotary angles", dtype) for dtype in ("bfloat16", "float16")),
    *(Plant("transformer", "biased scores", dtype) for dtype in ("bfloat16", "float16")),
    *(Plant(model, "one-pass variance", "bfloat16", mean=12) for model in ("transformer", "convolutional")),
    *(Plant(model, "one-pass variance", "float16", mean=20) for model in ("transformer", "convolutional")),
    *(Plant(model, "squares", "float16", spread=200) for model in ("transformer", "convolutional")),
    *(
        Plant("transformer", f"float8 {way}flow", dtype)
        for way in ("under", "over")
        for dtype in ("bfloat16", "float16")
    ),
    *(Plant("convolutional", "pooling", dtype) for dtype in ("bfloat16", "float16")),
    *(
        Plant("recurrent", fault, dtype)
        for fault in ("slow memory", "time of day")
        for dtype in ("bfloat16", "float16")
    ),
]


def _verdict(function: Callable[..., Any], args: list[Any]) -> Result:
    """As `check` gives it under jit, without the explanation and the exact values."""
    with session() as checker:
        return checker.check(subject_of(Call(function, args, transform="jit")).case)


def _is_serious(result: Result) -> bool:
    return result.failed and result.severity != "low"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the plants that have one of these")
    parser.add_argument("--seeds", type=int, default=20, help="of each healthy twin, whose widths take turns")
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 16, 64])
    options, caught, accused = parser.parse_args(arguments), [], []
    for number, plant in enumerate(PLANTS):
        if options.words and not any(word in str(plant) for word in options.words):
            continue
        start, (function, args) = time.monotonic(), plant.call(0, options.widths[0], is_faulty=True)
        result, top = _verdict(function, args), fuzzer.profile(function, *args, transform="jit").lines[0]
        caught.append(_is_serious(result) and plant.fault in top.code.partition("  # ")[2])
        seen = f"{result.verdict} {result.severity or ''}, {result.digits} digits; {top.share:.0%} at line {top.line}"
        print(f"{'caught' if caught[-1] else 'MISSED'} {plant.model}, {plant.fault}, {plant.dtype}: {seen}", end="")
        widths = itertools.islice(itertools.cycle(options.widths), number, None)
        for seed, width in zip(range(number, number + options.seeds), widths, strict=False):
            function, args = plant.call(seed, width, is_faulty=False)
            accused.append(_is_serious(result := _verdict(function, args)))
            print(f"; twin {result.verdict}{f' ACCUSED at width {width}: {result.reason}' * accused[-1]}", end="")
        print(f" ({time.monotonic() - start:.0f} s)", flush=True)
    print(f"{sum(caught)} of {len(caught)} caught and placed; {sum(accused)} of {len(accused)} healthy twins accused")


if __name__ == "__main__":
    main()
