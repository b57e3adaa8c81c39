"""The generator of `fuzzer.composing.growing`, as a Hypothesis strategy."""

from collections.abc import Sequence
from random import Random

from hypothesis import strategies as st

from fuzzer.composing.growing import draw_program
from fuzzer.model import Case
from fuzzer.targets.generated import case_of
from strategies.formats import REAL_DTYPES


def composed_cases(dtypes: Sequence[str] = REAL_DTYPES, *, exact: bool | None = None) -> st.SearchStrategy[Case]:
    """Well-typed programs under jit, with inputs. Hypothesis draws only a seed, and does no shrinking.

    >>> composed_cases(["float32"], exact=True).example().program.transform  # doctest: +SKIP
    'jit'

    Args:
        dtypes: each program's floats are mostly of one of these.
        exact: whether the data are small integers and halves, on which no step rounds. By default most are.
    """
    return st.builds(
        lambda seed, dtype: case_of(draw_program(Random(seed), dtype, exact=exact).draft),
        st.integers(0, 2**64),
        st.sampled_from(dtypes),
    )
