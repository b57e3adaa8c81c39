"""Defaults from `[tool.fuzzer]` in the working directory's pyproject.toml."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from fuzzer.errors import UsageError, unknown_name

_KEYS = (
    "dtype",
    "transform",
    "backend",
    "time",
    "timeout",
    "cases",
    "seed",
    "workers",
    "scheduler",
    "corpus",
    "out",
    "fail-on",
    "operands",
)
_FILE = Path("pyproject.toml")
# Elsewhere these options filter or override what is stored, which a campaign's defaults should not do.
_ONLY_FOR = {"dtype": {"run"}, "transform": {"run"}, "backend": {"run", "check"}, "out": {"run"}, "time": {"run"}}


@dataclass(frozen=True)
class _Default:
    """click calls it if the flag is not given. Its own error would blame a flag that nobody typed."""

    option: click.Parameter
    texts: list[str]
    where: str

    def __call__(self) -> str | list[str]:
        try:
            texts = list(map(_with_variables, self.texts)) if isinstance(self.option.type, click.Path) else self.texts
            value = texts if self.option.multiple else texts[0]
            self.option.process_value(click.get_current_context(), value)
        except (click.BadParameter, UsageError) as error:
            raise UsageError(f"{self.where}: {error}") from None
        return value

    def __str__(self) -> str:
        """For --help."""
        return ", ".join(self.texts)


def _with_variables(path: str) -> str:
    """No shell has read this path."""
    expanded = os.path.expandvars(path)
    if unset := re.search(r"\$\{?(\w+)", expanded):
        raise UsageError(f"the variable {unset[1]} is not set")
    return expanded


def _table(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    table = tools.get("fuzzer", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"tool.fuzzer in {path} must be a table")
    return table


def settled_operands(path: Path = _FILE) -> dict[str, list[str] | bool]:
    """`[tool.fuzzer.operands]`: for `module:function`, a text for each parameter, or false to leave it out."""
    table = _table(path).get("operands", {})
    for name, texts in table.items() if isinstance(table, dict) else [("", table)]:
        is_texts = isinstance(texts, list) and all(isinstance(text, str) for text in texts)
        if ":" not in name or not (is_texts or texts is False):
            example = '"optax.losses:huber_loss" = ["predictions: f32[4]", "delta = 2.0"]'
            raise UsageError(f"{name or 'each line'} in [tool.fuzzer.operands] of {path} must be as in {example}")
    return dict(table)


def project_defaults(verbs: Sequence[click.Command], path: Path = _FILE) -> dict[str, dict[str, Any]]:
    """By verb and parameter, as click's `default_map`."""
    table = _table(path)
    defaults: dict[str, dict[str, Any]] = {str(verb.name): {} for verb in verbs}
    for written, value in table.items():
        key, where = written.replace("_", "-"), f"{written} in [tool.fuzzer] of {path}"
        if key not in _KEYS:
            raise unknown_name(f"key in [tool.fuzzer] of {path}:", written, _KEYS)
        for verb in verbs:
            for option in verb.params:
                if f"--{key}" in option.opts and verb.name in _ONLY_FOR.get(key, {verb.name}):
                    if isinstance(value, dict | bool) or (isinstance(value, list) and not option.multiple):
                        raise UsageError(f"{where} must be one string or number")
                    texts = [str(item) for item in (value if isinstance(value, list) else [value])]
                    defaults[str(verb.name)][str(option.name)] = _Default(option, texts, where)
    return defaults
