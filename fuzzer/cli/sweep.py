"""The `sweep` verb."""

from pathlib import Path

import click

from fuzzer.cli import options
from fuzzer.errors import UsageError


def _one(flag: str, given: tuple[str, ...], default: str) -> str:
    if len(given) > 1:
        raise UsageError(f"a sweep takes one {flag}, not {', '.join(given)}")
    return given[0] if given else default


@click.command()
@click.argument("target")
@options.several("--dtype", "dtypes", "float32 (the default), float16, bfloat16 or a float8. One only.")
@options.transforms
@options.backends
@options.keywords
@click.option("--range", "span", metavar="LOW..HIGH", help="Only these inputs, with both ends.  [default: all]")
@click.option("--output", metavar="K", help="Sweep this one of several outputs.")
@click.option(
    "--samples",
    type=click.IntRange(min=1),
    default=8,
    show_default=True,
    metavar="N",
    help="Inputs that mpmath sees in each stretch that float64 cannot settle.",
)
@click.option("--plot", type=options.UserPath(dir_okay=False), help="Draw error against input to this file.")
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Processes to sweep in.  [default: one for each core]"
)
@options.timeout
@options.fail_on
@options.as_json
def sweep(
    target: str,
    dtypes: tuple[str, ...],
    transforms: tuple[str, ...],
    backends: tuple[str, ...],
    keywords: tuple[str, ...],
    span: str | None,
    output: str | None,
    samples: int,
    plot: Path | None,
    workers: int | None,
    timeout: float | None,
    fail_on: str,
    as_json: bool,
) -> int:
    """Put every value of a dtype through a unary op.

    TARGET is an elementwise op, or a function of yours from one scalar to one scalar.

    \b
    Example:
      python -m fuzzer sweep jnp.tanh --dtype float16 --transform grad --plot tanh.png
      python -m fuzzer sweep jnp.exp --range 1..100
    """
    from rich.progress import TimeRemainingColumn

    from fuzzer.checking.checker import Checker
    from fuzzer.cli.status_line import StatusLine
    from fuzzer.cli.targets import keywords_from, target_for
    from fuzzer.execution.backends import find_backend
    from fuzzer.execution.cases import CallOptions
    from fuzzer.model import Verdict
    from fuzzer.reports.pictures import check_can_plot
    from fuzzer.sweeping import report
    from fuzzer.sweeping.plan import Plan, require_sweepable
    from fuzzer.sweeping.plot import save_plot
    from fuzzer.sweeping.positions import positions_in
    from fuzzer.sweeping.run import run_sweep
    from fuzzer.sweeping.totals import Totals

    fmt = require_sweepable(_one("--dtype", dtypes, "float32"))
    how = CallOptions(
        _one("--transform", transforms, "eager"),
        output=output,
        backend=find_backend(_one("--backend", backends, "cpu")).name,
        dtype=fmt.name,
    )
    chosen, positions = target_for(target, 1), positions_in(span, fmt)
    plan = Plan(chosen, positions, how, keywords_from(keywords, chosen), samples, timeout or Plan.timeout)
    # Whatever cannot be swept or drawn is refused before any work is done.
    with Checker(timeout=plan.timeout):
        plan.case(plan.positions[:1])
    if plot:
        check_can_plot(plot)
    with StatusLine(TimeRemainingColumn()) as bar:

        def show(totals: Totals) -> None:
            if bar.is_due:
                done = totals.swept / len(positions)
                bar.show(done, f"{done:.0%} of {len(positions):,} inputs, {totals.count(Verdict.FAIL):,} failing")

        totals = run_sweep(plan, workers or options.cores(), show)
    if as_json:
        options.print_json(report.document(plan, totals))
    else:
        options.console().print(*report.lines(plan, totals), sep="\n")
    if plot:
        save_plot(plan, totals, plot)
    if any(options.reaches(interval.severity, fail_on) for interval in totals.intervals):
        return options.FAILURE
    if totals.interrupted:
        return options.INTERRUPTED
    return options.NOTHING_CHECKED if totals.halted or not totals.values else options.NOTHING_TO_DO
