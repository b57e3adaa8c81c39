"""A stand-alone script for a finding. It exits 1 while the fault is there, and 0 once it is fixed."""

import base64
import decimal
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
from fuzzer.model import Evidence, Finding, Kind, Reproducer, UsageError
from fuzzer.model.digits import to_texts
from fuzzer.model.signature import EXTREME_REGIONS
from fuzzer.reports import poison
from fuzzer.reports.wording import nested, one_line, title
from strategies.formats import Array

_MOST_WRITTEN_OUT = 100
_LONGEST_PERIOD = 31
# Far out, their series and continued fractions give a wrong number in one release and never end in another.
_ITERATING = "jax.scipy.special."
# Lines that make the call and print what it gave, and an expression that is true if that is right.
_Check = tuple[list[str], str]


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


def _bound(value: float) -> str:
    """Rounded down, since a shrunk case may be only just past it."""
    rounded = decimal.Context(3, decimal.ROUND_DOWN).create_decimal(repr(float(value)))
    return _real(f"{float(rounded):.3g}")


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


def _residual_check(stage: Staged, evidence: Evidence, call: str) -> _Check:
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
        f"residual, allowed = {measure.__name__}({', '.join(arguments)}), {_bound(evidence.tolerance[0])}",
        'print("residual", residual, "where a backward-stable method stays under", allowed)',
    ], "residual <= allowed"


def _value_check(stage: Staged, evidence: Evidence, call: str) -> _Check:
    outputs, several = stage.meaning.split.outputs, len(evidence.indices) > 1
    output = call if len(outputs) == 1 else f"jax.tree_util.tree_leaves({call})[{evidence.output}]"
    kind = "complex" if stage.meaning.dtypes[evidence.output].startswith("complex") else "float"
    indices = list(evidence.indices) if several else evidence.indices[0]
    got = f"got = np.asarray({output}).astype({kind})" + (
        f".ravel()[{indices}]" if outputs[evidence.output].shape else ""
    )
    if evidence.check == "finite":
        return [got, 'print("got", got, "where the factor is finite")'], "np.isfinite(got)"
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
        f"tolerance = {numbers([_bound(each) for each in evidence.tolerance])}  # for rounding and conditioning",
        'print("got", got, "exact", exact)',
    ], close


def _type_check(evidence: Evidence, call: str) -> _Check:
    return [
        f"outputs = jax.tree_util.tree_leaves({call})",
        'got = [("int" if y.dtype.kind in "iu" else y.dtype.name) + str(list(y.shape)) for y in outputs]',
        f"expected = {list(evidence.exact)!a}",
        'print("got", got, "expected", expected)',
    ], "got == expected"


def _watchdog(seconds: float) -> str:
    return f"faulthandler.dump_traceback_later({seconds:g}, exit=True, file=2)  # exits 1 if the call hangs"


def _trial(finding: Finding, reproducer: Reproducer, *, is_last: bool) -> list[str]:
    """The inputs of one reproducer, the call, and the exit."""
    stage, evidence = staged(reproducer.case.program), reproducer.evidence
    placed = f"{poison.PLACE}({{}})" if poison.may_read_unset_memory(finding) else "{}"
    inputs = [f"{n} = {placed.format(_array(x))}" for n, x in zip(stage.names, reproducer.case.inputs, strict=True)]
    call = f"{FUNCTION}({', '.join(stage.names)})"
    if finding.kind is Kind.HANG:
        return [*inputs, _watchdog(2 * DEFAULT_TIMEOUT), f"print({call})"]
    if evidence is None:
        return [*inputs, f"print({call})"]
    if evidence.check == "type":
        lines, is_right = _type_check(evidence, call)
    else:
        lines, is_right = (_residual_check if evidence.check == "residual" else _value_check)(stage, evidence, call)
    if finding.op.startswith(_ITERATING) and finding.signature.region in EXTREME_REGIONS:
        lines = [_watchdog(6 * DEFAULT_TIMEOUT), *lines, "faulthandler.cancel_dump_traceback_later()"]
    ending = f"raise SystemExit(0 if {is_right} else 1)" if is_last else f"if not ({is_right}): raise SystemExit(1)"
    return [*inputs, *lines, ending]


def _needs_worst(finding: Finding) -> bool:
    """Lost digits come out right by luck at some inputs, so the worst case is tried too, if it is short."""
    both = (finding.smallest, finding.worst)
    if finding.kind is not Kind.INACCURATE or both[0].case.key == both[1].case.key:
        return False
    if not all(each.evidence and each.evidence.check in ("elements", "direction") for each in both):
        return False
    texts = {(*definition_lines(staged(each.case.program)), each.case.program.x64, each.case.backend) for each in both}
    is_short = sum(x.size for x in finding.worst.case.inputs) <= _MOST_WRITTEN_OUT
    return len(texts) == 1 and is_short and not poison.may_read_unset_memory(finding)


def _lines(finding: Finding) -> list[str]:
    case, kind = finding.smallest.case, finding.kind
    stage, backend = staged(case.program), find_backend(case.backend)
    flags = list(backend.xla_flags)
    if stage.code.is_sharded or any(x.name == "shard_map" or "sharded" in x.feeds for x in case.program.layers):
        flags.append(f"{HOST_DEVICES_FLAG}={HOST_DEVICES}")
    before = [f'os.environ["XLA_FLAGS"] = "{" ".join(flags)}"'] * bool(flags)
    if kind is Kind.CRASH:
        before.append("if pid := os.fork(): raise SystemExit(1 if os.waitpid(pid, 0)[1] else 0)  # a crash exits 1")
    is_poisoned, needs_worst = poison.may_read_unset_memory(finding), _needs_worst(finding)
    body = [
        *setup_lines(stage),
        f'jax.config.update("jax_platforms", "{backend.platforms}")',
        *[f'jax.devices("{backend.platform}")  # raises if JAX has only the CPU'] * (backend.platform != "cpu"),
        *['jax.config.update("jax_enable_x64", True)'] * case.program.x64,
        *poison.LINES * is_poisoned,
        "",
        *definition_lines(stage),
        *backend.epilogue,
        *_trial(finding, finding.smallest, is_last=not needs_worst),
    ]
    if needs_worst:
        body += ["# That may be right by luck. The worst case seen:", *_trial(finding, finding.worst, is_last=True)]
    code = "\n".join(before + body)
    modules = [name for name in ("base64", "faulthandler", "os", "zlib") if f"{name}." in code]
    modules = sorted([*modules, *poison.MODULES * is_poisoned])
    seen = f"# Seen: {one_line(finding.smallest.reason)}"
    # A comment in the first two lines could set the file's encoding, so text from a file comes after them.
    header = ["# Exits 1 while the fault is there, and 0 once it is fixed.", "#", f"# {title(finding)}", seen]
    return [*header, *[f"import {', '.join(modules)}"] * bool(modules), *before, *body]


def snippet(finding: Finding) -> str:
    try:
        return "\n".join(_lines(finding.stored())) + "\n"
    except (ValueError, LookupError) as error:
        raise UsageError(f"finding {finding.id} does not describe a program that can be written: {error}") from None
