"""The `check` verb."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import click

from fuzzer.cli import options
from fuzzer.cli.tables import DECIMALS, DELIMITERS, TextFormat

DEFAULT_TIMEOUT = 20
_TEXT_OPTIONS = (
    click.option("--encoding", default="utf-8", metavar="NAME", help="Of text files that have no byte-order mark."),
    click.option("--delimiter", type=click.Choice(list(DELIMITERS)), help="What parts the columns of text files."),
    click.option("--decimal", type=click.Choice(list(DECIMALS)), help="The decimal mark of text files."),
    click.option("--header/--no-header", default=None, help="Whether text files have a row of column names."),
)


def text_options(verb: Callable[..., Any]) -> Callable[..., Any]:
    """The fields of a `TextFormat`."""
    return functools.reduce(lambda inner, option: option(inner), reversed(_TEXT_OPTIONS), verb)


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
@options.exact
@text_options
@options.trusting
@options.reference
@options.timeout
@options.memory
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
    reference: str | None,
    timeout: float | None,
    memory: str | None,
    fail_on: str,
    as_json: bool,
    **text: Any,
) -> int:
    """Judge one input.

    A VALUE is a number, a nested list, or a .npy, .npz, .safetensors or delimited text file. Numbers are float32
    unless --dtype says otherwise; write i32:VALUE for integers. Batches map axis 0 of every operand, and
    tangents and cotangents are all ones and then drawn.

    \b
    Example:
      python -m fuzzer check jnp.linalg.norm '[180, 240]' --dtype float16
      python -m fuzzer check jnp.sum data.csv --kw axis=0 --transform jit
      python -m fuzzer check losses.py:cross_entropy logits.npy 'i32:[2, 0]' --transform grad
    """
    from fuzzer.api.checking import judged
    from fuzzer.checking.checker import Checker
    from fuzzer.cli.calls import TypedCall, outputs_in
    from fuzzer.execution.cases import CallOptions
    from fuzzer.reports.documents import result_document

    text_format = TextFormat(**text)
    call = TypedCall.read(target, values, keywords, text_format, trusting=trusting, reference=reference)
    settings = itertools.product(dtypes or [None], transforms or ["eager"], backends or ["cpu"])
    results, lines = [], []
    with Checker(timeout=timeout or DEFAULT_TIMEOUT, limits_oracle=timeout is not None) as checker:
        subjects = [
            call.subject(dtype, CallOptions(transform, wrt, output, backend, exact=exact))
            for dtype, transform, backend in settings
        ]
        for subject in subjects:
            outputs = outputs_in(got, subject, text_format) if got else None
            result, report = judged(
                checker, subject, got=outputs, explaining=explaining, draws_directions=True, memory=memory
            )
            results.append(result)
            lines += report
    if as_json:
        documents = [result_document(subject.case, result) for subject, result in zip(subjects, results, strict=True)]
        options.print_json(max(documents, key=lambda each: each["verdict"].rank) | {"results": documents})
    else:
        options.console().print(*lines, sep="\n")
    if any(result.severity and options.reaches(result.severity, fail_on) for result in results):
        return options.FAILURE
    return (
        options.NOTHING_CHECKED if all(result.verdict == "unchecked" for result in results) else options.NOTHING_TO_DO
    )
