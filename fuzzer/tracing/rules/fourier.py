"""The four kinds of FFT, through the catalogue's definitions."""

import math
from collections.abc import Sequence

import numpy as np
from jax import lax

from fuzzer.graph.steps import Linear, Rule, Step
from fuzzer.oracle.arithmetic import Arithmetic
from fuzzer.oracle.numbers import Num
from fuzzer.tracing.rules.elementwise import defined
from strategies.formats import Array


def _kind(step: Step) -> str:
    return str(lax.FftType(step.params["fft_type"]).name).lower()


def _transform(m: Arithmetic, kind: str, lengths: Sequence[int], x: Array) -> Num:
    return defined(f"jnp.fft.{kind}n")(m, x, s=tuple(lengths), axes=tuple(range(-len(lengths), 0)))


def _fft(m: Arithmetic, step: Step, x: Array) -> Num:
    if not math.prod(step.shape):
        return 0
    return _transform(m, _kind(step), step.params["fft_lengths"], x)


def _slopes(m: Arithmetic, step: Step, operands: Sequence[Array], results: Sequence[Array]) -> Linear:
    kind, lengths = _kind(step), step.params["fft_lengths"]

    def pull(cotangents: Sequence[Array], _: Sequence[bool]) -> list[Num]:
        # The matrix of a transform is symmetric, and lengths pad the half spectrum with zeros.
        if not cotangents[0].size:
            return [None]
        whole = _transform(m, kind.replace("r", ""), lengths, cotangents[0])
        if kind != "irfft":
            return [whole]
        # Each frequency but 0 and n / 2 stands for its mirror image too.
        frequencies = np.arange(lengths[-1] // 2 + 1)
        return [whole[..., frequencies] * np.where(2 * frequencies % lengths[-1] == 0, 1, 2)]

    return Linear(lambda tangents: [_fft(m, step, tangents[0])], pull)


RULES = {"fft": Rule(_fft, _slopes)}
