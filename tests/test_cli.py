"""The command line, as scripts and people use it."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import jax
import numpy as np
import pytest

from fuzzer.cli import VERBS
from fuzzer.cli.options import UserPath
from fuzzer.findings.corpus import Corpus
from fuzzer.targets.function import load_target
from fuzzer.targets.loading import from_modules
from tests.test_corpus import finding_at

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("verb", VERBS, ids=lambda verb: verb.name)
def test_every_verb_shows_an_example(cli, verb):
    ran = cli(verb.name, "--help")
    assert ran.status == 0
    assert f"python -m fuzzer {verb.name}" in ran.out.partition("Example")[2]


def test_help_loads_no_numerics():
    code = "import sys, fuzzer.cli; print({'numpy', 'jax', 'hypothesis', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["run", "jnp.tanhh"], "jax.numpy.tanh"),
        (["run", "jnp.exp", "--dtype", "flaot32"], "float32"),
        (["run", "jnp.exp", "--transform", "jit(vamp)"], "vmap"),
        (["run", "jnp.exp", "--transform", "jit(vmap"], "jit(vmap(grad))"),
        (["run", "jnp.exp", "--backend", "cpuu"], "cpu"),
        (["run", "jnp.exp", "--time", "soon"], "90s"),
        (["run", "jnp.exp", "--fail-on", "severe"], "medium"),
        (["check", "jnp.add", "1"], "operands"),
        (["check", "jnp.exp", "one"], "not a number"),
        (["check", "jnp.exp", "[[1, 2], [3]]"], "differ in length"),
        (["check", "jnp.sum", "[1, 2]", "--kw", "axsi=0"], "axis"),
        (["check", "jnp.sum", "[1, 2]", "--kw", "axis=3"], "axis 3"),
        (["check", "jnp.exp", "[1, 2]", "--transform", "grad"], "scalar output"),
        (["check", "jnp.exp", "1", "--transform", "vmap"], "leading axis"),
        (["check", "jnp.exp", "1", "--transform", "grad", "--wrt", "1"], "wrt"),
        (["check", "jnp.exp", "1", "--dtpye", "float16"], "--dtpye"),
        (["run", "jnp.exp", "--shard", "0/2"], "from 1 to N"),
        (["run", "jnp.exp", "--resume"], "--out"),
        (["run", "jnp.exp", "--out", "corpus/night"], "would mix"),
        (["merge", "nowhere"], "no directory nowhere"),
        (["merge", "."], "neither a corpus"),
        (["show", "abc", "--corpus", "."], "unknown finding"),
        (["accept", "abc", "--reason", "x"], "read-only"),
        (["replay", "--update"], "read-only"),
        (["replay", "--corpus", "nowhere"], "no corpus at nowhere"),
        (["list", "--corpus", "~nobody-at-all/x"], "no user's home"),
        (["run", "jnp.exp", "--corpus", ""], "not a path"),
    ],
)
def test_bad_usage_gets_one_line_that_helps(cli, arguments, hint):
    ran = cli(*arguments)
    assert (ran.status, ran.out, len(ran.err.splitlines())) == (2, "", 1)
    assert hint in ran.err


@pytest.mark.newest
def test_check_reads_negative_numbers_keywords_and_files(cli, tmp_path):
    np.savez(tmp_path / "both.npz", a=np.eye(2), b=np.array([1.0, -2]))
    assert cli("check", "jnp.linalg.solve", "both.npz", "--json").json["got"] == [1, -2]
    assert cli("check", "jnp.exp", "-inf", "--json").json["got"] == 0
    summed = cli("check", "jnp.sum", "[[1, -2], [4, 8]]", "--kw", "axis=1", "--kw", "where=[true, false]", "--json")
    assert (summed.status, summed.json["verdict"], summed.json["exact"]) == (0, "pass", ["1.0", "4.0"])


def test_what_could_not_be_checked_exits_3(cli):
    assert cli("check", "jnp.linalg.inv", "[[2]]", "--dtype", "float16").status == 3
    ran = cli("run", "jnp.linalg.inv", "--dtype", "float16", "--workers", 0)
    assert ran.status == 3
    assert "skipped jax.numpy.linalg.inv: it takes only float32" in ran.out


def test_with_no_corpus_the_package_s_own_is_read_and_its_findings_are_marked(cli):
    known = cli("list", "jax.numpy.tanh", "--json").json["findings"][0]
    before = Path(known["path"]).read_bytes()
    assert cli("replay", known["id"], "--json").json["results"][0]["status"] in ("reproduced", "skipped", "fixed")
    assert (known["known_upstream"], Path(known["path"]).read_bytes()) == (True, before)
    assert "github.com/jax-ml/jax/issues" in cli("report", known["id"]).out
    assert not Path("corpus").exists()


def test_defaults_come_from_pyproject(cli, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.fuzzer]\ncases = 3\nseed = 5\nworkers = 0\ndtype = ["float16"]\n')
    summary = cli("run", "jnp.negative", "--json").json
    assert (summary["cases"], summary["seed"]) == (3, 5)
    (tmp_path / "pyproject.toml").write_text('[tool.fuzzer]\nfail_no = "low"\n')
    ran = cli("list")
    assert ran.status == 2
    assert "fail-on" in ran.err


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.mark.parametrize("written", ["~/x", "$HOME/x", "${HOME}/x"])
def test_a_configured_path_may_be_in_the_home_directory(cli, tmp_path, home, written):
    saved = Corpus(home / "theirs").add(finding_at(np.float32([1])))
    (tmp_path / "pyproject.toml").write_text(f'[tool.fuzzer]\ncorpus = "{written}"\n')
    assert cli("merge", "~/theirs").status == 0
    assert [path.name for path in Corpus(home / "x").paths()] == [saved.path.name]
    assert {path.name for path in tmp_path.iterdir()} == {"home", "pyproject.toml"}
    assert saved.finding.id in cli("show", f"~/{saved.path.relative_to(home)}").out


def test_every_option_that_is_a_path_expands_the_home_directory(home):
    paths = [option.type for verb in VERBS for option in verb.params if isinstance(option.type, click.Path)]
    assert {type(each) for each in paths} == {UserPath}
    assert {each.convert("~/x", None, None) for each in paths} == {home / "x"}


def test_values_and_modules_may_be_in_the_home_directory(cli, home):
    (home / "x.csv").write_text("-1.5\n")
    assert cli("check", "jnp.abs", "~/x.csv", "--got=1.5").status == 0
    (home / "at_home.py").write_text("def double(x): return 2 * x")
    target = load_target("~/at_home.py:double", 1)
    assert target.name == "home/at_home.py:double"
    stored = SimpleNamespace(name=target.name, operands=("x",), trusts_its_rules=False, reference="", call="")
    assert from_modules(["~/at_home.py"])(stored).name == target.name


@pytest.mark.parametrize(
    ("key", "value", "cause", "instead"),
    [
        ("fail-on", "High", "'high'", "high"),
        ("corpus", "$NO_SUCH_VARIABLE/x", "NO_SUCH_VARIABLE is not set", "x"),
        ("corpus", "", "not a path", "x"),
        ("timeout", "soon", "90s", "5s"),
    ],
)
def test_a_bad_default_is_blamed_on_the_file_unless_a_flag_overrides_it(cli, tmp_path, key, value, cause, instead):
    (tmp_path / "pyproject.toml").write_text(f'[tool.fuzzer]\n{key} = "{value}"\n')
    ran = cli("run", "no.such.op")
    assert ran.status == 2
    assert f"{key} in [tool.fuzzer] of pyproject.toml" in ran.err
    assert cause in ran.err
    assert "no.such.op" in cli("run", "no.such.op", f"--{key}", instead).err
    assert cli("run", "--help").status == 0


@pytest.mark.newest
def test_ops_accounts_for_every_public_function(cli):
    listing = cli("ops", "--json").json
    assert sum(op["available"] for op in listing["ops"]) >= 350
    if jax.__version__ in ("0.10.2", "0.12.1"):
        assert [gap["name"] for gap in listing["uncovered"] if "no definition" in gap["reason"]] == []


def test_an_op_that_this_jax_lacks_is_skipped(cli, plant):
    plant("del jnp.sinc")
    ran = cli("run", "jnp.sinc", "--workers", 0, "--json")
    assert (ran.status, ran.json["skipped"]) == (3, [{"op": "jax.numpy.sinc", "reason": "this JAX lacks it"}])


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="these faults are known to be in JAX 0.10.2")
def test_a_real_fault_is_found_shrunk_and_shown(cli, tmp_path):
    summary = cli(
        "run", "jax.scipy.special.i0", "--dtype", "float64", "--cases", 20, "--seed", 0, "--workers", 0, "--json"
    )
    found = {(each["order"], each["kind"], each["severity"]): each for each in summary.json["findings"]}
    assert found[0, "nonfinite", "medium"]["size"] == found[1, "inaccurate", "high"]["size"] == 1
    shown = cli("show", found[1, "inaccurate", "high"]["id"]).out
    assert "grad(jax.scipy.special.i0)(0.0) in float64" in shown
    draft = cli("report", found[0, "nonfinite", "medium"]["id"]).out
    assert all(part in draft for part in ("### Description", "```python", "### System info", "jax 0.10.2"))
