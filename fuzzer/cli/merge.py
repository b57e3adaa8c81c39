"""The `merge` verb."""

from contextlib import ExitStack, closing
from pathlib import Path

import click

from fuzzer.cli import options


@click.command()
@click.argument("directories", nargs=-1, required=True, type=options.UserPath(), metavar="DIR...")
@click.option("--out", type=options.UserPath(), metavar="DIR", help="Write one set of reports on them all here.")
@options.duration("--time", "seconds", "How long the page's plots may take to measure.  [default: 60s]")
@options.modules
@options.corpus
@options.fail_on
@options.as_json
def merge(
    directories: tuple[Path, ...],
    out: Path | None,
    seconds: float | None,
    modules: tuple[str, ...],
    corpus: Path | None,
    fail_on: str,
    as_json: bool,
) -> int:
    """Add other corpora, or what other campaigns found, to the corpus.

    A DIR is a corpus or the --out of a run. Merging the same twice changes nothing.

    \b
    Example:
      python -m fuzzer merge shard-1 shard-2 --out nightly
    """
    from fuzzer.campaign import combining, nightly
    from fuzzer.campaign.state import Request
    from fuzzer.execution.runner import DEFAULT_TIMEOUT
    from fuzzer.findings.corpus import Corpus
    from fuzzer.model import Severity
    from fuzzer.reports.documents import finding_document
    from fuzzer.reports.terminal import by_urgency, headline
    from fuzzer.reports.wording import counted
    from fuzzer.workers.pool import Pool

    sources = [combining.Source.at(path) for path in {path.resolve(): path for path in directories}.values()]
    store, page = Corpus(corpus or options.DEFAULT_CORPUS), None
    with ExitStack() as stack:
        if out:
            stack.enter_context(nightly.claimed(out, store))
        summary, merged = combining.merge(sources, store)
        problems = [problem for each in (*(source.corpus for source in sources), store) for problem in each.problems]
        summary.warnings |= dict.fromkeys(problems, 1)
        if out:
            workers = stack.enter_context(closing(Pool(options.cores(), DEFAULT_TIMEOUT)))
            directory = nightly.Directory(out, Request(seed=summary.seed, seconds=summary.seconds or 1), summary)
            page = directory.finish(Severity(fail_on), seconds or 60, workers, modules, directories)
    options.print_problems("warning", (text for text in summary.warnings if text not in problems))
    options.print_problems("error", dict.fromkeys(problems))
    if as_json:
        findings = [finding_document(saved) for saved in by_urgency(merged)]
        options.print_json({"findings": findings, "warnings": list(summary.warnings), "report": page and str(page)})
    else:
        added = by_urgency(saved for saved in merged if saved.new)
        total = f"{counted(len(merged), 'finding')} merged into {store.root}, {len(added)} of them new there"
        options.console().print(*map(headline, added), total, *[f"Report: {page}"] * bool(page), sep="\n")
    return options.BAD_USAGE if problems else options.NOTHING_TO_DO
