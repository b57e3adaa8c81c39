"""The lines that make a snippet fail every time where JAX reads memory that it has not set.

In a short script such memory is often zero, and the result is then right by luck. Filled with NaN, it cannot be. A JAX
without the fault never sees the NaN, so these lines cost only length, and a snippet has them only if it may need them.
"""

import cmath

from fuzzer.model import Finding
from fuzzer.model.signature import EXTREME_REGIONS

# A result with a smaller relative error was computed from the inputs.
_NO_DIGIT_RIGHT = 0.1

MODULES = ("ctypes", "sys")
PLACE = "among_nans"
# Bytes of 255 are NaN in every float dtype.
LINES = (
    "# Memory that is read before it is written, or past an array's end, is NaN here and not 0 by luck.",
    'if sys.platform == "linux": ctypes.CDLL(None).mallopt(-6, 256)  # M_PERTURB',
    f"def {PLACE}(x):",
    "    memory = np.full(x.nbytes + 8192, 255, np.uint8)",
    "    inner = np.ndarray(x.shape, x.dtype, memory, 4096 - memory.ctypes.data % 64)  # aligned, so it is not copied",
    "    inner[...] = x",
    "    return jax.device_put(inner)",
)


def may_read_unset_memory(finding: Finding) -> bool:
    """Whether an op on arrays gave garbage, whatever their values or only now and then."""
    evidence = finding.smallest.evidence
    if evidence is None or evidence.check == "type" or all(x.size == 1 for x in finding.inputs):
        return False
    # The shrinker walks inputs toward 1, so a fault that stays far out depends on the values.
    if finding.signature.region in EXTREME_REGIONS and not finding.flaky:
        return False
    if evidence.check == "residual":
        return not float(evidence.got[0]) < _NO_DIGIT_RIGHT
    exact = list(map(complex, evidence.exact))
    # Where NaN is the right result, it would hide the fault.
    if any(map(cmath.isnan, exact)):
        return False
    pairs = zip(map(complex, evidence.got), exact, strict=False)
    return not exact or not all(cmath.isclose(*pair, rel_tol=_NO_DIGIT_RIGHT) for pair in pairs)
