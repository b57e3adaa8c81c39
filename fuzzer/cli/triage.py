"""The verbs that read and annotate the corpus."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fuzzer.cli import options
from fuzzer.cli.corpora import existing_corpus, find_finding
from fuzzer.errors import UsageError

if TYPE_CHECKING:
    from fuzzer.model import Finding, Replacement


@click.command("list")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@options.dtypes
@options.corpus
@options.as_json
def list_findings(targets: tuple[str, ...], dtypes: tuple[str, ...], corpus: Path | None, as_json: bool) -> int:
    """List the causes in the corpus, the most harmful first, each with its findings.

    \b
    Example:
      python -m fuzzer list 'jnp.linalg.*' --dtype float32
    """
    from fuzzer.ops.catalogue import select_ops
    from fuzzer.reports.documents import cause_documents, finding_document
    from fuzzer.reports.terminal import by_urgency, causes_text, group_text, grouped, headline

    store, listed = existing_corpus(corpus), [x for x in targets if ":" not in x and x != "programs"]
    ops = {*targets, *(op.name for op in (select_ops(listed) if listed else ()))} if targets else None
    findings = [
        saved
        for saved in by_urgency(store.load())
        if (ops is None or saved.finding.signature.op in ops) and (not dtypes or {*dtypes} & {*saved.finding.dtypes})
    ]
    if as_json:
        documents = [finding_document(saved) for saved in findings]
        options.print_json({"causes": cause_documents(findings), "findings": documents, "unreadable": store.problems})
    else:
        groups = grouped(findings)
        total = f"{causes_text(groups)} in {store.root}"
        options.console().print(*(group_text(group, headline) for group in groups), total, sep="\n")
    options.print_problems("error", store.problems)
    return options.BAD_USAGE if store.problems else options.NOTHING_TO_DO


@click.command()
@click.argument("reference", metavar="ID")
@options.corpus
@options.as_json
def show(reference: str, corpus: Path | None, as_json: bool) -> None:
    """Show one finding. ID may be any unique prefix, or a file.

    \b
    Example:
      python -m fuzzer show 3fa9
    """
    from fuzzer.reports.documents import detail_document
    from fuzzer.reports.terminal import details

    saved = find_finding(reference, corpus)
    if as_json:
        options.print_json(detail_document(saved))
    else:
        options.console().print(*details(saved), sep="\n")


def _quick_repair(finding: "Finding", modules: tuple[str, ...]) -> "Replacement | None":
    from fuzzer.checking.checker import Checker
    from fuzzer.findings.replay import runnable_cases
    from fuzzer.repairing.rounds import quick_replacement

    # A finding that cannot be run here still has its draft.
    with Checker() as checker, suppress(UsageError):
        return quick_replacement(checker, next(runnable_cases(finding, modules)), finding.smallest.evidence)
    return None


@click.command()
@click.argument("reference", metavar="ID")
@click.option(
    "--format",
    "form",
    type=click.Choice(["md", "py"]),
    default="md",
    show_default=True,
    help="A draft, or the bare snippet.",
)
@options.modules
@options.corpus
@options.as_json
def report(reference: str, form: str, modules: tuple[str, ...], corpus: Path | None, as_json: bool) -> None:
    """Print a bug-report draft. Nothing is sent anywhere.

    It has the finding's repair, or one that a few seconds find. For a function of yours, that needs --module.

    \b
    Example:
      python -m fuzzer report 3fa9 --format py > repro.py
    """
    from fuzzer.diagnosis.namesakes import second_opinions
    from fuzzer.reports.diagnoses import draft_notes
    from fuzzer.reports.markdown import draft
    from fuzzer.reports.snippet import snippet

    finding = find_finding(reference, corpus).finding
    if form == "md" and not finding.repair and (modules or finding.target.is_jaxs):
        finding = replace(finding, repair=_quick_repair(finding, modules))
    text = draft(finding, draft_notes(finding, second_opinions(finding))) if form == "md" else snippet(finding)
    if as_json:
        options.print_json({"id": finding.id, "format": form, "text": text})
    else:
        click.echo(text, nl=False)


@click.command()
@click.argument("reference", metavar="ID")
@click.option("--reason", required=True, help="Why this finding needs no action.")
@click.option("--same-cause", is_flag=True, help="Also accept the open findings that have its cause.")
@options.corpus
@options.as_json
def accept(reference: str, reason: str, same_cause: bool, corpus: Path | None, as_json: bool) -> None:
    """Mark a finding as accepted, so that it no longer fails a run or a strict replay.

    \b
    Example:
      python -m fuzzer accept 3fa9 --reason "our inputs never get this large"
    """
    from fuzzer.findings.corpus import Corpus, change_finding
    from fuzzer.model import Status
    from fuzzer.reports.documents import detail_document
    from fuzzer.reports.terminal import headline

    if not reason.strip():
        raise UsageError("--reason must say why the finding is accepted")
    named = find_finding(reference, corpus, changing=True)
    others = [
        saved.path
        for saved in (Corpus(named.path.resolve().parents[1]).load() if same_cause else ())
        if saved.finding.cause == named.finding.cause
        and saved.finding.status is Status.OPEN
        and saved.finding.id != named.finding.id
    ]
    accepted = [
        change_finding(path, lambda finding: replace(finding, status=Status.ACCEPTED, status_reason=reason))
        for path in (named.path, *others)
    ]
    if as_json:
        options.print_json(detail_document(accepted[0]) | {"also": [saved.finding.id for saved in accepted[1:]]})
    else:
        options.console().print(*map(headline, accepted), sep="\n")


@click.command()
@click.argument("reference", metavar="ID")
@options.modules
@options.timeout
@options.corpus
@options.as_json
def explain(reference: str, modules: tuple[str, ...], timeout: float | None, corpus: Path | None, as_json: bool) -> int:
    """Run a finding again, and say where and why its digits are lost, and what helps.

    \b
    Example:
      python -m fuzzer explain 3fa9 --module losses.py
    """
    from fuzzer.api.checking import judged
    from fuzzer.api.subjects import Subject
    from fuzzer.checking.checker import Checker
    from fuzzer.execution.runner import DEFAULT_TIMEOUT
    from fuzzer.findings.replay import runnable_cases
    from fuzzer.model import Severity
    from fuzzer.reports.documents import result_document
    from fuzzer.reports.terminal import result_lines

    finding = find_finding(reference, corpus).finding
    with Checker(timeout=timeout or DEFAULT_TIMEOUT, limits_oracle=timeout is not None) as checker:
        case = next(runnable_cases(finding, modules))
        result, _ = judged(checker, Subject(case), explaining=True, repairs_from=Severity.LOW)
    if as_json:
        options.print_json({"id": finding.id} | result_document(case, result))
    else:
        options.console().print(*result_lines(case, result), sep="\n")
    return options.NOTHING_CHECKED if result.verdict == "unchecked" else options.NOTHING_TO_DO


@click.command()
@click.argument("references", nargs=-1, metavar="[ID]...")
@click.option("--again", is_flag=True, help="Also the findings that have been diagnosed.")
@options.modules
@options.timeout
@options.corpus
@options.as_json
def diagnose(
    references: tuple[str, ...],
    again: bool,
    modules: tuple[str, ...],
    timeout: float | None,
    corpus: Path | None,
    as_json: bool,
) -> int:
    """Name the causes of stored findings, measure their harm, and write both into their files.

    `run` does this for what it finds. With no ID, this does it for the findings that lack it, such as an old corpus's.

    \b
    Example:
      python -m fuzzer diagnose --corpus corpus
    """
    from fuzzer.checking.checker import Checker
    from fuzzer.execution.runner import DEFAULT_TIMEOUT
    from fuzzer.findings.diagnosing import diagnose_stored
    from fuzzer.reports.documents import finding_document
    from fuzzer.reports.wording import one_line

    store, console = existing_corpus(corpus, changing=True), options.console(errors=as_json)
    chosen = [store.find(each) for each in references] or [x for x in store.load() if again or not x.finding.harm]
    done, skipped = [], []
    with Checker(timeout=timeout or DEFAULT_TIMEOUT) as checker:
        for saved in chosen:
            try:
                done.append(diagnose_stored(checker, saved, modules))
                console.print(f"{saved.finding.id}  {one_line(done[-1].finding.cause)}")
            except UsageError as error:
                skipped.append({"id": saved.finding.id, "reason": str(error)})
                console.print(f"{saved.finding.id}  skipped: {one_line(str(error))}")
    console.print(f"{len(done)} diagnosed, {len(skipped)} skipped", style="bold")
    options.print_problems("error", store.problems)
    if as_json:
        options.print_json({"findings": list(map(finding_document, done)), "skipped": skipped})
    return options.BAD_USAGE if store.problems else options.NOTHING_TO_DO


VERBS = (list_findings, show, explain, diagnose, report, accept)
