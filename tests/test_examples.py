"""Each example must reach the conclusion that examples/README.md states."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest

import fuzzer

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, **options):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](**options)


def test_vmap_loses_precision_only_with_tf32_products():
    results = run("vmap_precision", batch=8)
    degraded = results.pop("vmap")
    assert {result.verdict for result in results.values()} == {"pass"}
    assert (degraded.verdict, degraded.kind) == ("fail", "degraded")
    assert "about 11 significant bits" in str(degraded)
    assert "jnp.dot(" in degraded.explanation.code
    assert any('precision="highest"' in remedy for remedy in degraded.explanation.remedies)


def test_much_of_the_published_softmax_error_is_input_rounding():
    table = run("softmax_accuracy")
    assert table.same_function
    # The published total; then input rounding, the op, and the upcast op.
    expected = {
        "float32": (1.78e-7, 1.2e-7, 1.1e-7, 1.1e-7),
        "float16": (1.58e-3, 1.0e-3, 9.1e-4, 5.1e-4),
        "bfloat16": (1.16e-2, 8.0e-3, 6.0e-3, 1.4e-3),
    }
    for dtype, figures in expected.items():
        plain, upcast = table.row("softmax", dtype=dtype), table.row("upcast", dtype=dtype)
        measured = [part.mean_rel for part in (plain.total, plain.input_rounding, plain.op, upcast.op)]
        assert measured == pytest.approx(figures, rel=0.15)
        # Half an ulp of the last rounding, and the few ulp of float32 before it.
        assert dtype == "float32" or (upcast.op.max_ulp < 0.502 and upcast.rank < plain.rank)


def test_batched_inverses_stay_within_cond_times_u():
    singular, ladder, spoiled = run("batched_inverse")
    assert {result.verdict for results in singular.values() for result in results} <= {"ill-posed", "documented"}
    for level, paths in ladder.items():
        for error, verdict in paths.values():
            assert verdict == "pass"
            assert 0.01 < error / (10**level * 2.0**-24) < 6
    assert spoiled.verdict == "fail"


def test_equal_formulas_break_in_different_places():
    table = run("rival_formulas")
    assert table.same_function
    errors = {row.target: row.op.mean_ulp for row in table.rows if row.size["a"] == 1000 and row.transform == "jit"}
    assert 0.6 < errors.pop("over_reciprocal") < 1.1
    assert list(errors.values()) == pytest.approx([0.3] * 3, abs=0.1)
    assert table.row("over_reciprocal", a=1000, transform="eager").rank == 4
    assert {(row.target, row.size["batch"], row.size["a"], row.transform) for row in table.rows if row.breaks} == {
        ("times_classes", 2, 70000, "eager"),
        ("times_classes", 2, 70000, "jit"),
        ("over_reciprocal", 2, 70000, "jit"),
        ("sum_over_batch", 16384, 12, "eager"),
        ("sum_over_batch", 16384, 12, "jit"),
    }


def test_check_grads_is_right_where_that_of_jax_is_not():
    outcomes = run("gradient_checks")
    assert len(outcomes) == 10
    for (name, _), outcome in outcomes.items():
        assert outcome["fuzzer"] == ("fail" if "flipped" in name else "pass"), name
    assert outcomes["sum of 1,000 ones", "fwd"]["jax"] == "fail"
    assert outcomes["flipped, broadcast to 1,000", "fwd"]["jax"] == "pass"
    assert outcomes["flipped, times 1e-3", "rev"]["jax"] == "pass"


def test_examples_keep_to_the_public_interface():
    imported = [
        name
        for path in EXAMPLES.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names])
    ]
    assert "fuzzer" in imported
    assert not [name for name in imported if name.startswith(("fuzzer.", "strategies."))]


def test_the_language_model_passes_and_is_profiled_by_layer():
    logits, rng, width = runpy.run_path(str(EXAMPLES / "distilgpt2.py"))["logits"], np.random.default_rng(0), 24
    sides = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    shapes = {f"h.0.{name}": (width * rows, width * columns) for name, (rows, columns) in sides.items()}
    shapes |= dict.fromkeys(("h.0.ln_1", "h.0.ln_2", "ln_f"), (width,)) | dict.fromkeys(("wte", "wpe"), (16, width))
    weights = {f"{name}.weight": rng.normal(len(shape) == 1, 0.2, shape) for name, shape in shapes.items()}
    weights |= {f"{name}.bias": rng.normal(0, 0.1, shape[-1]) for name, shape in shapes.items()}
    args = {name: x.astype("bfloat16") for name, x in weights.items()}, np.arange(6)
    assert fuzzer.check(logits, *args, kwargs={"layers": 1}, transform="jit").verdict == "pass"
    assert "h.0/attn/c_attn" in fuzzer.profile(logits, *args, kwargs={"layers": 1}, transform="jit").layers
