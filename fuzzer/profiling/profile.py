"""A profile as data. It is printed as a table, and saved as a page."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fuzzer.reports.single_pages import save_page


@dataclass(frozen=True)
class Part:
    """A line or a layer, with its `share` of the squared error, of which `backward` is made in the backward pass.

    The other fields are those of its step with the largest share. `gain` is the factor by which the RMS error falls
    when a line does not round. It is known for the first few lines.
    """

    file: str
    line: int
    scope: str
    operation: str
    dtype: str
    share: float
    backward: float = 0.0
    code: str = ""
    gain: float | None = None


@dataclass(frozen=True)
class Flag:
    """Something that a step does to its numbers, however little of the error it makes.

    `kind` is "lost integers", "underflow", "overflow", "saturation" or "absorbed update".
    """

    kind: str
    detail: str
    file: str
    line: int
    scope: str
    operation: str


@dataclass(frozen=True, repr=False)
class Profile:
    """`digits` are the right ones of the worst element, as in a `Result`, and `error` is the RMS relative error.

    `lines` and `scopes` come worst first. `layers` has the names of the scopes in the order in which they run.
    """

    call: str
    digits: float | None
    error: float
    lines: list[Part]
    scopes: list[Part]
    flags: list[Flag]
    layers: list[str]

    def __repr__(self) -> str:
        from fuzzer.profiling.table import profile_text

        return profile_text(self)

    def to_dict(self) -> dict[str, Any]:
        """As `profile --json` prints it."""
        return asdict(self)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a page with a chart by layer and the shaded source, and return its path.

        Args:
            path: a file whose name ends in .html.
        """
        from fuzzer.profiling.page import profile_page

        return save_page(path, profile_page(self))
