"""Error against input. Every float takes the same width, so the axis is logarithmic on both sides of zero."""

from pathlib import Path

import numpy as np

from fuzzer.reports.pictures import BLUE, GRID, HALF_ULP, VERMILION, save_figure
from fuzzer.sweeping.plan import Plan
from fuzzer.sweeping.positions import numbers_of, position_of, text_at, value_at
from fuzzer.sweeping.report import title
from fuzzer.sweeping.totals import Totals, bin_width

# The axis is linear below this, so that an error of 0 has a place.
_LINEAR_BELOW = 1
_TICKS = 13


def _ticks(plan: Plan, shown: range) -> dict[int, str]:
    """Round numbers at about even distances."""
    fmt, ticks = plan.format, {}
    for position in np.linspace(shown[0], shown[-1], _TICKS).round().astype(int).tolist():
        value, near = value_at(position, fmt), len(shown) / _TICKS / 8
        decade = np.sign(value) * 10.0 ** np.round(np.log10(abs(value) or 1))
        for candidate in (0.0, decade, *(float(f"{value:.{digits}g}") for digits in range(1, 10))):
            if abs((at := position_of(candidate, fmt)) - position) <= near and at in shown:
                ticks[at] = text_at(at, fmt).removesuffix(".0") if len(f"{candidate:g}") > 6 else f"{candidate:g}"
                break
    return ticks


def save_plot(plan: Plan, totals: Totals, path: Path) -> None:
    from matplotlib.figure import Figure

    numbers, width = numbers_of(plan.format), bin_width(plan)
    shown = range(max(numbers.start, plan.positions.start), min(numbers.stop, plan.positions.stop))
    middles = plan.positions.start + np.arange(totals.profile.shape[1]) * width + (width - 1) / 2
    figure = Figure((11, 6), layout="constrained")
    panels = figure.subplots(2, sharex=True)
    marks = ((0.5, HALF_ULP, ":"), (totals.threshold or 0, "threshold", "--"))
    for axes, errors, name, (level, label, style) in zip(
        panels, totals.profile, ("error in ulp", "ratio"), marks, strict=True
    ):
        top = 2 * np.max(errors, where=np.isfinite(errors), initial=max(level, 1))
        axes.set_yscale("symlog", linthresh=_LINEAR_BELOW, linscale=max(1, np.log10(top) / 6))
        axes.set_ylim(0, top)
        each = "error of one input" if width == 1 else f"largest among {width:,} neighbouring inputs"
        axes.plot(middles, errors, ".", color=BLUE, markersize=3, label=each)
        if np.isinf(errors).any():
            infinite = middles[np.isinf(errors)]
            axes.plot(infinite, np.full(len(infinite), top), "^", color=VERMILION, label="infinite", clip_on=False)
        axes.axhline(level, color="black", linestyle=style, linewidth=1, label=label)
        for interval in totals.intervals:
            axes.axvspan(interval.first - 0.5, interval.last + 0.5, color=VERMILION, alpha=0.25, label="failing inputs")
        axes.set_ylabel(name)
        axes.grid(color=GRID)
    ticks = _ticks(plan, shown)
    panels[1].set_xticks(list(ticks), list(ticks.values()), fontsize=9)
    panels[1].set_xlim(shown[0] - 0.5, shown[-1] + 0.5)
    panels[1].set_xlabel("input, with equal width for each float (blank where no error was measured)")
    save_figure(figure, title(plan), path)
