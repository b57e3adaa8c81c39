"""Work out how to call a function or a class of a library, by trying the likeliest arguments until one traces."""

import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fuzzer.libraries import conventions
from fuzzer.libraries.conventions import LOGARITHM, POSITIVE, SHAPES, SHAPES_OF_LABELS, Kind
from fuzzer.libraries.distributions import declared_kind, methods_of_bijector, methods_of_distribution
from fuzzer.libraries.plans import Plan, Trial, Unfit
from fuzzer.targets.invocations import import_name
from fuzzer.targets.modules import Module
from fuzzer.targets.naming import is_free

_MOST_ATTEMPTS, _MOST_WAYS = 12, 2
# Words in a jaxpr: of steps that join the elements of an array, and of any that rounds.
_JOINING = re.compile(r"\b(reduce_|arg|cum|dot_general|sort|conv_|gather|slice|scan|while|fft|concatenate)")
_ROUNDING = re.compile(r"= (add|sub|mul|div|exp|log|pow|integer_pow|square|sqrt|dot_general|reduce_sum|\w*gamma|tanh)")
# What to give a parameter that takes another object of the library: by the parameter's name and its owner's.
_NORMAL = "Normal", {"loc": Kind(), "scale": Kind(POSITIVE)}
_PARTS: Sequence[tuple[str, str, tuple[str, Mapping[str, Kind]]]] = (
    (r"mix(ing|ture)_dist\w*", "", ("Categorical", {"logits": Kind(LOGARITHM, SHAPES[1])})),
    (r"base_dist", "Gamma", ("Gamma", {"concentration": Kind(POSITIVE), "rate": Kind(POSITIVE)})),
    (r"base_dist", "ZeroInflated|Hurdle", ("Poisson", {"rate": Kind(POSITIVE)})),
    (r"base_dist", "Sine", ("VonMises", {"loc": Kind("in -3..3"), "concentration": Kind(POSITIVE)})),
    (r"(\w+_)?(dist|distributions?|component)(_\w)?", "", _NORMAL),
    (r"scale", "FromBijector", ("DiagLinear", {"diag": Kind(POSITIVE, SHAPES[1])})),
    (r"bijectors?", "", ("ScalarAffine", {"shift": Kind(), "scale": Kind(POSITIVE)})),
    (r"transforms?", "", ("transforms.AffineTransform", {"loc": Kind(), "scale": Kind(POSITIVE)})),
)


@dataclass(frozen=True)
class Member:
    """A public function or class. `settled` has what the user says of its parameters, as text by their names."""

    module: Module
    name: str
    thing: Any
    settled: Mapping[str, Plan]
    # A parameter that is annotated as a float gets a number, since the code may branch on it.
    fixes_floats: bool = False

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        try:
            signature = inspect.signature(self.thing.__init__ if inspect.isclass(self.thing) else self.thing)
        except (TypeError, ValueError):
            return []
        every = list(signature.parameters.values())[inspect.isclass(self.thing) :]
        return [each for each in every if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]

    @property
    def makes_objects(self) -> bool:
        return inspect.isclass(self.thing) or self.name[0].isupper()

    @property
    def required(self) -> list[inspect.Parameter]:
        return [each for each in self.parameters if each.default is each.empty or each.name in self.settled]

    @property
    def docstring(self) -> str:
        owners = (self.thing, self.thing.__init__) if inspect.isclass(self.thing) else (self.thing,)
        return "\n".join(inspect.getdoc(owner) or "" for owner in owners)

    @cached_property
    def constraints(self) -> Mapping[str, Any]:
        """Those that it declares. A function that makes a distribution has those of its namesakes."""
        names = [self.name] if inspect.isclass(self.thing) else [f"{self.name}{end}" for end in ("Logits", "Probs")]
        tables = (getattr(self.module.imported_names().get(name), "arg_constraints", None) for name in names)
        return {key: value for table in tables if isinstance(table, dict) for key, value in table.items()}


def operand_name(parameter: str) -> str:
    return parameter if is_free(parameter) and parameter not in ("value", "q") else f"{parameter}_"


def _as_operand(name: str, kind: Kind) -> list[Plan]:
    shapes = (SHAPES_OF_LABELS if kind.values.endswith("..K") else SHAPES) if kind.shape is None else [kind.shape]
    return [Plan(operand_name(name), {operand_name(name): kind.text(shape)}) for shape in shapes]


def _as_part(member: Member, name: str) -> list[Plan]:
    fitting = (part for pattern, owner, part in _PARTS if re.fullmatch(pattern, name) and re.search(owner, member.name))
    if (part := next(fitting, None)) is None:
        return []
    prefix, plans = name[-1] if name[-2:-1] == "_" else name.partition("_")[0], []
    for shape in SHAPES[:2]:
        operands = {f"{prefix}_{key}": kind.text(kind.shape or shape) for key, kind in part[1].items()}
        call = f"{import_name(member.module)}.{part[0]}({', '.join(map('{}={}'.format, part[1], operands))})"
        plans.append(Plan(f"[{call}]" if name.endswith("s") else call, operands))
    return plans


def options_for(member: Member, parameter: inspect.Parameter) -> list[list[Plan]]:
    """What might be passed, the likeliest first: a list for each kind of value, with a plan for each shape."""
    name = parameter.name
    if name in member.settled:
        return [[member.settled[name]]]
    if member.fixes_floats and conventions.takes_a_float(parameter):
        return [[Plan("-1.0" if re.search("min|low", name) else "2.0" if re.search("max|high|upp", name) else "0.5")]]
    if (named := conventions.by_name(name, member.name)) is conventions.DEGREES_OF_WISHART:
        return [_as_operand(name, named)]
    if name in member.constraints and (declared := declared_kind(member.constraints[name])):
        # A logit may be any real number, but not one of everyday size; and the factor of a matrix need not be square.
        if named and declared.values == conventions.REAL and named.values in (LOGARITHM, conventions.ENTRY):
            declared = replace(named, shape=named.shape or declared.shape)
        return [_as_operand(name, declared), _as_operand(name, replace(declared, shape=None))]
    if plans := _as_part(member, name) or [Plan(text) for text in conventions.fixed_values(parameter)]:
        return [plans]
    return [_as_operand(name, kind) for kind in conventions.kinds_of(parameter, member.name, member.docstring)]


def _joined(member: Member, parameters: Sequence[inspect.Parameter], choice: Sequence[Plan]) -> Plan:
    leading = [each.name for each in member.parameters if each.kind is not each.KEYWORD_ONLY]
    count = next((k for k, each in enumerate(parameters) if leading[k : k + 1] != [each.name]), len(parameters))
    texts = [f"{each.name}=" * (k >= count) + choice[k].call for k, each in enumerate(parameters)]
    operands = {name: text for plan in choice for name, text in plan.operands.items()}
    above = conventions.order_among(operands)
    return Plan(f"{import_name(member.module)}.{member.name}({', '.join(texts)})", operands, above)


def _by_total(counts: Sequence[int], total: int) -> Iterator[tuple[int, ...]]:
    """The choices of one option each, whose positions add up to this."""
    if not counts:
        yield from [()] * (total == 0)
        return
    for first in range(min(counts[0] - 1, total) + 1):
        yield from ((first, *rest) for rest in _by_total(counts[1:], total - first))


def _candidates(member: Member, parameters: Sequence[inspect.Parameter]) -> Iterator[Plan]:
    options = [options_for(member, parameter) for parameter in parameters]
    if unknown := [parameter.name for parameter, plans in zip(parameters, options, strict=True) if not plans]:
        raise Unfit(f"nothing says what to give for {', '.join(unknown)}")
    for turn in range(max(map(len, options), default=1)):
        shaped = [kinds[min(turn, len(kinds) - 1)] for kinds in options]
        counts = list(map(len, shaped))
        alike = [tuple(min(k, count - 1) for count in counts) for k in range(max(counts, default=1))]
        by_total = (choice for total in range(sum(counts)) for choice in _by_total(counts, total))
        simplest = list(itertools.islice(by_total, _MOST_ATTEMPTS))
        # A function's operands mostly have one shape between them, and most of an object's parameters are scalars.
        for choice in dict.fromkeys([*simplest, *alike] if member.makes_objects else [*alike, *simplest]):
            yield _joined(member, parameters, [plans[k] for plans, k in zip(shaped, choice, strict=True)])


def _fitting(member: Member, parameters: Sequence[inspect.Parameter]) -> Iterator[tuple[Plan, Any]]:
    """The plans that trace, each with its jaxpr. Raises Unfit, with the first one's error, if there is none."""
    errors, has_fit = [], False
    for plan in _candidates(member, parameters):
        try:
            yield plan, Trial(member.module, plan).traced()
            has_fit = True
        except Unfit as error:
            errors.append(error)
    if not has_fit:
        raise errors[0]


def _of_function(member: Member) -> Plan:
    """With single numbers if it is elementwise. Otherwise those would be a trivial case, as for a sum."""
    fitting = _fitting(member, member.required)
    first, _ = next(fitting)
    if all("[]" in text for text in first.operands.values()):
        with suppress(Unfit):
            second, jaxpr = next(fitting, (first, ""))
            return second if _JOINING.search(str(jaxpr)) else first
    return first


def _ways_to_make(member: Member) -> Iterator[tuple[str, list[inspect.Parameter]]]:
    """The parameters to pass: all that are the problem's, or else just one of those that default to None."""

    def is_the_problems(each: inspect.Parameter) -> bool:
        return each.name in member.constraints or conventions.is_conventional(each.name)

    optional = [each for each in member.parameters if each not in member.required and is_the_problems(each)]
    rivals = [each for each in optional if each.default is None and each.name != "loc"]
    chosen = [*member.required, *optional]
    if not {"probs", "logits"} <= {each.name for each in rivals}:
        yield "", [each for each in member.parameters if each in chosen]
    for rival in rivals if len(rivals) > 1 else ():
        yield (
            rival.name,
            [each for each in member.parameters if each in chosen and (each not in rivals or each == rival)],
        )
    if optional:
        yield "", member.required


def _methods(member: Member, plan: Plan) -> Iterator[tuple[str, Plan | str]]:
    trial = Trial(member.module, plan)
    made, operands = trial.made()
    if hasattr(made, "log_prob"):
        methods = methods_of_distribution(plan, trial, made, operands, member.settled.get("value"))
        # The class that a function makes has its other methods fuzzed under its own name.
        yield from methods if inspect.isclass(member.thing) else itertools.islice(methods, 1)
    elif hasattr(made, "forward_log_det_jacobian"):
        yield from methods_of_bijector(plan, trial, made)
    elif callable(made):
        inner = Member(member.module, member.name, made.__call__ if inspect.isclass(member.thing) else made, {})
        for call in itertools.islice(_candidates(inner, inner.required), _MOST_ATTEMPTS):
            if not call.operands.keys() & plan.operands.keys():
                yield "__call__", plan.then(call.call[call.call.index("(") :], call.operands)
    else:
        raise Unfit(f"it makes a {type(made).__name__}, which has no numeric method that is known here")


def _working_methods(member: Member, plan: Plan) -> dict[str, Plan | str]:
    """Without those that the class does not implement, nor any that only hands back a parameter."""
    found: dict[str, Plan | str] = {}
    idle: dict[str, Plan | str] = {}
    for name, method in _methods(member, plan):
        if isinstance(found.get(name), Plan):
            continue
        try:
            if isinstance(method, Plan) and not _ROUNDING.search(str(Trial(member.module, method).traced())):
                idle[name] = method
            elif isinstance(method, Plan) or not found:
                # Shapes that do not fit can show as late as this.
                if isinstance(method, str) and "support" not in method:
                    raise Unfit(method)
                found[name] = method
        except Unfit as error:
            if not re.match("NotImplementedError|it takes no floating", str(error)):
                found[name] = str(error)
                if name in ("log_prob", "forward"):
                    raise
    found = found or idle
    if not any(isinstance(method, Plan) for method in found.values()):
        raise Unfit(next(iter(found.values()), "it implements no numeric method"))
    return found


def _of_maker(member: Member) -> dict[str, Plan | str]:
    """For a class, or a function that gives an object."""
    found, errors, ways = dict[str, Plan | str](), [], 0
    for label, parameters in _ways_to_make(member):
        if ways and not (label and ways < _MOST_WAYS and inspect.isclass(member.thing)):
            break
        for plan in _candidates(member, parameters):
            try:
                methods = _working_methods(member, plan)
            except Unfit as error:
                errors.append(error)
                # No other shape mends a wrong choice of parameters.
                if re.search("[Oo]ne (and|of)|[Ee]ither", str(error)):
                    break
                continue
            found |= {f"{member.name}.{name}{f'#{label}' * bool(ways)}": each for name, each in methods.items()}
            ways += 1 if label else _MOST_WAYS
            break
    if not found:
        raise max(errors, key=lambda error: "one of" not in str(error))
    return found


def plans_for(member: Member) -> dict[str, Plan | str]:
    """By the target's path: its plan, or why one method has none. Raises Unfit if there is none at all."""
    try:
        return _of_maker(member) if member.makes_objects else {member.name: _of_function(member)}
    except Unfit:
        if member.fixes_floats or not any(map(conventions.takes_a_float, member.required)):
            raise
    return plans_for(replace(member, fixes_floats=True))
