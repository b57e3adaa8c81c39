"""A term as readable Python."""

import itertools
import keyword
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from fuzzer.repairing.operations import CONDITIONS, OPERATIONS
from fuzzer.repairing.terms import Helper, Term, is_number, is_whole, total, variable
from strategies.formats import FloatFormat

IMPORTS = "import jax\nimport jax.numpy as jnp"
_WIDTH = 96
# How tightly each operator binds in Python. A call or a name is `_ATOM`.
_BINDING = {
    "lt": 1,
    "le": 1,
    "eq": 1,
    "or": 2,
    "and": 3,
    "add": 4,
    "sub": 4,
    "mul": 5,
    "div": 5,
    "neg": 6,
    "not": 6,
    "pow": 7,
}
_ATOM = 8
_MIRRORED = {"lt": "{1} > {0}", "le": "{1} >= {0}", "eq": "{1} == {0}"}


@dataclass(frozen=True)
class Heading:
    """The function's name, its parameters, and the user's names for its subterms."""

    name: str
    parameters: tuple[str, ...]
    names: Mapping[Term, str]
    format: FloatFormat


def _number_text(value: Fraction | float, fmt: FloatFormat) -> tuple[str, int]:
    """The shortest text that gives this number in the format, and how tightly that binds."""
    if value < 0:
        text, binding = _number_text(-value, fmt)
        return f"-{text}", min(binding, _BINDING["neg"])
    if not isinstance(value, Fraction):
        return f"jnp.{value}", _ATOM
    if value.denominator == 1 and value < 10**6:
        return str(value), _ATOM
    if Fraction(short := f"{float(value):.6g}") == value:
        return short.replace("e+", "e").replace("e-0", "e-").replace("e0", "e"), _ATOM
    if max(value.numerator, value.denominator) < 10**5:
        return f"{value.numerator} / {value.denominator}", _BINDING["div"]
    # A constant may meet a widened step, so a narrow format keeps float32's digits.
    digits = 17 if fmt.bits > 32 else 9
    if abs(value / Fraction(math.pi) - 1) < 10.0 ** (2 - digits) and fmt.round(math.pi) == fmt.round(float(value)):
        return "jnp.pi", _ATOM
    texts = (repr(float(f"{float(value):.{count}g}")) for count in range(1, digits + 1))
    is_stored = Fraction(float(fmt.round(float(value)))) == value
    return next(
        (text for text in texts if is_stored and fmt.round(float(text)) == float(value)),
        repr(float(f"{float(value):.{digits}g}")),
    ), _ATOM


def _role(term: Term) -> str:
    """A name for a subterm that the user has none for."""
    if term.op in CONDITIONS:
        return "is_" + ("small" if term.args[0].op == "abs" else "large" if term.args[-1].op == "abs" else "chosen")
    if term.op == "stop":
        return "scale" if term.args[0].op == "min" else "shift"
    if term.op == "where" and term.args[1].op == "variable" and is_number(term.args[2]):
        return f"safe_{term.args[1].parameter}"
    if term.op in ("sub", "div") and term.args[1].op == "stop":
        return "shifted" if term.op == "sub" else "scaled"
    return {"series": "series", "sqrt": "root", "cbrt": "root", "abs": "size"}.get(term.op, "t")


class _Body:
    """The lines of one function."""

    def __init__(self, heading: Heading, roots: Sequence[Term], helpers: Mapping[Helper, str]) -> None:
        self._heading, self._helpers, self.lines = heading, helpers, list[str]()
        subterms = dict.fromkeys(each for root in roots for each in root.subterms)
        self._uses = Counter(arg for each in subterms for arg in each.args) + Counter(roots)
        self._taken = {*heading.parameters, *helpers.values(), heading.name, "jax", "jnp"}
        self._taken |= {each.parameter for each in subterms if each.op == "variable"}
        self._texts: dict[Term, tuple[str, int]] = {}
        for each in subterms:
            self._texts[each] = self._written(each)
            is_shared = self._uses[each] > 1 and each.cost > 1 and each.op != "neg"
            if each.args and (is_shared or each in heading.names or each.op == "series") and each not in roots[-1:]:
                self.bind(each)

    def bind(self, term: Term, wish: str = "") -> None:
        wish = wish or self._heading.names.get(term) or re.sub(r"\W+", "_", _role(term)).strip("_")
        wishes = itertools.chain([wish], (f"{wish}{k}" for k in itertools.count(2)))
        name = next(each for each in wishes if each not in self._taken and not keyword.iskeyword(each))
        self._taken.add(name)
        self.lines.append(f"{name} = {self.text(term)}")
        self._texts[term] = name, _ATOM

    def text(self, term: Term) -> str:
        return self._texts[term][0]

    def _operands(self, term: Term) -> Iterator[str]:
        own = _BINDING.get(term.op, 0)
        for k, arg in enumerate(term.args):
            text, binding = self._texts[arg]
            # Brackets keep the order of rounding, so the right operand gets them even in a sum.
            needs = binding < own or (binding == own and (k > 0 or term.op == "pow" or own == 1))
            is_float = term.op == "where" and is_whole(arg) and all(map(is_number, term.args[1:]))
            is_negated_product = term.op == "neg" and binding == _BINDING["mul"]
            yield (
                f"{text}.0"
                if is_float and text[-1].isdigit() and "e" not in text
                else f"({text})"
                if needs and not is_negated_product
                else text
            )

    def _written(self, term: Term) -> tuple[str, int]:
        if not term.args and term.op != "array":
            return (
                _number_text(term.parameter, self._heading.format) if term.op == "number" else (term.parameter, _ATOM)
            )
        if term.op == "series":
            return self._texts[term.args[0]]
        if term.op == "call":
            source = f"{self._helpers[term.parameter]}({', '.join(f'{{{k}}}' for k in range(len(term.args)))})"
        elif term.op == "array":
            source = term.parameter.source
        else:
            is_mirrored = term.op in _MIRRORED and is_number(term.args[0])
            source = _MIRRORED[term.op] if is_mirrored else OPERATIONS[term.op].source
        while len(text := source.format(*self._operands(term), parameter=term.parameter)) > _WIDTH:
            longest = max((arg for arg in term.args if arg.args), key=lambda arg: len(self.text(arg)), default=None)
            if longest is None or self.text(longest).isidentifier():
                break
            self.bind(longest)
        if term.op == "neg" and self._texts[term.args[0]][1] == _BINDING["mul"]:
            return text, _BINDING["mul"]
        return text, _BINDING.get(term.op, _ATOM)


def _definition(name: str, parameters: Sequence[str], lines: Sequence[str], decorator: str = "") -> str:
    head = [f"@{decorator}"] * bool(decorator) + [f"def {name}({', '.join(parameters)}):"]
    return "\n".join([*head, *(f"    {line}" for line in lines)])


def _plain(heading: Heading, term: Term, helpers: Mapping[Helper, str], decorator: str = "") -> str:
    body = _Body(heading, [term], helpers)
    return _definition(heading.name, heading.parameters, [*body.lines, f"return {body.text(term)}"], decorator)


def _with_rule(name: str, helper: Helper, outer: Heading) -> list[str]:
    parameters = tuple(str(each.parameter) for each in helper.parameters)
    heading = Heading(name, parameters, outer.names, outer.format)
    tangents = [f"{each}_dot" if slope else "_" for each, slope in zip(parameters, helper.slopes, strict=True)]
    slopes = {slope: each for slope, each in zip(helper.slopes, parameters, strict=True) if slope}
    tangent = total(slope * variable(each) for slope, each in zip(helper.slopes, tangents, strict=True) if slope)
    names = {
        **outer.names,
        **{slope: "slope" if len(slopes) == 1 else f"slope_{each}" for slope, each in slopes.items()},
    }
    body = _Body(Heading(name, (*parameters, *tangents), names, outer.format), [tangent], {})
    unpacked = [f"({', '.join(each)}{',' * (len(each) == 1)})" for each in (parameters, tangents)]
    lines = [f"{', '.join(unpacked)} = primals, tangents", *body.lines]
    lines += [f"return {name}({', '.join(parameters)}), {body.text(tangent)}"]
    rule = _definition(f"{name}_jvp", ("primals", "tangents"), lines, f"{name}.defjvp")
    return [_plain(heading, helper.value, {}, "jax.custom_jvp"), rule]


def source_of(term: Term, heading: Heading) -> str:
    """A module that defines the function, and needs only JAX."""
    helpers = list(dict.fromkeys(each.parameter for each in term.subterms if each.op == "call"))
    if term.op == "call" and term.args == helpers[-1].parameters == tuple(map(variable, heading.parameters)):
        return "\n\n\n".join([IMPORTS, *_with_rule(heading.name, helpers[-1], heading)]) + "\n"
    names = {helper: f"{heading.name}_part{k + 1 if len(helpers) > 1 else ''}" for k, helper in enumerate(helpers)}
    definitions = [text for helper, name in names.items() for text in _with_rule(name, helper, heading)]
    return "\n\n\n".join([IMPORTS, *definitions, _plain(heading, term, names)]) + "\n"


def function_in(source: str, name: str) -> Callable[..., Any]:
    """For text from `source_of`. What is verified and handed out is this, so the text cannot differ from it."""
    namespace: dict[str, Any] = {"__name__": "repaired"}
    exec(source, namespace)
    function: Callable[..., Any] = namespace[name]
    return function
