"""Fuzz whole libraries from an empty corpus, and confirm the findings without the oracle.

A finding is confirmed if the library's own code, run by JAX in float64, gives the stored exact value; if that is far
from what float32 gave; and if moving the inputs by ten roundings cannot close the gap. Derivatives are differences.
Where float64 fails as float32 does, the finding stays unconfirmed here.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.watching import campaign
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.known import OF_LIBRARIES
from fuzzer.model import Case, Finding
from fuzzer.targets.loading import from_modules
from strategies.formats import format_of, is_float, widen

LIBRARIES = ("optax.losses", "numpyro.distributions", "distrax")
_ROUNDINGS, _STEP = 10, 1e-6


def _in_float64(case: Case, output: int, index: int) -> Callable[[list[Any]], float] | None:
    """One element of a plain call or of a first derivative, as a function of the inputs."""
    program, count = case.program, len(case.program.operands)
    layers = [layer for layer in program.layers if layer.name != "jit"]
    function: Any = program.target.function  # type: ignore[attr-defined]

    def value(operands: list[Any], leaf: int = int(program.view or 0)) -> Any:
        return np.ravel(jax.tree.leaves(function(*map(jax.numpy.asarray, operands[:count])))[leaf]).astype(float)

    if not layers:
        return lambda inputs: value(inputs, int(program.view or output))[index]
    if len(layers) > 1 or (layer := layers[0]).name not in ("grad", "vjp", "jvp"):
        return None

    def slope(inputs: list[Any]) -> float:
        x = inputs[layer.wrt]
        direction = inputs[count] if layer.name == "jvp" else np.eye(1, x.size, index).reshape(x.shape)
        step = _STEP * (np.max(abs(x[direction != 0]), initial=0) or 1)
        ahead, behind = (
            value([*inputs[: layer.wrt], x + side * step * direction, *inputs[layer.wrt + 1 :]]) for side in (1, -1)
        )
        slopes = (ahead - behind) / (2 * step)
        if layer.name == "vjp":
            return float(slopes @ np.ravel(inputs[count]))
        return float(slopes[index if layer.name == "jvp" else layer.element or 0])

    return slope


def is_confirmed(finding: Finding) -> bool:
    seen = finding.restored(from_modules([finding.op.partition(":")[0]])).smallest
    case, evidence = seen.case, seen.evidence
    if evidence is None or evidence.check != "elements":
        return False
    with jax.enable_x64(True), np.errstate(all="ignore"):
        if (element := _in_float64(case, evidence.output, evidence.indices[0])) is None:
            return False
        inputs, got, exact = list(map(widen, case.inputs)), float(evidence.got[0]), float(evidence.exact[0])
        wide, reach = element(inputs), 0.0
        moved = [k for k, x in enumerate(case.inputs) if is_float(x.dtype) and k not in case.program.exact]
        entries = [(k, entry) for k in moved for entry in range(inputs[k].size)]
        for k, entry in entries:
            nearby = [x.copy() for x in inputs]
            nearby[k].flat[entry] *= 1 + _ROUNDINGS * format_of(case.inputs[k].dtype).unit_roundoff
            try:
                reach += np.nan_to_num(abs(element(nearby) - wide))
            except ValueError:
                # The library has refused an input just outside its domain.
                continue
    error = abs(got - exact) if np.isfinite(got) else np.inf
    return bool(np.isfinite(wide) and abs(wide - exact) < min(error / 4, 0.01 * abs(exact) or np.inf) and reach < error)


def _measure(library: str, duration: str, seed: int, workers: int) -> None:
    summary = campaign(library, "--time", duration, "--seed", seed, "--workers", workers)

    def members(names: Any) -> set[str]:
        return {name.partition(":")[2].partition(".")[0] for name in names}

    judged = members(summary["cases_by_op"].keys() - set(summary["not_reached"]))
    skipped = [each["name"] for each in summary["targets"]["skipped"]]
    every = members([*summary["cases_by_op"], *summary["not_reached"], *skipped])
    unchecked = summary["verdicts"]["unchecked"] / summary["cases"]
    left_out = summary["values_left_out"] / (summary["values"] + summary["values_left_out"])
    print(f"{library}: {len(judged)} of {len(every)} functions and classes; {summary['cases']} cases, ", end="")
    print(f"{unchecked:.1%} unchecked; {left_out:.0%} of values left out; {len(summary['causes'])} causes")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=LIBRARIES)
    parser.add_argument("--time", default="10m", help="for each library")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--confirm", type=Path, nargs="?", const=OF_LIBRARIES, help="only confirm this corpus")
    options = parser.parse_args(arguments)
    for library in () if options.confirm else options.libraries:
        _measure(library, options.time, options.seed, options.workers)
    findings = [saved.finding for saved in Corpus(options.confirm or OF_LIBRARIES).load()]
    confirmed = [finding for finding in findings if is_confirmed(finding)]
    print(*(f"not confirmed: {each.id} {each.op}" for each in findings if each not in confirmed), sep="\n")
    causes = len({finding.cause for finding in confirmed})
    print(f"{len(confirmed)} of {len(findings)} stored findings are confirmed, with {causes} causes")


if __name__ == "__main__":
    main()
