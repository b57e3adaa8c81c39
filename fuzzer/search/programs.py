"""The strategy for programs, under the name that it was released with."""

from fuzzer.drawing.programs import programs
from fuzzer.model.cells import Cell

__all__ = ["Cell", "programs"]
