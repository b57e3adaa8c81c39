"""From a stored finding about a user's function back to that function. A corpus never decides an import."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fuzzer.errors import UsageError
from fuzzer.model import Target
from fuzzer.model.program import Loader
from fuzzer.targets.base import Stored
from fuzzer.targets.function import Function, load_target
from fuzzer.targets.invocations import Invoked
from fuzzer.targets.modules import Module
from fuzzer.targets.referenced import Referenced, is_catalogued, with_reference


def is_within(source: str, packages: Iterable[str]) -> bool:
    """To name a package allows its modules."""
    return not source.endswith(".py") and any(f"{source}.".startswith(f"{package}.") for package in packages)


def from_modules(modules: Sequence[str]) -> Loader:
    """Loads stored targets, and their references, from the modules or files that the user has named."""
    allowed = {os.path.relpath(os.path.expanduser(name)) if name.endswith(".py") else name for name in modules}

    def load(stored: Stored) -> Target | None:
        source = stored.name.rpartition(":")[0]
        if source not in allowed and not (stored.call and is_within(source, allowed)):
            return None
        home = stored.reference.rpartition(":")[0]
        if stored.reference and home not in allowed and not is_catalogued(stored.reference):
            raise UsageError(f"it was judged against {stored.reference}; allow that import with --module {home}")
        if stored.call:
            module, trusts = Module.named(source), stored.trusts_its_rules
            invoked = Invoked(stored.name, stored.operands, module=module, trusts_its_rules=trusts, call=stored.call)
            # What cannot be imported, or is more than a call into it, is refused here.
            return invoked.function and invoked
        target = load_target(stored.name, len(stored.operands))
        return from_target(with_reference(target, stored.reference or None))(stored)

    return load


def from_target(target: Target) -> Loader:
    """Takes this one for whichever is asked for. A parameter may have been renamed since that was stored."""

    def load(stored: Stored) -> Target:
        if not isinstance(target, Function):
            return target
        if stored.reference and not isinstance(target, Referenced):
            raise UsageError(f"it was judged against {stored.reference}, and no reference is given now")
        bare = replace(target, specs=(), kwargs={}, domains=(), exact=(), trusts_its_rules=stored.trusts_its_rules)
        return replace(bare, name=stored.name, operands=stored.operands)

    return load
