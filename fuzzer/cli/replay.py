"""The `replay` verb."""

from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from fuzzer.cli import options
from fuzzer.cli.triage import corpus_to_read, existing_corpus, find_finding

# Fewer than these are done before another process has started.
_REPLAYS_FOR_A_WORKER = 10


@click.command()
@click.argument("references", nargs=-1, metavar="[ID or FILE]...")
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
    there is no corpus, the package's own shows which known faults your JAX and hardware have.

    \b
    Example:
      python -m fuzzer replay --strict --fail-on high
    """
    from fuzzer.campaign.jobs import Census, Recheck
    from fuzzer.execution.runner import DEFAULT_TIMEOUT
    from fuzzer.findings import replay as replaying
    from fuzzer.findings.corpus import Saved
    from fuzzer.model import Status
    from fuzzer.reports.terminal import by_urgency
    from fuzzer.reports.wording import one_line, title
    from fuzzer.workers.jobs import Done, Packed
    from fuzzer.workers.pool import InProcess, Pool, finish_all

    store = corpus_to_read(corpus) if references else existing_corpus(corpus, changing=update)
    findings = [find_finding(each, corpus, changing=update) for each in references] or by_urgency(store.load())
    wanted = [(saved, each or saved.finding.smallest.case.backend) for saved in findings for each in backends or [None]]
    console, done_so_far = options.console(errors=as_json), dict[int, tuple[replaying.Replay, str]]()

    def require(done: Done) -> None:
        if done.refusal:
            raise done.refusal

    def note(place: int, saved: Saved, backend: str, done: Done) -> None:
        outcome = replaying.Replay(saved, *done.answer or (replaying.Replayed.SKIPPED, str(done.refusal or done.lost)))
        done_so_far[place] = (outcome, backend)
        if update:
            replaying.record(outcome)
        why = f": {one_line(outcome.reason)}" if outcome.status in ("skipped", "fixed") else ""
        where = f" on {backend}" if len(backends) > 1 else ""
        about = f"{saved.finding.severity:<7}{saved.finding.id}  {title(saved.finding)}"
        console.print(f"{outcome.status:<11}{about}{where}{why}")

    count, seconds = min(options.cores(), len(wanted) // _REPLAYS_FOR_A_WORKER), timeout or DEFAULT_TIMEOUT
    count = (count if count > 1 else 0) if workers is None else workers
    with closing(Pool(count, seconds) if count else InProcess(seconds)) as team:
        for backend in backends:
            team.submit(Census((backend,), ()), require)
        finish_all(team)
        for place, (saved, backend) in enumerate(wanted):
            team.submit(Recheck(Packed.of(saved.finding), (backend,), modules), partial(note, place, saved, backend))
        finish_all(team)
    outcomes = [done_so_far[place] for place in sorted(done_so_far)]
    for problem in store.problems:
        options.console(errors=True).print(f"error: {one_line(problem)}")
    counts = Counter(outcome.status for outcome, _ in outcomes)
    totals = ", ".join(f"{counts[status]} {status}" for status in replaying.Replayed)
    console.print(totals if outcomes else f"{store.root} has no findings to replay.", style="bold")
    if as_json:
        results = [
            {
                "id": each.saved.finding.id,
                "status": each.status,
                "reason": each.reason,
                "op": each.saved.finding.signature.op,
                "backend": backend,
            }
            for each, backend in outcomes
        ]
        options.print_json({"results": results, "unreadable": store.problems})
    for outcome, _ in outcomes:
        finding = outcome.saved.finding
        open_fault = strict and outcome.status == "reproduced" and finding.status is not Status.ACCEPTED
        if (open_fault or outcome.status == "regressed") and options.reaches(finding.severity, fail_on):
            return options.FAILURE
    if store.problems:
        return options.BAD_USAGE
    ran = not outcomes or any(outcome.sighting for outcome, _ in outcomes)
    return options.NOTHING_TO_DO if ran else options.NOTHING_CHECKED
