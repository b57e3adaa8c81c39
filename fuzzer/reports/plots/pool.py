"""Measure as many profiles as the time allows, in processes that can be killed when it is up."""

import os
import pickle
import select
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fuzzer.errors import own_fault
from fuzzer.findings import codec
from fuzzer.model import Kind
from fuzzer.reports.night import Entry, News
from fuzzer.reports.plots.profile import Profile
from fuzzer.reports.plots.worker import Request

OUT_OF_TIME = "the time for plots ran out first"
_WITHOUT_SIZE = {
    Kind.HANG: "a hang has no error to measure",
    Kind.CRASH: "a crash has no error to measure",
    Kind.ERROR: "an exception has no error to measure",
    Kind.WRONG_TYPE: "a wrong shape or dtype has no error to measure",
}
# Starting a worker and its JAX takes about this long.
_LEAST_SECONDS = 2.0
_SECONDS_FOR_ONE = (0.7, 10.0)
# A worker that is silent for this long is stuck in native code.
_STUCK_SECONDS = 60.0
_SERVE = "import sys; sys.path[:] = sys.argv[1:]; from fuzzer.reports.plots.worker import serve; serve()"


def _why_none(entry: Entry) -> str | None:
    if entry.news is News.SKIPPED:
        return "it was not run here"
    lacking = "no comparison was saved with it" if entry.finding.smallest.evidence is None else None
    return _WITHOUT_SIZE.get(entry.finding.kind, lacking)


class _Worker:
    def __init__(self, file: Path) -> None:
        self._file, self.finding_id, self.since = file, "", 0.0
        self._process = subprocess.Popen(
            [sys.executable, "-c", _SERVE, *sys.path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("FUZZER_DEBUG") else subprocess.DEVNULL,
            start_new_session=True,
        )

    def fileno(self) -> int:
        assert self._process.stdout
        return self._process.stdout.fileno()

    def give(self, finding_id: str, request: Request) -> None:
        """Through a file, because writing much to a pipe would wait for the worker."""
        assert self._process.stdin
        self._file.write_bytes(pickle.dumps(request))
        self.finding_id, self.since = finding_id, time.monotonic()
        with suppress(BrokenPipeError):
            self._process.stdin.write(os.fsencode(self._file) + b"\n")

    def answer(self) -> Profile | str | None:
        """None if it has died."""
        return pickle.loads(self._file.read_bytes()) if os.read(self.fileno(), 1) else None

    def close(self) -> None:
        # Its runner ends by itself once its parent is gone.
        with self._process:
            self._process.kill()


class _Pool:
    def __init__(self, entries: Sequence[Entry], deadline: float, count: int, modules: Sequence[str]) -> None:
        self.answers: dict[str, Profile | str] = {}
        self._waiting, self._deadline, self._count, self._modules = deque(entries), deadline, count, tuple(modules)
        self._workers: dict[int, _Worker] = {}

    def run(self, folder: Path) -> None:
        try:
            while (left := self._deadline - time.monotonic()) > 0:
                for slot in range(self._count):
                    self._occupy(slot, folder, left)
                if not (busy := {slot: each for slot, each in self._workers.items() if each.finding_id}):
                    return
                ready = select.select(list(busy.values()), [], [], min(left, 0.2))[0]
                for slot, worker in busy.items():
                    if worker in ready or time.monotonic() - worker.since > _STUCK_SECONDS:
                        answer = worker.answer() if worker in ready else None
                        self.answers[worker.finding_id] = answer or "the process that measured it hung or died"
                        worker.finding_id = ""
                        if answer is None:
                            self._workers.pop(slot).close()
        finally:
            for worker in self._workers.values():
                worker.close()

    def _occupy(self, slot: int, folder: Path, left: float) -> None:
        while self._waiting and not (slot in self._workers and self._workers[slot].finding_id):
            least, most = _SECONDS_FOR_ONE
            # Hundreds of known findings must not thin out the plots of a few new ones.
            peers = sum(entry.news is self._waiting[0].news for entry in self._waiting)
            seconds = min(max(left * self._count / (peers + 1), least), most, left / 3)
            finding = self._waiting.popleft().finding
            try:
                request = Request(*codec.encode(finding), finding.smallest.case.backend, self._modules, seconds)
            except Exception as error:
                self.answers[finding.id] = own_fault(error)
                continue
            if slot not in self._workers:
                self._workers[slot] = _Worker(folder / str(slot))
            self._workers[slot].give(finding.id, request)


def measure_profiles(
    entries: Sequence[Entry], seconds: float, workers: int = 1, modules: Sequence[str] = ()
) -> dict[str, Profile | str]:
    """For each finding's id its profile, or why it has none. Entries are taken in order, until `seconds` are up."""
    reasons = {entry.finding.id: _why_none(entry) for entry in entries}
    wanted = [entry for entry in entries if not reasons[entry.finding.id]]
    pool, unfinished = _Pool(wanted, time.monotonic() + seconds, workers, modules), OUT_OF_TIME
    try:
        if wanted and seconds >= _LEAST_SECONDS:
            with tempfile.TemporaryDirectory(prefix="fuzzer-plots-") as folder:
                pool.run(Path(folder))
    except KeyboardInterrupt:
        unfinished = "measuring was interrupted"
    except OSError as error:
        unfinished = f"measuring could not go on: {error.strerror}"
    return {key: reason or pool.answers.get(key, unfinished) for key, reason in reasons.items()}
