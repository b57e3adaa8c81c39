"""Options and exit statuses that the verbs share."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fuzzer.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from rich.console import Console

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

NOTHING_TO_DO, FAILURE, BAD_USAGE, NOTHING_CHECKED, INTERRUPTED = 0, 1, 2, 3, 130
SEVERITIES = ("low", "medium", "high")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d+\.?\d*|\.\d+) ?(ms|min|s|m|h|d) ?"
_DTYPE_SHORT_FORMS = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
    "c64": "complex64",
    "c128": "complex128",
}


def parse_duration(text: str) -> float:
    """Seconds, from "90s", "1h30m" or a bare number."""
    compact = text.strip().lower()
    compact += "s" * compact[-1:].isdecimal() * (not re.search("[a-z]", compact))
    if len(compact) > 40 or not re.fullmatch(f"(?:{_PART})+", compact, re.ASCII):
        raise UsageError(f"cannot read the duration {text!r}: write it as 90s, 5m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, compact))
    if not seconds:
        raise UsageError(f"the duration {text!r} must be more than zero")
    return seconds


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
timeout = duration("--timeout", "timeout", "Processor time after which one call has hung.")
corpus = click.option(
    "--corpus", type=click.Path(path_type=Path), metavar="DIR", help="Where findings are kept.  [default: corpus]"
)
fail_on = click.option(
    "--fail-on",
    type=click.Choice(SEVERITIES),
    default="medium",
    show_default=True,
    help="The least severity that exits 1.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def reaches(severity: str, threshold: str) -> bool:
    return SEVERITIES.index(severity) >= SEVERITIES.index(threshold)


def console(*, errors: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=errors, soft_wrap=True, markup=False, highlight=False, emoji=False)


def print_json(document: Any) -> None:
    from fuzzer.reports.documents import to_json

    click.echo(to_json(document))
