"""A module as the target: inferred operands, recorded calls, and findings that replay once the library is named."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.libraries import is_confirmed
from fuzzer.cli.config import settled_operands
from fuzzer.drawing.cells import with_stack
from fuzzer.errors import UsageError
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.known import OF_LIBRARIES
from fuzzer.libraries.members import find_targets, recorded_targets, split_pattern
from fuzzer.libraries.recorded import lines_of, read_calls
from fuzzer.libraries.recording import Recorder
from fuzzer.model.cells import Draw
from fuzzer.targets.invocations import function_from
from fuzzer.targets.modules import Module


@pytest.fixture
def tinylib(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "data/tinylib", tmp_path / "tinylib")
    monkeypatch.chdir(tmp_path)
    return Module.named("tinylib").imported_names() and sys.modules["tinylib"]


def found(pattern, settled=None):
    result = find_targets(*split_pattern(pattern), settled or {})
    return {target.name.partition(":")[2]: target for target in result.targets}, result.skipped


def operands(target):
    return {
        name: (spec.dtype, spec.shape, spec.constraint or spec.below or (spec.domain.low, spec.domain.high))
        for name, spec in zip(target.operands, target.specs, strict=True)
    }


def test_each_clue_is_used(tinylib):
    targets, skipped = found("tinylib")
    real, positive = (-1000, 1000), (0.001, 1000)
    assert {name: operands(target) for name, target in targets.items()} == {
        "softplus": {"x": ("float32", (), real)},
        "log_cosh": {"x": ("float32", (), real)},
        "total": {"x": ("float32", ("K",), real)},
        "cross_entropy": {"logits": ("float32", ("B", "K"), (-30, 30)), "labels": ("int32", ("B",), "K")},
        "entropy": {"p": ("float32", ("K",), "simplex")},
        "project": {"w": ("float32", ("rows", 2), real), "x": ("float32", (2,), real)},
        "apply": {"w": ("float32", ("N0", "N1"), (0.0001, 0.9999)), "x": ("float32", ("N1",), real)},
        "Exponential.log_prob": {"rate": ("float32", (), positive), "value": ("float32", (), positive)},
        "Exponential.cdf": {"rate": ("float32", (), positive), "value": ("float32", (), positive)},
        "Exponential.mean": {"rate": ("float32", (), positive)},
        "Joint.mean": {"rate": ("float32", (), positive)},
    }
    assert list(skipped) == ["tinylib:Joint.log_prob", "tinylib:mystery"]


def test_the_listed_line_settles_what_cannot_be_inferred(tinylib, tmp_path):
    line = re.search(r'"tinylib:mystery" = .*', found("tinylib:mystery")[1]["tinylib:mystery"])[0]
    corrected = line.replace('"table:', '"table = {\'a\': a}", "a:')
    (tmp_path / "pyproject.toml").write_text(f'[tool.fuzzer.operands]\n{corrected}\n"tinylib:total" = false')
    targets, skipped = found("tinylib", settled_operands())
    assert (targets["mystery"].call, list(skipped)) == ("tinylib.mystery({'a': a})", ["tinylib:Joint.log_prob"])
    assert "total" not in targets


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('softplus = ["x: f32[]"]', "must be as in"),
        ('"tinylib:softplus" = ["f32[]"]', "write 'x: f32"),
        ('"tinylib:softpluss" = false', "Nearest: softplus"),
        ('"tinylib:softplus" = ["y: f32[]"]', "unknown parameter of tinylib:softplus"),
    ],
)
def test_a_bad_line_is_named(cli, tinylib, tmp_path, table, words):
    (tmp_path / "pyproject.toml").write_text(f"[tool.fuzzer.operands]\n{table}")
    ran = cli("run", "tinylib:softplus")
    assert ran.status == 2 and words in ran.err


def test_patterns(cli, tinylib):
    assert list(found("tinylib.log_*")[0]) == ["log_cosh"]
    assert list(found("tinylib:Exp*.cdf")[0]) == ["Exponential.cdf"]
    assert "Nearest: softplus" in cli("run", "tinylib:softpluss").err
    assert "unknown op" in cli("run", "nosuchlib.losses").err


@pytest.mark.parametrize(
    "call",
    ["open('x')", "tinylib.np.save('x', x)", "tinylib.total(x).sum.__self__", "[x for x in ()]", "tinylib.__loader__"],
)
def test_a_call_from_a_file_reaches_only_what_the_library_defines(tinylib, call):
    with pytest.raises(UsageError, match="cannot make the call"):
        function_from(Module.named("tinylib"), call, ["x"])


def test_a_run_finds_the_planted_faults_and_they_replay_and_stand_alone(cli, tinylib, tmp_path):
    names = "tinylib:log_cosh", "tinylib:softplus", "tinylib:Exponential.cdf", "tinylib:mystery"
    ran = cli("run", *names, "--cases", 9, "--seed", 0, "--workers", 0, "--transform", "vmap", "--json")
    document = json.loads(ran.out)
    assert {finding["op"] for finding in document["findings"]} == {"tinylib:log_cosh", "tinylib:Exponential.cdf"}
    assert (document["targets"]["total"], document["targets"]["reached"]) == (4, 3)
    assert [each["name"] for each in document["targets"]["skipped"]] == ["tinylib:mystery"]
    first = next(finding["id"] for finding in document["findings"] if "cdf" in finding["op"])
    assert "--module tinylib" in cli("replay", first).out
    assert {each["status"] for each in json.loads(cli("replay", "tinylib", "--json").out)["results"]} == {"reproduced"}
    (tmp_path / "snippet.py").write_text(cli("report", first, "--format", "py").out)
    snippet = subprocess.run([sys.executable, "snippet.py"], capture_output=True, text=True, check=False)
    assert (snippet.returncode, snippet.stdout[:3]) == (1, "got")


def test_a_failure_whose_turn_never_comes_is_stored_as_it_was_met(cli, tinylib, monkeypatch):
    monkeypatch.setattr("fuzzer.campaign.settings.Settings.is_wide", True)
    monkeypatch.setattr("fuzzer.campaign.backlog.Backlog.take", lambda *_, **__: None)
    name = "tinylib:Exponential.cdf"
    document = json.loads(cli("run", name, "--cases", 1, "--seed", 0, "--workers", 0, "--json").out)
    assert [(each["op"], each["flaky"]) for each in document["findings"]] == [(name, False)]
    assert [text for text in document["warnings"] if "no time" in text] == [
        f"no time was left to shrink the failures of {name}; `diagnose` names their causes"
    ]
    assert cli("replay", "tinylib").out.startswith("reproduced")
    assert "cancellation at `sub`" in cli("diagnose", "--module", "tinylib").out


def test_a_value_of_several_arrays_is_settled_by_the_listed_line(tinylib):
    line = re.search(r"= (\[.*)", found("tinylib:Joint")[1]["tinylib:Joint.log_prob"])[1]
    targets, _ = found("tinylib:Joint", {"tinylib:Joint": json.loads(line.replace("LOW..HIGH", "0..1"))})
    assert targets["Joint.log_prob"].call == "tinylib.Joint(rate).log_prob([x])"


def test_everyday_inputs_keep_to_the_plan_and_have_ties():
    targets, _ = found("numpyro.distributions:Uniform.cdf")
    cell = with_stack("float32", ("vmap",), plain=True)
    cell = type(cell)(**vars(cell) | {"batched_elements": 256})
    low, value, high = next(targets["Uniform.cdf"].draw(Draw(cell, 0))).inputs[0]
    assert np.all((low < value) & (value < high)) and len(np.unique(low)) > 100
    loc, scale, value = next(found("numpyro.distributions:Normal.cdf")[0]["Normal.cdf"].draw(Draw(cell, 0))).inputs[0]
    assert np.any(loc == value) and np.any(value == 0) and scale.min() >= 0.001
    assert abs(value[value != 0]).min() >= 0.99e-6


def test_declared_constraints_and_supports():
    def of(name):
        return operands(found(f"numpyro.distributions:{name}.log_prob")[0][f"{name}.log_prob"])

    assert of("Dirichlet")["value"] == ("float32", ("K",), "simplex")
    assert of("CategoricalLogits")["value"] == ("int32", (), "K")
    assert of("MultivariateNormal")["covariance_matrix"] == ("float32", ("K", "K"), "positive-definite")
    assert of("Wishart")["concentration"] == ("float32", (), (5, 1000))
    binomial = found("numpyro.distributions:BinomialProbs.log_prob")[0]["BinomialProbs.log_prob"]
    assert binomial.specs[binomial.operands.index("total_count")].above == binomial.operands.index("value")


def test_recorded_calls_keep_their_structure_and_what_their_values_share(tinylib, tmp_path):
    recorder, original = Recorder(["tinylib"]), tinylib.total
    with recorder.open():
        tinylib.cross_entropy(np.float32([[1, -2, 3], [0, 1, 2]]), np.array([2, 0]), smoothing=0.1)
        tinylib.entropy(np.float32([0.25, 0.75]))
        tinylib.total(np.float32([2, 5]))
        tinylib.total(np.float32([3, 0.5, 7]))
        assert tinylib.Exponential(2.0).cdf(np.float32([1, 3])).shape == (2,)
        tinylib.mystery({"a": 1.5, "b": object()})
        with pytest.raises(TypeError):
            tinylib.softplus("text")
    assert tinylib.total is original
    assert recorder.left_out == {"tinylib:mystery": "it takes a object, which is not plain data"}
    (tmp_path / "calls.jsonl").write_bytes(lines_of(recorder.calls))
    targets = recorded_targets(read_calls(tmp_path / "calls.jsonl"), [split_pattern("tinylib")]).targets
    assert {target.call: [each[2] for each in operands(target).values()] for target in targets} == {
        "tinylib.cross_entropy(logits, labels, smoothing=0.1)": [(-30, 30), "N1"],
        "tinylib.entropy(p)": ["simplex"],
        "tinylib.total(x)": [(0.001, 1000)],
        "tinylib.Exponential(rate).cdf(value_)": [(0.001, 1000)] * 2,
    }
    assert "bfloat16" in targets[0].op.dtypes


def test_a_suite_is_recorded_and_then_fuzzed(cli, tinylib, tmp_path):
    (tmp_path / "test_it.py").write_text("from tinylib import log_cosh\ndef test_it(): assert log_cosh(-3.0) > 2")
    command = [sys.executable, "-m", "pytest", "--fuzz-record", "calls.jsonl", "--fuzz-module", "tinylib", "test_it.py"]
    assert "1 calls recorded" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    ran = cli("run", "--calls", "calls.jsonl", "--cases", 2, "--seed", 0, "--workers", 0, "--json")
    assert {finding["op"] for finding in json.loads(ran.out)["findings"]} == {"tinylib:log_cosh"}
    (tmp_path / "calls.jsonl").write_text("{}")
    assert "line 1 of calls.jsonl" in cli("run", "--calls", "calls.jsonl").err


def test_the_packaged_findings_run_only_when_their_library_is_named(cli):
    stored = [saved.finding for saved in Corpus(OF_LIBRARIES).load()]
    assert len({finding.cause for finding in stored}) >= 40
    assert not any(finding.target.is_jaxs for finding in stored)
    one = next(finding.id for finding in stored if finding.op == "optax.losses:log_cosh")
    assert "skipped" in cli("replay", one).out.split()[0]
    assert cli("replay", one, "--module", "optax").out.split()[0] in ("reproduced", "fixed")
    assert "optax 0." in cli("report", one).out
    assert "no finding about a library called nosuch" in cli("replay", "nosuch").err


def test_a_fault_of_a_framework_is_put_at_the_frameworks_line(cli, tinylib, monkeypatch):
    monkeypatch.setattr("fuzzer.graph.origins._FRAMEWORKS", re.compile("tinylib"))
    ran = cli("run", "tinylib:Exponential.cdf", "--cases", 1, "--seed", 0, "--workers", 0, "--json")
    assert "Exponential.cdf: `return 1 - " in json.loads(ran.out)["findings"][0]["cause"]


def test_each_packaged_finding_has_a_draft_with_its_cause_and_its_release(cli):
    for saved in Corpus(OF_LIBRARIES).load():
        draft, library = cli("report", saved.path).out, re.match(r"\w+", saved.finding.op)[0]
        assert "Likely cause" in draft and f"\n- {library} 0." in draft and "untraced" not in draft, saved.path


def test_float64_confirms_a_finding_and_not_one_with_a_wrong_exact_value():
    (saved,) = Corpus(OF_LIBRARIES).about("numpyro.distributions:Weibull.cdf")
    seen = saved.finding.smallest
    spoiled = replace(seen, evidence=replace(seen.evidence, exact=(str(1.01 * float(seen.evidence.exact[0])),)))
    assert is_confirmed(saved.finding) and not is_confirmed(replace(saved.finding, smallest=spoiled))
