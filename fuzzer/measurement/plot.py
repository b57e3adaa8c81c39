"""An error table as a picture: one panel for each dtype, one line for each row."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

from fuzzer.errors import UsageError
from fuzzer.measurement.rows import Row, printable
from fuzzer.reports.pictures import BLUE, GRID, HALF_ULP, VERMILION, check_can_plot, save_figure

_OP, _ROUNDING, _BROKEN = BLUE, "#999999", VERMILION
# The axis is linear below this, so that an error of 0 has a place.
_LINEAR_BELOW = 0.1
_MOST_ROWS = 400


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


def _draw_panel(axes: Any, rows: Sequence[Row], label_of: Callable[[Row], str]) -> None:
    labels: list[str] = []
    for number, (_, group) in enumerate(itertools.groupby(rows, lambda row: row.setting)):
        start = len(labels)
        for row in group:
            _draw_row(axes, len(labels), row)
            labels.append(printable(label_of(row)))
        if number % 2:
            axes.axhspan(start - 0.5, len(labels) - 0.5, color="#f2f2f2", zorder=0)
    axes.set_yticks(range(len(labels)), labels, fontsize=9, parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.axvline(0.5, color="black", linestyle=":", linewidth=1, label=HALF_ULP)
    axes.set_title(rows[0].dtype, loc="left", fontsize=10, fontweight="bold")
    axes.grid(axis="x", color=GRID)


def save_plot(rows: Sequence[Row], label_of: Callable[[Row], str], title: str, path: str | os.PathLike[str]) -> None:
    """Rows are drawn in the order given, in which those of one setting must be neighbours."""
    check_can_plot(path)
    if len(rows) > _MOST_ROWS:
        raise UsageError(f"a plot holds {_MOST_ROWS} rows, and this table has {len(rows)}")
    from matplotlib.figure import Figure

    panels = [list(panel) for _, panel in itertools.groupby(rows, lambda row: row.dtype)]
    figure = Figure((10, 1.5 + 0.24 * len(rows) + 0.45 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    column[0].set_xscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.3)
    for axes, panel in zip(column, panels, strict=True):
        _draw_panel(axes, panel, label_of)
    largest = [row.op.max_ulp for row in rows if row.op]
    largest += [row.input_rounding.mean_ulp for row in rows if row.input_rounding]
    column[-1].set_xlim(0, min(1.5 * max([1, *largest]), 1e300))
    column[-1].set_xlabel("error in ulp of the result")
    save_figure(figure, printable(title), path)
