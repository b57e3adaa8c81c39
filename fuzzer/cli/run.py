"""The `run` verb."""

import os
import secrets
from pathlib import Path

import click

from fuzzer.cli import options


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@options.operands
@options.keywords
@options.trusting
@options.dtypes
@options.transforms
@options.backends
@options.several("--values", "families", "Only these families of values, such as ordinary or edges.")
@options.duration("--time", "seconds", "How long to fuzz, such as 90s or 8h.  [default: 60s, unless --cases is given]")
@click.option("--cases", type=click.IntRange(min=1), metavar="N", help="Stop after this many cases.")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Repeat an earlier run.  [default: a fresh one]")
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Processes to fuzz in.  [default: one for each core]"
)
@options.timeout
@options.corpus
@options.fail_on
@options.as_json
def run(
    targets: tuple[str, ...],
    operands: tuple[str, ...],
    keywords: tuple[str, ...],
    trusting: bool,
    dtypes: tuple[str, ...],
    transforms: tuple[str, ...],
    backends: tuple[str, ...],
    families: tuple[str, ...],
    seconds: float | None,
    cases: int | None,
    seed: int | None,
    workers: int | None,
    timeout: float | None,
    corpus: Path | None,
    fail_on: str,
    as_json: bool,
) -> int:
    """Fuzz ops, shrink what fails, and save it to the corpus.

    A TARGET is a public name, a glob of them, module:function or file.py:function.
    With none, the whole catalogue is fuzzed.

    \b
    Example:
      python -m fuzzer run jnp.sinc 'jax.scipy.special.*' --dtype float32 --time 2m
      python -m fuzzer run losses.py:cross_entropy --arg 'f32[B,V] in -50..50' --arg 'i32[B] in 0..V'
    """
    from hypothesis.configuration import set_hypothesis_home_dir

    from fuzzer.campaign.run import Settings, run_campaign
    from fuzzer.cli import summary as summaries
    from fuzzer.cli.targets import ops_to_fuzz
    from fuzzer.errors import unknown_name
    from fuzzer.execution.backends import find_backend
    from fuzzer.execution.runner import DEFAULT_TIMEOUT
    from fuzzer.execution.transforms import parse_stack
    from fuzzer.findings.corpus import Corpus
    from strategies.values import FAMILIES

    # Hypothesis keeps a cache, and would put it in the user's working directory.
    set_hypothesis_home_dir(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "jax-numerics-fuzzer")
    for family in families:
        if family not in FAMILIES:
            raise unknown_name("family of values", family, FAMILIES)
    settings = Settings(
        ops_to_fuzz(targets, operands, keywords, trusting=trusting),
        seed=secrets.randbelow(2**31) if seed is None else seed,
        seconds=seconds or (None if cases else 60),
        cases=cases,
        dtypes=dtypes,
        stacks=tuple(map(parse_stack, transforms)),
        backends=tuple(find_backend(name).name for name in backends or ["cpu"]),
        families=families or None,
        timeout=timeout or DEFAULT_TIMEOUT,
        workers=workers or options.cores(),
    )
    store = Corpus(corpus or Path("corpus"))
    store.require_writable()
    with summaries.progress_display(settings) as on_progress:
        summary = run_campaign(settings, store, on_progress)
    for problem in store.problems:
        options.console(errors=True).print(f"warning: {problem}")
    if as_json:
        options.print_json(summaries.document(summary))
    else:
        summaries.show(summary, fail_on, corpus)
    if summaries.to_act_on(summary, fail_on):
        return options.FAILURE
    if summary.interrupted:
        return options.INTERRUPTED
    return options.NOTHING_TO_DO if summary.tally.judged_by_op.total() else options.NOTHING_CHECKED
