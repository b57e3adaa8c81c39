"""An error table, as text, JSON and CSV."""

import csv
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from typing import Any

from rich.cells import cell_len

from fuzzer.errors import UsageError
from fuzzer.measurement.plot import save_plot
from fuzzer.measurement.rows import Errors, Row, printable
from fuzzer.reports.documents import to_json

_PARTS = ("op", "input_rounding", "total")
_FIGURES = [figure.name for figure in fields(Errors)]
_SETTINGS = ("dtype", "size", "transform", "backend")


def _csv_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)


def _figures(errors: Errors | None) -> list[str]:
    if errors is None:
        return ["-"] * len(_FIGURES)
    small = ["-" if x is None else f"{x:.2e}" if x else "0" for x in astuple(errors)[:4]]
    return [*small, *(f"{x:.2f}" if x < 1000 else f"{x:.1e}" for x in (errors.mean_ulp, errors.max_ulp))]


def _share(row: Row) -> str:
    return "-" if row.nonfinite is None else f"{100 * row.nonfinite:.3g}%"


def _aligned(lines: Sequence[Sequence[str]], texts: int) -> Iterator[str]:
    """The first `texts` columns go to the left, and the numbers to the right."""
    lines = [list(map(printable, line)) for line in lines]
    widths = [max(map(cell_len, column)) for column in itertools.zip_longest(*lines, fillvalue="")]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=False)]
        yield "  ".join(cell + gaps[i] if i < texts else gaps[i] + cell for i, cell in enumerate(line)).rstrip()


@dataclass(frozen=True, repr=False)
class AccuracyTable:
    """`same_function` is None for one target, or if some comparison could not be made. `differences` says why not."""

    targets: tuple[str, ...]
    operands: tuple[str, ...]
    rows: tuple[Row, ...]
    same_function: bool | None
    differences: tuple[str, ...]
    notes: tuple[str, ...]
    seed: int

    def row(self, target: str | None = None, **wanted: Any) -> Row:
        """The one row with this target, dtype, transform, backend and named sizes, as in `row(n=8)`."""
        wanted |= {"target": target} if target else {}
        found = [r for r in self.rows if all((r.size | vars(r)).get(key) == x for key, x in wanted.items())]
        if len(found) != 1:
            raise UsageError(f"{len(found)} rows match {wanted}, and there must be one")
        return found[0]

    def to_json(self) -> str:
        return to_json(asdict(self))

    def to_csv(self) -> str:
        records = [
            {
                **{name: value for name, value in vars(row).items() if name not in _PARTS},
                "size": row.size_text,
                **{f"{part}_{name}": getattr(getattr(row, part), name, None) for part in _PARTS for name in _FIGURES},
            }
            for row in self.rows
        ]
        text = io.StringIO()
        lines = [list(records[0]), *([_csv_cell(value) for value in record.values()] for record in records)]
        csv.writer(text, lineterminator="\n").writerows(lines)
        return text.getvalue()

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Save a picture, in the format that the file's suffix names. Needs matplotlib."""
        # Each dtype has a panel, whose heading names it.
        varying = [k for k in self.varying() if _SETTINGS[k] != "dtype"]
        fixed = [text for k, text in enumerate(self.rows[0].setting) if k and k not in varying and text]
        rivals = len(self.targets) > 1
        subject = "Different functions" if self.differences else "Rivals" if rivals else self.targets[0]

        def label_of(row: Row) -> str:
            return "   ".join([row.target] * rivals + [row.setting[k] for k in varying]) or row.transform

        # Rivals keep their places from one setting to the next, whatever their ranks.
        settings = [row.setting for row in self.rows]
        rows = sorted(self.rows, key=lambda row: (settings.index(row.setting), self.targets.index(row.target)))
        save_plot(rows, label_of, f"{subject}: {'; '.join([*self.operands, *fixed])}", path)

    def varying(self) -> list[int]:
        """The parts of a row's setting that differ between rows."""
        return [k for k in range(len(_SETTINGS)) if len({row.setting[k] for row in self.rows}) > 1]

    def _lines_of(self, rows: Sequence[Row]) -> Iterator[list[str]]:
        if len(self.targets) == 1:
            yield ["op alone", *_figures(rows[0].op), _share(rows[0]), str(rows[0].values)]
            if rows[0].op:
                yield ["input rounding", *_figures(rows[0].input_rounding)]
                yield ["total", *_figures(rows[0].total)]
            return
        for row in rows:
            name = f"{row.rank}. {row.target}" if row.rank else row.target
            yield [name, *_figures(row.op), _share(row), str(row.values), _figures(row.total)[2]]
        # It is a property of the function, so equal formulas share it.
        if not self.differences and rows[0].op:
            yield ["input rounding", *_figures(rows[0].input_rounding)]

    def _where(self, row: Row) -> str:
        return ", ".join(row.setting[k] for k in self.varying() or [0])

    def _conclusions(self) -> Iterator[str]:
        yield from self.differences
        if self.differences:
            yield "Different functions are not ranked."
        elif len(self.targets) > 1:
            unsure = "It could not be checked everywhere that these are the same function."
            yield "These are the same function: their exact results agree." if self.same_function else unsure
            for target in self.targets:
                own = [row for row in self.rows if row.target == target and row.rank]
                broken, wins = [row for row in own if row.breaks], sum(row.rank == 1 for row in own)
                if own:
                    ending = "breaks at:" if broken else "never breaks."
                    yield f"{target} is first or tied in {wins} of {len(own)} settings, and {ending}"
                yield from (f"  {self._where(row)}: {row.breaks}" for row in broken)
        for row in self.rows:
            if row.problem:
                yield f"Not measured: {row.target}, {self._where(row)}: {row.problem}"
            elif row.nonfinite and not row.avoidable_nonfinite:
                yield f"{row.target}, {self._where(row)}: where it is not finite, no finite result would be right."
        yield from self.notes
        sources: dict[str, dict[str, None]] = {}
        for row in self.rows:
            if row.reference:
                mixed = any(
                    other.reference not in (None, row.reference) for other in self.rows if other.dtype == row.dtype
                )
                sources.setdefault(row.reference, {})[self._where(row) if mixed else row.dtype] = None
        yield from (f"Reference: {source} ({'; '.join(places)})." for source, places in sources.items())

    def __str__(self) -> str:
        varying, rivals = self.varying(), len(self.targets) > 1
        fixed = [text for k, text in enumerate(self.rows[0].setting) if k not in varying and text]
        lines = [[*(_SETTINGS[k] for k in varying), "error of", *(name.replace("_", " ") for name in _FIGURES)]]
        lines[0] += ["non-finite", "values", *["total rel"] * rivals]
        for setting, rows in itertools.groupby(self.rows, lambda row: row.setting):
            for number, line in enumerate(self._lines_of(list(rows))):
                lines.append([*("" if number else setting[k] for k in varying), *line])
        heading = [", ".join([*(() if rivals else self.targets), *fixed]), f"Operands: {'; '.join(self.operands)}"]
        table = _aligned(lines, len(varying) + 1)
        return "\n".join([*map(printable, filter(None, heading)), "", *table, "", *map(printable, self._conclusions())])

    __repr__ = __str__
