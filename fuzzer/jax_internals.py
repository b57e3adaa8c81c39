"""What the fuzzer assumes about JAX and XLA, beyond what they promise.

JAX's public interface says what a function computes. The fuzzer also needs to know how a jaxpr nests, which line made
an equation, what an error's words mean, and what XLA's options are called. Any release may change those, and often
nothing raises: a renamed primitive only turns verdicts into `unchecked`. So each such assumption is written here, with
its reason, and `tests/test_jax_internals.py` holds each against the installed JAX. To support a new release, run that
file on it, and mend here what fails.

Two ranges of releases matter. Jaxprs are read in the fuzzer's own process, which has JAX 0.10 or later. Program text
runs in a runner process, which for `bisect` or a `python:` backend may have any JAX from `OLDEST_RUNNER_JAX` on.

This module never imports JAX, and knows its objects only by their attributes. So the layers that must stay independent
of JAX can use it, and the command line starts without that import. Three kinds of knowledge are kept elsewhere:

- The parameters of one primitive are with its rule, in `tracing/rules/` or `graph/machine.py`.
- `execution/child.py`, `jaxprs.py` and `emulation.py` run under interpreters that lack this package.
- Names that JAX publishes in `jax.extend` and `jax.interpreters` are imported where they are used.
"""

import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from packaging.version import Version

# Releases

# The oldest that `bisect` installs. The runner's script and all program text keep to what it has.
OLDEST_RUNNER_JAX = Version("0.4.18")
# Old releases have only the experimental shard_map. That lacks replication rules for many primitives, and its errors
# advise check_rep=False.
SHARD_MAP_IMPORTS = (
    "from jax.sharding import PartitionSpec as P",
    'if not hasattr(jax, "shard_map"): import jax.experimental.shard_map as old',
    'shard_map = getattr(jax, "shard_map", lambda f, **specs: old.shard_map(f, check_rep=False, **specs))',
)

# Source locations

_JAX_FOLDER = os.path.dirname(getattr(importlib.util.find_spec("jax"), "origin", "")) + os.sep
# Part of the name of the function that waits for XLA to compile. A runner does not count that time as a hang.
COMPILING_FRAME = "backend_compile"

# The modules with numerical code, each with the package that publishes it, and those of them that only pass calls on.
_FORMULAS = re.compile(
    r"jax\._src\.(?:third_party\.)?((?:lax|nn|numpy|ops|scipy|tpu)(?:\.(?:linalg|special|fft|signal|stats\.\w+))?)\b"
)
_PLUMBING = re.compile(r"control_flow|array_methods|ufunc_api|vectorize|\.utils?$")
# A derivative rule is named for its op, or is a lambda in the statement that registers it.
_RULE_NAME = re.compile(r"(\w+?)_(?:jvp|transpose_rule|grad[abx]$)")
_RULE_STATEMENT = re.compile(r"ad\.def\w+\(\s*(\w+)_p\b|(\w+)\.defjvps?\(")
# XLA expands each key with the code of its value.
SAME_KERNEL = {"igammac": "igamma"}
SAME_COMPLEX_KERNEL = {"cos": "sin", "atanh": "atan"}
# How the names of those functions end that only pass a call on.
CALLERS_OF_FORMULAS = ("piecewise", "_batching_rule")

# One call in a function: its code, and the offset of the instruction.
Site = tuple[CodeType, int]


def is_in_jax(file: str) -> bool:
    return file.startswith(_JAX_FOLDER)


def path_in_jax(file: str) -> str:
    """As in JAX's repository."""
    return "jax/" + file.removeprefix(_JAX_FOLDER).replace(os.sep, "/")


def package_in_jax(file: str) -> str | None:
    """Such as `scipy.special`, for a file of JAX's that holds formulas or derivative rules, and None for any other."""
    module = path_in_jax(file).removesuffix(".py").replace("/", ".")
    match = _FORMULAS.match(module) if is_in_jax(file) and not _PLUMBING.search(module) else None
    return match[1] if match else None


def owner_of_rule(function: str, lines: Sequence[str]) -> str | None:
    """Whose derivative rule a function of JAX is, if it is one. `lines` are those of its file, up to its first."""
    if function == "<lambda>":
        start = max((k for k, line in enumerate(lines) if line[:1].isidentifier()), default=0)
        match = _RULE_STATEMENT.match("".join(lines[start:]))
    else:
        match = _RULE_NAME.match(function)
    return next(filter(None, match.groups())).strip("_") if match else None


def traceback_of(eqn: Any) -> Any:
    """The stack that made an equation, for `frames_in`. Unpacking it is slow, and seldom needed."""
    return eqn.source_info.traceback


def names_of(eqn: Any) -> Any:
    """The scopes and transforms around an equation, for `scopes_in` and `is_transposed`."""
    return eqn.source_info.name_stack


def scopes_in(names: Any) -> list[str]:
    """From the outermost inward. `einsum` opens one that is named for its subscripts, and is no layer."""
    scopes = (each.name for each in (names.stack if names else ()) if type(each).__name__ == "Scope")
    return [name for name in scopes if "->" not in name]


def is_transposed(names: Any) -> bool:
    """Whether the equation belongs to a backward pass."""
    return any(
        type(each).__name__ == "Transform" and each.name == "transpose" for each in (names.stack if names else ())
    )


def frames_in(traceback: Any) -> list[Site]:
    """The calls in an equation's traceback, from the innermost out to the function that was traced.

    JAX must stop there: it caches jaxprs, so frames beyond that would belong to whoever called the function first.
    """
    return list(zip(*traceback.raw_frames(), strict=True)) if traceback else []


def where_defined(traced: Any) -> tuple[str, int, str] | None:
    """The file, line and name of the Python function behind an open jaxpr or a custom rule, if JAX recorded them."""
    info = getattr(traced, "debug_info", None)
    return (info.func_filename, info.func_lineno, info.func_name) if info and info.func_filename else None


# Jaxprs inside jaxprs

_CUSTOM_GRADIENT_CALLS = ("custom_jvp_call", "custom_vjp_call")
# Primitives whose value is that of one inner jaxpr. JAX 0.12 has merged `call` and `closed_call` into `eval_jaxpr`.
CALLS = (*_CUSTOM_GRADIENT_CALLS, "jit", "call", "closed_call", "eval_jaxpr", "remat2", "composite", "custom_vmap_call")
# The one primitive for all of JAX's high-level operations, which hold an object with a method in place of a jaxpr.
HIGH_LEVEL_CALL = "call_hi_primitive"
KERNEL_CALL = "pallas_call"
_PALLAS_TPU = "jax.experimental.pallas.tpu"
# As `class_in_jax` gives them. JAX 0.12 uses the last by default, and the others under options of its own.
_CUSTOM_GRADIENT_CLASSES = ("customjvptraced", "customvjptraced", "customroot")
# What `name_in_jax` gives for the call that turns random bits into floats, by a bit trick that has no exact meaning.
UNIFORM = "uniform"


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A jaxpr without its constants, and their values. JAX 0.10 has an open and a closed class, and 0.12 has one."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def callee_in(params: Mapping[str, Any]) -> Any:
    """The jaxpr of one of the CALLS. Its key differs by primitive, and for `composite` also by release."""
    return next(params[key] for key in ("jaxpr", "call_jaxpr", "call") if key in params)


def control_flow_jaxprs(name: str, params: Mapping[str, Any]) -> list[Any]:
    """The closed jaxprs of a loop, a branch or a solve, in the order in which `graph.machine` expects its blocks."""
    if name == "custom_linear_solve":
        parts = params["jaxprs"]
        return [part for part in (parts.matvec, parts.solve, parts.transpose_solve) if part is not None]
    if name == "while":
        return [params["cond_jaxpr"], params["body_jaxpr"]]
    return list(params["branches"]) if name == "cond" else [params["jaxpr"]] if name in ("scan", "reduce") else []


def portable_branch(name: str, params: Mapping[str, Any]) -> int | None:
    """The CPU's branch, for the two equations of `lax.platform_dependent`, and None for any other equation.

    One equation picks an index and a `cond` takes it. The branches all mean the same, but some lower only elsewhere.
    """
    platforms = params["platforms"] if name == "platform_index" else name == "cond" and params.get("branches_platforms")
    return next((k for k, names in enumerate(platforms) if names is None or "cpu" in names), 0) if platforms else None


def expansion_of(eqn: Any) -> Callable[..., Any]:
    """The function of ordinary primitives that JAX compiles for a HIGH_LEVEL_CALL."""
    return partial(eqn.primitive.to_lojax, **eqn.params)


def sparse_formula_of(eqn: Any) -> Callable[..., Any] | None:
    """The gathers, scatters and products that JAX compiles for a primitive of BCOO or BCSR. None for any other."""
    name = eqn.primitive.name
    module = sys.modules.get(f"jax.experimental.sparse.{name[:4]}") if name.startswith(("bcoo_", "bcsr_")) else None
    formula = getattr(module, f"_{name}_impl", None)
    return formula and partial(formula, **eqn.params)


def interpretation_of(eqn: Any) -> Callable[..., Any]:
    """The function of ordinary primitives that Pallas runs for a KERNEL_CALL in interpret mode: a loop over its grid.

    JAX has been imported by the time that there is an equation.
    """
    interpret = importlib.import_module("jax._src.pallas.hlo_interpreter").pallas_call_hlo_interpret
    return partial(interpret, **{key: value for key, value in eqn.params.items() if key != "interpret"})


def interpreting_kernels() -> AbstractContextManager[Any]:
    """In this block every Pallas kernel runs in interpret mode, which is the only one that a CPU has."""
    if "jax.experimental.pallas" not in sys.modules:
        return nullcontext()
    # It takes what a call's `interpret` takes, and is not for TPU kernels alone.
    manager: AbstractContextManager[Any] = importlib.import_module(_PALLAS_TPU).force_tpu_interpret_mode(True)
    return manager


def name_in_jax(callee: Any) -> str | None:
    """The public name of a called function, such as `gamma` for `_gamma_real_impl`. None unless it is JAX's own."""
    file, _, name = where_defined(opened(callee)[0]) or ("", 0, "")
    return name.strip("_").removesuffix("_impl").removesuffix("_real") if is_in_jax(file) else None


def class_in_jax(eqn: Any) -> str | None:
    """The name of a HIGH_LEVEL_CALL, which is its class's in lower case. None unless it is JAX's own."""
    kind = type(eqn.params["_prim"])
    return kind.__name__.lower() if kind.__module__.startswith("jax.") else None


def has_custom_gradient(eqn: Any, name: str | None) -> bool:
    """Whether a call has a derivative rule of its own. `name` is from `name_in_jax` or `class_in_jax`."""
    return eqn.primitive.name in _CUSTOM_GRADIENT_CALLS or name in _CUSTOM_GRADIENT_CLASSES


def derivative_rules(eqn: Any) -> list[Any]:
    """The backward function of a custom_vjp or the rule of a custom_jvp, for `where_defined`."""
    return [eqn.params[key] for key in ("bwd", "jvp_jaxpr_fun") if key in eqn.params]


# Solvers, in JAX and in the libraries around equinox. `tests/test_solvers.py` holds what is assumed of those.

# Primitives that give one of their operands, by its place. They exist for their rules under vmap and grad.
PASSED_ON = {"select_if_vmap": 1, "nonbatchable": 0, "nondifferentiable_backward": 0, "nontraceable": 0}
# The `impl` of the first is a function of ordinary primitives. The last stands for either of the others under vmap.
BUFFER_WRITE, LINEAX_SOLVE, BATCHED_IN_EQUINOX = "maybe_set", "linear_solve", "vprim"
_ROOTS_IN_JAX, _ROOTS_IN_OPTIMISTIX = "jax._src.lax.control_flow.solves", "optimistix._ad"
_SOLVER_LIBRARIES = re.compile(r"[/\\](equinox[/\\]internal|lineax|optimistix|diffrax)[/\\]")


def is_in_a_solver(file: str) -> bool:
    return _SOLVER_LIBRARIES.search(file) is not None


def _is_made_in(eqn: Any, module: str, function: str) -> bool:
    """Whether that function is what called this custom_jvp or custom_vjp, through JAX's and equinox's wrappers."""
    wrappers = getattr(sys.modules.get("equinox._ad"), "__file__", None), "<string>"
    codes = (code for code, _ in frames_in(traceback_of(eqn)))
    callers = (code for code in codes if not (is_in_jax(code.co_filename) or code.co_filename in wrappers))
    caller = next((code for code in callers if f"{os.sep}_module{os.sep}" not in code.co_filename), None)
    file = getattr(sys.modules.get(module), "__file__", None)
    return caller is not None and (caller.co_filename, caller.co_qualname) == (file, function)


def differentiates_its_body(eqn: Any) -> bool:
    """Whether a custom gradient is that of its primal's jaxpr, stop_gradient and all, as for a checkpointed loop."""
    return _is_made_in(eqn, "equinox.internal._loop.checkpointed", "checkpointed_while_loop")


def solves_for_its_gradient(eqn: Any) -> bool:
    """Whether a custom gradient is that of the differential equation, and not of the steps that were taken."""
    return _is_made_in(eqn, "diffrax._adjoint", "BacksolveAdjoint.loop")


def finds_a_root(eqn: Any, name: str | None) -> bool:
    """Whether a call with a custom gradient is that of one of the `root_finders`."""
    return name in ("custom_root", "customroot") or _is_made_in(eqn, _ROOTS_IN_OPTIMISTIX, "implicit_jvp")


def root_finders(mark: Callable[[Callable[[Any], Any], Any], Any]) -> list[tuple[Any, str, Callable[..., Any]]]:
    """Each one's module and name, and a stand-in that passes its root through `mark(equation, root)`."""
    solves, optimistix = sys.modules[_ROOTS_IN_JAX], sys.modules.get(_ROOTS_IN_OPTIMISTIX)
    name = "_custom_root" if hasattr(solves, "_custom_root") else "CustomRoot"
    of_jax, of_optimistix = getattr(solves, name), getattr(optimistix, "_implicit_impl", None)

    def as_function(lengths: Any, jaxprs: Any, *args: Any) -> list[Any]:
        found, count = of_jax(lengths, jaxprs, *args), len(jaxprs.f.out_avals)
        equation = partial(importlib.import_module("jax.extend.core").jaxpr_as_fun(jaxprs.f), *args[: lengths.f])
        return [*mark(lambda xs: equation(*xs), found[:count]), *found[count:]]

    def as_class(*settings: Any) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            found = (finder := of_jax(*settings))(*args)
            equation = partial(finder.f, args[2])
            return (mark(equation, found[0]), found[1]) if finder.has_aux else mark(equation, found)

        return call

    def in_optimistix(solve: Any, equation: Any, inputs: Any, *rest: Any) -> tuple[Any, Any]:
        root, others = of_optimistix(solve, equation, inputs, *rest)  # type: ignore[misc]
        return mark(lambda x: equation(x, others, inputs), root), others

    in_jax: Callable[..., Any] = as_function if name == "_custom_root" else as_class
    return [(solves, name, in_jax), *[(optimistix, "_implicit_impl", in_optimistix)] * (optimistix is not None)]


def is_from_equinox(params: Mapping[str, Any]) -> bool:
    return params.keys() == {"treedef", "static", "flatten"}


def arguments_in_equinox(params: Mapping[str, Any], operands: Sequence[Any]) -> Any:
    """The pytrees that a primitive made with equinox was called on."""
    rebuild = importlib.import_module("equinox.internal").filter_primitive_def(lambda *arguments: arguments)
    return rebuild(*operands, **{**params, "flatten": lambda arguments: arguments})


def unbatched_in_equinox(params: Mapping[str, Any]) -> tuple[Any, dict[str, Any], tuple[int | None, ...], int]:
    """For BATCHED_IN_EQUINOX: the primitive, its parameters, the mapped axis of each operand, and its size."""
    return params["prim"], dict(params["params"]), tuple(params["__batch_axes"]), params["__axis_size"]


def solved_by_lineax(*arguments: Any) -> Any:
    """What LINEAX_SOLVE computes from its arguments after the operator: the solution, a status and statistics."""
    return importlib.import_module("lineax._solve")._linear_solve_impl(None, *arguments, check_closure=False)


def is_error_check(name: str, params: Mapping[str, Any]) -> bool:
    """Whether this is the `cond` of `equinox.error_if`, whose second branch only raises."""
    eqns = opened(params["branches"][-1])[0].eqns if name == "cond" else ()
    callbacks = (getattr(eqn.params.get("callback"), "callback_func", None) for eqn in eqns)
    return any(getattr(callback, "__module__", None) == "equinox._errors" for callback in callbacks)


# Errors. A runner sends back only the name of an exception's class and its words.

# What NumPy passes on when it is given a tracer. Known by name, since a caller with plain arrays need not import JAX.
TRACER_ERROR = "TracerArrayConversionError"
# What comes out of the compiler or its runtime.
XLA_ERROR = "JaxRuntimeError"


def says_unsupported(error_type: str | None, message: str) -> bool:
    """Whether JAX refused a transform openly. A missing rule is NotImplementedError, but grad of a loop ValueError."""
    refusals = ("Reverse-mode differentiation does not work", "Linearization failed to produce")
    # As for `betainc` in its parameters.
    lacks_a_rule = bool(re.search("gradient with respect to .* not supported", message))
    return error_type == "NotImplementedError" or lacks_a_rule or any(words in message for words in refusals)


def says_xla_is_broken(message: str) -> bool:
    """Whether XLA found that a program which JAX accepted has become malformed."""
    return "[hlo verifier]" in message or "RET_CHECK failure" in message


def failed_check(message: str) -> str:
    """The condition of the assertion that ended XLA's process, without its values.

    Empty if none is named, or if it only passes on an error from further in, as one does for every rewrite.
    """
    found = re.search(r"Check failed: (.+?)(?: \(|$)", message)
    return found[1] if found and not found[1].endswith(" is OK") else ""


def says_missing(error_type: str | None, message: str) -> bool:
    """Whether this release lacks a name. JAX's modules answer for themselves, in the words that Python would use."""
    return error_type in ("AttributeError", "ModuleNotFoundError") and "module" in message


def why_not_started(platform: str, message: str) -> str:
    """The reason to give a user, from the message of a runner that failed to start JAX on this platform."""
    if unknown := re.search(r"Unknown flags? in XLA_FLAGS: *(.*)", message):
        return f"this XLA does not know the flag {unknown[1].strip()}"
    if re.search(r"No module named '(jax|jaxlib|ml_dtypes|numpy)'", message):
        return f"its interpreter has no working JAX ({message[message.rindex('No module') :]})"
    if owner := re.search(r"already in use by (process with pid \d+|another process)", message):
        advice = "if that is your own Python, start it with JAX_PLATFORMS=cpu"
        return f"a TPU serves one process at a time, and it is in use by {owner[1]}; {advice}"
    if platform != "cpu" and message.startswith("RuntimeError: Unknown backend"):
        # JAX does not even try `cuda` when it sees no NVIDIA device.
        return f"JAX finds no {platform} device"
    if platform != "cpu" and message.startswith("RuntimeError: Unable to initialize"):
        # JAX goes on to advise falling back to the CPU.
        detail = message.partition(": ")[2].partition(" (set JAX_PLATFORMS")[0]
        return f"JAX finds no {platform} device" + (f": {detail}" if detail else "")
    return message


# XLA's options


@dataclass(frozen=True)
class Switch:
    """`name` is the part of XLA that setting `option` to `value` turns off."""

    name: str
    option: str
    value: Any

    @property
    def flag(self) -> str:
        """As XLA_FLAGS takes it."""
        return f"--{self.option}={str(self.value).lower() if isinstance(self.value, bool) else self.value}"


def without_pass(name: str) -> Switch:
    """XLA ignores the name of a pass that it does not have."""
    return Switch(f"{name} pass", "xla_disable_hlo_passes", name)


NO_SIMPLIFIER, NO_FOLDING, NO_FUSION = map(without_pass, ("algsimp", "constant_folding", "fusion"))
NO_AVX = Switch("AVX", "xla_cpu_max_isa", "SSE4_2")
NO_YNNPACK = Switch("YNNPACK kernels", "xla_cpu_experimental_ynn_fusion_type", "")
NO_LLVM_OPTIMISATION = Switch("LLVM optimisation", "xla_backend_optimization_level", 0)
NO_EXCESS_PRECISION = Switch("excess precision", "xla_allow_excess_precision", False)
NO_EIGEN_THREADS = Switch("multi-threaded Eigen", "xla_cpu_multi_thread_eigen", False)
# JAX 0.12 refuses this option, and so there it is never found to mend anything.
NO_FUSION_EMITTERS = Switch("fusion emitters", "xla_cpu_use_fusion_emitters", False)
# It splits the CPU into several devices, for sharded programs.
HOST_DEVICES_FLAG = "--xla_force_host_platform_device_count"
# A dump's files are called MODULE.NUMBER.PIPELINE.after_PASS.before_NEXT.txt, and follow each pass that did something.
_DUMPED = re.compile(r"\.\d{4}\.[^.]*\.after_([\w-]+)\.before_")


def dump_options(folder: str) -> tuple[tuple[str, str], ...]:
    """The compiler options that fill a folder with files for `passes_in_dump`."""
    return ("xla_dump_to", folder), ("xla_dump_hlo_pass_re", ".*")


def passes_in_dump(files: Iterable[str]) -> list[str]:
    """The passes that changed a program, in the order in which they first did, from the names of its dump's files."""
    names = [match[1] for file in sorted(files) if (match := _DUMPED.search(file))]
    return [name for name in dict.fromkeys(names) if name != "pipeline-start"]


# XLA's text for HLO. A computation opens on a line of its own, and each instruction is indented on one line:
#   ROOT %dot.1 = f32[2]{0} fusion(%a, %b), kind=kCustom, calls=%fused, backend_config={...{"kind":"__ynn_fusion"}}
_COMPUTATION = re.compile(r"(?:ENTRY )?%?([\w.-]+) .*\{$")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.-]+) = \(*(\w*).*? ([a-z][\w-]*)\((.*?)\)(?:, (.*))?$")
_KINDS = tuple(map(re.compile, (r'custom_call_target="(.*?)"', r'"kind":"(.*?)"', r"\bkind=(\w+)")))


class HloInstruction(NamedTuple):
    """A fusion has the `callee` that holds its ops. `kind` is its kind, or the target of a library call."""

    computation: str
    name: str
    dtype: str
    op: str
    operands: Sequence[str]
    callee: str
    kind: str


def hlo_instructions(text: str) -> list[HloInstruction]:
    found, computation = [], ""
    for line in text.splitlines():
        if opening := _COMPUTATION.match(line):
            computation = opening[1]
        elif match := _INSTRUCTION.match(line):
            name, dtype, op, operands, rest = match.groups("")
            callee = re.search(r"\bcalls=%?([\w.-]+)", rest)
            kind = next((each[1] for pattern in _KINDS if (each := pattern.search(rest))), "")
            names = re.findall(r"([\w.-]+)(?:, |$)", operands)
            found.append(HloInstruction(computation, name, dtype, op, names, callee[1] if callee else "", kind))
    return found
