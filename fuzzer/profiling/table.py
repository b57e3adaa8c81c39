"""A profile as text for a terminal."""

import math
from collections.abc import Iterator, Sequence

from fuzzer.profiling.profile import Flag, Part, Profile
from fuzzer.reports.wording import counted, one_line

_MOST_ROWS, _LEAST_SHARE, _MOST_CODE = 8, 0.005, 70


def place_text(part: Part | Flag) -> str:
    return f"{part.file}:{part.line}" if part.file else "inside JAX"


def gain_text(gain: float | None) -> str:
    """What widening a line does to the RMS error."""
    if gain is None or math.isnan(gain):
        return ""
    return "no gain" if gain < 1.05 else "mends it" if gain >= 1e6 else f"{gain:,.{int(gain < 10)}f}x less"


def summary_text(profile: Profile) -> str:
    if profile.digits is None:
        return "No output has digits to count."
    error = f"The RMS error is {profile.error:.2g} of the result" if math.isfinite(profile.error) else ""
    return f"{profile.digits:g} right digits in the worst element. {error or 'Some are inf or NaN'}."


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Without the columns that have only a heading."""
    columns = [column for column in zip(*(map(one_line, row) for row in rows), strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    for row in zip(*columns, strict=True):
        yield "  ".join([row[0].rjust(widths[0]), *map(str.ljust, row[1:], widths[1:])]).rstrip()


def _table(parts: Sequence[Part], *, of_lines: bool) -> Iterator[str]:
    shown = [part for part in parts[:_MOST_ROWS] if part.share >= _LEAST_SHARE] or parts[:1]
    rows = [("share", "backward", "if widened", "line" if of_lines else "layer", "step", "in", "")]
    for part in shown:
        names = (place_text(part), part.scope) if of_lines else (part.scope, place_text(part))
        code = part.code if len(part.code) <= _MOST_CODE else f"{part.code[: _MOST_CODE - 3]}..."
        shares = f"{part.share:.1%}", f"{part.backward:.1%}" * bool(part.backward)
        rows.append(
            (*shares, gain_text(part.gain), names[0], f"{part.dtype} {part.operation}", names[1], code * of_lines)
        )
    yield from _aligned(rows)
    if rest := parts[len(shown) :]:
        others = counted(len(rest), "other line" if of_lines else "other layer")
        yield f"{sum(part.share for part in rest):6.1%} in {others}"


def profile_text(profile: Profile) -> str:
    lines = [f"Profile of {profile.call}", summary_text(profile), ""]
    lines += _table(profile.lines, of_lines=True) if profile.lines else ["No rounding reaches the outputs."]
    if len(profile.scopes) > 1:
        lines += ["", *_table(profile.scopes, of_lines=False)]
    flags = [one_line(f"{flag.kind} at {place_text(flag)} in {flag.scope}: {flag.detail}") for flag in profile.flags]
    return "\n".join([*lines, *[""] * bool(flags), *flags])
