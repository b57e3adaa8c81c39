"""An error table as a picture: one panel for each dtype, one line for each row."""

import itertools
import os
from collections.abc import Sequence
from typing import Any, Protocol

from fuzzer.errors import UsageError
from fuzzer.measurement.rows import Row, printable
from fuzzer.reports.pictures import BLUE, VERMILION, check_can_plot, save_figure

_OP, _ROUNDING, _BROKEN = BLUE, "#999999", VERMILION
# The axis is linear below this, so that an error of 0 has a place.
_LINEAR_BELOW = 0.1
_MOST_ROWS = 400


class Table(Protocol):
    """What a picture needs of an `AccuracyTable`."""

    @property
    def targets(self) -> Sequence[str]: ...
    @property
    def operands(self) -> Sequence[str]: ...
    @property
    def rows(self) -> Sequence[Row]: ...
    @property
    def differences(self) -> Sequence[str]: ...
    def varying(self) -> list[int]: ...


def _draw_row(axes: Any, y: int, row: Row) -> None:
    if row.op and row.input_rounding:
        axes.plot([row.op.mean_ulp, row.op.max_ulp], [y, y], color=_OP, linewidth=1)
        axes.plot(row.op.mean_ulp, y, "o", color=_OP, label="op alone, mean", zorder=3, clip_on=False)
        axes.plot(row.op.max_ulp, y, "|", color=_OP, markersize=9, label="op alone, maximum")
        label = "input rounding, mean"
        axes.plot(row.input_rounding.mean_ulp, y, "D", color=_ROUNDING, fillstyle="none", label=label, clip_on=False)
    remarks = [f"{100 * row.nonfinite:.3g}% inf or NaN"] if row.nonfinite else []
    remark = ", ".join([*remarks, *["not measured"] * bool(row.problem)])
    axes.text(1.01, y, remark, color=_BROKEN, va="center", fontsize=9, transform=axes.get_yaxis_transform())


def _draw_panel(axes: Any, table: Table, rows: Sequence[Row]) -> None:
    varying, labels = [k for k in table.varying() if k], list[str]()
    for number, (setting, group) in enumerate(itertools.groupby(rows, lambda row: row.setting)):
        start = len(labels)
        for row in sorted(group, key=lambda row: table.targets.index(row.target)):
            _draw_row(axes, len(labels), row)
            parts = [*[row.target] * (len(table.targets) > 1), *(setting[k] for k in varying)]
            labels.append(printable("   ".join(parts) or row.transform))
        if number % 2:
            axes.axhspan(start - 0.5, len(labels) - 0.5, color="#f2f2f2", zorder=0)
    axes.set_yticks(range(len(labels)), labels, fontsize=9, parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.axvline(0.5, color="black", linestyle=":", linewidth=1, label="0.5 ulp: correctly rounded")
    axes.set_title(rows[0].dtype, loc="left", fontsize=10, fontweight="bold")
    axes.grid(axis="x", color="#e0e0e0")


def save_plot(table: Table, path: str | os.PathLike[str]) -> None:
    check_can_plot(path)
    if len(table.rows) > _MOST_ROWS:
        raise UsageError(f"a plot holds {_MOST_ROWS} rows, and this table has {len(table.rows)}")
    from matplotlib.figure import Figure

    panels = [list(rows) for _, rows in itertools.groupby(table.rows, lambda row: row.dtype)]
    figure = Figure((10, 1.5 + 0.24 * len(table.rows) + 0.45 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    column[0].set_xscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.3)
    for axes, rows in zip(column, panels, strict=True):
        _draw_panel(axes, table, rows)
    largest = [e.max_ulp for row in table.rows for e in (row.op,) if e]
    largest += [row.input_rounding.mean_ulp for row in table.rows if row.input_rounding]
    column[-1].set_xlim(0, min(1.5 * max([1, *largest]), 1e300))
    column[-1].set_xlabel("error in ulp of the result")
    subject = table.targets[0] if len(table.targets) == 1 else "Different functions" if table.differences else "Rivals"
    fixed = [text for k, text in enumerate(table.rows[0].setting) if k and k not in table.varying() and text]
    save_figure(figure, printable(f"{subject}: {'; '.join([*table.operands, *fixed])}"), path)
