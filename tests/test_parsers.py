"""What people type and save is read as they meant it, or refused with the cause."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fuzzer.campaign.settings import Shard
from fuzzer.cli.dtypes import in_dtype
from fuzzer.cli.tables import TextFormat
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


@pytest.fixture
def read(tmp_path):
    """Saves text and reads it with these options."""

    def saved_and_read(text, saved_as="utf-8", **options):
        (tmp_path / "data.csv").write_bytes(text.encode(saved_as))
        return parse_operands(str(tmp_path / "data.csv"), TextFormat(**options))[0]

    return saved_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "latin-1"])
def test_a_header_needs_no_encoding(read, encoding):
    assert read("Größe;µ\r\n1,5;-2\r\n300;0,004\r\n", encoding) == MATRIX


@pytest.mark.parametrize(
    ("text", "saved_as", "encoding"), [("1.5\n-2\n", "utf-16-le", "utf-16le"), ("1.5\n\xa0-2\n", "cp1252", "cp1252")]
)
def test_an_encoding_that_matters_is_asked_for(read, text, saved_as, encoding):
    with pytest.raises(UsageError, match="--encoding"):
        read(text, saved_as)
    assert read(text, saved_as, encoding=encoding) == [1.5, -2]
    with pytest.raises(UsageError, match="Nearest: latin1"):
        read(text, encoding="latin-1")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0,1,2\n3,4,5\n", [[0, 1, 2], [3, 4, 5]]),
        ("0,1,2\n", [0, 1, 2]),
        ("0\n0.5\n1\n", [0, 0.5, 1]),
        ("0.0,1.0\n2.5,3.5\n", [[0, 1], [2.5, 3.5]]),
        ("a,b\n0,1\n2.5,3.5\n", [[0, 1], [2.5, 3.5]]),
        ("1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("Title\n1.5,2\n3,4\n", [[1.5, 2], [3, 4]]),
        ('Wert\n"1,5"\n"2,25"\n', [1.5, 2.25]),
        ("1,000;2,500\n", [1, 2.5]),
        ("1,000\t2,5\n", [1, 2.5]),
        ("1,5;2.5\n", [1.5, 2.5]),
        ('1, "2"\n', [1, 2]),
        ("Results; final, v2\n1 2\n", [1, 2]),
        ('Report\n""\n2theta\n1\n2\n', [1, 2]),
        ("1st,2nd\n-,-\n1,2\n", [1, 2]),
        ("\uff11\uff0c\uff12\n", [1, 2]),
        ("[1 2\n 3 4]", [1, 2, 3, 4]),
        ('"1,234,567.5",2\n', [1234567.5, 2]),
        ("1 234,5;2\n", [1234.5, 2]),
        ("1.200,5;25.000\n", [1200.5, 25000]),
        ("1;1.250\n2;2.500\n", [[1, 1.25], [2, 2.5]]),
        ("1.125\n4\n", [1.125, 4]),
        ("1.5,\n2.5,\n3\n", [1.5, 2.5, 3]),
        ("1.5\xa02\n", [1.5, 2]),
        ('"1.5", "2"\n', [1.5, 2]),
        ("Run 1\n-\n1\n2\n", [1, 2]),
        ("sep=;\na;b\n1,5;2\n", [1.5, 2]),
        ('```json\n// saved\n["1.5", 2]\n```\n', [1.5, 2]),
    ],
)
def test_a_file_with_one_likely_reading_needs_no_option(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize(
    ("text", "named", "options", "value"),
    [
        ("0,1,2\n1.5,2.0,3.0\n", "--header", {"header": True}, [1.5, 2, 3]),
        ("0,1\n1.5,2.0\n", "--no-header", {"header": False}, [[0, 1], [1.5, 2]]),
        ("0\n1.5\n2.0\n", "--header", {"header": True}, [1.5, 2]),
        ("Title\n0;1\n1,5;2\n", "--header", {"header": True}, [1.5, 2]),
        ("NA\n1\n2\n", "'NA' on line 1.*--header", {"header": True}, [1, 2]),
        ("15%\n1\n2\n", "'15%' on line 1.*--header", {"header": True}, [1, 2]),
        ("1.5x\n1\n2\n", "'1.5x' on line 1.*--header", {"header": True}, [1, 2]),
        ("x,2020\n1,2\n", "--header", {"header": True}, [1, 2]),
        ("Wert\n1,5\n2,25\n", "--delimiter none", {"delimiter": "none"}, [1.5, 2.25]),
        ("Wert\n1,5\n2,25\n", "'1,5' on line 2", {"decimal": "comma"}, [1.5, 2.25]),
        ("Title\n1,5\n2,25\n", "--delimiter comma", {"delimiter": "comma"}, [[1, 5], [2, 25]]),
        ("1,5\n2\n", "--delimiter none", {"delimiter": "none"}, [1.5, 2]),
        ("1,05\n2,5\n", "--delimiter none", {"delimiter": "none"}, [1.05, 2.5]),
        ("1,000\n2.5\n", "--delimiter none", {"delimiter": "none", "decimal": "dot"}, [1000, 2.5]),
        ("1\xa0234\n2\xa0345\n", "--delimiter none", {"delimiter": "none", "decimal": "dot"}, [1234, 2345]),
        ("1,000\t2.5\n", "'1,000' on line 1.*--decimal", {"decimal": "dot"}, [1000, 2.5]),
        ("1,000\t250\n", "--decimal", {"decimal": "dot"}, [1000, 250]),
        ("1.000;2,5\n", "'1.000' on line 1.*--decimal", {"decimal": "comma"}, [1000, 2.5]),
        ("a;b\n1;2.125\n3;4\n", "'2.125' on line 2.*--decimal", {"decimal": "comma"}, [[1, 2125], [3, 4]]),
        ("Wert\n2.500\n40\n", "'2.500' on line 2.*--decimal", {"decimal": "comma"}, [2500, 40]),
        ("0,1,2\n7,8,9\n", "--header", {"header": True}, [7, 8, 9]),
        ("about 1.5\n2\n3\n", "'about 1.5' on line 1.*--header", {"header": True}, [2, 3]),
        ("-\n2\n3\n", "'-' on line 1.*--header", {"header": True}, [2, 3]),
        ("a,b\n1,000,2\n", "inside numbers.*--delimiter comma", {"delimiter": "comma"}, [1, 0, 2]),
        ("1,5 2,5\n", "--decimal", {"decimal": "comma"}, [1.5, 2.5]),
    ],
)
def test_an_unclear_file_is_refused_until_an_option_settles_it(read, text, named, options, value):
    with pytest.raises(UsageError, match=named):
        read(text)
    assert read(text, **options) == value


def test_what_may_be_pandas_numbering_of_a_few_integers_is_read_with_a_warning(read, capsys):
    assert read("0,1\n1,0\n", header=False) == [[0, 1], [1, 0]]
    assert not capsys.readouterr().err
    assert read("0,1\n1,0\n") == [[0, 1], [1, 0]]
    assert "pandas writes; give --header" in capsys.readouterr().err


def test_header_leaves_out_one_row_of_names_and_no_data(read):
    assert read("2020,2021\n1,2\n", header=True) == [1, 2]
    assert read("a,b\n1,2\n", header=True) == [1, 2]
    assert read("first column, second column\n1 2\n", header=True) == [1, 2]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (",0,1\n0,1.5,2.5\n", {}, "pandas' index"),
        ("\t0\t1\n0\t1.5\t2.5\n", {"header": True}, "pandas' index"),
        (",a\nfirst,1.5\n", {}, "pandas' index"),
        ("Unnamed: 0,a\n0,1.5\n", {}, "pandas' index"),
        ("     a    b\n0  1.5  2.5\n1  3.5  4.5\n", {}, "pandas' index"),
        ("     a\n0  1.5\n1  3.5\n", {}, "pandas' index"),
        ('"x"\n"1" 1.5\n"2" 3.5\n', {}, "row labels"),
        ("value\nUSD 1.5\n2\n", {}, "'USD 1.5' on line 2"),
        ("1.5,2.5\n3.5\n", {}, "last line has all its columns"),
        ("1,2\n<<<<<<< HEAD\n3,4\n=======\n3,5\n>>>>>>> theirs\n", {}, "merge conflict on line 2"),
        ("x\nNA\n1\n", {"header": True}, "'NA' on line 2"),
        ('x\n""\n1\n', {}, "line 2 has no value"),
        ("x\n1\n", {"header": False}, "'x' on line 1"),
        ("1,2\n", {"header": True}, "no row of numbers"),
        ("1.5;2\n", {"decimal": "comma"}, "with --decimal comma"),
        ("1,5;2\n", {"decimal": "dot"}, "with --decimal dot"),
        ("1\n10²\n", {}, "line 2 is not a number"),
        ("1\n1e400\n", {}, "line 2 is too large"),
    ],
)
def test_what_no_option_mends_is_refused(read, text, options, cause):
    with pytest.raises(UsageError, match=cause):
        read(text, **options)


CELLS = [*"01,,;.\t \n\n\"'#", "000", "1,5", "a", "NA", "e9", "\xa0"]


def test_any_table_is_read_or_refused(read):
    rng = np.random.default_rng(0)
    for _ in range(500):
        text = "".join(rng.choice(CELLS, rng.integers(12)))
        try:
            read(text, header=rng.choice([None, True, False]), decimal=rng.choice([None, "dot", "comma"]))
        except UsageError as refusal:
            assert "line" in str(refusal) or "no row of numbers" in str(refusal), text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1 2; 3 4]", [[1, 2], [3, 4]]),
        ("[1,2;3,4;]", [[1, 2], [3, 4]]),
        ("[[1, 2]; [3, 4]]", [[1, 2], [3, 4]]),
        ("1 2; 3 4", [[1, 2], [3, 4]]),
        ("[1; 2]", [1, 2]),
        ("[[1], [2]]", [[1], [2]]),
        ("[]", []),
    ],
)
def test_semicolons_end_rows(text, value):
    assert parse_operands(text) == [value]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1 2; 3]", "differ in length"),
        ("[1,000, 2.5]", "one number or two"),
        ("1,5;2,5", "decimal commas"),
        ("1e400", "too large for any dtype"),
        ("i32:1.5", "32-bit integers"),
        ("array([1e50], dtype=float32)", "too large for float32"),
        ("array([9007199254740993], dtype=uint64)", "np.save"),
        ("array([1.], dtype=float128)", "unknown dtype"),
        ("[np.float32(1.5), np.float64(2.0)]", "mixes float32 and float64"),
    ],
)
def test_a_typed_value_that_cannot_be_read_says_why(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_operands(text)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "float8_e4m3fn", "complex64", "int32", "bool"])
@pytest.mark.parametrize("values", [3, [[1, 0], [3, 4]]])
def test_a_printed_array_keeps_its_dtype(read, values, dtype):
    array = np.array(values).astype(dtype)
    text = f"Array({np.array2string(array, separator=', ')}, dtype={dtype})"
    for value in (parse_operands(text)[0], read(text)):
        assert in_dtype(value, None).dtype == dtype
        assert np.array_equal(in_dtype(value, None), array)


@pytest.mark.parametrize(
    "value", [np.array([0.1, 1e50]), np.array([0.1j]), np.float16(0.5), [np.float64(0.1), np.float64(2)]], ids=repr
)
def test_what_numpy_prints_keeps_the_dtype_that_it_had(value):
    got = in_dtype(parse_operands(repr(value))[0], None)
    assert (got.dtype, got.tolist()) == (np.asarray(value).dtype, np.asarray(value).tolist())


@pytest.mark.parametrize(("saved", "other"), [("bfloat16", "float16"), ("float8_e4m3fn", "float8_e5m2")])
def test_raw_bytes_take_only_the_dtype_that_saves_so(tmp_path, saved, other):
    np.save(tmp_path / "x.npy", np.array([1.5, -2], saved))
    (raw,) = parse_operands(str(tmp_path / "x.npy"))
    assert in_dtype(raw, saved).tolist() == [1.5, -2]
    for dtype in (None, other, "float32"):
        with pytest.raises(UsageError, match=f"give --dtype {saved}"):
            in_dtype(raw, dtype)


def test_a_dtype_that_numpy_cannot_load_is_named(tmp_path):
    np.save(tmp_path / "x.npy", np.ones(2, ml_dtypes.float8_e5m2))
    with pytest.raises(UsageError, match="save it as float32, and give --dtype float8_e5m2"):
        parse_operands(str(tmp_path / "x.npy"))


@pytest.mark.parametrize(
    ("arguments", "dtype"),
    [
        (["jnp.abs", "1e50"], "float32"),
        (["jnp.abs", "[1, 1e50j]"], "complex64"),
        (["jnp.abs", "1000", "--dtype", "float8_e4m3fn"], "float8_e4m3fn"),
        (["jnp.abs", "Array([1e5], dtype=float64)", "--dtype", "float16"], "float16"),
        (["jnp.add", "Array([1.], dtype=float16)", "1e5"], "float16"),
        (["jnp.average", "[1, 2]", "--kw", "weights=[1, 1e50]"], "float32"),
    ],
)
def test_check_refuses_a_number_that_its_dtype_cannot_hold(cli, arguments, dtype):
    ran = cli("check", *arguments)
    assert ran.status == 2
    assert f"too large for {dtype}" in ran.err


def test_check_says_when_a_number_becomes_zero(cli):
    ran = cli("check", "jnp.abs", "[1e-50, 0, 1]", "--got", "[0, 0, 1]")
    assert (ran.status, ran.err) == (0, "warning: 1e-50 is too small for float32, and is judged as 0\n")


def test_check_takes_a_large_number_that_fits(cli):
    ran = cli("check", "jnp.add", "Array([1e50, inf], dtype=float64)", "1e50", "--got", "[2e50, inf]", "--json")
    assert (ran.status, ran.json["got"]) == (0, [2e50, "inf"])


def test_the_options_reach_operands_keywords_and_outputs(cli, tmp_path):
    for name, text in (("x.csv", "Wert\n1,5\n2,5\n"), ("w.csv", "Gewicht\n0,5\n1,5\n"), ("y.csv", "Mittel\n2,25\n")):
        (tmp_path / name).write_text(text)
    ran = cli(
        "check", "jnp.average", "x.csv", "--kw", "weights=w.csv", "--got", "y.csv", "--decimal", "comma", "--json"
    )
    assert (ran.status, ran.json["got"]) == (0, 2.25)


def test_outputs_saved_as_raw_bytes_take_the_dtype_of_the_call(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.array([1.5, 2], ml_dtypes.bfloat16))
    assert cli("check", "jnp.abs", "x.npy", "--got", "x.npy", "--dtype", "bfloat16").status == 0
    assert "bfloat16" in cli("check", "jnp.abs", "[1.5, 2]", "--got", "x.npy", "--dtype", "float16").err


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
