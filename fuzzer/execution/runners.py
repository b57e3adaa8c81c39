"""Where each case runs, and the first trace of a function that may never return from it.

Program text runs in its backend's runner. A function object has no text, and runs in this process, where it sees
the caller's state. It is copied to a runner only if it must be: for a backend that is a process of its own, or
whose device this process lacks, or because it has a loop that may not end. A copy is used only if it traces to the same
jaxpr as the original.

A user's function has to be traced here to be judged, and Python code can hang or crash while it is traced. So one
that has text is first traced in a runner, by `trial_trace`.
"""

import base64
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from weakref import WeakKeyDictionary

import cloudpickle

from fuzzer.errors import UsageError
from fuzzer.execution.backends import Backend, find_backend
from fuzzer.execution.jaxprs import Listing, ask_of_jaxpr, fingerprint, listed
from fuzzer.execution.releases import cache_folder
from fuzzer.execution.runner import DEFAULT_TIMEOUT, SHORT_TIMEOUT, Runner, processor
from fuzzer.execution.stacks import Stack, one_at_a_time
from fuzzer.execution.staging import staged
from fuzzer.execution.text import FUNCTION, IMPORTS, definition_lines, setup_lines, source_lines
from fuzzer.model import Case, Environment, Kind, Outcome, Program, Target
from fuzzer.model.program import INTERPRETER

_ACTIVE: ContextVar["Runners | None"] = ContextVar("runners", default=None)


class Runners:
    """One runner for each backend. With an `interpreter`, all of them run under that Python's JAX."""

    def __init__(self, timeout: float = DEFAULT_TIMEOUT, *, renewable: bool = False, interpreter: str = "") -> None:
        self.timeout, self._is_renewable, self._interpreter = timeout, renewable, interpreter
        self._runners: dict[str, Runner] = {}
        self._stalls: list[Outcome] = []
        self._have_hung: set[str] = set()
        self._copies: WeakKeyDictionary[Target, dict[object, list[str] | str]] = WeakKeyDictionary()

    def __getitem__(self, name: str) -> Runner:
        if name not in self._runners:
            backend = find_backend(name)
            backend = replace(backend, interpreter=self._interpreter or backend.interpreter)
            self._runners[name] = Runner(backend, renewable=self._is_renewable)
        return self._runners[name]

    @property
    def kills(self) -> int:
        return sum(runner.kills for runner in self._runners.values())

    @contextmanager
    def active(self) -> Iterator[None]:
        """Functions that are traced in this block have their trial traces in these runners."""
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def renew(self) -> None:
        for runner in self._runners.values():
            runner.renew()

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()

    def environment(self, case: Case) -> Environment:
        """Raises UsageError if the case's backend does not work here."""
        if staged(case.program).code.is_local:
            return self.environment_of_objects(case.backend)
        return self[case.backend].environment

    def environment_of_objects(self, backend: str) -> Environment:
        """Where function objects run on this backend. Raises UsageError if it does not work here."""
        from fuzzer.execution.local import local_environment, runs_here

        return local_environment(backend) if runs_here(find_backend(backend)) else self[backend].environment

    def run(self, case: Case, seconds: float) -> Outcome:
        """JAX's outputs for a case, or what it did instead."""
        stage = staged(case.program)
        stall = stage.semantics.stall
        # These very runners have just seen it hang or crash, so there is no need to wait for that again.
        if stall and (stage.code.is_local or (stall in self._stalls and not 0 < stall.seconds < seconds)):
            return stall
        if not stage.code.is_local:
            return self[case.backend].run(case, seconds)
        return self._run_object(case, seconds)

    def run_stack(self, stack: Stack, seconds: float) -> Outcome:
        """The outputs of all its members, stacked. Only a program that has text can be run so."""
        members = Case(stack.program, stack.whole.inputs)
        # Text around an op may use methods that only JAX's arrays have, or that NumPy would compute.
        takes_numpy = not stack.program.target.op.template and stack.program.view is None
        around = [*source_lines(one_at_a_time), f"{FUNCTION} = one_at_a_time({FUNCTION}, {takes_numpy})"]
        return self[stack.whole.backend].run(members, seconds, around=around)

    @contextmanager
    def caching(self, backends: Iterable[str]) -> Iterator[None]:
        """In this block, the runners keep what they compile for later campaigns, and use what earlier ones kept."""
        # An executable is made for one kind of processor. Another interpreter's JAX may have no such cache.
        folder = cache_folder() / "compiled" / re.sub(r"\W+", "-", processor())
        runners = [self[name] for name in backends if not name.startswith(INTERPRETER)]
        for runner in runners:
            runner.cache = str(folder)
        try:
            yield
        finally:
            for runner in runners:
                runner.cache = ""

    def listing(self, program: Program, backend: str) -> Listing:
        """Its jaxpr as that backend's JAX traces it. Empty if it cannot be traced there, as its own run will show."""
        stage = staged(program)
        if stage.code.is_local or stage.semantics.stall:
            return Listing.read(None)
        text = setup_lines(stage), definition_lines(stage)
        return Listing.read(ask_of_jaxpr(self[backend], listed, program, text, self.timeout).value)

    def trial_trace(self, program: Program) -> Outcome:
        """The fingerprint of a program with no transforms as the `value`, or else what happened."""
        name = program.target.name
        seconds = min(self.timeout, SHORT_TIMEOUT) if name in self._have_hung else self.timeout
        outcome = self._fingerprint(program, program.target.code(program).setup, seconds)
        if self._interpreter:
            # Another release of JAX has other primitives.
            outcome = replace(outcome, value=None)
        if outcome.problem in (Kind.HANG, Kind.CRASH):
            self._stalls.append(outcome)
        if outcome.problem is Kind.HANG:
            self._have_hung.add(name)
        return outcome

    def _fingerprint(self, program: Program, setup: tuple[str, ...], seconds: float) -> Outcome:
        definition = [f"{FUNCTION} = {program.target.code(program).expression}"]
        return ask_of_jaxpr(self["cpu"], fingerprint, program, ([IMPORTS, *setup], definition), seconds)

    def _run_object(self, case: Case, seconds: float) -> Outcome:
        from fuzzer.execution.local import run_here, runs_here

        stage, backend = staged(case.program), self[case.backend].backend
        is_here = runs_here(backend)
        # No runner can have an exclusive device while this process has it.
        if is_here and (backend.is_exclusive or not (stage.graph and stage.graph.may_not_end)):
            return run_here(case)
        copies, key = self._copies.setdefault(case.program.target, {}), (stage.plain.inputs, backend.interpreter)
        if key not in copies:
            copies[key] = self._copy(stage.plain, backend)
        if isinstance(copy := copies[key], str):
            if is_here:
                return run_here(case)
            # If the backend is absent, that is the thing to say.
            self[case.backend].start()
            advice = "give it as 'module:name'"
            raise UsageError(f"the backend {backend.name} needs a process of its own, and {copy}; {advice}")
        outcome = self[case.backend].run(case, seconds, copy)
        # A copy may lack rules that were registered here, as for a primitive of the user's.
        return run_here(case) if outcome.problem is Kind.ERROR and is_here else outcome

    def _copy(self, program: Program, backend: Backend) -> list[str] | str:
        """Lines that define a copy of a function object in a runner, or else why there are none."""
        from fuzzer.execution.local import fingerprint_here

        if backend.interpreter != sys.executable:
            # Another Python cannot read our bytecode, so it gets the function's source.
            lines = program.target.stored(program).code(program).setup
        else:
            try:
                data = base64.b64encode(cloudpickle.dumps(dict(program.target.code(program).objects))).decode()
            except Exception as error:
                return f"the function cannot be pickled ({error})"
            path = f"import base64, pickle, sys; sys.path += [each for each in {sys.path!a} if each not in sys.path]"
            lines = (path, f"globals().update(pickle.loads(base64.b64decode({data!a})))")
        outcome = self._fingerprint(program, lines, self.timeout)
        if outcome.problem:
            return f"a copy of the function does not work there ({outcome.message})"
        if outcome.value != fingerprint_here(program):
            return "a copy of the function computes something else there, as it reads state that only this process has"
        return list(lines)


@contextmanager
def active_runners() -> Iterator[Runners]:
    """Those of the checker that is at work, or else some for this block alone."""
    with ExitStack() as stack:
        if (runners := _ACTIVE.get()) is None:
            runners = Runners()
            stack.callback(runners.close)
        yield runners
