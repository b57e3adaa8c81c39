"""Format 1 of a finding's file, which docs/corpus.md describes. Reading one runs nothing that it contains."""

import hashlib
import io
import json
import math
import re
from collections.abc import Callable
from dataclasses import astuple, replace
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np

from fuzzer.execution.operand_specs import MOST_ELEMENTS
from fuzzer.execution.releases import release_key
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.findings.life import with_fixes_marked
from fuzzer.model import (
    Case,
    Environment,
    Evidence,
    Finding,
    Layer,
    Place,
    Program,
    Replacement,
    Reproducer,
    Severity,
    Sighting,
    Signature,
    Spec,
    Status,
    Target,
)
from fuzzer.model.digits import from_texts, to_texts
from fuzzer.model.harm import Harm
from fuzzer.model.program import FEEDS, portable_backend
from fuzzer.targets.base import Stored
from fuzzer.targets.catalogued import Catalogued
from fuzzer.targets.generated import PROGRAMS
from fuzzer.targets.naming import is_free
from strategies.formats import FORMATS, Array

T = TypeVar("T")

FORMAT = 1
_MOST_INLINE = 256
_MOST_SIGHTINGS = 1000
_DTYPES = (*FORMATS, "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_ABSOLUTE_PATH = re.compile(r"(?<![\w.)\]])(?:/[\w.@+~-]+)+/(?=[\w.-])")


class _Input(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    dtype: str
    shape: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0, le=MOST_ELEMENTS)], ...], msgspec.Meta(max_length=32)]
    values: list[str] | None = None
    file: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{12}-[0-9a-f]{12}\.npy\Z")] | None = None


class _Function(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Enough about a user's function to write its snippet without importing it."""

    results: tuple[Spec, ...]
    importable: bool
    trusts_custom_gradients: bool
    source: tuple[str, ...] = ()
    reference: str = ""
    call: str = ""
    release: str = ""


class _Reproducer(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    target: str
    operands: tuple[str, ...]
    inputs: list[_Input]
    severity: Severity
    reason: str
    # A path here would be a program for us to run, so only plain names are let in.
    backend: Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9.-]+\Z")]
    kwargs: dict[str, Any] = {}
    layers: Annotated[tuple[Layer, ...], msgspec.Meta(max_length=8)] = ()
    view: str | None = None
    x64: bool = False
    ratio: float | Literal["inf"] | None = None
    threshold: float | None = None
    evidence: Evidence | None = None
    function: _Function | None = None
    exact: tuple[int, ...] = ()


class _Sighting(msgspec.Struct, omit_defaults=True):
    environment: Environment
    failed: bool
    fixed: bool = False
    flaky: bool = False


class _File(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: int
    id: str
    signature: Signature
    status: Status
    status_reason: str
    upstream: str | None
    seen: Annotated[list[_Sighting], msgspec.Meta(max_length=_MOST_SIGHTINGS)]
    smallest: _Reproducer
    worst: _Reproducer | None
    others: list[_Reproducer]
    # It may be absent, but is always written.
    cause: Annotated[str, msgspec.Meta(max_length=1000)] | msgspec.UnsetType = msgspec.UNSET
    place: Place | None = None
    harm: Harm | None = None
    repair: Replacement | None = None


def _plain(value: Any) -> Any:
    """JSON has no tuples and no infinities."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _keyword(value: Any) -> Any:
    if isinstance(value, dict):
        if value not in ({"float": "inf"}, {"float": "-inf"}, {"float": "nan"}):
            raise ValueError("a keyword's value must be null, a number, a string or a list of those")
        return float(value["float"])
    return tuple(map(_keyword, value)) if isinstance(value, list) else value


def _function_of(program: Program) -> _Function | None:
    """None for a target that its name alone stands for."""
    target = program.target.stored(program)
    if not isinstance(target, Stored):
        return None
    texts = (target.source, target.reference, target.call, target.release)
    return _Function(target.results, target.is_importable, target.trusts_its_rules, *texts)


def _target(stored: _Reproducer) -> Target:
    if (about := stored.function) is None:
        return PROGRAMS if stored.target == PROGRAMS.name else Catalogued(stored.target)
    if not {spec.dtype for spec in about.results} <= set(_DTYPES):
        raise ValueError("a result has an unknown dtype")
    if not all(map(is_free, stored.operands)):
        raise ValueError(f"the operands' names {list(stored.operands)} are not plain identifiers")
    trusts, texts = about.trusts_custom_gradients, (about.source, about.reference, about.call, about.release)
    return Stored(stored.target, stored.operands, about.results, about.importable, trusts, *texts)


def encode(finding: Finding) -> tuple[str, dict[str, bytes]]:
    """The JSON text, and the .npy files that go beside it, by name."""
    beside: dict[str, bytes] = {}

    def of_input(array: Array) -> _Input:
        if array.size <= _MOST_INLINE:
            return _Input(array.dtype.name, array.shape, to_texts(array))
        stream = io.BytesIO()
        # The .npy format cannot name bfloat16 or float8, so those are stored as their bits.
        # The name is asked, since no dtype that has come from a worker counts as built in.
        is_named = np.dtype(array.dtype.name).isbuiltin == 1
        np.save(stream, array if is_named else array.view(f"u{array.itemsize}"), allow_pickle=False)
        name = f"{finding.id}-{hashlib.sha256(stream.getvalue()).hexdigest()[:12]}.npy"
        beside[name] = stream.getvalue()
        return _Input(array.dtype.name, array.shape, file=name)

    def of_reproducer(reproducer: Reproducer) -> _Reproducer:
        case, program, ratio, evidence = reproducer.case, reproducer.case.program, reproducer.ratio, reproducer.evidence
        if evidence:
            # JSON has no infinities.
            evidence = replace(
                evidence,
                condition=evidence.condition if math.isfinite(evidence.condition or 0) else None,
                tolerance=tuple(min(each, FORMATS["float64"].max) for each in evidence.tolerance),
            )
        return _Reproducer(
            program.target.name,
            program.operands,
            [of_input(x) for x in case.inputs],
            reproducer.severity,
            _ABSOLUTE_PATH.sub("", reproducer.reason),
            portable_backend(case.backend),
            {name: _plain(value) for name, value in program.kwargs},
            program.layers,
            program.view,
            program.x64,
            None if ratio is None else float(f"{ratio:.4g}") if ratio < 1e308 else "inf",
            reproducer.threshold,
            evidence,
            _function_of(program),
            program.exact,
        )

    stored = _File(
        FORMAT,
        finding.id,
        finding.signature,
        finding.status,
        finding.status_reason,
        finding.upstream,
        [_Sighting(**vars(each)) for each in finding.seen[-_MOST_SIGHTINGS:]],
        of_reproducer(finding.smallest),
        None if finding.worst is finding.smallest else of_reproducer(finding.worst),
        [of_reproducer(other) for other in finding.others],
        finding.cause[:1000] if finding.has_named_cause else "",
        finding.place,
        finding.harm,
        finding.repair,
    )
    return _laid_out(msgspec.to_builtins(stored)) + "\n", beside


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON with whatever is short on one line, which keeps a file readable and its diffs small."""
    compact, inner = json.dumps(value, allow_nan=False), indent + "  "
    if isinstance(value, dict) and (len(compact) > 110 or not indent):
        return (
            "{\n"
            + ",\n".join(f"{inner}{json.dumps(k)}: {_laid_out(v, inner)}" for k, v in value.items())
            + f"\n{indent}}}"
        )
    if isinstance(value, list | tuple) and len(compact) > 110 and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _laid_out(item, inner) for item in value) + f"\n{indent}]"
    return compact


def _array(stored: _Input, read_beside: Callable[[str], bytes]) -> Array:
    if stored.dtype not in _DTYPES:
        raise ValueError(f"unknown dtype {stored.dtype!r}")
    if math.prod(stored.shape) > MOST_ELEMENTS:
        raise ValueError(f"an input has more than {MOST_ELEMENTS:,} elements")
    if stored.file is None:
        array = from_texts(stored.values or [], stored.dtype)
    else:
        stream = io.BytesIO(read_beside(stored.file))
        if not stored.file.endswith(f"{hashlib.sha256(stream.getvalue()).hexdigest()[:12]}.npy"):
            raise ValueError(f"{stored.file} is damaged: its checksum is not the one in its name")
        array = np.load(stream, allow_pickle=False).view(stored.dtype)
    if array.size != math.prod(stored.shape):
        raise ValueError(f"an input of shape {list(stored.shape)} has {array.size} values")
    return array.reshape(stored.shape)


def _reproducer(stored: _Reproducer, read_beside: Callable[[str], bytes]) -> Reproducer:
    for layer in stored.layers:
        if layer.name not in TRANSFORMS or not set(layer.feeds) <= set(FEEDS):
            raise ValueError(f"unknown transform {layer.name!r} or feeds {list(layer.feeds)}")
    inputs = tuple(_array(each, read_beside) for each in stored.inputs)
    if not inputs or not stored.operands:
        raise ValueError("it has no operand")
    kwargs = tuple((name, _keyword(value)) for name, value in stored.kwargs.items())
    specs = tuple(map(Spec.of, inputs))
    settings = (kwargs, stored.layers, stored.view, stored.x64, stored.exact)
    program = Program(_target(stored), stored.operands, specs, *settings)
    ratio = None if stored.ratio is None else float(stored.ratio)
    case = Case(program, inputs, stored.backend)
    return Reproducer(case, stored.severity, stored.reason, ratio, stored.threshold, stored.evidence)


def versioned(data: bytes, kind: type[T], number: int, what: str) -> T:
    """Raises ValueError, naming the fault, for anything but a JSON document of this kind and format."""
    try:
        document = json.loads(data)
        version = document.get("format") if isinstance(document, dict) else None
        if type(version) is not int:
            raise ValueError(f'it has no "format" number, so it is not {what}')
        if version != number:
            raise ValueError(f"it has format {version}, and this release reads format {number}; upgrade the fuzzer")
        return msgspec.convert(document, kind)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON: {error}") from None
    except (msgspec.ValidationError, OverflowError) as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def decode(data: bytes, read_beside: Callable[[str], bytes]) -> Finding:
    """Raises ValueError, naming the fault, for anything but a whole finding."""
    stored = versioned(data, _File, FORMAT, "a finding")
    try:
        smallest = _reproducer(stored.smallest, read_beside)
        worst = _reproducer(stored.worst, read_beside) if stored.worst else smallest
        others = tuple(_reproducer(other, read_beside) for other in stored.others)
    except (OverflowError, EOFError, MemoryError) as error:
        raise ValueError(str(error)) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if stored.id != stored.signature.id:
        raise ValueError(f"its id should be {stored.signature.id}, which its signature gives, and is {stored.id!r}")
    for each in stored.seen:
        release_key(each.environment.jax)
    seen = tuple(
        Sighting(each.environment, each.failed, each.fixed and not each.failed, each.flaky and each.failed)
        for each in stored.seen
    )
    notes = (stored.status, stored.status_reason, stored.upstream, stored.cause or "")
    if stored.harm and not all(0 <= (share or 0) <= 1 for share in astuple(stored.harm)):
        raise ValueError("the numbers of its harm must lie between 0 and 1")
    finding = Finding(stored.signature, smallest, worst, others, seen, *notes, place=stored.place, harm=stored.harm)
    return with_fixes_marked(replace(finding, repair=stored.repair))
