"""The long forms of the reliability tests: kills at random moments, memory over a night, and a large corpus."""

import argparse
import json
import random
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.watching import finished, started
from fuzzer.campaign.state import read_state
from fuzzer.findings import codec
from fuzzer.findings.corpus import Corpus

_FAULTY = ("jnp.sinc", "jnp.tanh", "jnp.arcsinh", "jnp.expm1", "jax.scipy.special.i0", "jnp.linalg.norm")


def kills(rounds: int, seed: int) -> None:
    """Each round kills some of the campaign's processes, then the campaign itself, and looks at what is left."""
    rng, saved, lost, damaged, orphans = random.Random(seed), set[str](), 0, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        corpus, out = Corpus(Path(folder, "corpus")), Path(folder, "night")
        arguments = ("run", *_FAULTY, "--seed", seed, "--corpus", corpus.root, "--out", out, "--resume")
        for _ in range(rounds):
            with started(*arguments, "--time", "1h", stdout=subprocess.DEVNULL) as campaign:
                for _ in range(rng.randrange(3)):
                    time.sleep(rng.uniform(0, 4))
                    with suppress(psutil.NoSuchProcess, IndexError):
                        rng.choice(campaign.children(recursive=True)).kill()
                time.sleep(rng.uniform(0, 6))
                assert campaign.poll() is None, "the campaign did not outlive one of its processes"
                children = campaign.children(recursive=True)
                campaign.kill()
                orphans += sum(map(_lives, psutil.wait_procs(children, timeout=3)[1]))
            now = {each.finding.id for each in corpus.load()}
            lost, damaged, saved = lost + len(saved - now), damaged + len(corpus.problems), now
            read_state(out)
        summary = finished(*arguments, "--time", "1s")
    news = sum(finding["new"] for finding in summary["findings"])
    print(f"{rounds} kills: {len(saved)} findings saved, {lost} lost, {damaged} damaged, {orphans} processes left over")
    print(f"The resumed campaign reports {news} as new, and these warnings: {summary['warnings']}")


def _lives(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def memory(duration: str, workers: int, directory: Path | None) -> None:
    """The most that any worker held together with its runners, in each sixth of the campaign."""
    samples, start = [], time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        corpus, out = (directory or Path(folder)) / "corpus", (directory or Path(folder)) / "night"
        options = ("--time", duration, "--workers", workers, "--corpus", corpus, "--out", out)
        with started("run", *options, stdout=subprocess.DEVNULL) as campaign:
            while campaign.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    families = [(worker, *worker.children(recursive=True)) for worker in campaign.children()]
                    held = [sum(each.memory_info().rss for each in family) for family in families]
                    samples.append((max(held, default=0) / 2**20, campaign.memory_info().rss / 2**20))
                time.sleep(1)
        report = json.loads((out / "report.json").read_text())
    parts = [samples[k * len(samples) // 6 : (k + 1) * len(samples) // 6] for k in range(6)]
    for place, who in enumerate(("A worker with its runners", "The campaign's own process")):
        print(f"{who}, MB:", ", ".join(f"{max(each[place] for each in part):.0f}" for part in parts))
    print(f"--time {duration} ended after {time.monotonic() - start:.0f} s, with {len(report['findings'])} findings")


def listing(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        findings, corpus = [saved.finding for saved in Corpus(Path("corpus")).load()], Corpus(Path(folder))
        for number in range(count):
            finding = findings[number % len(findings)]
            copy = replace(finding, signature=replace(finding.signature, needs=(str(number),)))
            (text, beside), path = codec.encode(copy), corpus.path_of(copy.op, copy.id)
            path.parent.mkdir(exist_ok=True)
            for name, data in {path.name: text.encode(), **beside}.items():
                path.with_name(name).write_bytes(data)
        listed = finished("list", "--corpus", folder)
    print(f"Listing {len(listed['findings']):,} findings: {listed['clock']:.1f} s")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30, help="rounds, or 0")
    parser.add_argument("--listing", type=int, default=10_000, help="copies of the findings in ./corpus, or 0")
    parser.add_argument("--memory", default="1h", help="how long to run the catalogue, or 0")
    parser.add_argument("--workers", type=int, default=1, help="for that run")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep that run's corpus and reports")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.kills:
        kills(options.kills, options.seed)
    if options.listing:
        listing(options.listing)
    if options.memory != "0":
        memory(options.memory, options.workers, options.keep)


if __name__ == "__main__":
    main()
