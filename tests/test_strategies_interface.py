"""What an importer of the strategies relies on: shrinking, argument errors, independence and the manual."""

import re
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import Phase, find, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import strategies as s
from tests.drawing import samples

ROOT = Path(__file__).parent.parent


def shrunk(strategy, condition=lambda _: True):
    """Hypothesis tries the simplest value first. The second draw rules that out, so it has to shrink."""
    value, _ = find(
        st.tuples(strategy, st.integers(0, 1000)),
        lambda pair: pair[1] > 700 and condition(pair[0]),
        settings=settings(database=None, max_examples=500, phases=[Phase.generate, Phase.shrink]),
        random=Random(0),
    )
    return value


@pytest.mark.parametrize(
    ("strategy", "simplest"),
    [
        (s.dtypes(), np.float32),
        (s.dtypes(["bfloat16", "float32"]), s.FORMATS["bfloat16"].dtype),
        (s.conditioning_levels("float64"), 0),
        (s.sides(), 1),
        (s.sides(min_side=0), 1),
        (s.sides(min_side=10), 10),
        (s.shapes(), ()),
        (s.shapes(min_rank=2), (1, 1)),
        (s.shapes(min_rank=2, min_side=11), (11, 11)),
        (s.broadcastable_to((2, 3)), (2, 3)),
        (s.broadcast_shapes(3), ((), (), ())),
        (s.batch_layouts([(2, 3), (3,)], out_rank=2), s.BatchLayout(1, (0, 0), 0)),
        (s.recipes(), s.Recipe("integers")),
        (s.recipes(["edges", "unit"]), s.Recipe("edges")),
    ],
)
def test_shrinks_to_the_simplest_value(strategy, simplest):
    assert shrunk(strategy) == simplest


def test_broadcast_shapes_shrink_to_equal_shapes():
    assert shrunk(s.broadcast_shapes(2), lambda pair: len(pair[0]) == 2) == ((1, 1), (1, 1))


def test_arrays_shrink_to_a_few_small_integers():
    x = shrunk(s.arrays(s.dtypes()), lambda x: x.size > 1)
    assert (x.dtype, x.shape) == (np.float32, (2,))
    assert set(x) <= set(range(-4, 5))


def test_vectors_shrink_to_three_well_conditioned_elements():
    x, pair = shrunk(s.ill_conditioned_sums("float32")), shrunk(s.ill_conditioned_dots("float32"))
    assert np.array_equal(np.sign([x, *pair]), np.ones((3, 3)))
    offset = shrunk(s.offset_vectors("float32"))
    assert len(offset) == 3
    assert offset.mean() / offset.std() < 1.3


def test_matrices_shrink_to_small_and_well_conditioned():
    a = shrunk(s.matrices("float64", structures=s.STRUCTURES))
    assert a.shape == (2, 2)
    assert np.linalg.cond(a) == pytest.approx(1)


def test_a_failure_shrinks_to_the_lowest_level_that_shows_it():
    a = shrunk(s.matrices("float64"), lambda a: np.linalg.cond(a) > 5e4)
    assert a.shape == (2, 2)
    assert np.linalg.cond(a) == pytest.approx(1e5)


def test_matrices_take_iterators_and_numpy_integers():
    drawn = samples(s.matrices("float32", np.int64(3), structures=iter(["spd"]), spectra=iter(["random"])), 5)
    assert [a.shape for a in drawn] == [(3, 3)] * 5


@pytest.mark.parametrize(
    "make",
    [
        lambda: s.format_of("int32"),
        lambda: s.format_of("no such dtype"),
        lambda: s.format_of("f4,,"),
        lambda: s.format_of(None),
        lambda: s.dtypes([]),
        lambda: s.conditioning_levels(bool),
        lambda: s.Domain(1, 1),
        lambda: s.Domain(np.nan),
        lambda: s.Recipe("huge"),
        lambda: s.Recipe(seed=-1),
        lambda: s.Recipe(level=-1),
        lambda: s.Recipe(scale=2),
        lambda: s.recipes(["huge"]),
        lambda: s.recipes([]),
        lambda: s.arrays("int32"),
        lambda: s.arrays("float32", (-1,)),
        lambda: s.arrays("float32", (2.5,)),
        lambda: s.arrays(families="unit"),
        lambda: s.arrays(domain=(0, 1)),
        lambda: s.arrays("float16", (3,), domain=s.Domain(1e5)),
        lambda: s.arrays("float32", (3,), domain=s.Domain(2, 3, open=True, whole=True)),
        lambda: s.ill_conditioned_sums("float32", 1),
        lambda: s.ill_conditioned_dots("float16", level=4),
        lambda: s.offset_vectors("float32", level=-1),
        lambda: s.matrices(level=8),
        lambda: s.matrices(structures=["banded"]),
        lambda: s.matrices(structures=[]),
        lambda: s.matrices(spectra=["flat"]),
        lambda: s.matrices(shape=(2, 3), structures=["spd"]),
        lambda: s.matrices(shape=(2, 3, 4)),
        lambda: s.matrices(shape=-1),
        lambda: s.sides(min_side=3, max_side=2),
        lambda: s.shapes(min_rank=3, max_rank=2),
        lambda: s.shapes(min_side=-1, max_rank=0),
        lambda: s.shapes(min_rank=3, min_side=5, max_size=100),
        lambda: s.broadcastable_to((2, -1)),
        lambda: s.broadcast_shapes(0),
        lambda: s.batch_layouts([]),
        lambda: s.batch_layouts([(-2,)]),
        lambda: s.batch_layouts([(2,)], out_rank=-1),
        lambda: s.batch_layouts([(2,)], min_size=5, max_size=4),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(InvalidArgument):
        if isinstance(made := make(), st.SearchStrategy):
            samples(made, 1)


def test_importing_loads_neither_jax_nor_the_fuzzer():
    code = "import sys, strategies; print(*{name.partition('.')[0] for name in sys.modules})"
    run = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    assert {"strategies", "jax", "jaxlib", "fuzzer"} & set(run.stdout.split()) == {"strategies"}


def test_the_manual_runs_and_names_everything():
    manual = (ROOT / "docs" / "strategies.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert blocks
    for block in blocks:
        names = {"__name__": "manual"}
        exec(block, names)
        for name, test in names.items():
            if name.startswith("test_"):
                seed(0)(test)()
    assert [name for name in (*s.__all__, *s.FAMILIES, *s.STRUCTURES, *s.SPECTRA) if f"`{name}" not in manual] == []
