"""From a module, or a glob in one, to targets: `optax.losses`, `optax.losses:*kl*`, `distrax:Laplace.cdf`."""

import fnmatch
import importlib.util
import inspect
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fuzzer.errors import UsageError, unknown_name
from fuzzer.libraries.distributions import SEVERAL_ARRAYS
from fuzzer.libraries.docstrings import plan_from_examples
from fuzzer.libraries.inference import Member, options_for, plans_for
from fuzzer.libraries.plans import Plan, Unfit
from fuzzer.libraries.recorded import Recorded, plans_of
from fuzzer.progress import listener
from fuzzer.targets.invocations import Invoked, import_name, is_defined_in, package_of
from fuzzer.targets.modules import Module

TABLE = "[tool.fuzzer.operands]"
# What a user says of a function: a text for each parameter, or False to leave it out.
Settled = Mapping[str, Sequence[str] | bool]
# These change something, and are not called on a guess.
_COMMANDS = re.compile(r"(set|enable|disable|register|load|save|download|write|print|plot|show|assert|check|test)(_|$)")
_ANY_VALUE = "f32[] in LOW..HIGH"
_SETTING = re.compile(r"\s*([A-Za-z_]\w*)\s*([:=])\s*(\S.*)", re.DOTALL)


@dataclass
class Found:
    """The targets, and by name, why each of the others has none."""

    targets: list[Invoked] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def _is_module(name: str) -> bool:
    if not all(map(str.isidentifier, name.split("."))):
        return False
    with suppress(ImportError, AttributeError, ValueError):
        is_here = os.path.exists(name.replace(".", os.sep) + ".py") or os.path.isdir(name.replace(".", os.sep))
        return is_here or name in sys.modules or importlib.util.find_spec(name) is not None
    return False


def split_pattern(text: str) -> tuple[Module, str] | None:
    """The module and the glob in it. None if the text names no module."""
    source, colon, glob = text.rpartition(":")
    if colon:
        return Module.named(source), glob
    if text.endswith(".py"):
        return Module.named(text), "*"
    names = text.split(".")
    count = next((k for k in range(len(names), 0, -1) if _is_module(".".join(names[:k]))), 0)
    return (Module.named(".".join(names[:count])), ".".join(names[count:]) or "*") if count else None


def _public(module: Module) -> Iterator[tuple[str, Any]]:
    names = module.imported_names()
    for name in names.get("__all__") or sorted(name for name in names if not name.startswith("_")):
        thing = names.get(name)
        is_own = callable(thing) and is_defined_in(package_of(module), thing) and not _COMMANDS.match(name)
        is_base = inspect.isclass(thing) and (inspect.isabstract(thing) or issubclass(thing, BaseException))
        if is_own and not is_base and not getattr(thing, "_is_protocol", False):
            yield name, thing


def _settled(name: str, texts: Sequence[str]) -> dict[str, Plan]:
    """`x: f32[4]` makes x an operand. `axis = 0` passes that text, which may name operands."""
    matches = [_SETTING.fullmatch(text) for text in texts]
    if None in matches:
        wrong = texts[matches.index(None)]
        raise UsageError(f"{name} in {TABLE} has {wrong!r}; write 'x: f32[4] in 0..1' or 'axis = 0'")
    operands = {match[1]: match[3] for match in matches if match and match[2] == ":"}
    plans = {key: Plan(key, {key: text}) for key, text in operands.items()}
    for key, _, text in (match.groups() for match in matches if match and match[2] == "="):
        plans[key] = Plan(text, {word: operands[word] for word in re.findall(r"\w+", text) if word in operands})
    return plans


def _refuse_strays(key: str, member: Member) -> None:
    """A mistyped name would leave the guess in force, unseen."""
    known = [*(each.name for each in member.parameters), *["value"] * member.makes_objects]
    used = {operand for name, plan in member.settled.items() if name in known for operand in plan.operands}
    if stray := next((name for name in member.settled if name not in (*known, *used)), None):
        raise unknown_name(f"parameter of {key} in {TABLE}:", stray, known)


def _advice(member: Member) -> str:
    """The line of configuration to fill in, with the best guesses."""
    texts = []
    for parameter in member.required:
        first = next((plans[0] for plans in options_for(member, parameter)), Plan("..."))
        texts += [f"{parameter.name} = {first.call}"] * (first.call != parameter.name)
        texts += [f"{name}: {text}" for name, text in first.operands.items()]
    return f"in {TABLE}, correct and add {json.dumps(f'{member.module.source}:{member.name}')} = {json.dumps(texts)}"


def _is_numeric(member: Member) -> bool:
    """A function of settings alone, or of nothing, has nothing to fuzz. A class may yet have methods."""
    options = [options_for(member, parameter) for parameter in member.required]
    has_operands = any(plan.operands for kinds in options for plans in kinds for plan in plans)
    is_known = inspect.isclass(member.thing) and any(hasattr(member.thing, x) for x in ("log_prob", "forward"))
    return has_operands or is_known or (member.makes_objects and not inspect.isclass(member.thing))


def _plans(member: Member) -> Mapping[str, Plan | str]:
    try:
        return plans_for(member)
    except Unfit as error:
        if not member.settled and (plan := plan_from_examples(member.module, member.name, member.thing)):
            return {member.name: plan}
        return {member.name: f"no call was found ({error}); {_advice(member)}"}


def find_targets(module: Module, glob: str, settled: Settled, **options: Any) -> Found:
    """Raises UsageError if the glob matches nothing. `options` are those of a `Function`."""
    if not import_name(module).replace(".", "_").isidentifier():
        raise UsageError(f"{module.source} cannot be imported by its name; rename it, or give each operand by --arg")
    found, (of_member, _, of_method), members = Found(), glob.partition("."), dict(_public(module))
    if not (names := fnmatch.filter(members, of_member)):
        raise unknown_name(f"public function or class of {module.source}:", of_member, members)
    for source, _, name in (key.rpartition(":") for key in settled):
        if source == module.source and name not in module.imported_names():
            raise unknown_name(f"function or class of {source} in {TABLE}:", name, members)
    for name in names:
        listener().begins(f"reading {module.source}:{name}")
        if isinstance(texts := settled.get(key := f"{module.source}:{name}", ()), bool):
            continue
        member = Member(module, name, members[name], _settled(key, texts))
        _refuse_strays(key, member)
        if not (name == of_member or texts or _is_numeric(member)):
            continue
        for path, plan in _plans(member).items():
            if "." in path and not fnmatch.fnmatchcase(path.partition(".")[2].partition("#")[0], of_method or "*"):
                continue
            if isinstance(plan, Plan):
                found.targets.append(plan.target(module, path, **options))
            else:
                texts = ["value = [x]", f"x: {_ANY_VALUE}"] if SEVERAL_ARRAYS in plan else [f"value: {_ANY_VALUE}"]
                advice = f"; in {TABLE}, correct and add {json.dumps(key)} = {json.dumps(texts)}" * ("support" in plan)
                found.skipped[f"{module.source}:{path}"] = plan + advice * ("." in path)
    if not (found.targets or found.skipped):
        raise UsageError(f"{module.source}:{glob} has no function or method that takes numbers")
    return found


def recorded_targets(calls: Sequence[Recorded], asked: Sequence[tuple[Module, str]], **options: Any) -> Found:
    """Those that lie in these modules, or below them, and match their globs."""
    found, groups = Found(), defaultdict[str, list[Recorded]](list)
    for call in calls:
        source, _, path = call.target.rpartition(":")
        globs = (glob for module, glob in asked if f"{source}.".startswith(f"{import_name(module)}."))
        if any(fnmatch.fnmatchcase(each, glob) for glob in globs for each in (path, path.partition(".")[0])):
            groups[call.target].append(call)
    modules = {source: Module.named(source) for source in {name.rpartition(":")[0] for name in groups}}
    for name, group in groups.items():
        listener().begins(f"reading {name}")
        module, path = modules[name.rpartition(":")[0]], name.rpartition(":")[2]
        try:
            for label, plan in plans_of(module, group).items():
                found.targets.append(plan.target(module, path + label, varies_dtypes=True, **options))
        except Unfit as error:
            # A test suite also calls what is no numerics, such as a property that gives a shape.
            if not re.search("no floating-point operand|returns no array", str(error)):
                found.skipped[name] = f"its recorded calls cannot be traced ({error})"
    return found
