"""From a jaxpr to a block: calls are inlined, dead equations dropped, and each step is given its rule."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax.extend import core

from fuzzer import jax_internals
from fuzzer.graph.origins import Origin
from fuzzer.graph.steps import Block, Rule, Slot, Step
from fuzzer.tracing import compounds, libraries, named, registry, roots
from fuzzer.tracing.catalogued import CatalogueDefinition
from fuzzer.tracing.native import Native, is_key, native_for, to_numpy
from fuzzer.tracing.rules import RULES, first_refusal
from fuzzer.tracing.shortcuts import shortcut

# In turns; and the most numbers that one array of all the turns may have, as that of their Jacobians.
_LONG_SCAN, _MOST_ACROSS = 256, 50_000_000
_CONTINUOUS_ADJOINT = "BacksolveAdjoint solves another equation for the gradient, with a method error of its own"
_ITERATIVE_LEAST_SQUARES = "there is no rule for the derivative of an iterative least-squares solve"
_NO_SQUARE_SYSTEM = "the derivative of a root needs as many real equations as unknowns"


def _slot(variable: Any, after: Sequence[Slot] = (), stored: Any = None) -> Slot:
    shape, dtype = getattr(variable.aval, "shape", ()), getattr(variable.aval, "dtype", str(variable.aval))
    if stored is not None:
        stored = to_numpy(stored) if is_key(dtype) else np.asarray(stored).astype(dtype)
    return Slot(tuple(shape), dtype, stored, any(s.varies for s in after), any(s.moves for s in after))


def _jaxpr_for(eqn: Any, function: Callable[..., Any]) -> Any:
    return jax.make_jaxpr(function)(*(atom.aval for atom in eqn.invars))


def _expanded(eqn: Any) -> Any:
    """The jaxpr that JAX compiles for a high-level primitive, or None if its operands are not plain arrays."""
    if not all(isinstance(atom.aval, jax.core.ShapedArray) for atom in (*eqn.invars, *eqn.outvars)):
        return None
    return _jaxpr_for(eqn, jax_internals.expansion_of(eqn))


def _interpreted(eqn: Any) -> Any:
    """A kernel's body in a loop over its grid, or None if it has steps that only a device can take."""
    try:
        return _jaxpr_for(eqn, jax_internals.interpretation_of(eqn))
    except NotImplementedError:
        return None


def _across_turns(scan: Step, body: Any) -> Any:
    """The body's jaxpr for all the turns at once, if the scan is long, and its carry small and real."""
    (fixed, carried), length = scan.scan_counts, scan.params["length"]
    floats = [slot for slot in scan.results[:carried] if slot.format]
    width = sum(math.prod(slot.shape) for slot in floats)
    largest = max((math.prod(slot.shape) for step in scan.blocks[0].all_steps() for slot in step.results), default=0)
    fits = 0 < width**2 <= min(_MOST_ACROSS // max(length, 1), length) and largest * length <= _MOST_ACROSS
    if length < _LONG_SCAN or not fits or any(slot.is_complex for slot in floats):
        return None
    avals = [variable.aval for variable in body.jaxpr.invars]
    axes = [None] * fixed + [0] * (len(avals) - fixed)
    stacked = (jax.ShapeDtypeStruct((length, *x.shape), x.dtype, weak_type=x.weak_type) for x in avals[fixed:])
    try:
        return jax.make_jaxpr(jax.vmap(core.jaxpr_as_fun(body), tuple(axes)))(*avals[:fixed], *stacked)
    except (NotImplementedError, ValueError):
        return None


@dataclass
class Reader:
    x64: bool
    # The marked calls of catalogued ops, by number, that their definitions replace. None keeps all marks as steps.
    defined: Collection[int] | None = ()
    has_custom_gradients: bool = False
    # It has a call whose derivative follows from an equation; see `roots`.
    finds_roots: bool = False
    # Why the exact derivative is not what the function's own is meant to be.
    no_derivative: str | None = None
    _marks: int = 0
    _indices: "itertools.count[int]" = field(default_factory=itertools.count)

    def read(self, closed: Any) -> Block:
        inputs = [replace(slot, varies=True, moves=bool(slot.format)) for slot in map(_slot, closed.jaxpr.invars)]
        return self._block(closed, inputs, _Scope([], None, holds=True))

    def _block(self, closed: Any, inputs: list[Slot], outer: "_Scope") -> Block:
        scope = replace(outer, steps=[], earlier={})
        outputs = self._inline(closed, inputs, scope)
        return Block.pruned(inputs, scope.steps, outputs)

    def _inline(self, closed: Any, operands: Sequence[Slot], scope: "_Scope") -> list[Slot]:
        jaxpr, consts = jax_internals.opened(closed)
        slots = dict(zip(jaxpr.invars, operands, strict=True))
        for variable, value in zip(jaxpr.constvars, consts, strict=True):
            slots[variable] = _slot(variable, stored=value)

        def read(atoms: Sequence[Any]) -> list[Slot]:
            def literal(atom: Any) -> Slot:
                return replace(_slot(atom, stored=atom.val), is_jaxs=scope.is_in_jax)

            return [literal(atom) if isinstance(atom, core.Literal) else slots[atom] for atom in atoms]

        for eqn in jaxpr.eqns:
            origin = Origin(jax_internals.traceback_of(eqn), scope.origin, jax_internals.names_of(eqn))
            here = replace(scope, origin=origin)
            if eqn.primitive is registry.MARK and isinstance(eqn.params["reference"], CatalogueDefinition):
                marked = self._catalogued_call(eqn, read(eqn.invars), here)
                slots.update(
                    (atom, slot)
                    for atom, slot in zip(eqn.invars, marked, strict=False)
                    if not isinstance(atom, core.Literal)
                )
            else:
                slots.update(zip(eqn.outvars, self._equation(eqn, read(eqn.invars), here), strict=True))
        return read(jaxpr.outvars)

    def _step(self, eqn: Any, operands: list[Slot], scope: "_Scope", **changes: Any) -> Step:
        results = [_slot(variable, operands) for variable in eqn.outvars]
        step = Step(next(self._indices), eqn.primitive.name, eqn.params, operands, results, scope.origin or Origin())
        scope.steps.append(replace(step, is_jaxs=scope.is_in_jax, **changes))
        return scope.steps[-1]

    def _catalogued_call(self, eqn: Any, operands: list[Slot], scope: "_Scope") -> list[Slot]:
        """What stands for the call's results from here on. The mark's operands are those, and then the call's."""
        number, count = self._marks, len(eqn.outvars)
        self._marks += 1
        if self.defined is None:
            rule = Rule(lambda m, step, *values: values[:count], rounds=False)
            return self._step(eqn, operands, scope, rule=rule, params={**eqn.params, "call": number}).results
        if number not in self.defined:
            return operands[:count]
        label, rule = registry.marked_rule(eqn.params)
        return self._step(eqn, operands[count:], scope, primitive=label, params={}, rule=rule).results

    def _equation(self, eqn: Any, operands: list[Slot], scope: "_Scope") -> list[Slot]:
        name, params = eqn.primitive.name, eqn.params
        if eqn.primitive is registry.MARK:
            label, rule = registry.marked_rule(params)
            return self._step(eqn, operands[len(eqn.outvars) :], scope, primitive=label, rule=rule).results
        if name in registry.PRIMITIVES:
            return self._step(eqn, operands, scope, rule=registry.PRIMITIVES[name]).results
        if name in jax_internals.CALLS:
            callee = jax_internals.callee_in(params)
            if roots.is_mark(callee):
                return self._root(eqn, callee, operands, scope)
            return self._call(eqn, callee, jax_internals.name_in_jax(callee), operands, scope)
        if name == jax_internals.HIGH_LEVEL_CALL and (expanded := _expanded(eqn)) is not None:
            return self._call(eqn, expanded, jax_internals.class_in_jax(eqn), operands, scope)
        if name == jax_internals.KERNEL_CALL and (interpreted := _interpreted(eqn)) is not None:
            return self._call(eqn, interpreted, name, operands, scope)
        if name in jax_internals.PASSED_ON:
            return [operands[jax_internals.PASSED_ON[name]]]
        if function := libraries.function_of(eqn.primitive, params):
            return self._of_library(_jaxpr_for(eqn, function), operands, scope)
        if function := compounds.function_of(eqn):
            return self._inline(_jaxpr_for(eqn, function), operands, replace(scope, is_in_jax=True))
        if jax_internals.is_error_check(name, params):
            passed = self._inline(jax_internals.control_flow_jaxprs(name, params)[0], operands[1:], scope)
            return self._step(eqn, [operands[0], *passed], scope, primitive="error_if", rule=RULES["error_if"]).results
        if name == "stop_gradient" and not (scope.holds and operands[0].format and operands[0].moves):
            return operands
        if (branch := jax_internals.portable_branch(name, params)) is not None:
            if name == "cond":
                return self._inline(jax_internals.control_flow_jaxprs(name, params)[branch], operands[1:], scope)
            return [_slot(eqn.outvars[0], stored=branch)]
        step = self._step(eqn, operands, scope, rule=RULES.get(name))
        if (known := shortcut(step, scope.earlier)) is not None:
            scope.steps.pop()
            return [known]
        if step.rule and step.rule.native:
            step.native = native_for(eqn, operands, x64=self.x64)
        # Its marks get the numbers that the body's get.
        twin, bodies = replace(self), jax_internals.control_flow_jaxprs(name, params)
        step.blocks = [self._inner(body, operands, scope) for body in bodies]
        if name == "scan" and (across := _across_turns(step, bodies[0])) is not None:
            block = twin._inner(across, operands, scope)
            step.across = None if first_refusal(block) else block
        return step.results

    def _inner(self, closed: Any, after: Sequence[Slot], scope: "_Scope") -> Block:
        return self._block(closed, [_slot(variable, after) for variable in closed.jaxpr.invars], scope)

    def _call(self, eqn: Any, callee: Any, name: str | None, operands: list[Slot], scope: "_Scope") -> list[Slot]:
        if jax_internals.has_custom_gradient(eqn, name):
            self.has_custom_gradients = True
            self.finds_roots |= jax_internals.finds_a_root(eqn, name)
            if jax_internals.solves_for_its_gradient(eqn):
                self.no_derivative = _CONTINUOUS_ADJOINT
            # JAX does not differentiate any other such primal, so a stop_gradient inside it states no intent.
            scope = replace(scope, holds=scope.holds and jax_internals.differentiates_its_body(eqn))
        if name == jax_internals.UNIFORM and all(slot.stored is not None for slot in operands if slot.format):
            return self._sample(eqn, operands, scope)
        if name in named.DEFINED:
            trial = self._block(callee, [_slot(variable, operands) for variable in eqn.invars], scope)
            if rule := named.replacement(name, trial):
                return self._step(eqn, operands, scope, primitive=name, params={}, rule=rule).results
        return self._inline(callee, operands, replace(scope, is_in_jax=scope.is_in_jax or name is not None))

    def _of_library(self, meaning: Any, operands: list[Slot], scope: "_Scope") -> list[Slot]:
        first = len(scope.steps)
        results = self._inline(meaning, operands, scope)
        if any(step.primitive == "while" for step in scope.steps[first:]):
            self.no_derivative = _ITERATIVE_LEAST_SQUARES
        return results

    def _root(self, eqn: Any, callee: Any, operands: list[Slot], scope: "_Scope") -> list[Slot]:
        block = self._inner(callee, operands, scope)
        count = roots.count_in(block)
        sizes = [sum(math.prod(slot.shape) for slot in part) for part in (block.outputs[:count], block.outputs[count:])]
        if not count or sizes[0] != sizes[1] or any(slot.is_complex or not slot.format for slot in block.outputs):
            self.no_derivative = _NO_SQUARE_SYSTEM
        return self._step(eqn, operands, scope, primitive="root", params={"count": count}, blocks=[block]).results

    def _sample(self, eqn: Any, operands: list[Slot], scope: "_Scope") -> list[Slot]:
        """A uniform sample between fixed bounds is data. Its rounding is no error, and its bounds are no inputs."""
        keys = [slot for slot in operands if not slot.format]

        def draw(*given: Any) -> Any:
            rest = iter(given)
            return eqn.primitive.bind(*(slot.stored if slot.format else next(rest) for slot in operands), **eqn.params)

        rule, native = RULES["random_bits"], Native(draw, keys, x64=self.x64)
        return self._step(eqn, keys, scope, primitive="uniform", params={}, rule=rule, native=native).results


@dataclass(frozen=True)
class _Scope:
    """Where steps go, the call that they are inside, and whether stop_gradient has any effect there."""

    steps: list[Step]
    origin: Origin | None
    holds: bool
    is_in_jax: bool = False
    earlier: dict[Any, Slot] = field(default_factory=dict)
