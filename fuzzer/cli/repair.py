"""The `repair` verb."""

import re
from dataclasses import replace
from pathlib import Path

import click

from fuzzer.cli import options
from fuzzer.cli.corpora import find_finding
from fuzzer.errors import UsageError

_FINDING = re.compile(r"[0-9a-f]+|.*\.json", re.IGNORECASE)


@click.command()
@click.argument("subject", metavar="TARGET|ID")
@options.operands
@options.keywords
@click.option(
    "--dtype", metavar="NAME", help="Repair it for this, such as bfloat16.  [default: the operands', or float32]"
)
@options.exact
@options.duration("--time", "seconds", "Processor time that the search may take.  [default: 60s]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, metavar="N", help="For the inputs.")
@options.page
@click.option("--save", is_flag=True, help="Keep the repair in the finding's file, for its reports.")
@options.modules
@options.corpus
@options.as_json
def repair(
    subject: str,
    operands: tuple[str, ...],
    keywords: tuple[str, ...],
    dtype: str | None,
    exact: tuple[int, ...],
    seconds: float | None,
    seed: int,
    page: Path | None,
    save: bool,
    modules: tuple[str, ...],
    corpus: Path | None,
    as_json: bool,
) -> int:
    """Find a formula for the same function without its failures, verify it, and print it. No file of yours is edited.

    It exits with 0 for a repair or if nothing fails, with 1 if a failure remains, and with 3 if it cannot try.

    \b
    Example:
      python -m fuzzer repair losses.py:log_cosh --arg 'f32[] in -200..200' --page repair.html
      python -m fuzzer repair 3fa9 --module losses.py
    """
    from fuzzer.checking.checker import Checker
    from fuzzer.cli.targets import keywords_from, target_to_repair
    from fuzzer.execution.staging import staged
    from fuzzer.findings.corpus import change_finding
    from fuzzer.findings.replay import runnable_cases
    from fuzzer.repairing.problem import program_for
    from fuzzer.repairing.repair import NoRepair
    from fuzzer.repairing.rounds import DEFAULT_SECONDS, Budget, repair_of
    from fuzzer.reports.single_pages import page_file
    from fuzzer.reports.waiting import showing_progress
    from fuzzer.reports.wording import one_line

    page, is_finding = page and page_file(page), _FINDING.fullmatch(subject) and subject.lower() != "add"
    if is_finding and (operands or keywords or dtype or exact):
        raise UsageError("a finding says what its function takes; for other operands, give the function as TARGET")
    if save and not is_finding:
        raise UsageError("--save keeps a repair with a finding, so it needs an ID")
    saved = find_finding(subject, corpus, changing=save) if is_finding else None
    with Checker() as checker, showing_progress():
        if saved:
            case = next(runnable_cases(saved.finding, modules))
            program, failure = staged(case.program).plain, (case, saved.finding.smallest.evidence)
        else:
            target, failure = target_to_repair(subject, operands, keywords, exact), None
            program = program_for(target, dtype and options.dtype_name(dtype), keywords_from(keywords, target))
        found = repair_of(checker, program, Budget(seconds or DEFAULT_SECONDS, seed), failure)
    if isinstance(found, NoRepair):
        if as_json:
            options.print_json({"target": program.target.name, "repair": None, "reason": str(found)})
        else:
            click.echo(one_line(str(found)))
        return {False: options.NOTHING_TO_DO, True: options.FAILURE, None: options.NOTHING_CHECKED}[found.is_needed]
    if as_json:
        options.print_json({"target": program.target.name, "repair": found.to_dict(), "reason": None})
    else:
        click.echo(found)
    if saved and save:
        change_finding(saved.path, lambda finding: replace(finding, repair=found.replacement))
    if page:
        options.console(errors=as_json).print(f"Page: {found.save(page)}")
    return options.FAILURE if found.remainders else options.NOTHING_TO_DO
