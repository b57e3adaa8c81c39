"""The verbs that say what is covered, and where it can run."""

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


def _probe(backend: "Backend") -> dict[str, Any]:
    from fuzzer.execution.runner import Runner, Unavailable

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
    except Unavailable as error:
        return {**record, "available": False, "reason": error.reason, "jax": None, "jaxlib": None, "processor": None}
    finally:
        runner.close()
    versions = {"jax": found.jax, "jaxlib": found.jaxlib, "processor": found.processor}
    return {**record, "available": True, "reason": None, **versions}


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@options.as_json
def backends(names: tuple[str, ...], as_json: bool) -> None:
    """Say which backends this machine can run, and why not the rest.

    Each one is started. A variant counts as available only if a small program gives other bits there than on cpu.

    \b
    Examples:
      python -m fuzzer backends
      python -m fuzzer backends gpu emulated-tf32 --json
    """
    from fuzzer.execution.backends import BACKENDS, find_backend

    chosen = [find_backend(name) for name in dict.fromkeys(names or BACKENDS)]
    if as_json:
        options.print_json({"backends": [_probe(backend) for backend in chosen]})
        return
    console, width = options.console(), max(len(backend.name) for backend in chosen)
    for record in map(_probe, chosen):
        if record["available"]:
            plain = not record["xla_flags"] and not record["emulated"]
            where = f" (jax {record['jax']}, {record['processor']})" if plain else ""
            console.print(f"{record['name']:{width}}  available      {record['summary']}{where}")
        else:
            console.print(f"{record['name']:{width}}  not available  {record['reason']}", style="dim")
    if not names:
        console.print("For another interpreter's JAX, name python:PATH, as in python:venv/bin/python.")


VERBS = (ops, backends)
