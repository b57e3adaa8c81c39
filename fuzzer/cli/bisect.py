"""The `bisect` verb."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fuzzer.cli import options
from fuzzer.cli.corpora import find_finding
from fuzzer.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from fuzzer.findings.bisecting import Trial
    from fuzzer.model import Case, Finding


def _cases(finding: "Finding", modules: Sequence[str]) -> list["Case"]:
    from fuzzer.execution.backends import find_backend
    from fuzzer.execution.staging import staged
    from fuzzer.targets.function import from_modules

    try:
        backend = find_backend(finding.smallest.case.backend)
        if backend.platform != "cpu":
            raise UsageError(f"it needs the backend {backend.name}, and only JAX's builds for the CPU are installed")
        cases = [each.case for each in dict.fromkeys(finding.restored(from_modules(modules)).reproducers)]
        for case in cases:
            staged(case.program)
    except ValueError as error:
        raise UsageError(f"finding {finding.id} cannot be bisected: {error}") from None
    return [replace(case, backend=backend.name) for case in cases]


def _between(releases: list[str], oldest: str | None, newest: str | None) -> list[str]:
    for end in (oldest, newest):
        if end is not None and end not in releases:
            raise unknown_name(f"release of JAX (from {releases[0]} to {releases[-1]}):", end, releases)
    chosen = releases[releases.index(oldest or releases[0]) : releases.index(newest or releases[-1]) + 1]
    if not chosen:
        raise UsageError(f"--from {oldest} is later than --to {newest}")
    return chosen


def _conclusions(trials: Sequence["Trial"]) -> Iterator[str]:
    from fuzzer.findings.bisecting import State, changes

    judged = [trial for trial in trials if trial.state is not State.SKIPPED]
    if not judged:
        yield "No release that was tried could judge it."
        return
    first, last = judged[0], judged[-1]
    if all(trial.state is State.PASSES for trial in judged):
        yield f"It fails in none of the releases that were tried, from {first.release} to {last.release}."
    if first.state is State.FAILS:
        which = "in the range" if first is trials[0] else "that could judge it"
        yield f"It fails already in {first.release}, the oldest release {which}."
    for change in changes(trials):
        doubt = f", or in one that was skipped: {', '.join(change.skipped)}" * bool(change.skipped)
        before = "passes" if change.change == "came" else "fails"
        yield f"It {change.change} in JAX {change.release}{doubt} ({change.before} {before})."
    if last.state is State.FAILS:
        which = "in the range" if last is trials[-1] else "that could judge it"
        yield f"It still fails in {last.release}, the newest release {which}."


@click.command()
@click.argument("reference", metavar="ID")
@click.option("--from", "oldest", metavar="RELEASE", help="The oldest release to try.  [default: 0.4.18]")
@click.option("--to", "newest", metavar="RELEASE", help="The newest release to try.  [default: the newest there is]")
@click.option(
    "--cache",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where environments are kept.  [default: ~/.cache/jax-numerics-fuzzer/releases]",
)
@options.modules
@options.timeout
@options.corpus
@options.as_json
def bisect(
    reference: str,
    oldest: str | None,
    newest: str | None,
    cache: Path | None,
    modules: tuple[str, ...],
    timeout: float | None,
    corpus: Path | None,
    as_json: bool,
) -> int:
    """Find the release of JAX where a finding came or went.

    Each release that is tried is downloaded with uv into an environment of its own, which is kept for next time.
    The corpus is not changed.

    \b
    Example:
      python -m fuzzer bisect 3fa9 --from 0.6.0
    """
    from fuzzer.execution.releases import KNOWN_RELEASES, NotInstalled, Releases, cache_folder
    from fuzzer.execution.runner import DEFAULT_TIMEOUT
    from fuzzer.findings import bisecting
    from fuzzer.reports.wording import one_line, title

    finding, progress = find_finding(reference, corpus).finding, options.console(errors=True)
    cases, warnings = _cases(finding, modules), []
    store = Releases(cache or cache_folder() / "releases", lambda release: progress.print(f"{release:<9}installing"))
    releases = list(KNOWN_RELEASES)
    try:
        releases += store.newer() if newest not in releases else []
    except NotInstalled as error:
        warnings.append(f"releases after {releases[-1]} could not be looked up: {error}")
        options.print_problems("warning", warnings)
    releases = _between(releases, oldest, newest)
    progress.print(f"Bisecting {finding.id} from JAX {releases[0]} to {releases[-1]}: {title(finding)}")

    def line(trial: "Trial") -> str:
        return f"{trial.release:<9}{trial.state:<9}{one_line(trial.reason)}"

    def attempt(release: str) -> "Trial":
        trial = bisecting.try_release(store, release, cases, finding.kind, timeout or DEFAULT_TIMEOUT)
        progress.print(line(trial), style="dim")
        return trial

    trials = bisecting.bisect(releases, bisecting.releases_seen(finding, releases), attempt)
    if as_json:
        options.print_json(
            {
                "id": finding.id,
                "from": releases[0],
                "to": releases[-1],
                "changes": list(map(asdict, bisecting.changes(trials))),
                "trials": list(map(asdict, trials)),
                "conclusion": " ".join(_conclusions(trials)),
                "warnings": warnings,
            }
        )
    else:
        console = options.console()
        console.print(f"\nTried {len(trials)} of {len(releases)} releases:", *map(line, trials), "", sep="\n")
        console.print(*_conclusions(trials), sep="\n", style="bold")
    checked = any(trial.state is not bisecting.State.SKIPPED for trial in trials)
    return options.NOTHING_TO_DO if checked else options.NOTHING_CHECKED
