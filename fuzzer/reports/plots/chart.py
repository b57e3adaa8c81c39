"""Lay a profile out on logarithmic axes. The page's template turns the result into SVG."""

import math
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fuzzer.model import Verdict
from fuzzer.reports.plots.profile import RELATIVE_ERROR, Point, Profile

WIDTH, HEIGHT = 460, 290
LEFT, RIGHT, TOP, BOTTOM = 72, 444, 10, 244
# What has no logarithm gets a lane of this width beside the axis.
_LANE = 24
_MOST_TICKS = 6
# Errors this far below the bound are as good as none, and would squeeze the rest of the plot.
_NEGLIGIBLE = 1e-8
# So would relative errors past this, where no digit is right in any case.
_HUGE = 1e8

Tick = tuple[float, str]


@dataclass(frozen=True)
class Chart:
    """`marks` has an SVG path for each of "pass", "fail" and "aside". `allowed` is the area under `bound`."""

    x_ticks: list[Tick]
    y_ticks: list[Tick]
    marks: dict[str, str]
    bound: str
    allowed: str
    stored: tuple[float, float] | None
    has_unmeasured: bool


def _is_plain(value: float | None) -> bool:
    return value is not None and 0 < value < math.inf


class _Axis:
    """From `start` to `end` in pixels. `before` and `after` name the lanes at those ends, outermost first."""

    def __init__(
        self, values: Iterable[float], start: float, end: float, before: Sequence[str], after: Sequence[str]
    ) -> None:
        exponents, step = [math.log10(value) for value in values] or [0.0], math.copysign(_LANE, end - start)
        self._low, self._high = math.floor(min(exponents)), math.ceil(max(exponents))
        self._high += self._low == self._high
        self.lanes = {name: start + step * (k + 0.4) for k, name in enumerate(before)}
        self.lanes |= {name: end - step * (k + 0.4) for k, name in enumerate(after)}
        self._start, self._end = start + step * (len(before) + 0.35), end - step * (len(after) + 0.35)

    def _at_exponent(self, exponent: float) -> float:
        share = (exponent - self._low) / (self._high - self._low)
        return round(self._start + (self._end - self._start) * min(max(share, 0), 1), 1)

    def at(self, value: float) -> float:
        return self._at_exponent(math.log10(value))

    def ticks(self, sign: str = "") -> list[Tick]:
        span = self._high - self._low
        step = next(step for step in (1, 2, 3, 5, 10, 20, 50, 100, 200) if span / step < _MOST_TICKS)
        powers = [power for power in range(self._low, self._high + 1) if not power % step]
        named = [(self._at_exponent(k), sign + (f"{10.0**k:g}" if -3 < k < 4 else f"1e{k}")) for k in powers]
        return named + [(round(place, 1), sign * (name == "inf") + name) for name, place in self.lanes.items()]


def chart_of(profile: Profile) -> Chart:
    points = profile.points
    bounds = [point.bound for point in points if point.bound and _is_plain(point.bound)]
    least = min(bounds, default=0) * _NEGLIGIBLE
    most = _HUGE if profile.y_label == RELATIVE_ERROR else sys.float_info.max

    def x_lane(point: Point) -> str | None:
        return None if _is_plain(point.x) else "inf" if point.x else "0"

    def y_lane(point: Point) -> str | None:
        if point.error is None or math.isnan(point.error):
            return "none"
        if point.error > most:
            return "inf, NaN" if math.isinf(point.error) else "huge"
        return "\N{ALMOST EQUAL TO} 0" if point.error <= least else None

    used = {*map(x_lane, points), *map(y_lane, points)}

    def lanes(*names: str) -> list[str]:
        return [name for name in names if name in used]

    across = _Axis((p.x for p in points if not x_lane(p)), LEFT, RIGHT, lanes("0"), lanes("inf"))
    # The bound soars where a result nears zero, so only its typical height is sure to be in view.
    shown = [p.error for p in points if p.error and not y_lane(p)] + sorted(bounds)[: 1 + 3 * len(bounds) // 4]
    # So is its height at the finding, which the text gives.
    shown += [p.bound for p in points if p.stored and p.bound and _is_plain(p.bound)]
    up = _Axis(shown, BOTTOM, TOP, lanes("none", "\N{ALMOST EQUAL TO} 0"), lanes("inf, NaN", "huge"))

    def place(point: Point) -> tuple[float, float]:
        x, y = x_lane(point), y_lane(point)
        return (
            round(across.lanes[x], 1) if x else across.at(point.x),
            round(up.lanes[y], 1) if y else up.at(point.error or 1),
        )

    marks = {"pass": "", "aside": "", "fail": ""}
    for point in points:
        x, y = place(point)
        if point.verdict is Verdict.FAIL:
            marks["fail"] += f"M{x} {y}m-3-3l6 6m0-6l-6 6"
        else:
            marks["pass" if point.verdict is Verdict.PASS else "aside"] += f"M{x} {y}h0"
    heights = [(x_lane(p), place(p)[0], up.at(p.bound)) for p in points if p.bound and _is_plain(p.bound)]
    # A lane is no part of the axis, so the bound there is a stroke of its own.
    lines = [
        [(x, y) for lane, x, y in heights if not lane],
        *([(x - 9, y), (x + 9, y)] for lane, x, y in heights if lane),
    ]
    strokes = [(line[0][0], "M" + "L".join(f"{x:g} {y:g}" for x, y in line)) for line in lines if line]
    return Chart(
        across.ticks("\N{MINUS SIGN}" * profile.negative),
        up.ticks(),
        marks,
        "".join(stroke for _, stroke in strokes),
        "".join(f"{stroke}V{BOTTOM}H{start:g}Z" for start, stroke in strokes),
        next((place(point) for point in points if point.stored), None),
        "none" in used,
    )


def caption(profile: Profile) -> str:
    """What the plot shows, in words."""
    failing = [point.x for point in profile.points if point.verdict is Verdict.FAIL]
    if not failing:
        return f"It fails at none of {len(profile.points)} inputs."
    ends = sorted(-x if profile.negative and x else x for x in (failing[0], failing[-1]))
    low, high = (f"{x:.4g}" for x in ends)
    where = f"at {low}" if low == high else f"from {low} to {high}"
    return f"It fails at {len(failing)} of {len(profile.points)} inputs ({profile.x_label} {where})."
