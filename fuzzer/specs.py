"""The type of an array."""

from dataclasses import dataclass

from strategies.formats import Array
from strategies.shapes import Shape


@dataclass(frozen=True)
class Spec:
    """A shape, and the name of a dtype."""

    shape: Shape
    dtype: str

    @staticmethod
    def of(array: Array) -> "Spec":
        return Spec(array.shape, array.dtype.name)
