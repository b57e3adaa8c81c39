"""The command line. Each verb imports what it needs when it runs, so that `--help` answers at once."""

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from fuzzer import __version__
from fuzzer.cli import accuracy, bisect, check, inventory, merge, profile, repair, replay, run, sweep, triage
from fuzzer.cli.config import project_defaults
from fuzzer.cli.options import BAD_USAGE, INTERRUPTED
from fuzzer.errors import UsageError

VERBS = (
    run.run,
    replay.replay,
    check.check,
    profile.profile,
    repair.repair,
    accuracy.accuracy,
    sweep.sweep,
    *triage.VERBS,
    bisect.bisect,
    merge.merge,
    *inventory.VERBS,
)


@click.group(commands=VERBS, context_settings={"help_option_names": ["--help"], "max_content_width": 100})
@click.version_option(__version__, message="%(version)s")
@click.pass_context
def cli(context: click.Context) -> None:
    """Is it a bug, or just floating point? Fuzz JAX's numerics against an mpmath oracle.

    \b
    Example:
      python -m fuzzer run jnp.sinc --time 20s
      python -m fuzzer check jnp.tanh 10 --transform grad

    Exit status: 0 nothing to act on, 1 a failure, 2 bad usage or input, 3 nothing could be checked.
    """
    context.default_map = project_defaults(VERBS)
    # A verb that traces a function would otherwise take the TPU, or most of a GPU's memory, from its own runner.
    os.environ["JAX_PLATFORMS"] = "cpu"


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    name = "python -m fuzzer" if sys.argv[0].endswith("__main__.py") else "fuzzer"
    try:
        status = cli.main(arguments, name, standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = BAD_USAGE
    except (click.ClickException, UsageError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"error: {''.join(c if c.isprintable() else ' ' for c in message)}", err=True)
        status = BAD_USAGE
    except (click.Abort, KeyboardInterrupt):
        status = INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 0
    sys.exit(status or 0)
