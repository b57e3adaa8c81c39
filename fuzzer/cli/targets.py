"""From a TARGET and its options to an op."""

from collections.abc import Sequence
from typing import Any

from fuzzer.cli.tables import AS_FOUND, TextFormat
from fuzzer.cli.values import parse_keyword, parse_operands
from fuzzer.composing.record import PROGRAMS
from fuzzer.errors import UsageError
from fuzzer.execution.functions import FunctionOp, function_op, is_function_name, load_function
from fuzzer.execution.operand_specs import parse_spec, with_operands
from fuzzer.ops.catalogue import find_op, select_ops
from fuzzer.ops.record import Op


def _function(target: str, count: int, trusting: bool) -> FunctionOp:
    return function_op(*load_function(target), count, is_importable=True, trusts_custom_gradients=trusting)


def op_for(target: str, count: int, *, trusting: bool = False) -> Op:
    """`count` is the number of operands, which a user's function does not tell."""
    if target == PROGRAMS.name:
        raise UsageError("programs is a target of `run` alone; to check a program, give it as file.py:function")
    return _function(target, count, trusting) if is_function_name(target) else find_op(target)


def keywords_from(texts: Sequence[str], op: Op | None = None, text_format: TextFormat = AS_FOUND) -> dict[str, Any]:
    arrays = () if op is None or isinstance(op, FunctionOp) else (*op.required, *op.optional)
    keywords = {}
    for name, equals, text in (each.partition("=") for each in texts):
        if not equals or not name.isidentifier():
            raise UsageError(f"--kw takes NAME=VALUE, not {name + equals + text!r}")
        value = parse_operands(text, text_format)[0] if name in arrays else parse_keyword(text)
        keywords[name] = value if name in arrays else _frozen(value)
    return keywords


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def ops_to_fuzz(
    targets: Sequence[str], operands: Sequence[str], keywords: Sequence[str], *, trusting: bool
) -> list[Op]:
    functions = [target for target in targets if is_function_name(target)]
    listed = [target for target in targets if target not in (*functions, PROGRAMS.name)]
    if (operands or keywords) and not functions:
        raise UsageError(
            "--arg and --kw describe a function of your own; a catalogued op draws its operands and keywords"
        )
    if functions and not operands:
        raise UsageError(f"say what {functions[0]} takes, with one --arg for each operand, such as --arg 'f32[4,V]'")
    specs, kwargs = [parse_spec(text) for text in operands], keywords_from(keywords)
    own = [with_operands(_function(target, len(specs), trusting), specs, kwargs) for target in functions]
    composed = [PROGRAMS] if PROGRAMS.name in targets or not targets else []
    return [*own, *(select_ops(listed) if listed or not targets else ()), *composed]
