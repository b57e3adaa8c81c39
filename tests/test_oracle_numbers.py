"""Rounding, conversion and IEEE 754's answers at zero, and the scalar functions in their three arithmetics."""

import math

import mpmath
import numpy as np
import pytest

from fuzzer.oracle.arithmetic import Precise
from fuzzer.oracle.functions import FUNCTIONS, certified
from fuzzer.oracle.numbers import NEGATIVE_ZERO, as_text, is_negative, mp, nearest, to_mp, to_public, to_python
from strategies import FLOAT8_DTYPES, FORMATS, REAL_DTYPES
from strategies.formats import widen

REAL = REAL_DTYPES + FLOAT8_DTYPES


def same(x, y):
    return repr(x) == repr(y)


def neighbours(fmt):
    """Adjacent stored numbers, read off their bit patterns, and whether the lower one is even."""
    unsigned = np.dtype(f"uint{fmt.bits}")
    top, normal = (int(fmt.round(x).view(unsigned)) for x in (fmt.max, fmt.smallest_normal))
    ends = [0, 1, normal - 1, normal, 2 * normal - 1, top - 1]
    bits = np.array([*ends, *np.random.default_rng(0).integers(top, size=150)], unsigned)
    low, high = (widen(pattern.view(fmt.dtype)).tolist() for pattern in (bits, bits + 1))
    return zip(low, high, bits % 2 == 0, strict=True)


@pytest.mark.parametrize("precision", [53, 400])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("dtype", REAL)
def test_nearest_rounds_once_with_ties_to_even(dtype, sign, precision):
    fmt = FORMATS[dtype]
    for low, high, low_is_even in neighbours(fmt):
        with mp.workprec(400):
            # A float64 cannot tell these from the tie, so rounding twice gets half of them wrong.
            tie, nudge = sign * (mp.mpf(low) + high) / 2, mp.ldexp(1, -200)
            below, above = tie * (1 - nudge), tie * (1 + nudge)
        with mp.workprec(precision):
            assert same(nearest(sign * high, fmt), sign * high)
            assert same(nearest(below, fmt), sign * low)
            assert same(nearest(above, fmt), sign * high)
            assert same(nearest(tie, fmt), sign * (low if low_is_even else high))


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_nearest_overflows_from_the_tie_above_the_largest_number(dtype):
    fmt = FORMATS[dtype]
    with mp.workprec(400):
        tie = (fmt.max + mp.ldexp(1, math.frexp(fmt.max)[1])) / 2
        assert nearest(tie * (1 - mp.ldexp(1, -200)), fmt) == fmt.max
        assert (nearest(tie, fmt), nearest(-tie, fmt)) == (math.inf, -math.inf)


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (mp.ldexp(-1, 10**15), -math.inf),
        (mp.ldexp(1, -(10**15)), 0.0),
        (mp.ldexp(-1, -(10**15)), -0.0),
        (-0.0, -0.0),
        (mp.nan, math.nan),
        (mp.inf, math.inf),
        (2**60 + 2**36 + 1, 2.0**60 + 2**37),
        (mp.mpc(0.1, -1e39), complex(np.float32(0.1), -math.inf)),
    ],
)
def test_nearest_at_the_extremes(x, expected):
    assert same(nearest(x, FORMATS["float32"]), expected)


@pytest.mark.parametrize("x", [0.0, -0.0, 0.1, 5e-324, -1.7976931348623157e308, math.inf, math.nan, 0.1 - 3j])
def test_conversions_lose_nothing(x):
    assert same(to_python(to_mp(np.array(x))), x)
    np.testing.assert_equal(complex(as_text(x)) + 0, complex(x) + 0)


def test_public_numbers_keep_their_bits():
    with mp.workprec(200):
        x = 1 + mp.ldexp(1, -150)
    assert isinstance(to_public(x), mpmath.mpf)
    assert to_public(x) - 1 == 2.0**-150


def test_division_by_zero_follows_ieee_in_our_context_alone():
    assert mp.one / 0 == 1 / mp.zero == -1 / NEGATIVE_ZERO == mp.zero**-1 == 0 ** mp.mpf(-1) == mp.inf
    assert mp.one / NEGATIVE_ZERO == NEGATIVE_ZERO**-1 == mp.ninf
    assert mp.inf == NEGATIVE_ZERO**-2
    assert all(map(mp.isnan, [mp.zero / 0, mp.one % 0, 1 % mp.zero, mp.mpc(1, 1) / 0]))
    with pytest.raises(ZeroDivisionError):
        mpmath.mpf(1) / 0


BINARY = ("power", "atan2", "besseli")
POINTS = [-30.25, -3.0, -1.75, -0.625, -1e-9, 1e-30, 0.375, 0.9375, 1.0, 1.625, 2.5, 20.0]


def arguments(name, points):
    if name == "besseli":
        return [(order, x) for order in (0.0, 1.0) for x in points]
    return [(x, y) for x in points for y in points] if name in BINARY else [(x,) for x in points]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_mpmath_float64_and_arb_agree(name):
    function = FUNCTIONS[name]
    with mp.workprec(128), np.errstate(all="ignore"):
        for args in arguments(name, POINTS):
            precise, quick = function.in_mpmath(*args), function.float64(*args)
            np.testing.assert_allclose(float(precise), quick, rtol=1e-12, err_msg=str(args))
            if mp.isfinite(precise):
                assert abs(function.in_arb(*args) - precise) <= mp.ldexp(abs(precise), -110), args


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_agree_with_float64_at_the_ends_of_the_range(name):
    function = FUNCTIONS[name]
    with mp.workprec(128), np.errstate(all="ignore"):
        for args in arguments(name, [0.0, 1e-300, -1e-300, 1e300, -1e300, math.inf, -math.inf, math.nan]):
            precise, quick = function.in_mpmath(*args), function.float64(*args)
            # SciPy's iv gives up at huge arguments, and a pole has no sign without a signed zero.
            if (name == "besseli" and abs(args[1]) == 1e300) or (mp.isnan(precise) and args == (0,)):
                assert not np.isfinite(quick)
            else:
                np.testing.assert_allclose(nearest(precise, FORMATS["float64"]), quick, 1e-12, err_msg=str(args))


@pytest.mark.parametrize("q", ["0.49", "1e-20", "1e-299", "1e-301", "1e-3000"])
def test_erfcinv_keeps_its_digits_in_the_tail(q):
    with mp.workprec(300):
        x = FUNCTIONS["erfcinv"].in_mpmath(mp.mpf(q))
        assert abs(mp.erfc(x) / mp.mpf(q) - 1) < mp.ldexp(1, -275)


def test_certified_raises_the_precision_or_declines():
    with mp.workprec(100):
        tiny = mp.ldexp(1, -150)
        assert abs(certified(lambda x: x.exp() - 1, tiny) / tiny - 1) < mp.ldexp(1, -98)
        assert certified(lambda x: x.log(), mp.mpf(-1)) is None
        assert certified(lambda x: x.exp() - 1, mp.ldexp(1, -5000)) is None


def test_a_long_array_is_converted_as_its_elements_are():
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, 0.1, -0.1]
    values = np.random.default_rng(0).choice(special, (50, 40)).T
    converted = Precise().numbers(values)
    assert converted.shape == values.shape
    for x, y in zip(values.flat, converted.flat, strict=True):
        assert (y._mpf_, is_negative(y)) == (to_mp(x)._mpf_, is_negative(to_mp(x)))
