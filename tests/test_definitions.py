"""Every definition agrees with NumPy or SciPy at benign inputs, in float64 and in mpmath."""

from contextlib import suppress
from functools import reduce

import jax
import numpy as np
import pytest

from fuzzer.model import Spec
from fuzzer.ops.calls import calls_of
from fuzzer.ops.catalogue import all_ops, by_any_name
from fuzzer.ops.data import benign_operands
from fuzzer.ops.meaning import meaning_of
from fuzzer.oracle.arithmetic import Float64, Precise
from fuzzer.oracle.numbers import mp
from strategies import COMPLEX_DTYPES, format_of
from tests.drawing import samples
from tests.twins import twin_of


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", all_ops())
def test_definition_agrees_with_its_twin(name):
    op, compared = all_ops()[name], 0
    dtypes = [dtype for dtype in ("float64", COMPLEX_DTYPES[1]) if dtype in op.dtypes] or [op.dtypes[0]]
    for number, call in enumerate(samples(calls_of(op, 12), 12)):
        operands = benign_operands(op, call, format_of(dtypes[number % len(dtypes)]), number)
        split = meaning_of(op, list(call.shapes), list(map(Spec.of, operands)), call.kwargs).split
        for example in range(min(split.count, 2)):
            stored = [np.asarray(place.gather(x)[example]) for place, x in zip(split.inputs, operands, strict=True)]
            args, keywords = op.arguments(list(call.shapes), [Float64().load(x) for x in stored], call.kwargs)
            expected = twin_of(name)(*args, **keywords)
            if expected is None:
                continue
            expected = expected if isinstance(expected, tuple) else (expected,)
            with mp.workprec(128):
                for m in (Float64(), Precise()):
                    outputs = split.core(m, [m.load(x) for x in stored])
                    assert [np.shape(y) for y in outputs] == [np.shape(y) for y in expected], call
                    for index in range(len(outputs)) if op.unique is None else op.unique:
                        ours, theirs = np.asarray(outputs[index], complex), np.asarray(expected[index], complex)
                        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11, err_msg=f"{m} {call}")
                        compared += np.isfinite(theirs).sum()
            for residual in op.residuals:
                if all(np.size(y) and np.isfinite(y).all() for y in expected):
                    assert residual.measure(*args, *expected, **keywords) < residual.threshold * 2.0**-53, call
                    compared += 1
    assert compared, "nothing finite was compared"


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="the aliases are those of JAX 0.10.2")
def test_names_are_aliases_just_where_they_are_one_object():
    owners = {}
    for name, op in by_any_name().items():
        with suppress(AttributeError):
            function = reduce(getattr, name.split(".")[1:], jax)
            owners.setdefault(id(function), (function, set()))[1].add(op.name)
    assert [names for _, names in owners.values() if len(names) > 1] == []
    assert len(owners) == len({name for _, names in owners.values() for name in names})
