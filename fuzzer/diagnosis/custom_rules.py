"""Where the custom derivative rules of a function are written. A derivative's jaxpr does not always say."""

import re
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend import core

from fuzzer.execution.local import built
from fuzzer.graph.origins import Source, is_machinery
from fuzzer.model import Program

_PLACE = re.compile(r"(?P<function>\S+) at (?P<file>.+):(?P<line>\d+)")


def _place(rule: Any) -> Source | None:
    match = _PLACE.fullmatch(getattr(getattr(rule, "debug_info", None), "func_src_info", None) or "")
    return Source(match["file"], int(match["line"]), match["function"]) if match else None


def _rules(jaxpr: Any) -> Iterator[Any]:
    for eqn in jaxpr.eqns:
        rules = [eqn.params[key] for key in ("bwd", "jvp_jaxpr_fun") if key in eqn.params]
        yield from rules
        for inner in () if rules else core.jaxprs_in_params(eqn.params):
            yield from _rules(inner)


def custom_rules(program: Program) -> list[Source]:
    """The rules that are not JAX's own, in the order of their calls."""
    with jax.enable_x64(program.x64):
        closed = jax.make_jaxpr(built(program))(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.inputs))
    places = filter(None, map(_place, _rules(closed.jaxpr)))
    return list(dict.fromkeys(place for place in places if not is_machinery(place.file)))
