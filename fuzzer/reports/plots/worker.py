"""A process that measures profiles. Each line of its input names a request's file, and is answered by one line."""

import os
import pickle
import sys
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from fuzzer.errors import UsageError, own_fault
from fuzzer.findings import codec
from fuzzer.findings.replay import from_modules, runnable
from fuzzer.reports.plots.measuring import measure
from fuzzer.reports.plots.profile import Profile
from fuzzer.verdict.judge import Judge

# Less than a campaign allows, since a point that is given up costs only itself.
_SECONDS_FOR_A_CALL = 4.0


@dataclass(frozen=True)
class Request:
    """The finding comes as its corpus file would have it, since a user's function cannot be pickled."""

    text: str
    beside: dict[str, bytes]
    backend: str
    modules: tuple[str, ...]
    seconds: float


def _answer(judge: Judge, request: Request) -> Profile | str:
    try:
        reproducer = codec.decode(request.text.encode(), request.beside.__getitem__).smallest
        case = replace(runnable(reproducer.case, from_modules(request.modules)), backend=request.backend)
        return measure(judge, replace(reproducer, case=case), request.seconds)
    except UsageError as error:
        return str(error)
    except Exception as error:
        return own_fault(error)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def serve() -> None:
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.dup(1)
    # Whatever a user's module prints or reads must not touch the messages.
    os.dup2(sys.stderr.fileno(), 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with Judge(timeout=_SECONDS_FOR_A_CALL) as judge:
        for line in requests:
            path = Path(os.fsdecode(line.removesuffix(b"\n")))
            path.write_bytes(pickle.dumps(_answer(judge, pickle.loads(path.read_bytes()))))
            os.write(replies, b"\n")
