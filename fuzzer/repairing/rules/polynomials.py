"""A term as a quotient of polynomials in its atoms, cancelled and factored exactly, and the ways to write that out.

An atom is any subterm that is not arithmetic. The algebra knows that a root's power is its radicand, and that
exponentials multiply.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

import flint

from fuzzer.repairing.calculus import DEFINITIONS
from fuzzer.repairing.terms import Term, apply, is_number, is_whole, number, product, total

_MOST_ATOMS, _MOST_MONOMIALS, _HIGHEST_POWER = 16, 120, 12
_RING = flint.fmpq_mpoly_ctx.get(("atom", _MOST_ATOMS), "lex")
_ONE = _RING.constant(1)
_IN_EXPONENTIALS = ("expm1", "sinh", "cosh", "tanh", "sigmoid", "tan")

Powers = dict[Term, int]
Quotient = tuple[Any, Any]


@dataclass(frozen=True)
class Monomial:
    """Powers may be negative."""

    coefficient: Fraction
    powers: Powers

    def over(self, divisor: Powers) -> "Monomial":
        powers = {atom: self.powers.get(atom, 0) - divisor.get(atom, 0) for atom in (*self.powers, *divisor)}
        return Monomial(self.coefficient, {atom: power for atom, power in powers.items() if power})

    def factors(self) -> list[tuple[Term, int]]:
        """With its exponentials joined into one, and without the coefficient."""
        ordered = sorted(self.powers.items(), key=lambda pair: pair[0].order)
        exponent = total(power * atom.args[0] for atom, power in ordered if atom.op == "exp")
        others = [pair for pair in ordered if pair[0].op != "exp"]
        return others + [(apply("exp", exponent), 1)] * (not exponent.equals(0))

    def term(self) -> Term:
        return quotient_of(self.coefficient, self.factors())


def quotient_of(coefficient: Fraction, factors: Sequence[tuple[Term, int]]) -> Term:
    """One product over another."""
    above = product(factor**power for factor, power in factors if power > 0)
    below = product(factor**-power for factor, power in factors if power < 0)
    return scaled(coefficient, above) / below


def scaled(coefficient: Fraction, term: Term) -> Term:
    is_reciprocal = abs(coefficient.numerator) == 1 and not is_number(term)
    return coefficient.numerator * term / coefficient.denominator if is_reciprocal else coefficient * term


def monomial_of(term: Term) -> Monomial:
    """A term as a product, with nothing multiplied out."""
    if is_number(term):
        return Monomial(term.parameter, {})
    if term.op == "neg":
        return Monomial(-(inner := monomial_of(term.args[0])).coefficient, inner.powers)
    if term.op == "pow" and is_whole(term.args[1]) and abs(power := int(term.args[1].parameter)) <= _HIGHEST_POWER:
        base = monomial_of(term.args[0])
        return Monomial(base.coefficient**power, {atom: each * power for atom, each in base.powers.items()})
    if term.op in ("mul", "div") and not term.args[1].equals(0):
        (a, b), sign = map(monomial_of, term.args), 1 if term.op == "mul" else -1
        joined = a.over({atom: -sign * power for atom, power in b.powers.items()})
        return Monomial(a.coefficient * b.coefficient**sign, joined.powers)
    return Monomial(Fraction(1), {term: 1})


def addends_of(term: Term) -> list[Term]:
    """A term as a sum, with nothing multiplied out."""
    if term.op == "neg":
        return [-each for each in addends_of(term.args[0])]
    if term.op not in ("add", "sub"):
        return [term]
    return [*addends_of(term.args[0]), *(each if term.op == "add" else -each for each in addends_of(term.args[1]))]


def _sum_of(terms: Sequence[Term]) -> Term:
    return total(sorted(terms, key=lambda term: (monomial_of(term).coefficient < 0, term.order)))


def horner(monomials: Sequence[Monomial]) -> Term:
    """Their sum, with what several share taken out. e^a - 1 becomes expm1(a)."""
    counts = Counter((atom, 1 if power > 0 else -1) for each in monomials for atom, power in each.powers.items())
    (atom, sign), count = max(counts.items(), key=lambda x: (x[1], x[0][0].order), default=((number(1), 1), 0))
    if count > 1:
        sharing = [each for each in monomials if each.powers.get(atom, 0) * sign > 0]
        power = sign * min(abs(each.powers[atom]) for each in sharing)
        inner = horner([each.over({atom: power}) for each in sharing])
        shared = (
            inner * Monomial(Fraction(1), {atom: power}).term()
            if sign > 0 or atom.op == "exp"
            else inner / atom**-power
        )
        return _sum_of([horner([each for each in monomials if each not in sharing]), shared])
    if len(monomials) == 2 and monomials[0].coefficient == -monomials[1].coefficient:
        plain, other = sorted(monomials, key=lambda each: len(each.powers))
        if not plain.powers and (unit := quotient_of(Fraction(1), other.factors())).op == "exp":
            return scaled(other.coefficient, apply("expm1", unit.args[0]))
    return _sum_of([each.term() for each in monomials])


class _TooLarge(Exception):
    pass


def _fraction(value: Any) -> Fraction:
    return Fraction(int(value.p), int(value.q))


class _Algebra:
    """With `opens`, functions are written by exponentials, sines and cosines, and their algebra applies too."""

    def __init__(self, term: Term, opens: bool) -> None:
        self.atoms: list[Term] = []
        self._opens, self._known = opens, dict[Term, Quotient]()
        # Of each exponent's part, the largest multiple that all those in the term are whole multiples of.
        self._units: dict[Term, Fraction] = {}
        for each in term.subterms if opens else ():
            for coefficient, part in self._parts(each.args[0]) if each.op in ("exp", *_IN_EXPONENTIALS[:-1]) else ():
                unit = self._units.get(part, Fraction(0))
                whole = math.gcd(unit.numerator * coefficient.denominator, coefficient.numerator * unit.denominator)
                self._units[part] = Fraction(whole, unit.denominator * coefficient.denominator)

    @staticmethod
    def _parts(exponent: Term) -> list[tuple[Fraction, Term]]:
        monomials = expanded(exponent) or [monomial_of(exponent)]
        return [(each.coefficient, quotient_of(Fraction(1), each.factors())) for each in monomials if each.coefficient]

    def _atom(self, term: Term) -> Quotient:
        if term not in self.atoms:
            self.atoms.append(term)
        if len(self.atoms) > _MOST_ATOMS:
            raise _TooLarge
        return _RING.gen(self.atoms.index(term)), _ONE

    def _exponential(self, exponent: Term) -> Quotient:
        result = (_ONE, _ONE)
        for coefficient, part in self._parts(exponent):
            unit = self._units.get(part, abs(coefficient))
            if is_number(part) or (coefficient / unit).denominator > 1 or abs(coefficient / unit) > _HIGHEST_POWER:
                unit = abs(coefficient)
            factor = apply("exp", scaled(unit, part))
            above, below = _power(
                self.quotient(factor) if is_number(factor) else self._atom(factor), int(coefficient / unit)
            )
            result = (result[0] * above, result[1] * below)
        return result

    def quotient(self, term: Term) -> Quotient:
        if term not in self._known:
            self._known[term] = _cancelled(*self._new_quotient(term))
        return self._known[term]

    def _new_quotient(self, term: Term) -> Quotient:
        if is_number(term):
            return _RING.constant(flint.fmpq(term.parameter.numerator, term.parameter.denominator)), _ONE
        if term.op == "neg":
            above, below = self.quotient(term.args[0])
            return -above, below
        if term.op in ("add", "sub", "mul", "div"):
            (a, b), (c, d) = map(self.quotient, term.args)
            if term.op in ("mul", "div"):
                return (a * c, b * d) if term.op == "mul" else (a * d, b * c)
            return a * d + c * b if term.op == "add" else a * d - c * b, b * d
        if term.op == "pow" and is_whole(term.args[1]) and abs(term.args[1].parameter) <= _HIGHEST_POWER:
            return _power(self.quotient(term.args[0]), int(term.args[1].parameter))
        if self._opens and term.op in _IN_EXPONENTIALS:
            return self.quotient(DEFINITIONS[term.op](*term.args))
        return self._exponential(term.args[0]) if self._opens and term.op == "exp" else self._atom(term)

    def _radicand(self, atom: Term) -> tuple[int, Term] | None:
        if atom.op in ("sqrt", "cbrt"):
            return 2 if atom.op == "sqrt" else 3, atom.args[0]
        if atom.op in ("hypot", "abs"):
            return 2, total(arg**2 for arg in atom.args)
        return (2, 1 - apply("sin", *atom.args) ** 2) if self._opens and atom.op == "cos" else None

    def without_powers_of_roots(self, polynomial: Any) -> Quotient:
        above, below = polynomial, _ONE
        # A radicand may bring new atoms, which the loop then reaches.
        for index, atom in enumerate(self.atoms):
            if (root := self._radicand(atom)) and (most := int(above.degrees()[index]) // root[0]) > 0:
                a, b = self.quotient(root[1])
                parts = []
                for powers, coefficient in above.terms():
                    times, rest = divmod(int(powers[index]), root[0])
                    lower = _RING.from_dict({(*powers[:index], rest, *powers[index + 1 :]): coefficient})
                    parts.append(lower * a**times * b ** (most - times))
                above, below = _cancelled(sum(parts[1:], parts[0]), below * b**most)
        return above, below

    def monomials(self, polynomial: Any) -> list[Monomial]:
        return [
            Monomial(_fraction(c), {atom: int(power) for atom, power in zip(self.atoms, powers, strict=False) if power})
            for powers, c in polynomial.terms()
        ]


def _power(base: Quotient, power: int) -> Quotient:
    above, below = base if power > 0 else base[::-1]
    if max(len(above), len(below)) ** min(abs(power), 3) > 20 * _MOST_MONOMIALS:
        raise _TooLarge
    return above ** abs(power), below ** abs(power)


def _cancelled(above: Any, below: Any) -> Quotient:
    if max(len(above), len(below)) > _MOST_MONOMIALS or below.is_zero():
        raise _TooLarge
    common = above.gcd(below)
    return above / common, below / common


@dataclass(frozen=True)
class Factored:
    """A monomial times powers of polynomials that have no factors."""

    monomial: Monomial
    polynomials: tuple[tuple[tuple[Monomial, ...], int], ...]

    @property
    def atoms(self) -> list[Term]:
        """Those of the polynomials."""
        return list(dict.fromkeys(atom for each, _ in self.polynomials for part in each for atom in part.powers))

    def in_reciprocals(self, atoms: Sequence[Term]) -> "Factored":
        """Each polynomial is divided by its highest power of these atoms, so that it stays in range as they grow."""
        monomial, polynomials = self.monomial, []
        for each, power in self.polynomials:
            highest = {atom: max(part.powers.get(atom, 0) for part in each) for atom in atoms}
            polynomials.append((tuple(part.over(highest) for part in each), power))
            monomial = monomial.over({atom: -degree * power for atom, degree in highest.items()})
        return Factored(monomial, tuple(polynomials))

    def factors(self) -> tuple[Fraction, list[tuple[Term, int]]]:
        coefficient, factors = self.monomial.coefficient, self.monomial.factors()
        for each, power in self.polynomials:
            # A whole coefficient may be huge, where a constant was irrational.
            sizes = [abs(part.coefficient) for part in each]
            lead = max(each, key=lambda part: (not part.powers, part.coefficient)).coefficient
            unit = (abs(lead) if max(sizes) > 100 else 1) * (1 if lead > 0 else -1)
            written = monomial_of(horner([Monomial(part.coefficient / unit, part.powers) for part in each]))
            coefficient *= (unit * written.coefficient) ** power
            factors += [(factor, inner * power) for factor, inner in written.powers.items()]
        return coefficient, factors

    def term(self) -> Term:
        return quotient_of(*self.factors())


def _reduced(term: Term, opens: bool) -> tuple[_Algebra, Any, Any] | None:
    try:
        algebra = _Algebra(term, opens)
        above, below = algebra.quotient(term)
        (a, b), (c, d) = map(algebra.without_powers_of_roots, (above, below))
        # A root's power in a mere product is better left as it is.
        (a, b), (c, d) = (a, b) if len(above) > 1 else (above, _ONE), (c, d) if len(below) > 1 else (below, _ONE)
        return algebra, *_cancelled(a * d, b * c)
    except _TooLarge:
        return None


@lru_cache(maxsize=4096)
def expanded(term: Term, opens: bool = False) -> list[Monomial] | None:
    """Multiplied out, if it has no divisor but a monomial."""
    if not (found := _reduced(term, opens)) or len(found[2]) > 1:
        return None
    algebra, above, below = found
    (divisor,) = algebra.monomials(below)
    return [
        Monomial(x.coefficient / divisor.coefficient, x.powers).over(divisor.powers) for x in algebra.monomials(above)
    ]


@lru_cache(maxsize=4096)
def factored(term: Term, opens: bool = False) -> Factored | None:
    if not (found := _reduced(term, opens)):
        return None
    algebra, coefficient, powers, polynomials = found[0], Fraction(1), Counter[Term](), []
    for sign, polynomial in ((1, found[1]), (-1, found[2])):
        constant, factors = polynomial.factor()
        coefficient *= _fraction(constant) ** sign
        for factor, power in factors:
            if len(monomials := algebra.monomials(factor)) > 1:
                polynomials.append((tuple(monomials), sign * int(power)))
            else:
                powers.update(dict.fromkeys(monomials[0].powers, sign * int(power)))
    return Factored(Monomial(coefficient, dict(powers)), tuple(polynomials))


def factorings(term: Term) -> Iterator[Factored]:
    """As it is, and in the reciprocals of its atoms: one at a time, and all together."""
    for form in filter(None, (factored(term), factored(term, True))):
        atoms = form.atoms
        yield form
        yield from (form.in_reciprocals([atom]) for atom in itertools.islice(atoms, 4))
        yield from [form.in_reciprocals(atoms)] * (len(atoms) > 1)


def normal_forms(term: Term) -> Iterator[Term]:
    yield from (form.term() for form in factorings(term))
    for monomials in filter(None, (expanded(term), expanded(term, True))):
        yield horner(monomials)
        yield _sum_of([each.term() for each in monomials])


@lru_cache(maxsize=4096)
def simplest(term: Term) -> Term:
    """The cheapest of its normal forms, or itself."""
    form, monomials = factored(term), expanded(term)
    forms = [*([form.term()] if form else []), *([] if monomials is None else [horner(monomials)]), term]
    return min(forms, key=lambda each: each.cost)
