"""A call from a function's docstring, whose examples are run as far as the first call of it."""

import doctest
import inspect
import io
from contextlib import redirect_stdout, suppress
from typing import Any

from fuzzer.execution.text import IMPORTS
from fuzzer.libraries.plans import Plan, Unfit, attempting
from fuzzer.libraries.recorded import working_plan
from fuzzer.libraries.recording import Recorder
from fuzzer.targets.invocations import import_name
from fuzzer.targets.modules import Module


def plan_from_examples(module: Module, name: str, thing: Any) -> Plan | None:
    with suppress(Unfit, ValueError):
        examples = doctest.DocTestParser().get_examples(inspect.getdoc(thing) or "")
        if inspect.isclass(thing) or not any(f"{name}(" in example.source for example in examples):
            return None
        recorder, source, names = Recorder([import_name(module)]), import_name(module), dict[str, Any]()
        with attempting(), recorder.open(), redirect_stdout(io.StringIO()):
            exec(f"{IMPORTS}\nimport {source}\nfrom {source} import *", names)
            for example in examples:
                exec(example.source, names)
                if calls := [call for call in recorder.calls if call.target == f"{source}:{name}"]:
                    break
        return working_plan(module, calls[:1]) if calls else None
    return None
