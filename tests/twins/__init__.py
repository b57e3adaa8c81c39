"""Each op written again with NumPy or SciPy, to check our definitions against.

An op's twin is the function of the same name, unless a module here has another in its `TWINS`.
A twin gets one example, and returns None for a call that it cannot express.
"""

import importlib
import pkgutil
from functools import cache, reduce

import numpy
import scipy


@cache
def _written_out():
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {name: twin for module in modules for name, twin in module.TWINS.items()}


def twin_of(name):
    if name in _written_out():
        return _written_out()[name]
    _, library, *path = name.split(".")
    return reduce(getattr, path, {"numpy": numpy, "scipy": scipy}[library])
