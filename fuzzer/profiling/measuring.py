"""Make a case's profile. JAX runs it once, for the digits. The shares come from a simulation of its jaxpr."""

import linecache
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.checking.footprint import why_too_large
from fuzzer.diagnosis.simulation import Simulator
from fuzzer.errors import UsageError
from fuzzer.execution.staging import staged
from fuzzer.graph.attribution import error_shares, grouped, norm, relative_error
from fuzzer.graph.graph import Graph
from fuzzer.graph.origins import Source, shown_path
from fuzzer.graph.simulated import arithmetic_for, rounded_outputs, rounding_format
from fuzzer.graph.steps import Step
from fuzzer.model import Case
from fuzzer.oracle.numbers import OracleGaveUp
from fuzzer.profiling.flags import FlagWatch
from fuzzer.profiling.profile import Flag, Part, Profile
from fuzzer.progress import listener
from fuzzer.reports.waiting import showing_progress
from fuzzer.reports.wording import call_text
from fuzzer.sizes import bytes_in
from fuzzer.targets.function import written_graph
from strategies.formats import FORMATS, Array, widen

# So many lines are widened, among those with at least this share.
_WIDENED, _WORTH_WIDENING = 3, 0.05
# Up to this many computed numbers, the exact outputs are mpmath's.
_MOST_FOR_MPMATH = 20_000
_NOWHERE = Source("", 0, "")


def _exact_outputs(graph: Graph, case: Case) -> Sequence[Array]:
    if graph.cost <= _MOST_FOR_MPMATH:
        return Simulator(graph, case).exact().outputs
    return graph.at_stored(arithmetic_for(graph), case.inputs)


def _digits(case: Case, got: Sequence[Array], exact: Sequence[Array]) -> float | None:
    """Of the worst element, relative to its own size or, if that is larger, to its leaf's RMS."""
    stage, digits = staged(case.program), []
    is_gradient = [layer.name for layer in case.program.layers if layer.name != "jit"] in (["grad"], ["vjp"])
    ends = np.cumsum(stage.semantics.leaf_sizes if is_gradient else (), dtype=int)[:-1]
    for y, true in zip(got, exact, strict=True):
        if fmt := FORMATS.get(y.dtype.name):
            for ours, leaf in zip(np.split(widen(y).ravel(), ends), np.split(np.ravel(true), ends), strict=True):
                # A leaf that is zero but for rounding, as the gradient of a key's bias is, has no digits to count.
                rms = norm(leaf) / math.sqrt(max(leaf.size, 1))
                if rms > np.finfo(float).eps * 2**10 * norm(true) and (known := np.isfinite(leaf)).any():
                    worst = np.max(abs(ours[known] - leaf[known]) / np.maximum(abs(leaf[known]), rms))
                    digits.append(-math.log10(max(worst, fmt.unit_roundoff)) if worst < 1 else 0.0)
    return round(min(digits), 2) if digits else None


def _line_of(step: Step) -> tuple[str, int]:
    return (step.origin.users_source or _NOWHERE)[:2]


def _scope_of(step: Step) -> str:
    """Without named scopes, the user's function is the layer."""
    return step.origin.scope or (step.origin.users_source or _NOWHERE).function.rpartition("<locals>.")[2]


def _parts(shares: Mapping[Step, float], key: Callable[[Step], object]) -> list[tuple[Part, Step]]:
    parts = []
    for steps in grouped(shares, key).values():
        top, fmt = steps[0], rounding_format(steps[0])
        (file, line), share = _line_of(top), sum(shares[step] for step in steps)
        backward = sum(shares[step] for step in steps if step.origin.is_backward)
        code, dtype = linecache.getline(file, line).strip(), fmt.name if fmt else ""
        parts.append((Part(shown_path(file), line, _scope_of(top), top.primitive, dtype, share, backward, code), top))
    return parts


def _with_gains(
    lines: Sequence[tuple[Part, Step]], graph: Graph, case: Case, exact: Sequence[Array], before: float
) -> list[Part]:
    chosen = [(part, top) for part, top in lines[:_WIDENED] if part.share >= _WORTH_WIDENING]
    gains = {}
    listener().begins("widening the worst lines")
    for part, top in chosen:
        widened = {step for step in graph.steps if _line_of(step) == _line_of(top)}
        after = relative_error(rounded_outputs(graph, case.inputs, widened), exact)
        gains[part] = 1.0 if before == after else before / after if after else math.inf
    return [replace(part, gain=gains.get(part)) for part, _ in lines]


def _flags(watch: FlagWatch) -> list[Flag]:
    """One of a kind for each line, however many layers run it."""
    flags: dict[object, Flag] = {}
    for step, kind, detail in watch.flags():
        file, line = _line_of(step)
        flags.setdefault(
            (kind, file, line), Flag(kind, detail, shown_path(file), line, _scope_of(step), step.primitive)
        )
    return list(flags.values())


def profile_of(checker: Checker, case: Case, memory: float | str | None = None) -> Profile:
    """Raises UsageError if JAX gives no result, and OracleGaveUp if the jaxpr cannot be followed or would not fit."""
    if reason := why_too_large(case, None if memory is None else bytes_in(memory), profiling=True):
        raise OracleGaveUp(reason)
    if (outcome := checker.run(case)).problem:
        raise UsageError(f"{call_text(case)} gives no result to profile: {outcome.message}")
    graph = written_graph(case)
    if graph.unsupported:
        raise OracleGaveUp(graph.unsupported)
    with np.errstate(all="ignore"), showing_progress():
        listener().begins("following each rounding")
        exact, watch = _exact_outputs(graph, case), FlagWatch(graph)
        shares, simulated = error_shares(graph, case.inputs, exact, watch)
        return Profile(
            call_text(case),
            _digits(case, outcome.outputs, exact),
            relative_error(outcome.outputs, exact),
            _with_gains(_parts(shares, _line_of), graph, case, exact, simulated),
            [part for part, _ in _parts(shares, _scope_of)],
            _flags(watch),
            list(dict.fromkeys(map(_scope_of, sorted(shares, key=lambda step: step.index)))),
        )
