"""What comes of looking for a repair: a verified replacement with its figures, or the reason why there is none."""

import os
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fuzzer.model import Replacement
from fuzzer.reports.plots import chart
from fuzzer.reports.plots.profile import Profile
from fuzzer.reports.single_pages import rendered, save_page
from fuzzer.reports.wording import one_line, ratio_text


@dataclass(frozen=True)
class Errors:
    """For the value or one gradient: the worst ratio, and how many inputs fail, before and after."""

    quantity: str
    before: float
    after: float
    failed_before: int
    failed_after: int


@dataclass(frozen=True, eq=False)
class Repair:
    """A replacement for a function. `source` is Python that needs only JAX, and `function` is what it defines.

    A ratio is an error in units of what one rounding of the inputs and the result would change, and past `threshold`
    it fails. `remainders` say where the replacement still fails. `slowdown` is its time under jit as a multiple of
    the original's, for the value and for the gradients.
    """

    target: str
    function: Callable[..., Any]
    source: str
    errors: tuple[Errors, ...]
    threshold: float
    inputs: int
    verified: str
    not_verified: str
    remainders: tuple[str, ...] = ()
    slowdown: tuple[float, ...] = ()
    # For each quantity, its ratios before and after.
    plots: tuple[tuple[Profile, Profile], ...] = field(default=(), repr=False)

    @property
    def before(self) -> float:
        """The worst ratio of the function as it was, on inputs that the search did not see."""
        return max(each.before for each in self.errors)

    @property
    def after(self) -> float:
        """The same for the replacement."""
        return max(each.after for each in self.errors)

    @property
    def cost_text(self) -> str:
        parts = [
            f"{times:.1f} times as long for the {name}"
            for times, name in zip(self.slowdown, ("value", "gradients"), strict=False)
        ]
        return f"Under jit on this machine it takes {', and '.join(parts)}." if parts else ""

    @property
    def notes(self) -> list[str]:
        return [
            *(f"Not mended: {text}." for text in self.remainders),
            f"Verified: {self.verified}.",
            f"Not verified: {self.not_verified}.",
        ]

    @property
    def replacement(self) -> Replacement:
        """As an explanation or a finding holds it."""
        ratios = f"The worst ratio falls from {ratio_text(self.before)} to {ratio_text(self.after)}."
        return Replacement(self.source, " ".join([ratios, *self.notes]))

    def _table(self) -> Iterator[str]:
        width = max(len(each.quantity) for each in self.errors)
        yield f"{'':{width}}  {'worst ratio':^22}  {'failing inputs':^16}".rstrip()
        yield f"{'':{width}}  {'before':>10}  {'after':>10}  {'before':>7}  {'after':>7}"
        for each in self.errors:
            ratios = f"{ratio_text(each.before):>10}  {ratio_text(each.after):>10}"
            yield f"{each.quantity:{width}}  {ratios}  {each.failed_before:>7,}  {each.failed_after:>7,}"

    def __str__(self) -> str:
        kind = "A partial repair" if self.remainders else "A repair"
        limit = f"Of {self.inputs:,} inputs. A ratio past {self.threshold:g} fails."
        lines = [f"{kind} of {one_line(self.target)}:", "", self.source, *self._table(), limit, ""]
        return "\n".join([*lines, *map(one_line, filter(None, [*self.notes, self.cost_text]))])

    def to_dict(self) -> dict[str, Any]:
        figures = {name: getattr(self, name) for name in ("source", "before", "after", "threshold", "inputs")}
        notes = {name: getattr(self, name) for name in ("remainders", "verified", "not_verified", "slowdown")}
        return figures | notes | {"errors": list(map(asdict, self.errors))}

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a page with the source and plots of the errors. It needs no other file.

        Args:
            path: its name ends in .html.
        """
        return save_page(path, rendered("repair.html", repair=self, chart=chart, ratio_text=ratio_text))


@dataclass(frozen=True)
class NoRepair:
    """`is_needed` is false if nothing fails, and None if that could not be told."""

    reason: str
    is_needed: bool | None

    def __str__(self) -> str:
        opening = {False: "nothing to repair", True: "no repair was found", None: "it cannot be repaired"}
        return f"{opening[self.is_needed]}: {self.reason}"
