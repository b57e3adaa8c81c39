"""From a TARGET and its options to a target."""

from collections.abc import Sequence
from typing import Any

from fuzzer.cli.tables import AS_FOUND, TextFormat
from fuzzer.cli.values import parse_keyword, parse_operands
from fuzzer.errors import UsageError
from fuzzer.execution.operand_specs import parse_spec
from fuzzer.model import Target
from fuzzer.targets.catalogued import catalogued, select_catalogued
from fuzzer.targets.function import load_target
from fuzzer.targets.generated import PROGRAMS
from fuzzer.targets.naming import is_function_name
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


def targets_to_fuzz(
    names: Sequence[str],
    operands: Sequence[str],
    keywords: Sequence[str],
    *,
    trusting: bool,
    reference: str | None = None,
) -> list[Target]:
    functions = [name for name in names if is_function_name(name)]
    patterns = [name for name in names if name not in (*functions, PROGRAMS.name)]
    if (operands or keywords) and not functions:
        raise UsageError(
            "--arg and --kw describe a function of your own; a catalogued op draws its operands and keywords"
        )
    options = {
        "specs": list(map(parse_spec, operands)),
        "kwargs": keywords_from(keywords),
        "trusts_its_rules": trusting,
    }
    targets = [load_target(name, len(operands), **options) for name in functions]
    for target in targets:
        if not target.op.required:
            raise UsageError(f"say what {target.name} takes, with one --arg for each operand, such as --arg 'f32[4,V]'")
    if patterns or not names:
        targets += select_catalogued(patterns)
    if PROGRAMS.name in names or not names:
        targets.append(PROGRAMS)
    return [with_reference(target, reference) for target in targets]
