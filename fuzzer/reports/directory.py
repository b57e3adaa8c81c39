"""Write a night's reports into a directory."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from fuzzer.findings.files import write_whole, writing_to
from fuzzer.reports.cards import cards_of
from fuzzer.reports.digest import digest
from fuzzer.reports.documents import to_json
from fuzzer.reports.junit import junit
from fuzzer.reports.night import Night
from fuzzer.reports.night_document import night_document
from fuzzer.reports.plots.keeping import kept_plots
from fuzzer.reports.plots.profile import Profile
from fuzzer.reports.plots.scheduling import measure_profiles
from fuzzer.reports.web_page import web_page
from fuzzer.workers.pool import Workers

PAGE, DOCUMENT = "report.html", "report.json"


def _write_all(directory: Path, texts: Mapping[str, str]) -> list[Path]:
    """None is replaced until all are on disk, so a full disk does not leave reports of two different nights."""
    staged = {directory / name: directory / f".{name}.next" for name in texts}
    with writing_to(directory):
        try:
            for path, waiting in staged.items():
                write_whole(waiting, texts[path.name].encode())
            for path, waiting in staged.items():
                waiting.replace(path)
        finally:
            for waiting in staged.values():
                waiting.unlink(missing_ok=True)
    return list(staged)


def write_reports(
    night: Night,
    directory: Path,
    *,
    plot_seconds: float = 0,
    workers: Workers | None = None,
    modules: Sequence[str] = (),
    earlier: Sequence[Path] = (),
) -> list[Path]:
    """The files written, the page first.

    They are written at once with the plots that still hold, from the reports in this directory and the `earlier` ones.
    They are written again with those that `workers` can measure while leaving time to finish within `plot_seconds`.
    `modules` are those that the user has named, and so the only ones imported to measure a user's function.
    """
    start = time.monotonic()
    cards = cards_of(night)
    kept = kept_plots(night, [each / DOCUMENT for each in (directory, *earlier)])

    def with_plots(profiles: Mapping[str, Profile | str]) -> dict[str, str]:
        return {
            PAGE: web_page(night, cards, profiles),
            DOCUMENT: to_json(night_document(night, cards, profiles)) + "\n",
        }

    others = {"summary.md": digest(night), "junit.xml": junit(night, cards)}
    before_writing, none_yet = time.monotonic(), measure_profiles(night, kept)
    paths = _write_all(directory, with_plots(none_yet) | others)
    now = time.monotonic()
    profiles = measure_profiles(night, kept, plot_seconds - (now - start) - (now - before_writing), workers, modules)
    if profiles != none_yet:
        _write_all(directory, with_plots(profiles))
    return paths
