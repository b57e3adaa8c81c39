"""The verbs that say what is covered."""

import click

from fuzzer.cli import options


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

    from fuzzer.execution.inventory import present_ops, uncovered
    from fuzzer.ops.catalogue import full_name, select_ops
    from fuzzer.verdict.judge import Judge

    with Judge() as judge:
        runner, patterns = judge.runners[backend], [full_name(target) for target in targets] or ["*"]
        gaps = {
            name: why for name, why in uncovered(runner).items() if any(fnmatch.fnmatchcase(name, p) for p in patterns)
        }
        named = [target for target in targets if full_name(target) not in gaps]
        chosen = select_ops(named) if named or not targets else []
        present, version = present_ops(runner, chosen), runner.environment.jax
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


VERBS = (ops,)
