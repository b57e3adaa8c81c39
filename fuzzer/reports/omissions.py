"""All that a night did not check, as the page, the summary and report.json list it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fuzzer.execution.backends import BACKENDS
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model import Verdict
from fuzzer.reports import overview
from fuzzer.reports.night import News, Night
from fuzzer.reports.wording import counted
from strategies.formats import FORMATS

ALL_TRANSFORMS = ("eager", *TRANSFORMS)
_ORDERS = {"0": "value", "1": "first derivative", "2": "second derivative"}


@dataclass(frozen=True)
class Omission:
    """`what` is in our own words. `reason` may be anyone's, and so may the `names` of the things left out."""

    what: str
    reason: str = ""
    names: Sequence[str] = ()
    # What the names are of: "target", "finding", "dtype", "transform" or "backend".
    noun: str = "target"


def transforms_in(stack: str) -> list[str]:
    """The parts of a text such as jit(grad)."""
    return re.findall(r"\w+", stack)


def cell_parts(cell: str) -> tuple[str, str, str, str]:
    """The dtype, order, transform and backend of a cell in `Night.never_tried`."""
    dtype, order, transform, backend, *_ = *cell.split("/", 3), "", "", ""
    return dtype, _ORDERS.get(order, f"order {order}"), transform, backend


def never_tried_by_axis(night: Night) -> dict[str, list[tuple[str, int]]]:
    """For each axis of the grid, how many cells were never tried at each of its values, most first."""
    cells = Counter(cell for own in night.never_tried.values() for cell in own)
    axes: dict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in cells.items():
        for axis, value in zip(("dtype", "order", "transform", "backend"), cell_parts(cell), strict=True):
            axes[axis][value] += count
    return {axis: counts.most_common() for axis, counts in axes.items()}


def never_tried_text(night: Night) -> str:
    """Empty if there is no such cell. That is no proof that all were tried, since not every campaign has a grid."""
    counts = [len(cells) for cells in night.never_tried.values() if cells]
    return f"{counted(sum(counts), 'cell')} of {counted(len(counts), 'op')} never tried" * bool(counts)


def of_gap(gap: overview.Gap) -> Omission:
    count = counted(gap.cases, "case") if gap.cases else counted(len(gap.ops), "target")
    return Omission(f"{count} {gap.what}", gap.reason, gap.ops)


def _skipped_findings(night: Night) -> Iterator[Omission]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for entry in night.by_news[News.SKIPPED]:
        by_reason[entry.note].append(entry.finding.id)
    for reason, ids in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        yield Omission(f"{counted(len(ids), 'stored finding')} skipped, which may still fail", reason, ids, "finding")


def _never_run(night: Night) -> Iterator[Omission]:
    """A case that got no verdict has not checked its dtype or its transform."""
    judged = [cell for cell, cases in night.coverage.items() if cases and cell[3] is not Verdict.UNCHECKED]
    if not judged:
        yield Omission("No case got a verdict" if night.verdicts.total() else "No case was run")
    axes: dict[str, tuple[Iterable[str], set[str]]] = {
        "dtype": (FORMATS, {dtype for _, dtype, _, _ in judged}),
        "transform": (
            ALL_TRANSFORMS,
            {name for stack in {cell[2] for cell in judged} for name in transforms_in(stack)},
        ),
        "backend": (BACKENDS, {each.backend for each in night.environments if judged}),
    }
    for noun, (names, ran) in axes.items():
        if absent := [name for name in names if name not in ran]:
            yield Omission(f"{counted(len(absent), noun)} with no case judged", "", absent, noun)


def omissions(night: Night) -> list[Omission]:
    """The widest first, so that a list which is cut short still has them."""
    gaps = overview.unchecked(night)
    whole, of_cases = ([of_gap(gap) for gap in gaps if bool(gap.cases) is wanted] for wanted in (False, True))
    findings = list(_skipped_findings(night))
    values = Omission(
        f"{counted(night.values_left_out, 'value')} left out",
        "mostly zeros beyond the sample for mpmath, and repeats of a failure",
    )
    kinds = (whole, findings, of_cases, [values] * bool(night.values_left_out))
    # The commonest of each kind comes before the rest of any.
    return [*_never_run(night), *(kind[0] for kind in kinds if kind), *(each for kind in kinds for each in kind[1:])]
