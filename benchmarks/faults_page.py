"""Write the table of docs/faults.md from the corpus."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from fuzzer.execution.releases import release_key
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.grouping import by_cause
from fuzzer.findings.known import upstream_link
from fuzzer.model import Finding, Severity
from fuzzer.reports.markdown import code_span, escaped
from fuzzer.reports.wording import call_text

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/faults.md"
_TABLE = re.compile(r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)", re.DOTALL)
# Model-labelled, each read against JAX's source. Silent wrong answers and crashes in common code come first.
_THAT_MATTER_MOST = {
    "458df9": "`log_softmax` of a large product is -inf under `jit`",
    "5588a0": "A cast to int8 before a large `min` rounds where it should truncate",
    "d78b9c": "The gradient of `rsqrt` of a large `mean` is halved under `jit`",
    "f18d8a": "A `dynamic_update_slice` of a sharded array is lost if its start must be clamped",
    "318039": "A convolution with `lhs_dilation` and uneven padding aborts the process",
    "4ca94b": "`standardize` gets the variance wrong when it is given a mean",
    "760316": "`expm` rounds its number of squarings down, and loses three digits",
    "9cb69c": "`logsumexp` has a zero gradient in a weight that is zero",
    "17c669": "The gradients of `xlogy` and `xlog1py` take 0/0, so that of `bernoulli.logpmf` is NaN at p = 1",
    "554001": "`standardize` takes its variance in one pass by default",
    "bbf93b": "`matrix_rank` treats `rtol` as an absolute tolerance",
    "ee64f6": "`scipy.linalg.eigh` averages the two triangles where it should read one",
    "094638": "`solve` for a symmetric matrix reads both triangles",
    "703d23": "The gradient of `lstsq` is wrong when `rcond` drops a singular value",
    "2dc598": "The gradient of a full `qr` is NaN for a tall matrix that is already triangular",
    "0c12f3": "`bessel_jn` overflows to NaN at z = 1 in float32",
    "418fa8": "`linalg.norm` squares without scaling, and overflows at 3e19",
    "0ed2de": "The gradient of `gumbel_r.logpdf` in `scale` raises a TypeError",
    "d44ffc": "The gradient of `vander` is NaN at zero, through a float power of 0",
    "6076a7": "`hyp1f1` uses its asymptotic form from x = 100, whatever its parameters",
}


def _releases(finding: Finding, *, failed: bool) -> str:
    return ", ".join(sorted({each.environment.jax for each in finding.seen if each.failed is failed}, key=release_key))


def _rows(corpus: Corpus) -> Iterator[str]:
    findings = [saved.finding for saved in corpus.load()]
    worst = [group[0].severity for group in by_cause(findings, lambda finding: finding)]
    counts = ", ".join(f"{worst.count(level)} {level}" for level in reversed(Severity))
    linked = sum(bool(each.upstream) for each in findings)
    yield f"The corpus has {len(worst)} causes: {counts}. Of their {len(findings)} findings, {linked} are reported.\n"
    yield "| Id | Fault | Call | Result | Fails in | Passes in | Upstream |\n|---|---|---|---|---|---|---|"
    for prefix, fault in _THAT_MATTER_MOST.items():
        finding = corpus.find(prefix).finding
        call = code_span(textwrap.shorten(call_text(finding.smallest.case), 90, placeholder=" ..."))
        result = escaped(re.split(" after |: ", finding.smallest.reason)[0])
        link = f"[report]({upstream})" if (upstream := upstream_link(finding)) else "no report found"
        releases = (_releases(finding, failed=True), _releases(finding, failed=False))
        yield f"| `{prefix}` | {' | '.join((fault, call, result, *releases, link))} |"


def page() -> str:
    table = "\n".join(_rows(Corpus(ROOT / "corpus")))
    return _TABLE.sub(lambda _: table + "\n", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
