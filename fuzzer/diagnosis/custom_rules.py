"""Where the custom derivative rules of a function are written. A derivative's jaxpr does not always say."""

from collections.abc import Iterator
from typing import Any

import jax
from jax.extend import core

from fuzzer.execution.local import built
from fuzzer.graph.origins import Source, is_machinery
from fuzzer.jax_internals import derivative_rules, where_defined
from fuzzer.model import Program


def _rules(jaxpr: Any) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        rules = derivative_rules(eqn)
        yield from rules
        for inner in () if rules else core.jaxprs_in_params(eqn.params):
            yield from _rules(inner)


def custom_rules(program: Program) -> list[Source]:
    """The rules that are not JAX's own, in the order of their calls."""
    with jax.enable_x64(program.x64):
        closed = jax.make_jaxpr(built(program))(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.inputs))
    places = [Source(*place) for place in map(where_defined, _rules(closed.jaxpr)) if place]
    return list(dict.fromkeys(place for place in places if not is_machinery(place.file)))
