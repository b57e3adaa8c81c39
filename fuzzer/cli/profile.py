"""The `profile` verb."""

from pathlib import Path
from typing import Any

import click

from fuzzer.cli import options
from fuzzer.cli.check import DEFAULT_TIMEOUT, text_options
from fuzzer.cli.tables import TextFormat


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("target")
@click.argument("values", nargs=-1, metavar="VALUE...")
@click.option("--dtype", metavar="NAME", help="Round the values to this, such as bfloat16.")
@click.option("--transform", default="eager", metavar="NAME", help="Such as grad or 'jit(vjp)'.")
@options.keywords
@options.wrt
@click.option("--output", metavar="K", help="Profile only this one of several outputs.")
@options.page
@text_options
@options.timeout
@options.memory
@options.as_json
def profile(
    target: str,
    values: tuple[str, ...],
    dtype: str | None,
    transform: str,
    keywords: tuple[str, ...],
    wrt: int,
    output: str | None,
    page: Path | None,
    timeout: float | None,
    memory: str | None,
    as_json: bool,
    **text: Any,
) -> int:
    """Show which lines and layers make a call's rounding error. VALUEs are as for `check`.

    \b
    Example:
      python -m fuzzer profile model.py:loss weights.safetensors batch.npy --dtype bfloat16 --page loss.html
    """
    from fuzzer.checking.checker import Checker
    from fuzzer.cli.calls import TypedCall
    from fuzzer.errors import Untraceable
    from fuzzer.execution.cases import CallOptions
    from fuzzer.oracle.numbers import OracleGaveUp
    from fuzzer.profiling.measuring import profile_of
    from fuzzer.reports.single_pages import page_file

    page = page and page_file(page)
    call = TypedCall.read(target, values, keywords, TextFormat(**text))
    with Checker(timeout=timeout or DEFAULT_TIMEOUT) as checker:
        try:
            subject = call.subject(dtype and options.dtype_name(dtype), CallOptions(transform, wrt, output))
            found = profile_of(checker, subject.case, memory)
        except (OracleGaveUp, Untraceable) as error:
            options.print_problems("error", [f"it cannot be profiled: {error}"])
            return options.NOTHING_CHECKED
    if as_json:
        options.print_json(found.to_dict())
    else:
        options.console().print(str(found))
    if page:
        options.console(errors=as_json).print(f"Page: {found.save(page)}")
    return options.NOTHING_TO_DO
