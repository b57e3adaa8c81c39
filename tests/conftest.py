import json
import os
import textwrap
from dataclasses import dataclass

import pytest

from fuzzer.cli import main
from fuzzer.verdict.judge import Judge


@pytest.fixture(scope="session")
def judge():
    # A loaded test machine must not turn a slow compilation into a hang.
    with Judge(timeout=120) as shared:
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
        preamble = "import os, time, jax, jax.numpy as jnp, numpy as np\n"
        (folder / "sitecustomize.py").write_text(preamble + textwrap.dedent(source))

    return write
