"""The `accuracy` verb."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from fuzzer.cli import options
from fuzzer.errors import UsageError

_FILES = (".npy", ".npz", ".safetensors")
_ONE_SIZE = r"([A-Za-z]\w*)=(\d{1,9}(?:,\d{1,9}\b)*)"


def _sizes(texts: Sequence[str]) -> list[dict[str, list[int]]]:
    """Options that name one size each are combined. One that names several stands for itself."""
    shared: dict[str, list[int]] = {}
    joint = []
    for text in texts:
        if not re.fullmatch(rf"{_ONE_SIZE}(,{_ONE_SIZE})*", compact := text.replace(" ", "")):
            raise UsageError(f"--size takes NAME=N,N,... such as n=10,1000, not {text!r}")
        given = {name: list(map(int, sides.split(","))) for name, sides in re.findall(_ONE_SIZE, compact)}
        if len(given) > 1:
            joint.append(given)
        else:
            shared |= {name: shared.get(name, []) + sides for name, sides in given.items()}
    alone = [shared] if not joint or any(shared.keys() & given.keys() for given in joint) else []
    return [*alone, *(shared | given for given in joint)]


def _arguments(text: str, dtypes: Sequence[str]) -> list[Any]:
    """A spec, or the arrays of a file."""
    if not text.lower().endswith(_FILES):
        return [text]
    from fuzzer.cli.dtypes import in_dtype
    from fuzzer.cli.values import parse_operands
    from strategies.formats import is_float

    # Floats are rounded later, to measure what that costs. Only raw bytes need --dtype to be read.
    named = dtypes[0] if len(dtypes) == 1 else None
    return [in_dtype(x, None if isinstance(x, dict) or is_float(x.dtype) else named) for x in parse_operands(text)]


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@options.operands
@click.option("--size", "sizes", multiple=True, metavar="NAME=N,...", help="Values of a named size. Repeatable.")
@options.dtypes
@options.transforms
@options.backends
@options.keywords
@options.wrt
@click.option("--samples", type=click.IntRange(1), metavar="N", help="Calls in each setting.  [default: up to 256]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, metavar="N", help="For the operands.")
@options.duration("--oracle-time", "seconds", "Processor time for one reference.  [default: 30s]")
@options.timeout
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV.")
@click.option("--plot", type=options.UserPath(), metavar="FILE", help="Also save a .png, .svg or .pdf.")
def accuracy(
    targets: tuple[str, ...],
    operands: tuple[str, ...],
    sizes: tuple[str, ...],
    keywords: tuple[str, ...],
    seconds: float | None,
    timeout: float | None,
    as_json: bool,
    as_csv: bool,
    plot: Path | None,
    **settings: Any,
) -> int:
    """Measure errors, or rank rival formulas.

    Shows the error of the op alone, that of rounding its inputs, and their total. Operands are uniform on their
    range, and a catalogued op needs no --arg. Several targets must be the same function, or the exit status is 1.
    An --arg may also be a .npy, .npz or .safetensors file, whose floats are rounded to each --dtype.

    \b
    Example:
      python -m fuzzer accuracy jnp.exp --transform eager,grad
      python -m fuzzer accuracy jax.nn.softmax --arg 'f32[8,128] in 0..10' --dtype f32,f16,bf16
      python -m fuzzer accuracy loss.py:old loss.py:new --arg 'f16[2,a] in 0..1' --size a=1000,70000
      python -m fuzzer accuracy model.py:apply --arg weights.safetensors --arg x.npy --dtype f32,bf16
    """
    from fuzzer.api.accuracy import named_targets
    from fuzzer.checking.checker import Checker
    from fuzzer.cli.targets import keywords_from
    from fuzzer.measurement.study import Request, measure
    from fuzzer.ops.catalogue import select_ops
    from fuzzer.reports.pictures import check_can_plot
    from fuzzer.targets.naming import is_function_name

    if as_json and as_csv:
        raise UsageError("choose one of --json and --csv")
    if plot:
        check_can_plot(plot)
    names = [
        name
        for target in targets
        for name in (
            [op.name for op in select_ops([target])] if "*" in target and not is_function_name(target) else [target]
        )
    ]
    args = [argument for text in operands for argument in _arguments(text, settings["dtypes"])]
    request = Request(
        args, keywords_from(keywords), sizes=_sizes(sizes), seconds=seconds or Request.seconds, **settings
    )

    def progress(text: str) -> None:
        if sys.stderr.isatty():
            click.echo(f"Measuring {text}", err=True)

    with Checker(timeout=timeout or 60) as checker:
        table = measure(checker, named_targets(list(dict.fromkeys(names))), request, progress)
    click.echo(table.to_json() if as_json else table.to_csv().rstrip("\n") if as_csv else str(table))
    if as_csv:
        from fuzzer.measurement.rows import printable

        for line in (*table.differences, *table.notes):
            click.echo(printable(line), err=True)
    if plot:
        table.plot(plot)
    if table.differences:
        return options.FAILURE
    return options.NOTHING_CHECKED if all(row.problem for row in table.rows) else options.NOTHING_TO_DO
