"""`backends --test` measures what a backend does, shown on backends whose arithmetic is known."""

# Products with a TF32 that nobody declared, sums in turn, and no cumsum.
POOR_HARDWARE = """
dot = jnp.dot
jnp.dot = lambda x, y, **options: dot(jax.lax.reduce_precision(x, 8, 10), y, **options)
jnp.sum = lambda x, axis=0: jax.lax.scan(lambda s, y: (s + y, None), 0 * x.take(0, axis), jnp.moveaxis(x, axis, 0))[0]
jnp.cumsum = None
"""


def probes_of(ran):
    (backend,) = ran.json["backends"]
    return {(each["name"], each["dtype"]): each for each in backend["probes"]}


def test_it_finds_the_bits_of_an_emulation_and_allows_them(cli):
    ran = cli("backends", "emulated-bf16", "--test", "--json")
    probes = probes_of(ran)
    bits = [probes[f"matrix times matrix, {level}", "float32"]["value"] for level in ("default", "high", "highest")]
    assert (ran.status, bits) == (0, [8, 16, 24])
    assert [probes["accumulator", dtype]["value"] for dtype in ("bfloat16", "float64")] == [24, 53]
    assert [probes["as results", dtype]["value"] for dtype in ("float16", "float32")] == [True, False]
    assert probes["a million equal terms", "float32"]["value"] < 100


def test_what_the_judge_does_not_allow_for_exits_1_and_what_cannot_run_is_said(cli, plant):
    plant(POOR_HARDWARE)
    ran = cli("backends", "cpu", "--test", "--json")
    probes = probes_of(ran)
    product, total = probes["matrix times matrix, highest", "float32"], probes["accumulator of jnp.sum", "float16"]
    assert ran.status == 1
    assert [(each["value"], each["is_allowed"]) for each in (product, total)] == [(11, False), (11, False)]
    assert probes["a million equal terms", "float32"]["value"] > 1000
    missing = probes["accumulator of cumsum", "float32"]
    assert (missing["is_allowed"], missing["text"].startswith("not run")) == (None, True)


def test_a_named_backend_that_is_absent_is_an_error(cli):
    ran = cli("backends", "python:true", "--test")
    assert (ran.status, "is not available" in ran.err) == (2, True)
