"""What findings are sorted, filtered and found by."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache

from fuzzer.model import Reproducer
from fuzzer.model.result import names_no_number
from fuzzer.ops.catalogue import all_ops
from fuzzer.ops.record import Op
from fuzzer.oracle.numbers import Num, mp


@dataclass(frozen=True)
class ErrorSize:
    """`relative` is inf for a wrong inf or NaN and for a missed zero, and None if no number is wrong."""

    text: str = ""
    relative: float | None = None


def _two_digits(value: Num) -> str:
    return str(mp.nstr(value, 2, min_fixed=-2, max_fixed=2))


def _size(got: str, exact: str) -> ErrorSize:
    if names_no_number(got):
        return ErrorSize("wrong NaN" if "nan" in got else "wrong inf", math.inf)
    if names_no_number(exact):
        return ErrorSize("missed NaN" if "nan" in exact else "missed inf", math.inf)
    # In mpmath, since an exact value may have more digits and a larger exponent than a float holds.
    with mp.workdps(40):
        error, size = abs(mp.mpmathify(got) - mp.mpmathify(exact)), abs(mp.mpmathify(exact))
        if not size:
            return ErrorSize(f"abs. error {_two_digits(error)}", math.inf)
        return ErrorSize(f"rel. error {_two_digits(error / size)}", float(error / size))


def error_size(reproducer: Reproducer) -> ErrorSize:
    """That of the comparison which a report shows. A crash or a wrong shape has none."""
    evidence = reproducer.evidence
    # A file may hold any text here.
    with suppress(ValueError, TypeError, AttributeError, IndexError):
        if evidence and evidence.check == "residual":
            # A residual is a relative backward error.
            residual = float(evidence.got[0])
            return ErrorSize(f"residual {residual:.2g}", math.inf if math.isnan(residual) else residual)
        if evidence and evidence.check in ("elements", "finite"):
            return _size(evidence.got[0], evidence.exact[0] if evidence.exact else "0")
    return ErrorSize()


def _meaning(op: Op) -> tuple[object, ...]:
    """Equal for the records of one module that are copies of each other, as those of jnp.pow and jnp.power are."""
    parts = (getattr(op, field.name) for field in fields(op) if field.name not in ("name", "aliases"))
    return op.name.rpartition(".")[0], *map(id, parts)


@cache
def _names_by_op() -> dict[str, list[str]]:
    names: dict[tuple[object, ...], list[str]] = defaultdict(list)
    for op in all_ops().values():
        names[_meaning(op)] += [op.name, *op.aliases]
    return {op.name: names[_meaning(op)] for op in all_ops().values()}


def names_of(op: str) -> list[str]:
    """Its own name, then the others that mean the same."""
    return list(dict.fromkeys([op, *_names_by_op().get(op, ())]))


def is_web_address(text: str) -> bool:
    """Nothing else becomes a link, since a finding's file may come from anywhere."""
    return re.fullmatch(r"https?://[A-Za-z0-9][\w.~:/?#@!$&()*+,;=%-]*", text, re.ASCII) is not None
