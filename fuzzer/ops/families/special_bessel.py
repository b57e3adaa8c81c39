"""The Bessel functions of whole order in jax.scipy.special."""

import scipy.special as sc
from hypothesis import strategies as st

from fuzzer.ops.record import WIDE, Op
from fuzzer.oracle.functions import FUNCTIONS, Function
from fuzzer.oracle.higher_functions import BESSEL_J
from fuzzer.oracle.numbers import mp
from strategies.domains import NON_NEGATIVE, REALS, Domain

_ORDERS = st.sampled_from((0, 1, 2, 3, -1, 5, -4, 12, 40))
_BESSEL_K = Function(mp.besselk, sc.kv, lambda n, z: z.bessel_k(n))
_BESSEL_Y = Function(mp.bessely, sc.yv, lambda n, z: z.bessel_y(n))


def _of_order_n(name: str, function: Function, domain: Domain) -> Op:
    full = f"jax.scipy.special.{name}"
    return Op(
        full,
        lambda m, z, *, n: m.apply(function, n, z),
        {"z": domain},
        WIDE,
        {"n": _ORDERS},
        template=full + "({n}, {z})",
    )


OPS = [
    Op(
        "jax.scipy.special.iv",
        lambda m, z, *, v: m.apply(FUNCTIONS["besseli"], abs(v), z),
        dtypes=WIDE,
        keywords={"v": _ORDERS},
        template="jax.scipy.special.iv({v}, {z})",
    ),
    _of_order_n("jn", BESSEL_J, REALS),
    # Those of the second kind are complex on the negative axis.
    _of_order_n("kn", _BESSEL_K, NON_NEGATIVE),
    _of_order_n("yn", _BESSEL_Y, NON_NEGATIVE),
]
