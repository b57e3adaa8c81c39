"""The command line of the benchmarks that measure one subject after another."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks.subjects import Subject
from fuzzer.checking.checker import Checker

Line = dict[str, Any]


def survey(
    parser: argparse.ArgumentParser,
    subjects: Callable[[Checker, argparse.Namespace], Iterable[Subject]],
    measured: Callable[[Checker, Subject, argparse.Namespace], Line | None],
    summary: Callable[[list[Line]], Iterable[str]],
) -> None:
    """Prints a line of JSON for each subject, so that shards can be summarised together."""
    parser.add_argument("words", nargs="*", help="only subjects whose names have all of these")
    parser.add_argument("--shard", default="1/1", metavar="K/N")
    parser.add_argument("--summary", nargs="+", type=Path, metavar="FILE", help="summarise earlier output")
    options, lines = parser.parse_args(), []
    if options.summary:
        lines = [json.loads(line) for path in options.summary for line in path.read_text().splitlines()]
        print(*summary(lines), sep="\n")
        return
    shard, shards = map(int, options.shard.split("/"))
    with Checker(timeout=60) as checker:
        chosen = [each for each in subjects(checker, options) if all(word in str(each) for word in options.words)]
        for subject in chosen[shard - 1 :: shards]:
            if line := measured(checker, subject, options):
                lines.append(line)
                print(json.dumps(line, default=lambda number: number.item()), flush=True)
    print(*summary(lines), sep="\n", file=sys.stderr)
