"""Findings on disk: exact, whole, and nothing but data."""

import ast
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fuzzer.findings import codec, files
from fuzzer.findings.corpus import Corpus
from fuzzer.model import Environment, Evidence, Finding, Kind, Reproducer, Severity, Sighting, Signature
from fuzzer.reports.markdown import draft
from fuzzer.reports.snippet import snippet
from strategies import FORMATS
from tests.calls import case_of

HERE = Sighting(Environment("0.10.2", "0.10.2", "cpu", "some processor"), failed=True)


def finding_at(x, severity=Severity.HIGH, reason="got 2.0, exact 1.0", region="ordinary", **options):
    case = case_of("jnp.linalg.norm", [x], {"ord": np.inf}, **options)
    reproducer = Reproducer(
        case, severity, reason, np.inf, 100.0, Evidence("elements", ("2.0",), ("1.0",), (0.1,), 0, (0,))
    )
    return Finding(
        Signature(case.program.target.name, 0, Kind.INACCURATE, region), reproducer, reproducer, seen=(HERE,)
    )


@pytest.mark.parametrize("size", [200, 5000])
@pytest.mark.parametrize("fmt", FORMATS.values(), ids=FORMATS)
@pytest.mark.filterwarnings("ignore")
def test_inputs_come_back_bit_for_bit(tmp_path, fmt, size):
    x = np.frombuffer(np.random.default_rng(0).bytes(size * fmt.dtype.itemsize), fmt.dtype)
    x = np.concatenate([x[np.isfinite(x)], fmt.round([-0.0, np.inf, np.nan])])
    # As it comes from a worker.
    finding = finding_at(pickle.loads(pickle.dumps(x)))
    Corpus(tmp_path).add(finding)
    (saved,) = Corpus(tmp_path).load()
    assert saved.finding.smallest.case.key == finding.smallest.case.key
    assert len(list(saved.path.parent.glob("*.npy"))) == (size > 256)


def test_a_file_names_no_path(tmp_path):
    finding = finding_at(
        np.float32([1]), reason="raised in /home/someone/lib/jax/core.py", backend="python:/opt/bin/python"
    )
    text = Corpus(tmp_path).add(finding).path.read_text()
    assert "someone" not in text
    assert "/opt" not in text
    assert "core.py" in text


def test_meeting_a_finding_again_adds_only_news(tmp_path):
    corpus = Corpus(tmp_path)
    first = corpus.add(finding_at(np.float32([1, 2]), Severity.MEDIUM))
    text = first.path.read_text()
    assert not corpus.add(finding_at(np.float32([1, 2, 3]), Severity.MEDIUM)).new
    assert first.path.read_text() == text
    assert corpus.add(finding_at(np.float16([1]), Severity.LOW)).finding.dtypes == ["float16", "float32"]
    worse = corpus.add(finding_at(np.float32([5, 6, 7]), Severity.HIGH))
    assert (worse.new, worse.finding.severity, len(corpus.paths())) == (True, "high", 1)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "upgrade"),
        (lambda text: text.replace('"severity": "high"', '"severity": "dire"'), "severity"),
        (lambda text: text.replace('"backend": "cpu",\n', '"backend": "python:/bin/sh",\n'), "backend"),
        (lambda text: text.replace('["1.0", "2.0"]', '["1.0"]'), "has 1 values"),
        (lambda text: text.replace('"values": ["1.0", "2.0"]', '"file": "../../x.npy"'), "file"),
        (lambda text: text.replace('  "status"', '<<<<<<< HEAD\n  "status"'), "merge conflict on line 5"),
        (lambda text: "[" * 100_000, "nested too deeply"),
    ],
)
def test_a_damaged_file_is_named_and_never_overwritten(tmp_path, damage, fault):
    corpus, finding = Corpus(tmp_path), finding_at(np.float32([1, 2]))
    corpus.add(finding_at(np.float32([1]), region="huge"))
    path = corpus.add(finding).path
    path.write_text(damaged := damage(path.read_text()))
    assert len(corpus.load()) == 1
    assert path.name in corpus.problems[0]
    assert fault in corpus.problems[0]
    corpus.add(finding)
    assert damaged in [each.read_text() for each in path.parent.iterdir()]


def test_a_file_that_an_editor_has_saved_reads_the_same(tmp_path):
    saved = Corpus(tmp_path).add(finding_at(np.float32([1, 2])))
    edited = json.dumps(json.loads(saved.path.read_text()), indent=8).replace("\n", "\r\n")
    saved.path.write_bytes(edited.encode("utf-8-sig"))
    assert Corpus(tmp_path).find(saved.finding.id[:5]).finding.smallest.case.key == saved.finding.smallest.case.key


def _places(value, place=()):
    yield place
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from _places(item, (*place, key))


DOCUMENT = json.loads(codec.encode(finding_at(np.float32([[1, 2]]), transform="jit(vmap)"))[0])
HOSTILE = "1\nimport sys; sys.intruded()#"
REPLACEMENTS = st.sampled_from([None, True, -1, 10**30, 0.5, "", "x", HOSTILE, [], [HOSTILE], [[1]], {}, {HOSTILE: 1}])


@seed(0)
@settings(max_examples=600, deadline=None, database=None)
@given(st.sampled_from(list(_places(DOCUMENT))[1:]), REPLACEMENTS)
def test_any_edit_is_refused_or_stays_data(place, replacement):
    document = parent = json.loads(json.dumps(DOCUMENT))
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = replacement
    try:
        script = snippet(codec.decode(json.dumps(document).encode(), lambda name: b""))
    except ValueError as refusal:
        assert str(refusal)
    else:
        assert "intruded" not in {getattr(node, "attr", None) for node in ast.walk(ast.parse(script))}


def test_users_text_stays_text_in_a_draft():
    finding = finding_at(np.float32([1]), reason="<img src=x> ``` [link](x)\n# heading")
    prose = draft(replace(finding, upstream="<script>")).partition("````python")[0]
    assert r"\<img src=x\> \`\`\` \[link\](x) \# heading" in prose


def test_a_half_shrunk_failure_is_kept_only_if_nothing_like_it_is_known(tmp_path):
    corpus, unfinished = Corpus(tmp_path), replace(finding_at(np.float32([1e30]), region="huge"), cut_short=True)
    known = corpus.add(finding_at(np.float32([1]), Severity.LOW))
    assert corpus.add(unfinished).new
    assert not corpus.add(replace(unfinished, signature=replace(unfinished.signature, region="tiny"))).new
    assert {path.stem for path in corpus.paths()} == {known.finding.id, unfinished.id}


def test_merging_what_is_known_takes_one_lock_and_encodes_nothing(cli, tmp_path, monkeypatch):
    for name in ("theirs", "corpus"):
        for region, size in (("ordinary", 1), ("huge", 2), ("tiny", 300)):
            path = Corpus(tmp_path / name).add(finding_at(np.ones(size, np.float32), region=region)).path
    reformatted = Corpus(tmp_path / "theirs").add(finding_at(np.ones(2, np.float32), region="huge")).path
    reformatted.write_text(json.dumps(json.loads(reformatted.read_text())))
    locks, lock = [], files.FileLock
    with monkeypatch.context() as counting:
        counting.setattr(files, "FileLock", lambda path: locks.append(path) or lock(path))
        counting.setattr(codec, "encode", pytest.fail)
        assert [each["new"] for each in cli("merge", "theirs", "--json").json["findings"]] == [False] * 3
    assert len(locks) == 1

    # The same text is not the same finding, if an array beside it is lost.
    (array,) = path.parent.glob("*.npy")
    array.unlink()
    assert "is missing" in cli("merge", "theirs").err
    assert len(Corpus(tmp_path / "corpus").load()) == 3
