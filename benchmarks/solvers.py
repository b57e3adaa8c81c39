"""How long does `check` take on the solvers of diffrax, lineax, optimistix and blackjax, and on a spoiled twin of each?

The time is this process's on the processor. It includes JAX's tracing and compiling, and `result.exact`. Arguments
choose the solves whose names contain them.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import diffrax
import jax.numpy as jnp
import lineax
import numpy as np
import optimistix
from blackjax.mcmc import integrators

import fuzzer

_SPOILING = 1.01
_RATES = np.float32([1.1, 0.7, 1.3, 0.9])
_MATRIX = np.float32(np.random.default_rng(0).normal(size=(4, 4)) + 3 * np.eye(4))

Solve = tuple[Callable[[Any], Any], Any]


def predators(solver: Any, **settings: Any) -> Solve:
    """Lotka and Volterra's equations, as a function of the two first populations and the two rates."""
    term = diffrax.ODETerm(lambda t, y, rates: y * jnp.stack([rates[0] - y[1], y[0] - rates[1]]))
    return lambda p: diffrax.diffeqsolve(term, solver, 0.0, 1.0, 0.1, p[:2], p[2:], **settings).ys, _RATES


def linear(solver: Any) -> Solve:
    def solve(a: Any) -> Any:
        operator = lineax.MatrixLinearOperator(a @ a.T, lineax.positive_semidefinite_tag)
        return lineax.linear_solve(operator, _RATES, solver).value

    return solve, _MATRIX


def leapfrog(position: Any) -> Any:
    def log_density(x: Any) -> Any:
        return -jnp.sum(x**2 / 2 + x**4 / 10)

    step = integrators.velocity_verlet(log_density, lambda momentum, position=None: jnp.sum(momentum**2) / 2)
    return step(integrators.new_integrator_state(log_density, position, jnp.ones(4)), 0.1).momentum


def cubic(a: Any) -> Any:
    return optimistix.root_find(lambda y, a: y**3 + y - a, optimistix.Newton(1e-5, 1e-5), jnp.ones(4), a).value


_ADAPTIVE: dict[str, Any] = {"stepsize_controller": diffrax.PIDController(rtol=1e-4, atol=1e-6)}
SOLVES: dict[str, Solve] = {
    "blackjax leapfrog": (leapfrog, _RATES),
    **{f"lineax {name}": linear(getattr(lineax, name)()) for name in ("LU", "QR", "Cholesky")},
    **{f"lineax {name}": linear(getattr(lineax, name)(1e-5, 1e-5)) for name in ("CG", "GMRES")},
    "optimistix Newton": (cubic, _RATES),
    "diffrax Euler": predators(diffrax.Euler()),
    "diffrax Tsit5, constant": predators(diffrax.Tsit5()),
    "diffrax Tsit5, PID": predators(diffrax.Tsit5(), **_ADAPTIVE),
    "diffrax Dopri5, PID, saved": predators(diffrax.Dopri5(), saveat=diffrax.SaveAt(ts=[0.3, 0.6, 1.0]), **_ADAPTIVE),
    "diffrax Kvaerno5, PID": predators(diffrax.Kvaerno5(), **_ADAPTIVE),
}


def timed(function: Callable[[Any], Any], x: Any, **keywords: Any) -> tuple[Any, str]:
    start = time.process_time()
    result = fuzzer.check(function, x, **keywords)
    return result, f"{result.verdict:9} {time.process_time() - start:5.1f} s"


def main() -> None:
    # The first call pays for importing the catalogue.
    fuzzer.check(lambda x: x + 1, 1.0)
    for name, (solve, x) in SOLVES.items():
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        for transform, function in (("eager", solve), ("grad", lambda x, solve=solve: jnp.sum(solve(x) ** 2))):
            result, healthy = timed(function, x, transform=transform)
            spoiled = (
                "" if result.got is None else timed(function, x, transform=transform, got=result.got * _SPOILING)[1]
            )
            print(f"{name:28} {transform:6} {healthy}   spoiled: {spoiled}", flush=True)


if __name__ == "__main__":
    main()
