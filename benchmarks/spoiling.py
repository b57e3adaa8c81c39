"""What does the judge catch? Healthy outputs are spoiled, and judged as `got=` judges them.

One element, one leaf or everything is zeroed, sign-flipped, scaled, swapped with its neighbour or made NaN. A function
is spoiled again with an awkward number (a kink's 0, a subnormal, -inf or -0.0) among its inputs. A spoiling must not
pass if it is 30 times the healthy RMS error, or 100 times for one element. That error is JAX's own in the same leaf,
and at least that of one correct rounding. Each subject is a line of JSON on standard output, for `--summary`.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.subjects import SMALL, Subject, function_subjects, op_subjects
from benchmarks.survey import survey
from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.model import Case, Verdict
from fuzzer.verdict.judge import judge
from fuzzer.verdict.verdicts import PASS
from strategies.formats import format_of, is_float, widen

MUST_CATCH = {"element": 100, "leaf": 30, "all": 30}
# The RMS relative error of one correct rounding, in roundoffs.
_ONE_ROUNDING = 0.43
_MOST_DOUBLINGS = 12
_AWKWARD = {"kink": 0.0, "subnormal": 1e-40, "-inf": -np.inf, "-0.0": -0.0}
_KINDS = {
    "zeroed": lambda y, _: 0 * y,
    "sign-flipped": lambda y, _: -y,
    "swapped": lambda _, neighbours: neighbours,
    "NaN": lambda y, _: y * np.nan,
}


def _rms(x: np.ndarray) -> float:
    largest = np.max(abs(x), initial=0)
    return float(largest and largest * np.sqrt(np.mean(abs(x / largest) ** 2)))


class Trial:
    """One case and its healthy outputs. Only elements that pass are spoiled, and only their verdicts are read."""

    def __init__(self, checker: Checker, case: Case, outputs: list[np.ndarray]) -> None:
        setting = checker.split_specification(case)
        self.spec, self.inputs = setting.spec, setting.stacked_inputs(case.inputs)
        self.outputs = setting.stacked_outputs(outputs)
        self.healthy = judge(self.spec, self.inputs, self.outputs, REPLAYING)
        self.got = np.concatenate([widen(y).reshape(len(y), -1) for y in self.outputs], axis=1)
        usable = (self.healthy.ranks == PASS) & np.isfinite(self.got) & np.isfinite(self.healthy.errors)
        usable &= self.spec.compared & ~self.spec.discrete & (self.healthy.shares < 1)
        leaves = [usable & (self.spec.leaf_of == k) for k in range(len(self.spec.leaves))]
        self.leaves = [leaf for leaf in leaves if self.got[leaf].any()]

    def error_of(self, leaf: np.ndarray) -> float:
        roundoff = self.spec.per_element(lambda fmt: fmt.unit_roundoff)[leaf.any(0)].max()
        return max(_rms(self.healthy.errors[leaf]), _ONE_ROUNDING * roundoff * _rms(self.got[leaf]))

    def scopes(self, rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray, list[np.ndarray]]]:
        """Each with the mask of what is spoiled, and the leaves that its size is measured in."""
        leaf = self.leaves[rng.integers(len(self.leaves))]
        one = np.zeros(leaf.shape, bool)
        one.flat[rng.choice(np.flatnonzero(leaf & (self.got != 0)))] = True
        yield "element", one, [leaf]
        if leaf.sum() > 1:
            yield "leaf", leaf, [leaf]
        if len(self.leaves) > 1:
            yield "all", np.any(self.leaves, axis=0), self.leaves

    def _stored(self, rows: np.ndarray) -> list[np.ndarray]:
        parts = np.split(rows, np.cumsum(self.spec.sizes)[:-1], axis=1)
        real = (part if y.dtype.kind == "c" else part.real for part, y in zip(parts, self.outputs, strict=True))
        return [
            x.reshape(y.shape).astype(y.dtype) if is_float(y.dtype) else y
            for x, y in zip(real, self.outputs, strict=True)
        ]

    def size_of(self, mask: np.ndarray, leaves: list[np.ndarray], spoiled: np.ndarray) -> float:
        """In healthy errors, as it is stored: the largest over the leaves."""
        rows = np.concatenate([widen(y).reshape(len(y), -1) for y in self._stored(spoiled)], axis=1)
        change = np.nan_to_num(abs(rows - self.got), nan=1e300, posinf=1e300)
        return max(_rms(change[leaf & mask]) / self.error_of(leaf) for leaf in leaves)

    def passes(self, mask: np.ndarray, spoiled: np.ndarray) -> bool:
        source = self.spec.traced and replace(self.spec.traced, was_run=False)
        verdicts = judge(replace(self.spec, traced=source), self.inputs, self._stored(spoiled), REPLAYING)
        # A failure that is new speaks for its whole leaf, whichever element shows it.
        return bool(np.all(verdicts.ranks[mask] == PASS)) and len(verdicts.failures) <= len(self.healthy.failures)

    def smallest_scaling(
        self, scope: str, mask: np.ndarray, leaves: list[np.ndarray], *, searching: bool
    ) -> dict[str, Any]:
        """The size that must be caught, then doubled until it is, or halved while it is."""
        unit = min(self.error_of(leaf) / _rms(self.got[leaf & mask]) for leaf in leaves)

        def trial(times: float) -> tuple[float, bool]:
            spoiled = np.where(mask, self.got * (1 + times * unit), self.got)
            return self.size_of(mask, leaves, spoiled), self.passes(mask, spoiled)

        times = MUST_CATCH[scope] * 1.05
        size, passed = trial(times)
        is_missed, caught = passed and size >= MUST_CATCH[scope], None if passed else size
        for _ in range(_MOST_DOUBLINGS if passed else 3 * searching):
            times *= 2 if passed else 0.5
            size, passes = trial(times)
            caught = caught if passes else size
            if passes != passed:
                break
        return {"missed": is_missed, "caught": caught, "scaling": caught and caught * unit, "healthy": unit}


def spoilings(trial: Trial, rng: np.random.Generator, *, in_full: bool) -> Iterator[dict[str, Any]]:
    for scope, mask, leaves in trial.scopes(rng):
        yield {"scope": scope, "kind": "scaled", **trial.smallest_scaling(scope, mask, leaves, searching=in_full)}
        neighbours = trial.got.copy()
        for leaf in leaves:
            neighbours[leaf] = np.roll(trial.got[leaf], 1)
        for kind in _KINDS if in_full else [str(rng.choice(list(_KINDS)))]:
            spoiled = np.where(mask, _KINDS[kind](trial.got, neighbours), trial.got)
            if (size := trial.size_of(mask, leaves, spoiled)) >= MUST_CATCH[scope]:
                yield {"scope": scope, "kind": kind, "missed": trial.passes(mask, spoiled), "size": min(size, 1e300)}


def measured(checker: Checker, subject: Subject, _: argparse.Namespace) -> dict[str, Any] | None:
    case, rng = subject.case(), np.random.default_rng(0)
    if case is None or (outcome := checker.run(case)).problem:
        return None
    result = checker.judge_outputs(case, outcome.outputs, REPLAYING)[0]
    line = {"subject": str(subject), "dtype": subject.dtype, "is_function": subject.is_function}
    line |= {"verdict": result.verdict, "severity": result.severity, "reason": result.reason, "spoilings": []}
    cases = {"": case}
    if subject.is_function and subject.size == SMALL and case.inputs[0].size > 1:
        for name, value in _AWKWARD.items():
            first = case.inputs[0].copy()
            first.flat[0] = format_of(first.dtype).smallest_normal / 4 if name == "subnormal" else value
            cases[name] = case.changed([first, *case.inputs[1:]])
    for awkward, each in cases.items():
        outputs = checker.run(each).outputs
        if result.kind != "wrong-type" and (trial := Trial(checker, each, list(outputs))).leaves:
            found = spoilings(trial, rng, in_full=not awkward and subject.size < 10**6)
            line["spoilings"] += [spoiling | {"awkward": awkward} for spoiling in found]
    return line


def summary(lines: list[dict[str, Any]]) -> Iterator[str]:
    tried = [(line, each) for line in lines for each in line["spoilings"]]
    missed = [(line, each) for line, each in tried if each["missed"]]
    verdicts, kinds = (
        Counter(line["severity"] or line["verdict"] for line in lines),
        Counter(e["kind"] for _, e in missed),
    )
    yield f"{len(lines)} subjects; healthy verdicts: {dict(verdicts)}"
    yield f"{len(tried):,} spoilings had to be caught, and {len(missed)} passed: {dict(kinds)}"
    groups = defaultdict(list)
    for line, each in tried:
        if each["kind"] == "scaled" and not each["awkward"] and each["scope"] != "all":
            groups["functions" if line["is_function"] else "ops", line["dtype"], each["scope"]].append(each)
    yield "Medians: healthy relative error, smallest scaling caught, and that in healthy errors; then the misses"
    for key, found in sorted(groups.items()):
        healthy, scaling, caught = (
            np.median([each[name] or np.inf for each in found]) for name in ("healthy", "scaling", "caught")
        )
        misses = sum(each["missed"] for each in found)
        yield f"  {' '.join(key):34} {healthy:8.1e} {scaling:8.1e} {caught:5.0f}  {misses} of {len(found)}"
    for line, each in missed:
        size = f"caught from {each['caught'] or np.inf:.0f}" if each["kind"] == "scaled" else f"at {each['size']:.0f}"
        beside = each["awkward"] and f" beside {each['awkward']}"
        yield f"missed: {line['subject']}, {each['scope']} {each['kind']}{beside}, {size}"
    for line in lines:
        if line["verdict"] == Verdict.FAIL:
            yield f"accused: {line['subject']}: {line['severity']}, {line['reason']}"


def subjects(checker: Checker, options: argparse.Namespace) -> Iterator[Subject]:
    if options.only != "ops":
        yield from function_subjects(large=not options.small)
    if options.only != "functions":
        yield from op_subjects(checker, options.per_family, large=not options.small)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-family", type=int, default=1, help="ops for each family, dtype and order")
    parser.add_argument("--only", choices=("functions", "ops"))
    parser.add_argument("--small", action="store_true", help="leave out the sizes of 10,000 and 1,000,000")
    with np.errstate(all="ignore"):
        survey(parser, subjects, measured, summary)
