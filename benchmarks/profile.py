"""Where a campaign's time goes, by the clock. This needs an idle machine.

The campaign runs in this process, from an empty corpus, and a thread samples its stack. JAX runs in a child process,
so compiling and executing show as the wait for that.
"""

import argparse
import sys
import threading
import traceback
from collections import Counter

from fuzzer.campaign.run import run_campaign
from fuzzer.campaign.settings import Settings
from fuzzer.execution.transforms import parse_stack
from fuzzer.findings.corpus import Memory
from fuzzer.targets.catalogued import select_catalogued
from fuzzer.workers.jobs import prepare_own_process

# The first of these files that is on the stack names the phase.
_PHASES = {
    "search/shrinking.py": "shrinking",
    "findings/confirming.py": "confirming",
    "findings/diagnosing.py": "diagnosing",
    "execution/runner.py": "JAX",
    "verdict/sieve.py": "screen",
    "verdict/screening.py": "screen",
    "verdict/example.py": "mpmath",
    "verdict/elements.py": "mpmath",
    "verdict/residuals.py": "mpmath",
    "checking/checker.py": "other judging",
    "search/explorer.py": "drawing",
}
_TICK = 0.005


def _sample(phases: Counter[str], is_over: threading.Event) -> None:
    while not is_over.wait(_TICK):
        frame = sys._current_frames()[threading.main_thread().ident]
        files = tuple(each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
        phases[next((name for end, name in _PHASES.items() if any(x.endswith(end) for x in files)), "the rest")] += 1


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--dtype", action="append", default=[])
    parser.add_argument("--transform", action="append", default=[])
    parser.add_argument("--seed", type=int, default=0)
    options, phases, is_over = parser.parse_args(arguments), Counter[str](), threading.Event()
    prepare_own_process()
    stacks, targets = tuple(map(parse_stack, options.transform)), select_catalogued(options.targets)
    settings = Settings(targets, options.seed, options.seconds, dtypes=tuple(options.dtype), stacks=stacks)
    # Otherwise a thread gets its turn mostly when the other one waits, and that would be all it sees.
    sys.setswitchinterval(_TICK / 50)
    threading.Thread(target=_sample, args=(phases, is_over), daemon=True).start()
    summary = run_campaign(settings, Memory())
    is_over.set()
    tally = summary.tally
    print(f"{len(tally.judged_by_op)} ops, {tally.programs:,} programs, {tally.examples:,} examples")
    print(", ".join(f"{phase} {count / phases.total():.0%}" for phase, count in phases.most_common()))


if __name__ == "__main__":
    main()
