"""Defaults from `[tool.fuzzer]` in the working directory's pyproject.toml."""

import tomllib
from collections.abc import Sequence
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
)
# Elsewhere these options filter or override what is stored, which a campaign's defaults should not do.
_ONLY_FOR = {"dtype": {"run"}, "transform": {"run"}, "backend": {"run", "check"}, "out": {"run"}, "time": {"run"}}


def project_defaults(verbs: Sequence[click.Command], path: Path = Path("pyproject.toml")) -> dict[str, dict[str, Any]]:
    """By verb and parameter, as click's `default_map`."""
    if not path.is_file():
        return {}
    try:
        tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    table = tools.get("fuzzer", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UsageError(f"tool.fuzzer in {path} must be a table")
    defaults: dict[str, dict[str, Any]] = {str(verb.name): {} for verb in verbs}
    for written, value in table.items():
        key = written.replace("_", "-")
        if key not in _KEYS:
            raise unknown_name(f"key in [tool.fuzzer] of {path}:", written, _KEYS)
        for verb in verbs:
            for option in verb.params:
                if f"--{key}" in option.opts and verb.name in _ONLY_FOR.get(key, {verb.name}):
                    if isinstance(value, dict | bool) or (isinstance(value, list) and not option.multiple):
                        raise UsageError(f"{written} in [tool.fuzzer] of {path} must be one string or number")
                    texts = [str(item) for item in (value if isinstance(value, list) else [value])]
                    defaults[str(verb.name)][str(option.name)] = texts if option.multiple else texts[0]
    return defaults
