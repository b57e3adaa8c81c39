import gc
import itertools
import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import psutil
import pytest

from fuzzer.checking.checker import Checker
from fuzzer.cli import main

# A test run in the background has SIGINT ignored, which its children would inherit.
_AS_FROM_A_TERMINAL = (
    "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


def pytest_configure():
    # Each of the hundreds of processes that the tests start would have OpenBLAS spin up threads that it never needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """What the tests compile, some of it from planted faults, stays out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
        yield


@pytest.fixture(scope="module", autouse=True)
def _spare_the_collector():
    """Modules and JAX's caches are millions of objects that never die, and each full collection would walk them."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_quick_repairs(request, monkeypatch):
    """Each would add seconds to a test about something else."""
    if request.path.name != "test_repair.py":
        monkeypatch.setattr("fuzzer.api.checking._with_repair", lambda checker, case, result: result)
        monkeypatch.setattr("fuzzer.cli.triage._quick_repair", lambda finding, modules: None)


@pytest.fixture(scope="session")
def checker():
    # A loaded test machine must not turn a slow compilation into a hang.
    with Checker(timeout=120) as shared:
        yield shared


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    # Without --seed, each run still gets another one, but the same ones whenever the test is run.
    fresh = itertools.count()
    monkeypatch.setattr("secrets.randbelow", lambda _: next(fresh))

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        return Ran(ending.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Changes JAX in every process that is started from now on. `plant("")` mends it again."""
    folder = tmp_path / "planted"
    folder.mkdir()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write(source):
        fault = "import os, time, jax, jax.numpy as jnp, numpy as np\n" + textwrap.dedent(source)
        # A campaign and its workers never load JAX, and would only start more slowly.
        is_runner = "not any(word == '-m' or 'fuzzer.workers' in word for word in sys.orig_argv)"
        (folder / "sitecustomize.py").write_text(f"import sys\nif {is_runner}:\n    exec({fault!r})\n")

    return write


@pytest.fixture
def start(tmp_path):
    """Starts the command line as a shell would, in a process of its own."""
    processes = []

    def run(*arguments):
        command = [sys.executable, "-c", _AS_FROM_A_TERMINAL, "-m", "fuzzer", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(psutil.Popen(command, cwd=tmp_path, start_new_session=True, **pipes))
        return processes[-1]

    yield run
    for process in processes:
        if process.poll() is None:
            process.kill()
        process.communicate()
