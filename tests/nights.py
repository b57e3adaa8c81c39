"""Made-up nights, for the tests of their reports."""

import itertools
from dataclasses import replace

import numpy as np

from fuzzer.model import (
    Case,
    Environment,
    Evidence,
    Finding,
    Kind,
    Program,
    Reproducer,
    Severity,
    Sighting,
    Signature,
    Spec,
    Status,
    Verdict,
)
from fuzzer.reports.night import Entry, News, Night
from fuzzer.targets.base import Stored
from tests.calls import case_of

HERE = Environment("0.10.2", "0.10.2", "cpu", "some processor")
# Markup of every kind that a report is written in, and characters that XML or UTF-8 cannot hold.
AWKWARD = (
    "</script></pre>\"'><img src=x onerror=\"document.title='ran'\"> {{ 7*7 }} ]]> <!-- &amp; [a](b) **c** `d` | @e"
    "\n# heading\nraise SystemExit(7)\r\x00\x1b[31m\x0b\u202e\ud800\uffff end"
)
# What each op gives, where 2 is exact.
SHARING = {"sin": "2.00002", "cos": "3.0", "tan": "2.2", "exp": "2.5"}


def finding_of(op, severity=Severity.HIGH, dtype="float32", backend="cpu", region="small", kind=Kind.INACCURATE):
    case = case_of(op, [0.5], {}, dtype=dtype, backend=backend)
    evidence = Evidence("elements", ("0.4797",), ("0.479425539",), (5e-6,), 0, (0,), condition=0.9)
    reproducer = Reproducer(case, severity, "got 0.4797, exact 0.479425539", 5000.0, 100.0, evidence)
    seen = (Sighting(replace(HERE, backend=backend), failed=True),)
    return Finding(Signature(case.program.target.name, 0, kind, region), reproducer, reproducer, seen=seen)


def small_night():
    fixed = replace(finding_of("jnp.exp"), seen=(Sighting(HERE, failed=False, fixed=True),), status=Status.FIXED)
    return Night(
        seed=41,
        seconds=90.0,
        environments=[HERE],
        entries=[
            Entry(finding_of("jnp.tan"), News.KNOWN),
            Entry(finding_of("jnp.cos", Severity.MEDIUM, "float64"), News.REGRESSED),
            Entry(finding_of("jnp.sinh", Severity.LOW, "bfloat16", "emulated-bf16"), News.NEW),
            Entry(finding_of("jnp.sin"), News.NEW),
            Entry(fixed, News.FIXED),
            Entry(finding_of("jnp.log", kind=Kind.CRASH), News.FLAKY),
            Entry(finding_of("jnp.sqrt", backend="gpu"), News.SKIPPED, "the backend gpu is not available"),
        ],
        coverage={
            ("jax.numpy.sin", "float32", "eager", Verdict.PASS): 10,
            ("jax.numpy.sin", "float32", "jit(grad)", Verdict.FAIL): 2,
            ("jax.numpy.sin", "float64", "grad", Verdict.PASS): 5,
            ("jax.numpy.exp", "float32", "jit", Verdict.PASS): 7,
            ("jax.numpy.i0", "float64", "vmap", Verdict.UNCHECKED): 3,
        },
        set_aside={("jax.numpy.i0", Verdict.UNCHECKED, "mpmath gave up"): 3},
        skipped={"jax.scipy.special.erfcx": "this JAX lacks it"},
        not_reached=["jax.numpy.cbrt"],
    )


def _failing(op, cause, got, exact, **options):
    finding = finding_of(op, **options)
    evidence = replace(finding.smallest.evidence, got=(got,), exact=(exact,))
    reproducer = replace(finding.smallest, reason=f"got {got}, exact {exact}", evidence=evidence)
    return replace(finding, smallest=reproducer, worst=reproducer, cause=cause)


def night_of_causes():
    """Three new findings share a cause with a known one. Their region keeps their ids apart from the package's own."""
    shared, low = "overflow in `x - loc` of a test", {"severity": Severity.LOW, "region": "made up"}
    atan = _failing("jnp.atan", "a made-up rule", "1.001", "1.0", region="made up")
    fix = Sighting(replace(HERE, jax="0.12.2"), failed=False, fixed=True)
    atan = replace(atan, seen=(*atan.seen, fix), status=Status.FIXED, upstream="https://example.org/issues/1?a=b&c=d")
    silu = replace(_failing("jax.nn.silu", "a made-up kernel", "nan", "1.0", **low), upstream="javascript:alert(1)")
    sharing = [_failing(f"jnp.{op}", shared, got, "2.0", **low) for op, got in SHARING.items()]
    return Night(
        seed=3,
        seconds=60.0,
        environments=[HERE],
        entries=[*(Entry(each, News.NEW) for each in (*sharing[:3], silu, atan)), Entry(sharing[3], News.KNOWN)],
        coverage={("jax.numpy.sin", "float32", "jit(grad)", Verdict.PASS): 4},
        not_reached=["jax.numpy.cos"],
        examples=4096,
        targets=2,
        never_tried={
            "jax.numpy.sin": ["float16/0/jit/cpu", "float16/0/vmap/cpu", "float64/1/jit/cpu"],
            "jax.numpy.cos": ["float16/0/jit/cpu"],
        },
    )


def ids_of(night):
    """By the last part of the op's name."""
    return {entry.finding.op.rpartition(".")[2]: entry.finding.id for entry in night.entries}


def awkward_night():
    """AWKWARD stands wherever text can come from a user, a file or an error."""
    name, x = f"{AWKWARD}.py:loss".replace("\ud800", ""), np.float32(0.5)
    function = Stored(name, ("x",), (Spec((), "float32"),), is_importable=True)
    case = Case(Program(function, ("x",), (Spec.of(x),), (("mode", AWKWARD),)), (np.asarray(x),))
    reproducer = replace(finding_of("jnp.sin").smallest, case=case, reason=AWKWARD)
    seen = Environment(AWKWARD, AWKWARD, AWKWARD, AWKWARD)
    signature = Signature(name, 0, Kind.INACCURATE, "any", (AWKWARD,))
    finding = Finding(signature, reproducer, reproducer, (), (Sighting(seen, True),), upstream=AWKWARD)
    finding = replace(finding, cause=AWKWARD)
    accepted = replace(finding_of("jnp.cos"), status=Status.ACCEPTED, status_reason=AWKWARD)
    return Night(
        seed=1,
        seconds=1.0,
        environments=[seen],
        entries=[Entry(finding, News.NEW, AWKWARD), Entry(accepted, News.KNOWN)],
        coverage={(AWKWARD, "float32", "eager", Verdict.UNCHECKED): 1},
        set_aside={(AWKWARD, Verdict.UNCHECKED, AWKWARD): 1},
        skipped={f"{AWKWARD}2": AWKWARD},
        not_reached=[f"{AWKWARD}3"],
        warnings=[AWKWARD],
        started=AWKWARD,
        never_tried={AWKWARD: [AWKWARD]},
    )


def large_night(ops=500, findings=400, stacks=("eager", "jit", "vmap", "grad", "jit(vmap(grad))")):
    rng, names = np.random.default_rng(0), [f"jax.numpy.op{k}" for k in range(ops)]
    cells = itertools.product(names, ("float32", "float64", "float16", "bfloat16"), stacks)
    coverage = {(*cell, Verdict.PASS): int(rng.integers(1, 200)) for cell in cells}
    entries = [
        Entry(finding_of(("jnp.sin", "jnp.cos")[k % 2], list(Severity)[k % 3], region=f"r{k}"), list(News)[k % 5])
        for k in range(findings)
    ]
    return Night(seed=7, seconds=28800.0, environments=[HERE], entries=entries, coverage=coverage)
