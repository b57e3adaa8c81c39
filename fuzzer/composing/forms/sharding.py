"""The step that splits an array over a square of four devices, so that XLA must partition the steps around it."""

from fuzzer.composing.forms.record import Form, Law, in_numpy
from strategies.formats import Array
from strategies.shapes import Shape

MESH_AXES = ("i", "j")
# What a program with a `shard` needs. With fewer than four devices, less is split.
MESH = (
    "devices, P = np.array(jax.devices()[: np.gcd(4, jax.device_count())]), jax.sharding.PartitionSpec",
    f"mesh = jax.sharding.Mesh(devices.reshape(min(2, devices.size), -1), {MESH_AXES})",
)


def _shard(x: Array, *, over: tuple[tuple[str, ...], ...]) -> Array:
    """`over` has, for each axis, those of the mesh that it is split over. Where the data lie changes no number."""
    used = [name for names in over for name in names]
    if len(over) != x.ndim or sorted(used) != sorted(set(used) & set(MESH_AXES)):
        raise ValueError("each axis of the mesh splits at most one of the array")
    return x


def is_split_evenly(shape: Shape, over: tuple[tuple[str, ...], ...]) -> bool:
    return all(side % 2 ** len(names) == 0 for side, names in zip(shape, over, strict=True))


FORMS = [
    Form(
        "shard",
        in_numpy(_shard),
        "lax.with_sharding_constraint({0}, jax.sharding.NamedSharding(mesh, P{spec}))",
        Law.MOVES,
        "shard",
        fields=lambda _, over: {"spec": tuple(names[0] if len(names) == 1 else names or None for names in over)},
    )
]
