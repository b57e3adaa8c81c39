"""What the tests of the judge share: a wrong derivative rule, and words for the verdict that is expected."""

import jax
import numpy as np


def scaled_rule(factor):
    """The identity, with a derivative that is `factor` times what it should be."""
    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(lambda primals, tangents: (primals[0], tangents[0] * np.asarray(factor, tangents[0].dtype)))
    return identity


def is_fault(result):
    return result.failed and result.severity != "low"


EXPECTATIONS = {
    "fault": is_fault,
    "fails": lambda result: result.failed,
    "passes": lambda result: result.verdict == "pass",
    "no fault": lambda result: not is_fault(result) and result.verdict != "unchecked",
    "no pass": lambda result: result.verdict not in ("pass", "unchecked"),
}
