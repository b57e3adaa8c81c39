"""The `run` verb."""

import time
from typing import Any

import click

from fuzzer.cli import options


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@options.operands
@options.keywords
@click.option("--calls", metavar="FILE", help="Vary the calls that `pytest --fuzz-record` wrote.")
@options.trusting
@options.reference
@options.dtypes
@options.transforms
@options.backends
@options.several("--values", "families", "Only these families of values, such as ordinary or edges.")
@options.duration("--time", "seconds", "How long to fuzz, such as 90s or 8h.  [default: 60s, unless --cases is given]")
@click.option("--cases", type=click.IntRange(min=1), metavar="N", help="Stop after this many cases.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Repeat an earlier run.  [default: a fresh one]")
@click.option(
    "--out",
    type=options.UserPath(),
    metavar="DIR",
    help="Replay the corpus first, and keep the campaign's state and reports here.",
)
@click.option("--resume", is_flag=True, help="Go on with the campaign in --out, if it was cut off.")
@options.workers
@click.option("--scheduler", metavar="ADDRESS", help="Fuzz on the workers of this Dask scheduler.")
@click.option("--shard", metavar="I/N", help="Do one of N parts, which `merge` brings together.")
@options.modules
@options.timeout
@options.corpus
@options.fail_on
@options.as_json
def run(**given: Any) -> int:
    """Fuzz ops, shrink what fails, and save it to the corpus.

    A TARGET is a public name, a glob of them, module:function, file.py:function, or `programs` for composed programs.
    It may also be a module or a glob in one, such as optax.losses or 'distrax:*Normal*', whose operands are inferred.
    With none, the whole catalogue is fuzzed, and composed programs get a share.

    \b
    Example:
      python -m fuzzer run jnp.sinc 'jax.scipy.special.*' --dtype float32 --time 2m
      python -m fuzzer run losses.py:cross_entropy --arg 'f32[B,V] in -50..50' --arg 'i32[B] in 0..V'
      python -m fuzzer run optax.losses --time 10m
      python -m fuzzer run --time 8h --out nightly
    """
    start = time.monotonic()
    from fuzzer.cli.campaigning import campaign

    return campaign(start, given)
