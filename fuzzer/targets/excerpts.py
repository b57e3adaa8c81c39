"""The source of a user's function with all that it needs, so that a snippet stands alone.

The excerpt has the function's own statement, and every top-level statement of its file that defines or sets up a name
that is used on the way. The user's other modules cannot be cut up like that, so the snippet writes them out whole.
"""

import ast
import dis
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType
from typing import Any

from fuzzer.execution.text import bare_lines
from fuzzer.targets.closures import Writer
from fuzzer.targets.modules import Module
from fuzzer.targets.naming import import_lines, is_free

# Past this, the snippet imports the function in place of holding it.
_MOST_CHARACTERS = 15_000


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


class _Statement:
    """A top-level statement, with the global names that it `binds`, `uses` and `changes`."""

    def __init__(self, node: ast.stmt) -> None:
        self.lines = bare_lines(ast.unparse(node))
        code = compile("\n".join(self.lines), "<excerpt>", "exec")
        self.binds = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_NAME"}
        self.uses = {each.argval for each in _instructions(code) if each.opname in ("LOAD_NAME", "LOAD_GLOBAL")}
        self.is_import = isinstance(node, ast.Import | ast.ImportFrom)
        self.is_always_needed = self.lines[0].endswith("import *") or "config.update(" in self.lines[0]
        # As `f.defjvp(rule)`, `@f.defjvp` and `table[0] = 1` do.
        heads = [*getattr(node, "decorator_list", ()), *getattr(node, "targets", ())]
        heads += [node.value] if isinstance(node, ast.Expr) else []
        self.changes = {name for head in heads if (name := _owner(head))}


def _owner(node: ast.expr) -> str | None:
    if isinstance(node, ast.Call):
        return _owner(node.func)
    if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.value, ast.Name):
        return node.value.id
    return None


def _is_part_of_a_library(node: ast.stmt) -> bool:
    text = ast.unparse(node)
    return bool(bare_lines(text)) and not text.startswith(("from __future__", "if __name__ =="))


def _excerpt(tree: ast.Module, last: Sequence[ast.stmt], operands: Sequence[str]) -> list[str]:
    """`last` follows the file's own statements. Raises ValueError if the snippet would overwrite one of their names."""
    statements = [_Statement(node) for node in tree.body if _is_part_of_a_library(node)]
    final = [_Statement(node) for node in last if not _is_idle(node)]
    imported = {name for each in statements if each.is_import for name in each.binds}
    needed, kept = {name for node in last for name in _Statement(node).uses}, set[_Statement]()
    while added := [
        each
        for each in statements
        if each not in kept and (each.is_always_needed or needed & (each.binds | (each.changes - imported)))
    ]:
        kept.update(added)
        needed.update(*(each.uses for each in added))
    for name in {name for each in kept for name in each.binds} - imported:
        if name in operands or not is_free(name):
            raise ValueError(f"the snippet has another use for the name {name}")
    return [line for each in (*(each for each in statements if each in kept), *final) for line in each.lines]


def _is_idle(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == ast.unparse(node.value)


def _written_out(files: Sequence[tuple[str, bytes]]) -> list[str]:
    if not files:
        return []
    texts = ", ".join(f"{name!a}: {data!a}" for name, data in files)
    return [
        "import pathlib, sys, tempfile; sys.path.append(tempfile.mkdtemp())  # copies of your own modules",
        f"for _name, _data in {{{texts}}}.items():",
        "    _path = pathlib.Path(sys.path[-1], _name); _path.parent.mkdir(parents=True, exist_ok=True)",
        "    _path.write_bytes(_data)",
    ]


def _if_short(lines: Sequence[str]) -> tuple[str, ...]:
    return tuple(lines) if sum(map(len, lines)) <= _MOST_CHARACTERS else ()


def source_of_named(module: Module, path: str, callee: str, operands: Sequence[str]) -> tuple[str, ...]:
    """Lines that define `callee`. Where the user's own file is at hand they run that, so a fix shows. May be none."""
    *setup, load = import_lines(f"{module.source}:{path}", callee)
    if not module.is_file:
        return (
            _if_short(['import sys; sys.path.insert(0, ".")', *_written_out(module.files), load])
            if module.files
            else ()
        )
    files = dict(module.files)
    with suppress(KeyError, SyntaxError, ValueError):
        tree = ast.parse(files.pop(os.path.basename(module.source)))
        excerpt = _excerpt(tree, ast.parse(f"{callee} = {path}").body, operands)
        live = f"if os.path.exists({module.source!a}): {load}  # beside your file, its code is tested"
        return _if_short([*setup, *_written_out(list(files.items())), *excerpt, live])
    return ()


def _call_of(flat: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The arguments and keywords that a flattened function passes on, with its own operands among their leaves."""
    calls = []
    flat.calling(lambda *args, **kwargs: calls.append((args, kwargs)))(*flat.operands)
    return calls[0]


def source_of_object(given: Any, callee: str, operands: Sequence[str]) -> tuple[str, ...]:
    """The same for a function object, which may be flattened. There are none if a part of it cannot be written."""
    function = getattr(given, "bare", given)
    with suppress(OSError, SyntaxError, ValueError, TypeError):
        if function is not None:
            writer = Writer({})
            text = writer.text(function)
        elif given is None or given.joined_sizes:
            return ()
        else:
            writer = Writer(dict(zip(map(id, given.operands), operands, strict=True)))
            # It is named apart, since an operand may have the name of something in its text.
            writer.statements += ast.parse(f"_whole = {writer.text(given._function)}").body
            text = f"lambda {', '.join(operands)}: {writer.call('_whole', *_call_of(given))}"
        last = ast.parse(f"{callee} = {text}").body[0]
        return _if_short(_excerpt(writer.home, [*writer.statements, last], operands))
    return ()
