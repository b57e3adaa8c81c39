"""What a runner's JAX has, next to what the catalogue covers."""

from collections.abc import Sequence

from fuzzer.execution.runner import Runner
from fuzzer.model import UsageError
from fuzzer.ops.catalogue import by_any_name, uncovered_reasons

MODULES = (
    "jax.numpy",
    "jax.numpy.linalg",
    "jax.numpy.fft",
    "jax.nn",
    "jax.scipy.special",
    "jax.scipy.linalg",
    "jax.scipy.fft",
    "jax.scipy.stats",
    "jax.lax",
    "jax.lax.linalg",
)
_LOOK_UP = """
import functools, importlib, inspect, jax
def look_up(name):
    try:
        if name.startswith("jax.scipy."):
            importlib.import_module(".".join(name.split(".")[:3]))
        return functools.reduce(getattr, name.split(".")[1:], jax)
    except (AttributeError, ImportError):
        return None
"""
_PUBLIC = """
def public(name):
    module = look_up(name)
    for member in dir(module) if module else ():
        value = None if member.startswith("_") else getattr(module, member, None)
        if inspect.ismodule(value) and name == "jax.scipy.stats":
            yield from public(name + "." + member)
        elif callable(value) and not inspect.isclass(value):
            yield name + "." + member
"""


def _ask(runner: Runner, text: str) -> list[str]:
    outcome = runner.ask(_LOOK_UP + text)
    if outcome.problem:
        raise UsageError(f"the backend {runner.backend.name} could not list its functions: {outcome.message}")
    return list(outcome.value)


def present_names(runner: Runner, names: Sequence[str]) -> set[str]:
    """Those of these public names that the runner's JAX has."""
    return set(_ask(runner, f"answer = [name for name in {list(names)!r} if look_up(name)]"))


def uncovered(runner: Runner) -> dict[str, str]:
    """Each public function of that JAX's numerical modules that has no record, with the reason."""
    names = _ask(runner, f"{_PUBLIC}answer = [name for module in {MODULES!r} for name in public(module)]")
    reasons = uncovered_reasons()
    return {name: reasons.get(name, "no definition has been written") for name in names if name not in by_any_name()}
