"""Write a night's reports into a directory."""

import os
from collections.abc import Sequence
from pathlib import Path

from fuzzer.model import UsageError
from fuzzer.reports.documents import to_json
from fuzzer.reports.night import Night


def write_reports(
    night: Night, directory: Path, *, plot_seconds: float = 0, workers: int = 1, modules: Sequence[str] = ()
) -> list[Path]:
    """The files written, the page first.

    Measuring for the plots takes at most `plot_seconds`, in `workers` processes. `modules` are those that the user
    has named, and so the only ones imported to measure a user's function.
    """
    entries = [{"id": entry.finding.id, "news": entry.news} for entry in night.by_urgency]
    path, partial = directory / "report.json", directory / f".report.json.{os.getpid()}.partial"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        partial.write_text(to_json({"seed": night.seed, "seconds": night.seconds, "findings": entries}))
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write the reports to {directory}: {error.strerror}") from None
    return [path]
