"""From a TARGET and its options to a target."""

from collections.abc import Sequence
from typing import Any

from fuzzer.cli.config import settled_operands
from fuzzer.cli.tables import AS_FOUND, TextFormat
from fuzzer.cli.values import parse_keyword, parse_operands
from fuzzer.errors import UsageError
from fuzzer.execution.cases import exact_positions
from fuzzer.execution.operand_specs import parse_spec
from fuzzer.model import Target
from fuzzer.ops.catalogue import full_name
from fuzzer.paths import user_path
from fuzzer.reports.waiting import showing_progress
from fuzzer.targets.base import BaseTarget
from fuzzer.targets.catalogued import catalogued, select_catalogued
from fuzzer.targets.function import load_target
from fuzzer.targets.generated import PROGRAMS
from fuzzer.targets.modules import Module
from fuzzer.targets.naming import IMPORTABLE, is_function_name
from fuzzer.targets.referenced import with_reference


def target_for(name: str, count: int, *, trusting: bool = False, reference: str | None = None) -> Target:
    """`count` is the number of operands, which a user's function does not tell."""
    if name == PROGRAMS.name:
        raise UsageError("programs is a target of `run` alone; to check a program, give it as file.py:function")
    target = load_target(name, count, trusts_its_rules=trusting) if is_function_name(name) else catalogued(name)
    return with_reference(target, reference)


def keywords_from(
    texts: Sequence[str], target: Target | None = None, text_format: TextFormat = AS_FOUND
) -> dict[str, Any]:
    """A keyword that names one of the target's operands is read as a VALUE is."""
    arrays = (*target.op.required, *target.op.optional) if target else ()
    keywords = {}
    for name, equals, text in (each.partition("=") for each in texts):
        if not equals or not name.isidentifier():
            raise UsageError(f"--kw takes NAME=VALUE, not {name + equals + text!r}")
        keywords[name] = parse_operands(text, text_format)[0] if name in arrays else _frozen(parse_keyword(text))
    return keywords


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def is_catalogued(name: str) -> bool:
    """A mistyped op gets the catalogue's error, and is not looked for as a module."""
    return name == PROGRAMS.name or (not is_function_name(name) and full_name(name).startswith(("jax.", "*")))


def _in_libraries(names: Sequence[str], calls: str | None, trusting: bool) -> tuple[list[Target], dict[str, str]]:
    from fuzzer.libraries.members import find_targets, recorded_targets, split_pattern
    from fuzzer.libraries.recorded import read_calls

    recorded = read_calls(user_path(calls)) if calls else []
    # The user has named the file, and so the packages in it, as a script of theirs would.
    names = names or sorted({call.target.partition(":")[0].partition(".")[0] for call in recorded})
    asked = {name: split_pattern(name) for name in names}
    patterns, targets, skipped = [each for each in asked.values() if each], list[Target](), dict[str, str]()
    if missing := [name for name in names if not asked[name]]:
        # It may be an op's short name, and otherwise the catalogue says which are nearest.
        targets += select_catalogued(missing)
    with showing_progress():
        if calls:
            found = [recorded_targets(recorded, patterns, trusts_its_rules=trusting)]
            if not (found[0].targets or found[0].skipped):
                raise UsageError(f"{calls} has no call with a floating-point array{f' in {names[0]}' if names else ''}")
        else:
            found = [find_targets(*each, settled_operands(), trusts_its_rules=trusting) for each in patterns]
    for each in found:
        targets, skipped = [*targets, *each.targets], skipped | each.skipped
    return targets, skipped


def _is_whole_target(name: str) -> bool:
    """Such as `horner.py:CUBE`, which says itself what it takes."""
    match = IMPORTABLE.fullmatch(name)
    return bool(match and isinstance(Module.named(match["source"]).imported_names().get(match["path"]), BaseTarget))


def targets_to_fuzz(
    names: Sequence[str],
    operands: Sequence[str],
    keywords: Sequence[str],
    *,
    trusting: bool,
    reference: str | None = None,
    calls: str | None = None,
) -> tuple[list[Target], dict[str, str]]:
    """The targets, and by name, why each function of a library that has none was skipped."""
    functions = [name for name in names if is_function_name(name) and (operands or _is_whole_target(name))]
    patterns = [name for name in names if is_catalogued(name) and name != PROGRAMS.name]
    libraries = [name for name in names if name not in (*functions, *patterns, PROGRAMS.name)]
    if (operands or keywords) and not functions:
        raise UsageError(
            "--arg and --kw describe a function of your own; a catalogued op draws its operands and keywords"
            if not libraries
            else "--arg and --kw describe one function, as module:function with an --arg for each operand"
        )
    if reference and libraries:
        raise UsageError(f"say what {libraries[0]} takes, with one --arg for each operand, such as --arg 'f32[4,V]'")
    options = {
        "specs": list(map(parse_spec, operands)),
        "kwargs": keywords_from(keywords),
        "trusts_its_rules": trusting,
    }
    targets, skipped = _in_libraries(libraries, calls, trusting) if libraries or calls else ([], {})
    targets += [load_target(name, len(operands), **options) for name in functions]
    if patterns or not (names or calls):
        targets += select_catalogued(patterns)
    if PROGRAMS.name in names or not (names or calls):
        targets.append(PROGRAMS)
    return list({each.name: with_reference(each, reference) for each in targets}.values()), skipped


def target_to_repair(name: str, operands: Sequence[str], keywords: Sequence[str], exact: Sequence[int]) -> Target:
    """A catalogued op that is given operands is taken as any other function is."""
    if not is_function_name(name):
        if not (operands or exact):
            return catalogued(name)
        name = ":".join(catalogued(name).name.rsplit(".", 1))
    if not operands:
        raise UsageError(f"say what {name} takes, with one --arg for each operand, such as --arg 'f32[] in 0..1'")
    specs, positions = list(map(parse_spec, operands)), exact_positions(exact, len(operands))
    return load_target(name, len(specs), specs=specs, kwargs=keywords_from(keywords), exact=positions)
