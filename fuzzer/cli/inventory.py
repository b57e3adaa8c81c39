"""The verbs that say what is covered, and where it can run."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from fuzzer.cli import options

if TYPE_CHECKING:
    from fuzzer.execution.backends import Backend


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--backend", default="cpu", show_default=True, help="Whose JAX to compare the catalogue with.")
@options.as_json
def ops(targets: tuple[str, ...], backend: str, as_json: bool) -> None:
    """List the catalogue, and the installed JAX's functions that it does not cover.

    \b
    Example:
      python -m fuzzer ops 'jax.nn.*'
    """
    import fnmatch
    import textwrap

    from fuzzer.checking.checker import Checker
    from fuzzer.execution.inventory import present_names, uncovered
    from fuzzer.ops.catalogue import full_name, select_ops

    with Checker() as checker:
        runner, patterns = checker.runners[backend], [full_name(target) for target in targets] or ["*"]
        gaps = {
            name: why for name, why in uncovered(runner).items() if any(fnmatch.fnmatchcase(name, p) for p in patterns)
        }
        named = [target for target in targets if full_name(target) not in gaps]
        chosen = select_ops(named) if named or not targets else []
        present, version = present_names(runner, [op.name for op in chosen]), runner.environment.jax
    if as_json:
        records = [
            {
                "name": op.name,
                "family": op.family,
                "aliases": op.aliases,
                "dtypes": op.dtypes,
                "bound": op.bound,
                "available": op.name in present,
            }
            for op in chosen
        ]
        options.print_json(
            {"jax": version, "ops": records, "uncovered": [{"name": n, "reason": why} for n, why in gaps.items()]}
        )
        return
    groups: dict[str, list[str]] = {}
    for op in chosen:
        groups.setdefault(op.family if op.name in present else f"Skipped: JAX {version} lacks them", []).append(op.name)
    for name, why in gaps.items():
        groups.setdefault(f"Not covered: {why}", []).append(name)
    console = options.console()
    for heading, names in groups.items():
        console.print(f"{heading} ({len(names)})", style="bold")
        console.print(
            textwrap.fill(" ".join(names), min(console.width, 120), initial_indent="  ", subsequent_indent="  ")
        )
    console.print(
        f"{len(present)} ops are covered in JAX {version}, and {len(gaps)} public functions are not.", style="bold"
    )


def _probe(backend: "Backend", *, is_test: bool) -> dict[str, Any]:
    from fuzzer.execution.runner import Runner, Unavailable
    from fuzzer.measurement.arithmetic_probes import probe_arithmetic

    record = {
        "name": backend.name,
        "summary": backend.summary,
        "emulated": bool(backend.emulation),
        "compiler": backend.compiler,
        "xla_flags": backend.xla_flags,
        "product_roundoff": backend.product_roundoff,
    }
    runner = Runner(backend)
    try:
        found = runner.environment
        record |= {"probes": list(map(asdict, probe_arithmetic(runner)))} if is_test else {}
    except Unavailable as error:
        return {**record, "available": False, "reason": error.reason, "jax": None, "jaxlib": None, "processor": None}
    finally:
        runner.close()
    versions = {"jax": found.jax, "jaxlib": found.jaxlib, "processor": found.processor}
    return {**record, "available": True, "reason": None, **versions}


def _print_backend(record: dict[str, Any], width: int) -> None:
    console = options.console()
    if not record["available"]:
        console.print(f"{record['name']:{width}}  not available  {record['reason']}", style="dim")
        return
    plain = not record["xla_flags"] and not record["emulated"]
    where = f" (jax {record['jax']}, {record['processor']})" if plain else ""
    console.print(f"{record['name']:{width}}  available      {record['summary']}{where}")
    if "probes" in record:
        _print_probes(record["probes"])


def _print_probes(probes: list[dict[str, Any]]) -> None:
    """A line for each probe, on which the dtypes that agree share their words."""
    console, lines = options.console(), dict[tuple[str, str], dict[str, list[str]]]()
    for probe in sorted(probes, key=lambda each: (each["topic"], each["name"])):
        lines.setdefault((probe["topic"], probe["name"]), {}).setdefault(probe["text"], []).append(probe["dtype"])
    for (topic, name), texts in lines.items():
        said = "; ".join(f"{', '.join(dtypes)}: {text}" for text, dtypes in texts.items())
        console.print(f"  {topic:<11}{name:<30}{said}")
    for probe in (each for each in probes if each["is_allowed"] is False):
        what = f"{probe['topic']}, {probe['name']}, {probe['dtype']}: {probe['text']}"
        console.print(f"  Expect false findings. The judge assumes {probe['assumed']} for {what}", style="bold")
    if all(probe["is_allowed"] is not False for probe in probes):
        ran = sum(probe["is_allowed"] is not None for probe in probes)
        console.print(f"  {ran} of {len(probes)} probes ran, and the judge allows for what they show.", style="bold")


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--test", "is_test", is_flag=True, help="Measure what products, subnormals and reductions really do.")
@options.as_json
def backends(names: tuple[str, ...], is_test: bool, as_json: bool) -> int:
    """Say which backends this machine can run, and why not the rest.

    Each one is started. A variant counts as available only if a small program gives other bits there than on cpu.

    With --test, those named are probed, or else every device and compiler that is here. The exit status is then 1 if
    one does what the judge does not allow for, and 2 if one that was named is not available.

    \b
    Examples:
      python -m fuzzer backends
      python -m fuzzer backends gpu emulated-tf32 --json
      python -m fuzzer backends gpu --test
    """
    from fuzzer.execution.backends import BACKENDS, find_backend
    from fuzzer.execution.runner import Unavailable

    chosen = [find_backend(name) for name in dict.fromkeys(names or BACKENDS)]
    if is_test and not names:
        chosen = [backend for backend in chosen if not (backend.xla_flags or backend.emulation)]
    records, width = [], max(len(backend.name) for backend in chosen)
    for backend in chosen:
        records.append(_probe(backend, is_test=is_test))
        if not as_json:
            _print_backend(records[-1], width)
    if as_json:
        options.print_json({"backends": records})
    elif not names and not is_test:
        options.console().print("For another interpreter's JAX, name python:PATH, as in python:venv/bin/python.")
    absent = [record for record in records if not record["available"]]
    if is_test and absent and (names or absent == records):
        raise Unavailable(absent[0]["name"], absent[0]["reason"])
    return int(any(probe["is_allowed"] is False for record in records for probe in record.get("probes", ())))


VERBS = (ops, backends)
