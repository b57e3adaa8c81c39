"""A composed program as a Python function. Only checked names and the text of plain data get into it."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fuzzer.composing.dtypes import kind_of, range_of
from fuzzer.composing.forms import FORMS
from fuzzer.composing.syntax import TESTS, Body, Operand, Statement
from fuzzer.model import Spec
from fuzzer.model.digits import shortest
from strategies.formats import format_of

_MOST_NESTED = 24


def _data(value: Any) -> str:
    """Settings hold only numbers and single words, so nothing but an infinity can read as a name."""
    return re.sub(r"(?<![\w'])inf(?![\w'])", "np.inf", ascii(value))


def _number(value: float, dtype: str) -> float:
    return {"f": float, "c": float, "i": int, "b": bool}[kind_of(dtype)](value)  # type: ignore[no-any-return]


def _typed(value: float, dtype: str) -> str:
    number = _data(_number(value, dtype))
    return f"np.array({number}, {dtype!a})" if dtype in ("bfloat16", "bool") else f"np.{dtype}({number})"


def _constant(values: tuple[float, ...], shape: tuple[int, ...], dtype: str) -> str:
    real = format_of(format_of(dtype).real_name) if kind_of(dtype) in "fc" else None
    short = [float(shortest(x, real)) if real else _number(x, dtype) for x in values]
    if len(short) == 1 and shape:
        return f"jnp.full({_data(shape)}, {_data(short[0])}, {dtype!a})"
    if math.prod(shape) <= max(len(short), _MOST_NESTED):
        return f"jnp.array({_data(np.resize(short, shape).tolist())}, {dtype!a})"
    return f"jnp.array(np.resize({_data(short)}, {_data(shape)}), {dtype!a})"


def _keywords(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_data(value)}" for key, value in settings.items())


class Writer:
    """`types` has those of all the values of a program that has been lowered, and so checked."""

    def __init__(self, types: Mapping[str, Spec]) -> None:
        self._types = types

    def function(self, name: str, block: Body) -> list[str]:
        body: list[str] = []
        for step in block.steps:
            names = [f"{step.name}_{role}" for role in (("true", "false") if step.form == "cond" else ("body",))]
            for inner_name, inner in zip(names, step.blocks, strict=False):
                body += self.function(inner_name, inner)
            expression = self._control(step, names) if step.blocks else self._expression(step)
            body.append(f"{step.name} = {expression.replace(', )', ')')}")
        if block.steps and block.results == (block.steps[-1].name,):
            body[-1] = f"return {body[-1].partition(' = ')[2]}"
        else:
            body.append(f"return {', '.join(block.results)}")
        return [f"def {name}({', '.join(block.parameters)}):", *(f"    {line}" for line in body)]

    def _expression(self, step: Statement) -> str:
        form, settings = FORMS[step.form], step.options
        if step.form == "constant":
            return _constant(**settings)
        named = [self._types[operand] for operand in step.operands if isinstance(operand, str)]
        dtype, count = (named or [self._types[step.name]])[0].dtype, len(step.operands[: form.data])
        write: Callable[[float, str], str] = _typed if form.typed_literals else lambda x, of: _data(_number(x, of))
        operands = [x if isinstance(x, str) else write(x, dtype) for x in step.operands[:count]]
        # The starts of a slice must share a dtype, and with x64 a plain integer has 64 bits.
        is_mixed = any(isinstance(x, str) for x in step.operands[count:])
        operands += [_counter(x) if is_mixed else str(int(x)) for x in step.operands[count:]]
        derived = form.fields(*(spec.shape for spec in named), **settings) if form.fields else {}
        low, high = (-math.inf, math.inf) if kind_of(dtype) in "fc" else range_of(dtype)
        rest = {key: value for key, value in settings.items() if f"{{{key}}}" not in form.text and key not in derived}
        text: str = form.text
        return text.format(
            *operands,
            **{key: _data(value) for key, value in {**settings, **derived}.items()},
            rest=_keywords(rest),
            data=", ".join(operands[:count]),
            selectors=", ".join(operands[count:]),
            skipped=":, " * settings["axis"] if "{skipped}" in form.text else "",
            # jnp.sum would widen an integer.
            own_dtype=f"{dtype!a}, " * (kind_of(dtype) == "i"),
            nought=_number(0, dtype),
            zero=_typed(0, dtype),
            lowest=_typed(low, dtype),
            highest=_typed(high, dtype),
        )

    def _control(self, step: Statement, names: list[str]) -> str:
        settings, body = step.options, names[0]
        operands = [_counter(operand) for operand in step.operands]
        if step.form == "cond":
            return f"lax.cond({operands[0]}, {', '.join(names)})"
        if step.form == "vmap":
            if len(operands) > 1 and "in_axes" in settings:
                settings["in_axes"] = (settings["in_axes"], *(0,) * (len(operands) - 1))
            return f"jax.vmap({body}, {_keywords(settings)})({', '.join(operands)})"
        if step.form == "scan":
            stacked = bool(settings.pop("stacked", False))
            turn = f"lambda carry, row: ({body}(carry, row), {'carry' if stacked else None})"
            return f"lax.scan({turn}, {', '.join(operands)}, {_keywords(settings)})[{stacked:d}]"
        test = f"lambda s: s[1] {TESTS[settings['test']][0]} {operands[1]}"
        turn = f"lambda s: ({body}(*s), s[1] + {settings['step']:d})"
        return f"lax.while_loop({test}, {turn}, ({operands[0]}, np.int32({settings['start']:d})))[0]"


def _counter(operand: Operand) -> str:
    return operand if isinstance(operand, str) else _typed(operand, "int32")
