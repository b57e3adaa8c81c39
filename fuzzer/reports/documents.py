"""Results as strict JSON. Scripts rely on these keys."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import mpmath
import numpy as np

from fuzzer.findings.corpus import Saved
from fuzzer.findings.grouping import by_cause, harm_score
from fuzzer.findings.known import fixed_in, is_packaged, upstream_link
from fuzzer.findings.life import compilers_with
from fuzzer.model import Case, Reproducer, Result
from fuzzer.reports.wording import call_text, program_lines, title
from strategies.formats import widen


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _strict(widen(value).tolist())
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, mpmath.mpf | mpmath.mpc):
        # As text, because a JSON reader would round it to a float.
        return str(mpmath.nstr(value, 25)).strip("()+").replace(" ", "")
    if isinstance(value, complex):
        return repr(value).strip("()")
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def to_json(document: Any) -> str:
    return json.dumps(_strict(document), indent=2, allow_nan=False)


def finding_document(saved: Saved) -> dict[str, Any]:
    finding, case = saved.finding, saved.finding.smallest.case
    return {
        "id": finding.id,
        "op": finding.signature.op,
        "kind": finding.kind,
        "severity": finding.severity,
        "order": finding.signature.order,
        "dtypes": finding.dtypes,
        "transform": case.program.transform,
        "backend": case.backend,
        "size": case.size,
        "ratio": finding.smallest.ratio,
        "new": saved.new,
        "regressed": saved.regressed,
        "status": finding.status,
        "flaky": finding.flaky,
        # The released name for "in the package's corpus". Only `upstream` says that it has been reported.
        "known_upstream": is_packaged(finding),
        "upstream": upstream_link(finding),
        "fixed_in": fixed_in(finding),
        "title": title(finding),
        "cause": finding.cause,
        "place": finding.place and asdict(finding.place),
        "compilers": compilers_with(finding),
        "digits": finding.digits,
        "harm": finding.harm and asdict(finding.harm) | {"score": harm_score(finding)},
        "repair": finding.repair and asdict(finding.repair),
        "reason": finding.smallest.reason,
        "path": str(saved.path),
    }


def cause_documents(findings: Iterable[Saved]) -> list[dict[str, Any]]:
    """The most harmful first, each with the ids of its findings."""
    groups = by_cause((saved.finding for saved in findings), lambda finding: finding)
    return [
        {"cause": group[0].cause, "severity": group[0].severity, "findings": [each.id for each in group]}
        for group in groups
    ]


def _reproducer_document(reproducer: Reproducer) -> dict[str, Any]:
    evidence = reproducer.evidence
    return {
        "call": call_text(reproducer.case),
        "program": "\n".join(program_lines(reproducer.case)) or None,
        "severity": reproducer.severity,
        "ratio": reproducer.ratio,
        "reason": reproducer.reason,
        "got": evidence and evidence.got,
        "exact": evidence and evidence.exact,
    }


def detail_document(saved: Saved) -> dict[str, Any]:
    finding = saved.finding
    return finding_document(saved) | {
        "region": finding.signature.region,
        "needs": finding.signature.needs,
        "status_reason": finding.status_reason,
        "seen": [
            asdict(each.environment) | {"failed": each.failed, "fixed": each.fixed, "flaky": each.flaky}
            for each in finding.seen
        ],
        "smallest": _reproducer_document(finding.smallest),
        "worst": _reproducer_document(finding.worst),
        "others": [_reproducer_document(other) for other in finding.others],
    }


def result_document(case: Case, result: Result) -> dict[str, Any]:
    program = case.program
    about = {
        "op": program.target.name,
        "dtype": program.dtype,
        "transform": program.transform,
        "backend": case.backend,
    }
    fields = ["verdict", "kind", "severity", "blame", "ratio", "threshold", "reason", "values", "got", "exact"]
    fields += ["digits", "counts"]
    return (
        about
        | {name: getattr(result, name) for name in fields}
        | {"explanation": result.explanation and asdict(result.explanation)}
    )
