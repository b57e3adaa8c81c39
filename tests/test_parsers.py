"""What people type and save is read as they meant it, or refused with the cause."""

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fuzzer.campaign.settings import Shard
from fuzzer.cli.values import parse_keyword, parse_operands
from fuzzer.durations import parse_duration
from fuzzer.errors import UsageError
from fuzzer.execution.operand_specs import parse_spec
from fuzzer.execution.transforms import parse_stack

MATRIX = [[1.5, -2.0], [300.0, 0.004]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2\n300,4e-3\n",
        "1.5;-2\r\n300;4e-3",
        "1,5;-2\n300;0,004\n",
        "1.5\t-2\n\n300\t0.004\n\n",
        "  1.5   -2\n300  .004",
        "\ufeffleft,right\n1.5,-2\n300,0.004\n",
        'My matrix\n"a","b"\n"1.5","-2"\n"300","0.004"\n',
        "# saved by np.savetxt\n1.5e+00 -2.0e+00\n3.0e+02 4.0e-03\n",
        "1.5,-2,\n300,0.004,\n",
        str(np.array(MATRIX)),
        repr(np.array(MATRIX, np.float32)),
        str(MATRIX),
    ],
)
def test_a_matrix_as_people_save_it(tmp_path, text):
    (tmp_path / "data.csv").write_text(text, newline="")
    assert parse_operands(str(tmp_path / "data.csv")) == [MATRIX]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2\n3\n", "line 2"),
        ("1,2\n3,x\n", "'x' on line 2"),
        ("1,oops\n3,4\n", "'oops' on line 1"),
        ("a,b\nn/a,2\n3,4\n", "'n/a' on line 2"),
        ("1,,2\n3,4,5\n", "line 1"),
        ("a,b\n#DIV/0!,2\n3,4\n", "'#DIV/0!' on line 2"),
        ("a,b\n1,\n3,\n", "no value in column 2"),
        pytest.param("[" * 100_000, "nested more than 32", id="deep"),
        ("", "no row of numbers"),
        ("[1. 2. ... 9.]", "left values out"),
        (",a,b\n0,1,2\n", "row labels"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, cause):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(UsageError, match=cause):
        parse_operands(str(tmp_path / "data.csv"))


def test_a_file_past_the_limits_is_refused(tmp_path):
    with (tmp_path / "large.csv").open("wb") as sparse:
        sparse.truncate(2**40)
    np.savez_compressed(tmp_path / "many.npz", np.zeros(10_000_001, np.float16))
    for name, cause in (("large.csv", "larger than 64 MB"), ("many.npz", "more than 10,000,000 elements")):
        with pytest.raises(UsageError, match=cause):
            parse_operands(str(tmp_path / name))


def test_a_pickled_array_is_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}], object))
    with pytest.raises(UsageError, match="cannot be read"):
        parse_operands(str(tmp_path / "objects.npy"))


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_operands, "-1e-3", [-0.001]),
        (parse_operands, "1+2j", [1 + 2j]),
        (parse_operands, "[1. +2.j 3.5-1.j]", [[1 + 2j, 3.5 - 1j]]),
        (parse_operands, "0x1.8p1", [3.0]),
        (parse_operands, "[inf, -inf]", [[np.inf, -np.inf]]),
        (parse_keyword, "(0, 1)", (0, 1)),
        (parse_keyword, "-inf", -np.inf),
        (parse_keyword, "fro", "fro"),
        (parse_keyword, "true", True),
        (parse_duration, "90", 90),
        (parse_duration, "1h30m", 5400),
        (parse_duration, "1.5 min", 90),
        (parse_stack, "jit( vmap(grad) )", ("grad", "vmap", "jit")),
    ],
)
def test_typed_values(parse, text, value):
    assert parse(text) == value


PIECES = [
    *"[](),;. -+=:/\n",
    "..",
    "1",
    "0",
    "e9",
    "j",
    "inf",
    "nan",
    "s",
    "h",
    "f32",
    "i32",
    "in",
    "V",
    "jit",
    "٣",
    "\0",
]


@pytest.mark.parametrize("parse", [parse_operands, parse_duration, parse_spec, parse_stack, Shard.parse])
@seed(0)
@settings(max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_or_refused(parse, text):
    try:
        assert parse(text) is not None
    except UsageError as refusal:
        assert len(str(refusal)) > 10
