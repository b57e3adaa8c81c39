"""Put an edit into the jaxpr of a function, or of its derivative. The source of this module is sent to the runner.

A site is the k-th equation of one primitive that an edit applies to, counted as if all calls were inlined. Nothing is
inlined in fact: the new equations are spliced in where the old one stood. So the op keeps its own `jit`s and derivative
rules, and compiles and rounds as it did.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun
from jax.extend.core.primitives import copy_p

from benchmarks.mutants.edits import CALLS, EDITS, PASSING, Step, name_of, unchanged

# Given an equation and its constant operands, what to compute in its place, if anything.
Visitor = Callable[[JaxprEqn, Sequence[Any]], Step | None]
# A loop's condition is left out, since most of its mutants never end.
_BODIES = ("jaxpr", "call_jaxpr", "body_jaxpr", "branches")


def _spliced(equation: JaxprEqn, step: Step) -> list[JaxprEqn]:
    """The equations of `step`, from the old one's operands to its results."""

    def with_fresh_results(*xs: Any) -> list[Any]:
        return [copy_p.bind(y) for y in jax.tree.leaves(step(*xs))]

    new = jax.make_jaxpr(with_fresh_results)(*(atom.aval for atom in equation.invars)).jaxpr
    old = dict(zip(map(id, (*new.invars, *new.outvars)), (*equation.invars, *equation.outvars), strict=True))

    def renamed(atoms: Sequence[Any]) -> list[Any]:
        return [old.get(id(atom), atom) for atom in atoms]

    return [each.replace(invars=renamed(each.invars), outvars=renamed(each.outvars)) for each in new.eqns]


def _visited(closed: Any, passed: Sequence[Any], visit: Visitor) -> Any:
    """A jaxpr, or a tuple of them, with the visitor's changes. `passed` are the constants among its last arguments."""
    if isinstance(closed, tuple):
        return tuple(_visited(each, passed, visit) for each in closed)
    if not isinstance(closed, ClosedJaxpr):
        return closed
    jaxpr, equations = closed.jaxpr, []
    known = dict(zip(jaxpr.constvars, closed.consts, strict=True))
    known.update(zip(jaxpr.invars[::-1], passed[::-1], strict=False))
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        constants = [atom.val if isinstance(atom, Literal) else known.get(atom) for atom in equation.invars]
        if name in PASSING:
            known[equation.outvars[0]] = constants[0]
        if step := visit(equation, constants):
            equations += _spliced(equation, step)
            continue
        # What a loop is given may change from one turn to the next.
        inner = constants if name in CALLS else ()
        bodies = {key: _visited(body, inner, visit) for key, body in equation.params.items() if key in _BODIES}
        equations.append(equation.replace(params=equation.params | bodies) if bodies else equation)
    return ClosedJaxpr(jaxpr.replace(eqns=equations), closed.consts)


def _tangent_of(f: Step, wrt: Sequence[int]) -> Step:
    """A function of the operands, and then of a tangent for each of those at `wrt`."""

    def tangent(*arguments: Any) -> Any:
        operands, tangents = arguments[: -len(wrt)], arguments[-len(wrt) :]

        def of_moved(*moved: Any) -> Any:
            given = dict(zip(wrt, moved, strict=True))
            return f(*(given.get(at, x) for at, x in enumerate(operands)))

        return jax.jvp(of_moved, tuple(operands[at] for at in wrt), tangents)[1]

    return tangent


def sites_of(f: Step, operands: Sequence[Any], kind: str, wrt: int | None) -> list[tuple[str, int, list[float]]]:
    """The primitive, number and scalar constants of each site in a call, or with `wrt` in its derivative."""
    sites, counts = [], Counter[str]()

    def note(equation: JaxprEqn, constants: Sequence[Any]) -> None:
        if EDITS[kind](equation, constants, 0):
            name, scalars = name_of(equation), [np.real(x) for x in constants if x is not None and not np.ndim(x)]
            sites.append((name, counts[name], list(map(float, scalars))))
            counts[name] += 1

    if wrt is not None:
        f, operands = _tangent_of(f, [wrt]), [*operands, operands[wrt]]
    _visited(jax.make_jaxpr(lambda *xs: f(*xs))(*operands), (), note)
    return sites


def _with_edit(f: Step, kind: str, primitive: str, number: int, amount: float | None) -> Step:
    by_types: dict[Any, Step] = {}

    def build(arguments: Sequence[Any]) -> Step:
        count = 0

        def visit(equation: JaxprEqn, constants: Sequence[Any]) -> Step | None:
            nonlocal count
            if name_of(equation) != primitive or not (step := EDITS[kind](equation, constants, amount or 0)):
                return None
            count += 1
            return None if count != number + 1 else unchanged(equation) if amount is None else step

        closed, shapes = jax.make_jaxpr(lambda *xs: f(*xs), return_shape=True)(*arguments)
        run, tree = jaxpr_as_fun(_visited(closed, (), visit)), jax.tree.structure(shapes)
        return f if count <= number else lambda *xs: tree.unflatten(run(*xs))

    def edited(*arguments: Any) -> Any:
        # Without this, each eager call would be traced and compiled again.
        if (types := tuple(map(jax.typeof, arguments))) not in by_types:
            by_types[types] = build(arguments)
        return by_types[types](*arguments)

    return edited


def mutated(f: Step, order: int, kind: str, primitive: str, number: int, amount: float | None) -> Step:
    """`f` takes only arrays. With no amount the site is rewritten as it was, which is a control for all this."""
    edit = partial(_with_edit, kind=kind, primitive=primitive, number=number, amount=amount)
    if not order:
        return edit(f)
    spoiled, rules = jax.custom_jvp(lambda *xs: f(*xs)), {}

    def rule(operands: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
        # A zero that was made real would turn an infinite partial derivative into NaN.
        wrt = tuple(at for at, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero))
        if wrt not in rules:
            rules[wrt] = edit(_tangent_of(f, wrt))
        return spoiled(*operands), rules[wrt](*operands, *(tangents[at] for at in wrt))

    spoiled.defjvp(rule, symbolic_zeros=True)
    return spoiled
