"""Options and exit statuses that the verbs share."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fuzzer.durations import parse_duration
from fuzzer.errors import UsageError, unknown_name
from fuzzer.paths import user_path

if TYPE_CHECKING:
    from rich.console import Console

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

NOTHING_TO_DO, FAILURE, BAD_USAGE, NOTHING_CHECKED, INTERRUPTED = 0, 1, 2, 3, 130
DEFAULT_CORPUS = Path("corpus")
SEVERITIES = ("low", "medium", "high")
_DTYPE_SHORT_FORMS = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}


class UserPath(click.Path):
    """No shell expands the ~ of a configuration file, a quoted argument or --corpus=~/x."""

    def __init__(self, *, dir_okay: bool = True) -> None:
        super().__init__(path_type=Path, dir_okay=dir_okay)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(user_path(value), param, ctx)


def dtype_name(text: str) -> str:
    from strategies.formats import FORMATS

    name = _DTYPE_SHORT_FORMS.get(text, text.rpartition(".")[2])
    if name not in FORMATS:
        raise unknown_name("dtype", text, FORMATS)
    return name


def _listed(_context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> tuple[str, ...]:
    items = [item.strip() for value in values for item in value.split(",")]
    if not all(items):
        raise UsageError(f"{parameter.opts[0]} has an empty name in it")
    return tuple(dict.fromkeys(map(dtype_name, items) if parameter.name == "dtypes" else items))


def _duration(_context: click.Context, _parameter: click.Parameter, value: str | None) -> float | None:
    return None if value is None else parse_duration(value)


def several(flag: str, name: str, about: str) -> Decorator:
    return click.option(
        flag, name, multiple=True, metavar="NAME", callback=_listed, help=f"{about} Repeatable, or comma-separated."
    )


def duration(flag: str, name: str, about: str) -> Decorator:
    return click.option(flag, name, metavar="DURATION", callback=_duration, help=about)


dtypes = several("--dtype", "dtypes", "Such as float32, bfloat16 or complex64.")
transforms = several("--transform", "transforms", "Such as eager, grad or 'jit(vmap(grad))'.")
backends = several("--backend", "backends", "See the `backends` verb.")
keywords = click.option("--kw", "keywords", multiple=True, metavar="NAME=VALUE", help="A keyword argument. Repeatable.")
operands = click.option(
    "--arg",
    "operands",
    multiple=True,
    metavar="SPEC",
    help="An operand of your function, such as 'f32[4,V] in 0..1'. Once for each.",
)
reference = click.option(
    "--reference", metavar="TARGET", help="A plain JAX function that says what yours should compute."
)
trusting = click.option(
    "--trust-custom-gradients", "trusting", is_flag=True, help="Take your function's custom derivative rules as meant."
)
wrt = click.option(
    "--wrt", type=int, default=0, show_default=True, metavar="I", help="The operand to differentiate in."
)
modules = several("--module", "modules", "A module or file of yours that findings may import.")
timeout = duration("--timeout", "timeout", "Processor time after which one call has hung.")
memory = click.option(
    "--memory", metavar="SIZE", help="Refuse a call that needs more, such as 4GB.  [default: all free]"
)
corpus = click.option("--corpus", type=UserPath(), metavar="DIR", help="Where findings are kept.  [default: corpus]")
fail_on = click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES),
    default="medium",
    show_default=True,
    help="The least severity that exits 1.",
)
workers = click.option(
    "--workers",
    type=click.IntRange(min=0),
    metavar="N",
    help="Processes to work in; with 0, this one.  [default: one for each core]",
)
exact = click.option(
    "--exact", type=int, multiple=True, metavar="I", help="This operand carries no rounding. Repeatable."
)
page = click.option("--page", type=UserPath(), metavar="FILE", help="Also write a page, whose name ends in .html.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def cores() -> int:
    """Those that this process may use, which in a container can be far fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def reaches(severity: str, threshold: str) -> bool:
    return SEVERITIES.index(severity) >= SEVERITIES.index(threshold)


def console(*, errors: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=errors, soft_wrap=True, markup=False, highlight=False, emoji=False)


def print_problems(label: str, messages: Iterable[str]) -> None:
    """To standard error, each on one line that starts with `label`, which is "error" or "warning"."""
    from fuzzer.reports.wording import one_line

    for message in messages:
        console(errors=True).print(f"{label}: {one_line(message)}")


def print_json(document: Any) -> None:
    from fuzzer.reports.documents import to_json

    click.echo(to_json(document))
