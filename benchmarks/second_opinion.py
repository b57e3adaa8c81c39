"""Audit a corpus without the oracle: does anything else give the exact value that a finding claims?

The witnesses are the op's twin in NumPy or SciPy, finite differences of that twin, and JAX itself in float64 or one op
at a time. This process has one device, so nothing is split. A witness that agrees must also show that rounding the
inputs does not explain the error. What no witness settles is listed, to be read.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import jax
import numpy as np

from fuzzer.checking.checker import Checker
from fuzzer.diagnosis.namesakes import STEPS, Witness, called, differenced
from fuzzer.execution.local import built
from fuzzer.execution.staging import staged
from fuzzer.findings.corpus import Corpus
from fuzzer.model import Case, Finding
from fuzzer.oracle.deadline import time_limit
from fuzzer.reports.wording import call_text
from fuzzer.targets.generated import PROGRAMS, without_sharding
from strategies.formats import is_float, widen
from tests.twins import twin_of

_SECONDS_FOR_A_WITNESS = 5
_JUDGE = Checker(timeout=3)


def _by_jax(case: Case, output: int, inputs: Sequence[np.ndarray]) -> np.ndarray:
    if case.program.target is PROGRAMS:
        with jax.disable_jit(), jax.enable_x64(case.program.x64):
            stored = [jax.numpy.asarray(x.astype(own.dtype)) for x, own in zip(inputs, case.inputs, strict=True)]
            return widen(np.asarray(jax.tree.leaves(built(case.program)(*stored))[output]))
    # In a runner, since some calls never return.
    return _JUDGE.run(case.changed(inputs, x64=True)).outputs[output]


def _by_twin(case: Case, output: int, inputs: Sequence[np.ndarray]) -> np.ndarray:
    return called(twin_of(case.program.target.name), case, output, inputs)


def _witnesses(case: Case, output: int) -> Iterator[tuple[str, Witness]]:
    derivatives = [layer for layer in case.program.layers if layer.name not in ("jit", "checkpoint")]
    if case.program.target is not PROGRAMS and not any(layer.in_axes for layer in derivatives) and case.size < 200:
        for step in STEPS[: None if derivatives else 1]:
            witness: Witness = partial(_by_twin, case, output)
            for layer in derivatives:
                witness = partial(differenced, witness, layer, step)
            yield "differences of NumPy or SciPy" if derivatives else "NumPy or SciPy", witness
    yield (
        "JAX one op at a time" if case.program.target is PROGRAMS else "JAX in float64",
        partial(_by_jax, case, output),
    )


def opinion(finding: Finding) -> str:
    """The witness that bears the finding out, or else why none does, in brackets."""
    case, evidence, rng = finding.smallest.case, finding.smallest.evidence, np.random.default_rng(0)
    if evidence is None and staged(case.program).code.is_sharded:
        unsplit = next(without_sharding(case, _JUDGE.check(case)), None)
        if unsplit and not _JUDGE.run(unsplit).problem:
            return "JAX on one device, where it runs"
    if evidence is None or evidence.check != "elements":
        return "(it is not about a value)"
    inputs, places = [widen(x) if is_float(x.dtype) else x for x in case.inputs], list(evidence.indices)
    got, exact = (np.array([complex(text) for text in texts]) for texts in (evidence.got, evidence.exact))
    error = np.nan_to_num(abs(got - exact).max(), nan=np.inf, posinf=np.inf)
    # Twice the roundoff, as for two roundings of every input. Whole numbers such as counts stay as they are.
    roundoff = 0 if case.program.target is PROGRAMS else 2 * case.program.format.unit_roundoff

    def rounded(x: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(x.real == np.rint(x.real), x, x * (1 + roundoff * rng.choice((-1, 1), x.shape))))

    for name, witness in _witnesses(case, evidence.output):
        # SciPy too may sum for ever.
        with suppress(Exception), time_limit(_SECONDS_FOR_A_WITNESS):
            value = witness(inputs).ravel()[places]
            near = (
                min(error / 20, abs(exact).max() / 20 + 1e-300) if abs(exact).max() or np.isinf(error) else error / 20
            )
            if np.all((value == exact) | (abs(value - exact) <= near) | (np.isnan(value) & np.isnan(exact))):
                moved = (witness([rounded(x) if is_float(x.dtype) else x for x in inputs]) for _ in range(6))
                spread = max(np.nan_to_num(abs(y.ravel()[places] - value)).max() for y in moved)
                return name if error > 2 * spread else "(rounding the inputs may explain it)"
    return "(no witness agrees)"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, default=Path("corpus"))
    parser.add_argument("--all", action="store_true", help="also list the findings that a witness bears out")
    options, counts = parser.parse_args(arguments), Counter[str]()
    warnings.simplefilter("ignore")
    for finding in (saved.finding for saved in Corpus(options.corpus).load()):
        counts[said := opinion(finding)] += 1
        if options.all or said.startswith("("):
            seen = f"{call_text(finding.smallest.case)}: {finding.smallest.reason}"
            print(f"{finding.id} {finding.severity} {said} {seen}", flush=True)
    print(", ".join(f"{count} {said}" for said, count in counts.most_common()))


if __name__ == "__main__":
    main()
