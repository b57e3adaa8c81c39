"""The `bisect` verb."""

from dataclasses import asdict, replace
from pathlib import Path

import click

from fuzzer.cli import options
from fuzzer.cli.corpora import find_finding
from fuzzer.errors import UsageError


@click.command()
@click.argument("reference", metavar="ID")
@click.option("--from", "oldest", metavar="RELEASE", help="The oldest release to try.  [default: 0.4.18]")
@click.option("--to", "newest", metavar="RELEASE", help="The newest release to try.  [default: the newest there is]")
@click.option(
    "--cache",
    type=options.UserPath(),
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
    from fuzzer.execution.backends import XLA, find_backend
    from fuzzer.execution.releases import KNOWN_RELEASES, NotInstalled, Releases, cache_folder
    from fuzzer.execution.runner import DEFAULT_TIMEOUT
    from fuzzer.findings import bisecting
    from fuzzer.findings.replay import runnable_cases
    from fuzzer.reports.wording import one_line, title

    finding, progress = find_finding(reference, corpus).finding, options.console(errors=True)
    backend, warnings = find_backend(finding.smallest.case.backend), []
    if backend.platform != "cpu" or backend.compiler != XLA:
        raise UsageError(
            f"finding {finding.id} cannot be bisected: it needs the backend {backend.name}, "
            "and only JAX's builds for the CPU are installed"
        )
    cases = [replace(case, backend=backend.name) for case in runnable_cases(finding, modules)]
    store = Releases(cache or cache_folder() / "releases", lambda release: progress.print(f"{release:<9}installing"))
    releases = list(KNOWN_RELEASES)
    try:
        releases += store.newer() if newest not in releases else []
    except NotInstalled as error:
        warnings.append(f"releases after {releases[-1]} could not be looked up: {error}")
        options.print_problems("warning", warnings)
    releases = bisecting.between(releases, oldest, newest)
    progress.print(f"Bisecting {finding.id} from JAX {releases[0]} to {releases[-1]}: {title(finding)}")

    def line(trial: bisecting.Trial) -> str:
        return f"{trial.release:<9}{trial.state:<9}{one_line(trial.reason)}"

    def attempt(release: str) -> bisecting.Trial:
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
                "conclusion": " ".join(bisecting.conclusions(trials)),
                "warnings": warnings,
            }
        )
    else:
        console = options.console()
        console.print(f"\nTried {len(trials)} of {len(releases)} releases:", *map(line, trials), "", sep="\n")
        console.print(*bisecting.conclusions(trials), sep="\n", style="bold")
    checked = any(trial.state is not bisecting.State.SKIPPED for trial in trials)
    return options.NOTHING_TO_DO if checked else options.NOTHING_CHECKED
