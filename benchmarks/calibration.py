"""Is healthy code ever accused, and how much of each limit in `fuzzer/verdict/thresholds.py` does it use?

The subjects of the spoiling benchmark, and some single steps and long sums, run at ever new inputs. A case is one
call. Its use of a limit is given in the limit's own units, for its worst element and for the RMS of its worst leaf.
A search stops working out a tolerance once it covers the error four times over, so uses under a quarter are upper
bounds. Each subject is a line of JSON on standard output, for `--summary`.
"""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.subjects import Subject, function_subjects, op_subjects, step_subjects
from benchmarks.survey import survey
from fuzzer.checking.checker import REPLAYING, Checker
from fuzzer.model import Case, Verdict
from fuzzer.verdict import thresholds
from fuzzer.verdict.judge import judge
from fuzzer.verdict.specification import Specification
from fuzzer.verdict.verdicts import PASS, Verdicts


def _limit_of(subject: Subject, spec: Specification) -> str:
    if spec.traced:
        return subject.calibrates
    return "INPUT_LIMIT" if spec.step_limits is thresholds.INPUT_LIMIT else "OP_LIMIT"


def _uses(spec: Specification, verdicts: Verdicts) -> tuple[float, float]:
    """Elements that pass only by nearby inputs have no share, and exact zeros are no part of an RMS."""
    is_counted = (verdicts.ranks == PASS) & (verdicts.exact != 0) & spec.compared
    shares = np.where(is_counted, verdicts.step_shares, np.nan)
    leaves = [own[np.isfinite(own)] for own in (shares[:, leaf] for leaf in spec.leaves)]
    worst = max((own.max() for own in leaves if own.size), default=0)
    typical = max((np.sqrt(np.mean(own**2)) for own in leaves if own.size >= thresholds.TYPICAL_COUNT), default=0)
    limit = spec.step_limits[spec.coarsest.bits]
    return float(worst * limit), float(typical * limit)


def measured(checker: Checker, subject: Subject, options: argparse.Namespace) -> dict[str, Any] | None:
    first: Case | None = subject.case()
    if first is None or (outcome := checker.run(first)).problem:
        return None
    if checker.judge_outputs(first, outcome.outputs, REPLAYING)[0].kind == "wrong-type":
        return None
    setting, counts, uses, accused = checker.split_specification(first), Counter[str](), [], []
    spec, end = setting.spec, time.monotonic() + options.seconds
    for seed in range(1, options.most + 1):
        case = subject.again(first, seed)
        if (outcome := checker.run(case)).problem:
            break
        verdicts = judge(spec, setting.stacked_inputs(case.inputs), setting.stacked_outputs(outcome.outputs), REPLAYING)
        failure = next(iter(verdicts.failures), None)
        counts[failure.severity if failure else list(Verdict)[max(verdicts.ranks.max(), PASS)]] += 1
        uses.append(_uses(spec, verdicts))
        if failure and failure.severity != "low":
            accused.append(f"seed {seed}: {failure.severity}, ratio {failure.ratio:.3g}")
        if time.monotonic() > end:
            break
    line = {"subject": str(subject), "limit": _limit_of(subject, spec), "bits": spec.coarsest.bits, "counts": counts}
    return line | {"uses": np.max(uses, axis=0).tolist(), "accused": accused} if uses else None


def summary(lines: list[dict[str, Any]]) -> Iterator[str]:
    counts, groups = sum((Counter(line["counts"]) for line in lines), Counter()), defaultdict(list)
    yield f"{counts.total():,} cases of {len(lines)} subjects: {dict(counts)}"
    for line in lines:
        groups[line["limit"], line["bits"]].append(line)
    yield "Use by the worst element and by an RMS: of the median subject, of the 90th centile, and the greatest"
    for (limit, bits), found in sorted(groups.items()):
        uses = np.quantile([line["uses"] for line in found], (0.5, 0.9, 1), axis=0).T
        yield f"  {limit:14} {bits:2} bits " + " |".join("".join(f"{use:7.1f}" for use in each) for each in uses)
    for line in lines:
        if line["accused"]:
            share = f"{len(line['accused'])} of {sum(line['counts'].values())}"
            yield f"accused: {line['subject']}, {share}; {line['accused'][0]}"


def subjects(checker: Checker, _: argparse.Namespace) -> list[Subject]:
    return [*step_subjects(), *function_subjects(large=False), *op_subjects(checker, 1, large=False)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each subject")
    parser.add_argument("--most", type=int, default=400, help="cases for each subject")
    survey(parser, subjects, measured, summary)
