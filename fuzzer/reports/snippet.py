"""A stand-alone script for a finding. It exits 1 while the fault is there, and 0 once it is fixed."""

import base64
import inspect
import math
import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from fuzzer.execution.backends import find_backend
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.execution.staging import Staged, staged
from fuzzer.execution.text import FUNCTION, bare_lines, definition_lines, literal, setup_lines
from fuzzer.execution.transforms import HOST_DEVICES
from fuzzer.jax_internals import HOST_DEVICES_FLAG
from fuzzer.model import Evidence, Finding, Kind, UsageError
from fuzzer.model.digits import to_texts
from fuzzer.reports.wording import nested, one_line, title
from strategies.formats import Array

_MOST_WRITTEN_OUT = 100
_LONGEST_PERIOD = 31


def _real(text: str) -> str:
    """Source for a number whose text may have come from a file. It keeps digits past a float's."""
    value = float(text)
    if math.isnan(value) or text.strip("+-") == "inf":
        return text.strip().lower().replace("nan", "np.nan").replace("inf", "np.inf")
    return text if set(text) <= set("0123456789+-.e") else repr(value)


def _number(text: str) -> str:
    if not text.endswith("j"):
        return _real(text)
    value = complex(text)
    return f"complex({literal(value.real)}, {literal(value.imag)})"


def _array(array: Array) -> str:
    dtype = "bool" if array.dtype.kind == "b" else f"jnp.{array.dtype.name}"
    if not array.size:
        return f"jnp.zeros({array.shape}, {dtype})"
    texts = [_real(text) for text in to_texts(array.ravel()[: _MOST_WRITTEN_OUT + 1])]
    if array.dtype.kind == "c":
        texts = [f"complex({real}, {imaginary})" for real, imaginary in zip(texts[::2], texts[1::2], strict=True)]
    if array.size > 4 and array.tobytes() == array.ravel()[:1].tobytes() * array.size:
        return f"jnp.full({array.shape}, {texts[0]}, {dtype})"
    for period in range(2, min(_LONGEST_PERIOD, array.size // 3) + 1):
        if array.tobytes() == np.resize(array.ravel()[:period], array.size).tobytes():
            return f"jnp.array(np.resize({_list(texts[:period])}, {array.shape}), {dtype})"
    if array.size <= _MOST_WRITTEN_OUT:
        return f"jnp.array({nested(array, texts)}, {dtype})"
    packed = base64.b64encode(zlib.compress(array.tobytes(), 9)).decode()
    return f'jnp.array(np.frombuffer(zlib.decompress(base64.b64decode("{packed}")), {dtype}).reshape({array.shape}))'


def _list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _residual_check(stage: Staged, evidence: Evidence, call: str) -> list[str]:
    split, program = stage.meaning.split, stage.program
    measure = {residual.measure.__name__: residual.measure for residual in stage.op.residuals}[evidence.name]
    arrays = [*stage.names, *(f"outputs[{k}]" for k in range(len(split.outputs)))]
    parts = [
        f"wide({name})"
        + (
            ""
            if place.shape == place.example_shape
            else f".ravel()[np.array({place.index[evidence.indices[0]].tolist()})]"
        )
        for name, place in zip(arrays, (*split.inputs, *split.outputs), strict=True)
    ]
    count = len(program.operands)
    args, keywords = stage.op.arguments(program.operands, parts[:count], {k: literal(v) for k, v in program.kwargs})
    arguments = [*args, *parts[count:], *(f"{name}={value}" for name, value in keywords.items())]
    return [
        *bare_lines(inspect.getsource(measure)),
        'wide = lambda z: np.asarray(z, {"f": np.longdouble, "c": np.clongdouble}.get(z.dtype.kind))',
        f"outputs = jax.tree_util.tree_leaves({call})",
        f"residual, allowed = {measure.__name__}({', '.join(arguments)}), {evidence.tolerance[0]:.3g}",
        'print("residual", residual, "where a backward-stable method stays under", allowed)',
        "raise SystemExit(0 if residual <= allowed else 1)",
    ]


def _value_check(stage: Staged, evidence: Evidence, call: str) -> list[str]:
    outputs, several = stage.meaning.split.outputs, len(evidence.indices) > 1
    output = call if len(outputs) == 1 else f"jax.tree_util.tree_leaves({call})[{evidence.output}]"
    kind = "complex" if stage.meaning.dtypes[evidence.output].startswith("complex") else "float"
    indices = list(evidence.indices) if several else evidence.indices[0]
    got = f"got = np.asarray({output}).astype({kind})" + (
        f".ravel()[{indices}]" if outputs[evidence.output].shape else ""
    )
    if evidence.check == "finite":
        return [
            got,
            'print("got", got, "where the factor is finite")',
            "raise SystemExit(0 if np.isfinite(got) else 1)",
        ]
    if evidence.check == "direction":
        got, several = f"{got} @ np.array({list(evidence.weights)})  # a weighted sum", False

    def numbers(texts: Sequence[str]) -> str:
        return f"np.array({_list(texts)})" if several else texts[0]

    close = "got == exact or abs(got - exact) <= tolerance"
    if several:
        close = "np.mean(abs((got - exact) / tolerance) ** 2) <= 1"
    elif evidence.exact[0] == "nan":
        close = "np.isnan(got)"
    return [
        got,
        f"exact = {numbers([_number(text) for text in evidence.exact])}  # the reference, from the stored inputs",
        f"tolerance = {numbers([f'{each:.3g}' for each in evidence.tolerance])}  # for rounding and conditioning",
        'print("got", got, "exact", exact)',
        f"raise SystemExit(0 if {close} else 1)",
    ]


def _check(stage: Staged, kind: Kind, evidence: Evidence | None) -> list[str]:
    call = f"{FUNCTION}({', '.join(stage.names)})"
    if kind is Kind.HANG:
        watchdog = f"faulthandler.dump_traceback_later({2 * DEFAULT_TIMEOUT:g}, exit=True)  # exits 1 if the call hangs"
        return [watchdog, f"print({call})"]
    if evidence is None:
        return [f"print({call})"]
    if evidence.check == "type":
        return [
            f"outputs = jax.tree_util.tree_leaves({call})",
            'got = [("int" if y.dtype.kind in "iu" else y.dtype.name) + str(list(y.shape)) for y in outputs]',
            f"expected = {list(evidence.exact)!a}",
            'print("got", got, "expected", expected)',
            "raise SystemExit(0 if got == expected else 1)",
        ]
    return (_residual_check if evidence.check == "residual" else _value_check)(stage, evidence, call)


def _lines(finding: Finding) -> list[str]:
    case, kind = finding.smallest.case, finding.kind
    stage, backend = staged(case.program), find_backend(case.backend)
    flags = list(backend.xla_flags)
    if any(layer.name == "shard_map" or "sharded" in layer.feeds for layer in case.program.layers):
        flags.append(f"{HOST_DEVICES_FLAG}={HOST_DEVICES}")
    before = [f'os.environ["XLA_FLAGS"] = "{" ".join(flags)}"'] * bool(flags)
    if kind is Kind.CRASH:
        before.append("if pid := os.fork(): raise SystemExit(1 if os.waitpid(pid, 0)[1] else 0)  # a crash exits 1")
    body = [
        *setup_lines(stage),
        *[f'jax.config.update("jax_platforms", "{backend.platform}")'],
        *['jax.config.update("jax_enable_x64", True)'] * case.program.x64,
        "",
        *definition_lines(stage),
        *backend.epilogue,
        *(f"{name} = {_array(x)}" for name, x in zip(stage.names, case.inputs, strict=True)),
        *_check(stage, kind, finding.smallest.evidence),
    ]
    code = "\n".join(before + body)
    modules = [name for name in ("base64", "faulthandler", "os", "zlib") if f"{name}." in code]
    seen = f"# Seen: {one_line(finding.smallest.reason)}"
    # A comment in the first two lines could set the file's encoding, so text from a file comes after them.
    header = ["# Exits 1 while the fault is there, and 0 once it is fixed.", "#", f"# {title(finding)}", seen]
    return [*header, *[f"import {', '.join(modules)}"] * bool(modules), *before, *body]


def snippet(finding: Finding) -> str:
    try:
        return "\n".join(_lines(finding.stored())) + "\n"
    except (ValueError, LookupError) as error:
        raise UsageError(f"finding {finding.id} does not describe a program that can be written: {error}") from None
