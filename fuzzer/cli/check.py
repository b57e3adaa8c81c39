"""The `check` verb."""

import itertools
from typing import Any

import click

from fuzzer.cli import options
from fuzzer.cli.tables import DECIMALS, DELIMITERS, TextFormat

_DEFAULT_TIMEOUT = 20


# Unknown options are let through, so that a negative number is read as a value.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("target")
@click.argument("values", nargs=-1, metavar="VALUE...")
@options.dtypes
@options.transforms
@options.backends
@options.keywords
@options.wrt
@click.option("--output", metavar="K", help="Judge only this one of several outputs.")
@click.option("--explain", "explaining", is_flag=True, help="Find the cause also for a catalogued op.")
@click.option("--got", metavar="FILE", help="Judge these outputs, given as a VALUE is, and run nothing.")
@click.option("--exact", type=int, multiple=True, metavar="I", help="This operand carries no rounding. Repeatable.")
@click.option("--encoding", default="utf-8", metavar="NAME", help="Of text files that have no byte-order mark.")
@click.option("--delimiter", type=click.Choice(list(DELIMITERS)), help="What parts the columns of text files.")
@click.option("--decimal", type=click.Choice(list(DECIMALS)), help="The decimal mark of text files.")
@click.option("--header/--no-header", default=None, help="Whether text files have a row of column names.")
@options.trusting
@options.timeout
@options.fail_on
@options.as_json
def check(
    target: str,
    values: tuple[str, ...],
    dtypes: tuple[str, ...],
    transforms: tuple[str, ...],
    backends: tuple[str, ...],
    keywords: tuple[str, ...],
    wrt: int,
    output: str | None,
    explaining: bool,
    got: str | None,
    exact: tuple[int, ...],
    trusting: bool,
    timeout: float | None,
    fail_on: str,
    as_json: bool,
    **text_options: Any,
) -> int:
    """Judge one input.

    A VALUE is a number, a nested list, or a .npy, .npz or delimited text file. Numbers are float32 unless --dtype
    says otherwise; write i32:VALUE for integers. Batches map axis 0 of every operand, and tangents and cotangents
    are all ones and then drawn.

    \b
    Example:
      python -m fuzzer check jnp.linalg.norm '[180, 240]' --dtype float16
      python -m fuzzer check jnp.sum data.csv --kw axis=0 --transform jit
      python -m fuzzer check losses.py:cross_entropy logits.npy 'i32:[2, 0]' --transform grad
    """
    from fuzzer.api.checking import judged
    from fuzzer.checking.checker import Checker
    from fuzzer.cli.dtypes import as_outputs, in_dtype, refuse_overflow
    from fuzzer.cli.targets import keywords_from, target_for
    from fuzzer.cli.values import parse_operands
    from fuzzer.execution.cases import CallOptions, case_for, exact_positions
    from fuzzer.reports.documents import result_document
    from fuzzer.reports.terminal import result_lines

    text_format = TextFormat(**text_options)
    args = [operand for text in values for operand in parse_operands(text, text_format)]
    chosen = target_for(target, len(args), trusting=trusting)
    kwargs, positions = keywords_from(keywords, chosen, text_format), exact_positions(exact, len(args))
    settings = itertools.product(dtypes or [None], transforms or ["eager"], backends or ["cpu"])
    cases, results = [], []
    with Checker(timeout=timeout or _DEFAULT_TIMEOUT, limits_oracle=timeout is not None) as checker:
        for dtype, transform, backend in settings:
            how = CallOptions(transform, wrt, output, backend, dtype or "float32", exact=positions)
            keyed = {name: in_dtype(value, dtype) for name, value in kwargs.items()}
            cases.append(case_for(chosen, [in_dtype(value, dtype) for value in args], keyed, how))
            refuse_overflow(cases[-1], args, kwargs)
        for case in cases:
            outputs = as_outputs(parse_operands(got, text_format), case) if got else None
            results.append(judged(checker, case, got=outputs, explaining=explaining, draws_directions=True))
    if as_json:
        documents = list(map(result_document, cases, results))
        options.print_json(max(documents, key=lambda each: each["verdict"].rank) | {"results": documents})
    else:
        options.console().print(*itertools.chain(*map(result_lines, cases, results)), sep="\n")
    if any(result.severity and options.reaches(result.severity, fail_on) for result in results):
        return options.FAILURE
    return (
        options.NOTHING_CHECKED if all(result.verdict == "unchecked" for result in results) else options.NOTHING_TO_DO
    )
