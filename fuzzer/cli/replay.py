"""The `replay` verb."""

from collections import Counter
from contextlib import closing
from pathlib import Path

import click

from fuzzer.cli import options
from fuzzer.cli.triage import existing_corpus


@click.command()
@click.argument("references", nargs=-1, metavar="[ID or FILE]...")
@options.backends
@options.modules
@click.option("--update", is_flag=True, help="Write what was seen into the findings' files.")
@click.option("--strict", is_flag=True, help="Also exit 1 for a finding that reproduces and is not accepted.")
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
    timeout: float | None,
    corpus: Path | None,
    fail_on: str,
    as_json: bool,
) -> int:
    """Run stored findings again.

    Each is reproduced, fixed, regressed or skipped. With no ID, all of the corpus is replayed.

    \b
    Example:
      python -m fuzzer replay --strict --fail-on high
    """
    from fuzzer.execution.runner import DEFAULT_TIMEOUT
    from fuzzer.findings import replay as replaying
    from fuzzer.findings.confirming import Confirmer
    from fuzzer.findings.corpus import Corpus
    from fuzzer.model import Status
    from fuzzer.reports.terminal import by_urgency
    from fuzzer.reports.wording import one_line, title
    from fuzzer.verdict.judge import Judge

    store = Corpus(corpus or Path("corpus")) if references else existing_corpus(corpus)
    findings = [store.find(reference) for reference in references] or by_urgency(store.load())
    console, outcomes = options.console(errors=as_json), []
    with Judge(timeout=timeout or DEFAULT_TIMEOUT) as judge, closing(Confirmer(judge.timeout)) as confirmer:
        for backend in backends:
            judge.runners[backend].start()
        for saved in findings:
            for chosen in backends or [None]:
                outcome = replaying.replay(judge, saved, chosen, replaying.from_modules(modules), confirmer)
                outcomes.append((outcome, chosen or saved.finding.smallest.case.backend))
                if update:
                    replaying.record(outcome)
                why = f": {one_line(outcome.reason)}" if outcome.status in ("skipped", "fixed") else ""
                where = f" on {chosen}" if len(backends) > 1 else ""
                about = f"{saved.finding.severity:<7}{saved.finding.id}  {title(saved.finding)}"
                console.print(f"{outcome.status:<11}{about}{where}{why}")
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
