"""JAX's transformations: what each one means for the reference, and how it is written."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzzer.model import Layer, Spec, UsageError, unknown_name
from fuzzer.model.program import stack_text
from fuzzer.ops.meaning import Meaning
from strategies.formats import format_of, is_float

# The CPU is split into this many devices, for shard_map and sharded jit.
HOST_DEVICES = 4


@dataclass(frozen=True, eq=False)
class Site:
    """A layer in place: the function inside it, and the named inputs of the function that it makes."""

    layer: Layer
    inner: Meaning
    names: Sequence[str]
    specs: Sequence[Spec]
    # Whether a derivative inside it is taken in reverse mode.
    is_reversed: bool = False
    # For the outermost layer, if it is a jit: XLA's options.
    options: tuple[tuple[str, object], ...] = ()

    @property
    def batch_size(self) -> int:
        sizes = {
            spec.shape[axis] for spec, axis in zip(self.specs, self.layer.in_axes, strict=True) if axis is not None
        }
        if len(sizes) != 1:
            raise ValueError(f"{self.layer.name} needs batch axes of one length, not {sorted(sizes)}")
        return sizes.pop()

    @property
    def operand(self) -> Spec:
        """The input that a derivative is taken in."""
        wrt = self.layer.wrt
        if not 0 <= wrt < len(self.inner.split.inputs) or not is_float(self.specs[wrt].dtype):
            raise ValueError(f"there is no floating-point operand {wrt} to differentiate in")
        return self.specs[wrt]

    @property
    def output(self) -> Spec:
        """The output that a derivative is taken of."""
        dtypes = self.inner.dtypes
        if len(dtypes) != 1 or dtypes[0] == "int" or not is_float(dtypes[0]):
            raise ValueError(f"{self.layer.name} needs one floating-point output, not {', '.join(dtypes)}")
        return Spec(self.inner.split.outputs[0].shape, dtypes[0])

    def holomorphic(self, *, forward: bool, reverse: bool) -> bool:
        """JAX's grad and Jacobians must be told so for complex functions, and refuse some mixtures."""
        complex_in, complex_out = (format_of(spec.dtype).is_complex for spec in (self.operand, self.output))
        if complex_in != complex_out and (forward if complex_in else reverse):
            raise ValueError(f"{self.layer.name} does not go from {self.operand.dtype} to {self.output.dtype}")
        return complex_in and complex_out


@dataclass(frozen=True)
class Transform:
    """`text(site, f)` is an expression for the transformed function, given one for the function inside."""

    meaning: Callable[[Site], Meaning]
    text: Callable[[Site, str], str]
    order: int = 0
    # Maps over a batch axis, which "any" may be anywhere and "leading" must be the first.
    batches: str | None = None
    # The name of the tangent or cotangent that it takes after the other inputs.
    takes: str | None = None
    is_reverse: bool = False


def _tuple(items: Sequence[object]) -> str:
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def _lambda(names: Sequence[str], body: str) -> str:
    return f"lambda {', '.join(names)}: {body}"


def _call(f: str, arguments: Sequence[str]) -> str:
    return f"{f}({', '.join(arguments)})"


def _unchanged(site: Site) -> Meaning:
    return site.inner


def _mesh(devices: int) -> str:
    return f'jax.sharding.Mesh(np.array(jax.devices()[: np.gcd({devices}, jax.device_count())]), ("i",))'


def _jit_text(site: Site, f: str) -> str:
    options = f", compiler_options={dict(site.options)!a}" * bool(site.options)
    if not site.layer.feeds:
        return f"jax.jit({f}{options})"
    inside, outside = [], {}
    for name, spec, feed in zip(site.names, site.specs, site.layer.feeds, strict=True):
        inside.append({"transposed": f"{name}.T", "strided": f"{name}[..., ::2]"}.get(feed, name))
        if feed == "sharded":
            mesh = _mesh(math.gcd(spec.shape[0], HOST_DEVICES))
            sharding = f'jax.sharding.NamedSharding({mesh}, jax.sharding.PartitionSpec("i"))'
            outside[name] = f"jax.device_put({name}, {sharding})"
        elif feed == "donated":
            # A copy, so that the caller's array survives.
            outside[name] = f"jnp.array({name})"
        elif feed != "constant":
            outside[name] = {"transposed": f"{name}.T", "strided": f"jnp.repeat({name}, 2, -1)"}.get(feed, name)
    passed = [feed for feed in site.layer.feeds if feed != "constant"]
    if donated := [place for place, feed in enumerate(passed) if feed == "donated"]:
        options += f", donate_argnums={_tuple(donated)}"
    jitted = f"jax.jit({_lambda(list(outside), _call(f, inside))}{options})"
    return _lambda(site.names, _call(jitted, list(outside.values())))


def _jit(site: Site) -> Meaning:
    feeds = list(zip(site.specs, site.layer.feeds, strict=bool(site.layer.feeds)))
    if any(feed in ("strided", "sharded") and not spec.shape for spec, feed in feeds):
        raise ValueError("a scalar cannot be strided or sharded")
    if len({math.gcd(spec.shape[0], HOST_DEVICES) for spec, feed in feeds if feed == "sharded"}) > 1:
        raise ValueError("sharded inputs must share one mesh")
    return site.inner


def _batched(site: Site) -> Meaning:
    layer = site.layer
    if TRANSFORMS[layer.name].batches == "leading" and (any(layer.in_axes) or layer.out_axis):
        raise ValueError(f"{layer.name} maps over the first axis only")
    return Meaning(site.inner.split.batched(site.batch_size, layer.in_axes, layer.out_axis), site.inner.dtypes)


def _vmap_text(site: Site, f: str) -> str:
    layer = site.layer
    in_axes = f", in_axes={_tuple(layer.in_axes)}" if set(layer.in_axes) != {0} else ""
    return f"jax.vmap({f}{in_axes}{f', out_axes={layer.out_axis}' if layer.out_axis else ''})"


def _scan_text(site: Site, f: str) -> str:
    scanned = [name for name, axis in zip(site.names, site.layer.in_axes, strict=True) if axis is not None]
    arguments = [f"row[{scanned.index(name)}]" if name in scanned else name for name in site.names]
    return _lambda(
        site.names, f"jax.lax.scan(lambda _, row: (None, {_call(f, arguments)}), None, {_tuple(scanned)})[1]"
    )


def _sharded(site: Site) -> Meaning:
    # JAX's guide to shard_map: a cotangent must vary as the output does, and the gradient in a shared input is summed.
    # Forward mode has no such rule.
    if site.is_reversed and None in site.layer.in_axes:
        raise ValueError("a reverse-mode derivative under shard_map needs every input to be mapped")
    return _batched(site)


def _shard_map_text(site: Site, f: str) -> str:
    mesh = _mesh(math.gcd(site.batch_size, HOST_DEVICES))
    specs = _tuple(["P()" if axis is None else 'P("i")' for axis in site.layer.in_axes])
    return f'shard_map({_vmap_text(site, f)}, mesh={mesh}, in_specs={specs}, out_specs=P("i"))'


def _options(site: Site, *, forward: bool, reverse: bool) -> str:
    argnums = f", argnums={site.layer.wrt}" if site.layer.wrt else ""
    return argnums + ", holomorphic=True" * site.holomorphic(forward=forward, reverse=reverse)


def _grad(site: Site) -> Meaning:
    site.holomorphic(forward=False, reverse=True)
    if site.output.shape and site.layer.element is None:
        raise ValueError(
            f"grad needs a scalar output, and this one has shape {site.output.shape}; try vmap(grad) or jacrev"
        )
    return Meaning(site.inner.split.gradient(site.layer.wrt, site.layer.element or 0), (site.operand.dtype,))


def _grad_text(site: Site, f: str) -> str:
    if site.layer.element is not None:
        f = _lambda(site.names, f"{_call(f, site.names)}.ravel()[{site.layer.element}]")
    return f"jax.grad({f}{_options(site, forward=False, reverse=True)})"


def _require_direction(site: Site, expected: Spec) -> None:
    if site.specs[-1] != expected:
        raise ValueError(f"{site.layer.name} needs a direction of shape {expected.shape} in {expected.dtype}")


def _jvp(site: Site) -> Meaning:
    _require_direction(site, site.operand)
    return Meaning(site.inner.split.jvp(site.layer.wrt), (site.output.dtype,))


def _vjp(site: Site) -> Meaning:
    _require_direction(site, site.output)
    dtype = site.operand.dtype
    return Meaning(site.inner.split.vjp(site.layer.wrt), (dtype,))


def _of_one_operand(site: Site, f: str) -> tuple[str, str]:
    primals, x = site.names[:-1], site.names[site.layer.wrt]
    return (f if len(primals) == 1 else _lambda([x], _call(f, primals))), x


def _jvp_text(site: Site, f: str) -> str:
    partial, x = _of_one_operand(site, f)
    return _lambda(site.names, f"jax.jvp({partial}, ({x},), ({site.names[-1]},))[1]")


def _vjp_text(site: Site, f: str) -> str:
    partial, x = _of_one_operand(site, f)
    return _lambda(site.names, f"jax.vjp({partial}, {x})[1]({site.names[-1]})[0]")


def _jacobians(name: str, *modes: str) -> Transform:
    """`modes` are the passes, innermost first."""
    forward, reverse = "forward" in modes, "reverse" in modes

    def meaning(site: Site) -> Meaning:
        site.holomorphic(forward=forward, reverse=reverse)
        split = site.inner.split
        for mode in modes:
            split = split.jacobian(site.layer.wrt, reverse=mode == "reverse")
        return Meaning(split, ((site.operand if reverse else site.output).dtype,))

    return Transform(
        meaning,
        lambda site, f: f"jax.{name}({f}{_options(site, forward=forward, reverse=reverse)})",
        len(modes),
        is_reverse=reverse,
    )


TRANSFORMS = {
    "jit": Transform(_jit, _jit_text),
    "vmap": Transform(_batched, _vmap_text, batches="any"),
    "grad": Transform(_grad, _grad_text, order=1, is_reverse=True),
    "jvp": Transform(_jvp, _jvp_text, order=1, takes="tangent"),
    "vjp": Transform(_vjp, _vjp_text, order=1, takes="cotangent", is_reverse=True),
    "jacfwd": _jacobians("jacfwd", "forward"),
    "jacrev": _jacobians("jacrev", "reverse"),
    "hessian": _jacobians("hessian", "reverse", "forward"),
    "scan": Transform(_batched, _scan_text, batches="leading"),
    "checkpoint": Transform(_unchanged, lambda site, f: f"jax.checkpoint({f})"),
    "shard_map": Transform(_sharded, _shard_map_text, batches="leading"),
}
MAX_ORDER = 3
_MAX_DEPTH = 8


def parse_stack(text: str) -> tuple[str, ...]:
    """The names in a stack such as "jit(vmap(grad))", innermost first. "eager" is the empty stack."""
    compact = "".join(text.split())
    names = compact.rstrip(")").split("(")
    if compact != stack_text(names[::-1]) or not all(names) or len(names) > _MAX_DEPTH:
        raise UsageError(f"cannot read the transform {text!r}: nest up to {_MAX_DEPTH} names, as in jit(vmap(grad))")
    for name in names:
        if name != "eager" and name not in TRANSFORMS:
            raise unknown_name("transform", name, ["eager", *TRANSFORMS])
    stack = tuple(name for name in reversed(names) if name != "eager")
    if sum(TRANSFORMS[name].order for name in stack) > MAX_ORDER:
        raise UsageError(f"{text!r} takes more than {MAX_ORDER} derivatives")
    return stack


def order_of(layers: Sequence[Layer]) -> int:
    return sum(TRANSFORMS[layer.name].order for layer in layers)
