"""Identities of sums, products, logarithms and roots."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache, partial

from fuzzer.repairing.calculus import DEFINITIONS, exp, log, sqrt
from fuzzer.repairing.rules.fused import fused_forms
from fuzzer.repairing.rules.polynomials import (
    Monomial,
    addends_of,
    expanded,
    factored,
    factorings,
    monomial_of,
    normal_forms,
    quotient_of,
    scaled,
    simplest,
)
from fuzzer.repairing.terms import Term, apply, funnels, is_number, number, product, total

sin, cos, sinh, cosh, expm1, log1p = (partial(apply, name) for name in ("sin", "cos", "sinh", "cosh", "expm1", "log1p"))
_MOST_ADDENDS, _MOST_FACTORS = 7, 8
_ROOTS = ("sqrt", "hypot", "abs")


def _gap(a: Term, b: Term) -> Term:
    return simplest(a - b)


def _half_gap(a: Term, b: Term) -> Term:
    return simplest((a - b) / 2)


def _middle(a: Term, b: Term) -> Term:
    return simplest((a + b) / 2)


def _log_of_quotient(a: Term, b: Term) -> Term:
    return log1p(simplest(_gap(a, b) / b))


# f(a) - f(b) and f(a) + f(b), with no cancellation but that of a - b, which algebra can often do exactly.
_DIFFERENCES: dict[str, Callable[[Term, Term], list[Term]]] = {
    "sin": lambda a, b: [2 * cos(_middle(a, b)) * sin(_half_gap(a, b))],
    "cos": lambda a, b: [-2 * sin(_middle(a, b)) * sin(_half_gap(a, b))],
    "tan": lambda a, b: [sin(_gap(a, b)) / (cos(a) * cos(b))],
    "sinh": lambda a, b: [2 * cosh(_middle(a, b)) * sinh(_half_gap(a, b))],
    "cosh": lambda a, b: [2 * sinh(_middle(a, b)) * sinh(_half_gap(a, b))],
    "tanh": lambda a, b: [sinh(_gap(a, b)) / (cosh(a) * cosh(b))],
    "atan": lambda a, b: [apply("atan2", _gap(a, b), 1 + a * b)],
    "exp": lambda a, b: [exp(b) * expm1(_gap(a, b)), -exp(a) * expm1(_gap(b, a))],
    "log": lambda a, b: [log(simplest(a / b)), _log_of_quotient(a, b), -_log_of_quotient(b, a)],
    "erf": lambda a, b: [apply("erfc", b) - apply("erfc", a), apply("erfc", -a) - apply("erfc", -b)],
}
_SUMS: dict[str, Callable[[Term, Term], list[Term]]] = {
    "sin": lambda a, b: [2 * sin(_middle(a, b)) * cos(_half_gap(a, b))],
    "cos": lambda a, b: [2 * cos(_middle(a, b)) * cos(_half_gap(a, b))],
    "log": lambda a, b: [log(simplest(a * b))],
}


def _as_call(term: Term, op: str) -> Term | None:
    """The operand at which `op` gives this term. Anything is a logarithm, and 1 is many functions' value at 0."""
    if term.op == op:
        return term.args[0]
    if op == "log":
        inner = DEFINITIONS[term.op](*term.args) if term.op in DEFINITIONS else term
        return inner.args[0] if inner.op == "log" else exp(term)
    return number(0) if term.equals(1) and op in ("cos", "cosh", "exp") else None


def _conjugates(a: Term, b: Term) -> Iterator[Term]:
    """For a + b."""
    atoms = {atom.op for each in (a, b) for atom in monomial_of(each).powers}
    if atoms.intersection(_ROOTS):
        yield simplest(a**2 - b**2) / (a - b)
    if "cbrt" in atoms:
        yield simplest(a**3 + b**3) / (a**2 - a * b + b**2)


def _of_two(first: Monomial, second: Monomial) -> Iterator[Term]:
    """Their sum."""
    shared = {
        atom: min(power, second.powers[atom], key=abs)
        for atom, power in first.powers.items()
        if power * second.powers.get(atom, 0) > 0
    }
    common = Monomial(first.coefficient, shared).term()
    ratio = second.coefficient / first.coefficient
    a, b = (quotient_of(Fraction(1), each.over(shared).factors()) for each in (first, second))
    inner = a + scaled(ratio, b)
    forms = [inner, simplest(inner), *fused_forms(inner), *_conjugates(a, scaled(ratio, b))]
    names = {a.op, b.op} | ({"log"} if {a.op, b.op} & {"log1p", "softplus", "logaddexp"} else set())
    for op, rule in (_DIFFERENCES if ratio == -1 else _SUMS if ratio == 1 else {}).items():
        if op in names and (x := _as_call(a, op)) and (y := _as_call(b, op)):
            forms += rule(x, y)
    if ratio == -1 and (power := next((each for each in (a, b) if each.op == "pow"), None)):
        x, y = (
            each if each.equals(1) else each.args[0] if each.args[1:] == power.args[1:] else None for each in (a, b)
        )
        if x and y:
            forms += [
                b * expm1(power.args[1] * _log_of_quotient(x, y)),
                -a * expm1(power.args[1] * _log_of_quotient(y, x)),
            ]
            forms += [b * expm1(power.args[1] * log(x / y)), -a * expm1(-power.args[1] * log(x / y))]
    yield from (common * form for form in forms)


def _of_sum(term: Term) -> Iterator[Term]:
    """Any two addends may be the ones that cancel."""
    addends = addends_of(term)
    for monomials in ([monomial_of(each) for each in addends], expanded(term) or []):
        pairs = itertools.combinations(range(len(monomials)), 2) if len(monomials) <= _MOST_ADDENDS else ()
        for i, j in pairs:
            rest = total(each.term() for k, each in enumerate(monomials) if k not in (i, j))
            yield from (form + rest for form in _of_two(monomials[i], monomials[j]))
    for k, addend in enumerate(addends if 2 < len(addends) <= _MOST_ADDENDS else ()):
        yield from _conjugates(addend, total([*addends[:k], *addends[k + 1 :]]))


def _of_product(term: Term) -> Iterator[Term]:
    """The order of its factors decides whether a partial result leaves the range."""
    monomial = monomial_of(term)
    coefficient, factors = monomial.coefficient, monomial.factors()
    yield quotient_of(coefficient, factors)
    above, below = ([x for x, power in factors for _ in range(sign * power)] for sign in (1, -1))
    if len(above) + len(below) > _MOST_FACTORS:
        return
    for shift, side in itertools.product(range(max(len(above), 1)), (below, below[::-1])):
        turned = [*above[shift:], *above[:shift]]
        quotients = [a / b for a, b in itertools.zip_longest(turned, side, fillvalue=number(1))]
        yield scaled(coefficient, product(quotients))
        yield product([scaled(coefficient, quotients[-1]), *quotients[-2::-1]]) if quotients else term
    for addend_of, power in factors:
        rest = quotient_of(coefficient, [pair for pair in factors if pair[0] is not addend_of])
        if power == 1 and addend_of.op == "exp":
            half = exp(simplest(addend_of.args[0] / 2))
            yield half * rest * half
        elif power == 1 and addend_of.op in ("add", "sub"):
            yield total(simplest(each * rest) for each in addends_of(addend_of))
    if all(x.op == "sqrt" for x, _ in factors) and coefficient > 0:
        yield sqrt(quotient_of(coefficient**2, [(x.args[0], power) for x, power in factors]))


def _is_never_negative(term: Term) -> bool:
    if term.op in ("add", "mul", "div"):
        return all(map(_is_never_negative, term.args))
    if term.op == "pow" and is_number(term.args[1]):
        return bool(term.args[1].parameter % 2 != 1) or _is_never_negative(term.args[0])
    return term.parameter >= 0 if is_number(term) else term.op in ("exp", "cosh", "sigmoid", "softplus", *_ROOTS)


def _magnitude(term: Term) -> Term:
    return term if _is_never_negative(term) else apply("abs", term)


def _logarithm(term: Term, size: Callable[[Term], Term]) -> Term:
    """Of one factor."""
    if term.op in ("exp", "sqrt"):
        return term.args[0] if term.op == "exp" else _logarithm(term.args[0], size) / 2
    if term.op in ("pow", "sigmoid"):
        return term.args[1] * _logarithm(term.args[0], size) if term.op == "pow" else apply("log_sigmoid", *term.args)
    has_one = any(each.equals(1) for each in addends_of(term))
    return log1p(simplest(term - 1)) if has_one else log(size(term))


def _products_equal_to(term: Term) -> Iterator[tuple[Fraction, Sequence[tuple[Term, int]]]]:
    yield (monomial := monomial_of(term)).coefficient, monomial.factors()
    yield from (form.factors() for form in factorings(term))


def _of_logarithm(operand: Term) -> Iterator[Term]:
    form = factored(operand - 1, True)
    for excess in (simplest(operand - 1), *fused_forms(operand - 1), *([form.term()] if form else [])):
        yield log1p(excess)
    yield log(simplest(operand))
    # It may vanish as an exponential inside it does.
    yield from (x.args[0] + log(operand / x) for x in funnels(operand)[:-1] if x.op == "exp")
    if len(addends := addends_of(operand)) > 1:
        logs = [simplest(x.args[0] if x.op == "exp" else log(x)) for x in addends]
        yield from [apply("logaddexp", *logs)] if len(logs) == 2 else []
    for coefficient, factors in _products_equal_to(operand):
        for size in (_magnitude, lambda factor: factor) if coefficient else ():
            yield total(power * _logarithm(factor, size) for factor, power in factors) + log(abs(coefficient))


def _root_of_square(monomial: Monomial) -> Term | None:
    halves = [(exp(x.args[0] / 2), 1) if x.op == "exp" else (x, k // 2) for x, k in monomial.factors()]
    is_square = monomial.coefficient > 0 and all(x.op == "exp" or k % 2 == 0 for x, k in monomial.factors())
    return quotient_of(sqrt(monomial.coefficient).parameter, halves) if is_square else None


def _of_root(radicand: Term) -> Iterator[Term]:
    addends = addends_of(radicand)
    roots = [_root_of_square(monomial_of(each)) or sqrt(each) for each in addends]
    if 1 < len(roots) <= _MOST_FACTORS:
        result = roots[0]
        for root in roots[1:]:
            result = apply("hypot", result, root)
        yield result
    if len(addends) == 2:
        for a, b in itertools.permutations(addends):
            x, y = (_magnitude(_root_of_square(monomial_of(each)) or sqrt(each)) for each in (a, -b))
            yield sqrt(x - y) * sqrt(x + y)
    for coefficient, factors in _products_equal_to(radicand):
        squares = [
            (exp(simplest(x.args[0] / 2)), 1) if x.op == "exp" else (_magnitude(x), int(k / 2)) for x, k in factors
        ]
        left = [(x, k - 2 * int(k / 2)) for x, k in factors if x.op != "exp"]
        outside = quotient_of(Fraction(1), squares)
        yield outside * sqrt(quotient_of(coefficient, left))
        yield outside * quotient_of(Fraction(1), [(sqrt(_magnitude(x)), k) for x, k in left]) * sqrt(abs(coefficient))


def _of_function(term: Term) -> Iterator[Term]:
    a = term.args[0]
    if term.op in DEFINITIONS:
        yield DEFINITIONS[term.op](*term.args)
    if term.op in ("log", "log1p"):
        yield from _of_logarithm(a if term.op == "log" else 1 + a)
    elif term.op == "sqrt":
        yield from _of_root(a)
    elif term.op == "acos":
        yield 2 * apply("asin", sqrt(simplest((1 - a) / 2)))
    elif term.op == "acosh":
        yield 2 * apply("asinh", sqrt(simplest((a - 1) / 2)))
    elif term.op == "atan":
        yield apply("atan2", *a.args) if a.op == "div" else term
    elif term.op == "exp":
        # exp(c log b + rest)
        for k, addend in enumerate(addends := addends_of(a)):
            for x in (x for x, power in monomial_of(addend).factors() if x.op == "log" and power == 1):
                yield x.args[0] ** simplest(addend / x) * exp(total([*addends[:k], *addends[k + 1 :]]))
    elif term.op == "pow":
        yield from (exp(term.args[1] * each) for each in (log(a), log1p(simplest(a - 1))))
        yield (root := _magnitude(a) ** (term.args[1] / 2)) * root


def _lifted(term: Term) -> Iterator[Term]:
    """A step on a `where`, moved into its branches."""
    for arg in (arg for arg in term.args if arg.op == "where" and term.op not in ("array", "where")):
        yield apply("where", arg.args[0], *(term.replacing({arg: branch}) for branch in arg.args[1:]))


@lru_cache(maxsize=2048)
def rewrites(term: Term) -> tuple[Term, ...]:
    """Terms that are equal to this one, by a rule for its last step."""
    forms = [*fused_forms(term), *_lifted(term)]
    if term.op in ("add", "sub", "mul", "div", "pow", "neg", "sinh", "cosh", "tanh"):
        forms += normal_forms(term)
    if term.op in ("add", "sub"):
        forms += _of_sum(term)
    if term.op in ("mul", "div", "pow"):
        forms += _of_product(term)
    if term.op not in ("array", "call"):
        forms += _of_function(term)
    return tuple(form for form in dict.fromkeys(forms) if form is not term)
