"""The commands and the code that the manual shows work as they stand. Only their lengths are cut."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks import faults_page
from fuzzer.cli import VERBS
from fuzzer.execution.releases import release_key
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.life import fails_since
from fuzzer.verdict.exemptions import EXEMPTIONS
from tests.nights import finding_of

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These download releases, need another machine or a model, or take minutes. Other tests run their like.
ONLY_PARSED = re.compile(
    r"bisect|python:old|--scheduler|safetensors|--range|optax.losses --time|^python -m fuzzer backends  "
)
OWN_FUNCTIONS = """
import jax, jax.numpy as jnp
def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()
def softplus(x):
    return jnp.logaddexp(x, 0)
"""
RECORDED_CALL = {
    "target": "optax.losses:l2_loss",
    "call": "optax.losses.l2_loss(x)",
    "operands": {"x": {"dtype": "float32", "shape": [3]}},
}


def commands_in(page):
    text = page.read_text().replace("\\\n", " ")
    return [line.partition(" > ")[0].strip() for line in text.splitlines() if line.startswith("    python -m fuzzer ")]


def shortened(words):
    if words[0] == "sweep":
        return [*words, "--range", "0.5..2"]
    if words[0] not in ("run", "merge"):
        return words
    for option in ("--time", "--cases"):
        if option in words:
            del words[words.index(option) : words.index(option) + 2]
    return [*words, "--time", "0.1s"] if words[0] == "merge" else [*words, "--cases", "1", "--workers", "0"]


@pytest.mark.parametrize("page", [page for page in PAGES if commands_in(page)], ids=lambda page: page.name)
def test_commands(cli, tmp_path, monkeypatch, page):
    monkeypatch.setattr("fuzzer.reports.plots.scheduling._SECONDS_FOR_ONE", (0.1, 0.5))
    for name in ("losses.py", "activations.py"):
        (tmp_path / name).write_text(OWN_FUNCTIONS)
    shutil.copy(ROOT / "examples/rival_formulas.py", tmp_path)
    np.save(tmp_path / "logits.npy", np.float32([[1, 2, 3], [0, 1, -1]]))
    np.save(tmp_path / "a.npy", np.eye(2))
    (tmp_path / "b.csv").write_text("1,2\n")
    (tmp_path / "calls.jsonl").write_text(json.dumps(RECORDED_CALL))
    stored = Corpus(tmp_path / "corpus").add(finding_of("jnp.sin")).finding
    for command in commands_in(page):
        verb, *words = [stored.id if word in ("ID", "3fa9") else word for word in shlex.split(command, True)[3:]]
        next(each for each in VERBS if each.name == verb).make_context(verb, list(words))
        if not ONLY_PARSED.search(command):
            ran = cli(*shortened([verb, *words]))
            # A machine may lack a backend, and must say so.
            assert ran.status in (0, 1) or "not available" in ran.err or verb == "backends", (command, ran)


@pytest.mark.parametrize(
    "name",
    ["README.md", "docs/accuracy.md", "docs/models.md", "docs/programs.md", "docs/repair.md", "docs/verdicts.md"],
)
def test_code(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    exec("\n".join(blocks), {"__name__": "manual"})
    assert blocks
    assert name != "README.md" or "cancellation in `sub`" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_manual_lists_every_exemption():
    rows = re.findall(r"^\| (.*?) \|", (ROOT / "docs/verdicts.md").read_text(), re.MULTILINE)
    assert set(EXEMPTIONS) <= {name for row in rows for name in row.split(", ")}


def test_the_page_of_faults_has_20_causes_that_the_newest_jax_still_has():
    corpus, ids = Corpus(ROOT / "corpus"), re.findall(r"^\| `(\w{6})`", faults_page.PAGE.read_text(), re.MULTILINE)
    findings = [corpus.find(each).finding for each in ids]
    newest = max((each.environment.jax for finding in findings for each in finding.seen), key=release_key)
    assert len({finding.cause for finding in findings}) == 20
    assert all(fails_since(finding, newest) for finding in findings)


def test_the_page_of_faults_is_that_of_the_corpus():
    assert faults_page.page() == faults_page.PAGE.read_text()
