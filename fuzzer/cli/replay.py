"""The `replay` verb."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fuzzer.cli import options
from fuzzer.cli.corpora import corpus_to_read, existing_corpus, find_finding, findings_about, is_library
from fuzzer.errors import UsageError

if TYPE_CHECKING:
    from fuzzer.findings.replay import Replay

# Fewer than these are done before another process has started.
_REPLAYS_FOR_A_WORKER = 10


@click.command()
@click.argument("references", nargs=-1, metavar="[ID or FILE or LIBRARY]...")
@options.backends
@options.modules
@click.option("--update", is_flag=True, help="Write what was seen into the findings' files.")
@click.option("--strict", is_flag=True, help="Also exit 1 for a finding that reproduces and is not accepted.")
@options.workers
@options.timeout
@options.corpus
@options.fail_on
@options.as_json
def replay(
    references: tuple[str, ...],
    backends: tuple[str, ...],
    modules: tuple[str, ...],
    update: bool,
    strict: bool,
    workers: int | None,
    timeout: float | None,
    corpus: Path | None,
    fail_on: str,
    as_json: bool,
) -> int:
    """Run stored findings again.

    Each is reproduced, fixed, regressed or skipped. With no ID, all of the corpus is replayed. Where
    there is no corpus, the package's own shows which known faults your JAX and hardware have. A LIBRARY,
    such as optax, is imported, and your findings about it and the package's own are replayed.

    \b
    Example:
      python -m fuzzer replay --strict --fail-on high
      python -m fuzzer replay optax
    """
    from fuzzer.campaign.replaying import replay_all
    from fuzzer.findings.replay import Replayed, record
    from fuzzer.reports.terminal import by_urgency
    from fuzzer.reports.wording import one_line, title

    store = corpus_to_read(corpus) if references else existing_corpus(corpus, changing=update)
    libraries = tuple(filter(is_library, references))
    findings = [find_finding(each, corpus, changing=update) for each in references if each not in libraries]
    for library in libraries:
        if not (about := findings_about([library], corpus, changing=update)):
            raise UsageError(f"there is no finding about a library called {library}, nor one with that id")
        findings += by_urgency(about)
    if not references:
        stored = [*findings_about(modules, corpus, changing=update), *store.load()]
        findings = by_urgency({saved.finding.id: saved for saved in stored}.values())
    modules += libraries
    console = options.console(errors=as_json)

    def tell(outcome: "Replay", backend: str) -> None:
        if update:
            record(outcome)
        finding = outcome.saved.finding
        why = f": {one_line(outcome.reason)}" if outcome.status in ("skipped", "fixed") else ""
        where = f" on {backend}" if len(backends) > 1 else ""
        console.print(f"{outcome.status:<11}{finding.severity:<7}{finding.id}  {title(finding)}{where}{why}")

    if workers is None:
        workers = min(options.cores(), len(findings) * max(len(backends), 1) // _REPLAYS_FOR_A_WORKER)
        workers *= workers > 1
    outcomes = replay_all(findings, backends, modules, workers, timeout, tell)
    options.print_problems("error", store.problems)
    counts = Counter(outcome.status for outcome, _ in outcomes)
    totals = ", ".join(f"{counts[status]} {status}" for status in Replayed)
    console.print(totals if outcomes else f"{store.root} has no findings to replay.", style="bold")
    if as_json:
        options.print_json({"results": [_document(*each) for each in outcomes], "unreadable": store.problems})
    if any(_calls_for_action(outcome, fail_on, strict=strict) for outcome, _ in outcomes):
        return options.FAILURE
    if store.problems:
        return options.BAD_USAGE
    ran = not outcomes or any(outcome.sighting for outcome, _ in outcomes)
    return options.NOTHING_TO_DO if ran else options.NOTHING_CHECKED


def _document(outcome: "Replay", backend: str) -> dict[str, str]:
    finding = outcome.saved.finding
    return {"id": finding.id, "status": outcome.status, "reason": outcome.reason, "op": finding.op, "backend": backend}


def _calls_for_action(outcome: "Replay", fail_on: str, *, strict: bool) -> bool:
    finding = outcome.saved.finding
    is_open = strict and outcome.status == "reproduced" and finding.status != "accepted"
    return (is_open or outcome.status == "regressed") and options.reaches(finding.severity, fail_on)
