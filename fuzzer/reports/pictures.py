"""What the matplotlib pictures of `accuracy` and `sweep` share."""

import importlib.util
import os
from pathlib import Path
from typing import Any

from fuzzer.errors import UsageError

# Told apart with any kind of colour vision.
BLUE, VERMILION = "#0072b2", "#d55e00"
GRID = "#e0e0e0"
HALF_ULP = "0.5 ulp: correctly rounded"
_SUFFIXES = (".png", ".svg", ".pdf")


def check_can_plot(path: str | os.PathLike[str]) -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("a plot needs matplotlib: pip install 'jax-numerics-fuzzer[plot]'")
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise UsageError(f"the name of a plot must end in one of {', '.join(_SUFFIXES)}, and {path} does not")
    if not Path(path).parent.is_dir():
        raise UsageError(f"there is no directory {Path(path).parent} for the plot")


def save_figure(figure: Any, title: str, path: str | os.PathLike[str]) -> None:
    """With one legend for all its panels."""
    legend = {
        label: mark for axes in figure.axes for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=5, frameon=False, fontsize=9)
    figure.suptitle(title, fontsize=11, parse_math=False)
    try:
        figure.savefig(path, dpi=120)
    except OSError as error:
        raise UsageError(f"cannot write the plot {path}: {error.strerror}") from None
