"""Run a function on a sample, eagerly and under jit, and measure its value and gradients against the exact ones."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fuzzer.repairing.balls import Inputs
from fuzzer.repairing.goals import Roles, cotangent_for, goals_of
from fuzzer.repairing.samples import LANES, chosen, count_of, repeated
from fuzzer.repairing.search import AIM, NEAR_MISS, REGRESSION
from fuzzer.repairing.terms import Term
from strategies.formats import Array

MODES = ("eager", "jit")

Flat = Callable[..., Any]
# For each mode, the value and then each gradient.
Results = list[list[Array]]


def batched(function: Flat, positions: Sequence[int]) -> tuple[Flat, Flat]:
    """The function, and its gradients in these operands, for inputs along the last axis. Both give tuples."""

    def gradients(*operands: Any) -> Any:
        def of_some(*some: Any) -> Any:
            return function(*(dict(enumerate(operands)) | dict(zip(positions, some, strict=True))).values())

        value, pull_back = jax.vjp(of_some, *(operands[k] for k in positions))
        return pull_back(jnp.asarray(cotangent_for(jnp.shape(value)), value.dtype))

    return jax.vmap(lambda *operands: (function(*operands),), -1, -1), jax.vmap(gradients, -1, -1)


def results_of(function: Flat, inputs: Inputs, roles: Roles, modes: Sequence[str] = MODES) -> Results:
    count, positions = count_of(inputs), [list(inputs).index(name) for name in roles.differentiated]
    size = LANES if all(x.ndim == 1 for x in inputs.values()) else count
    chunks = [repeated(chosen(inputs, slice(start, start + size)), size) for start in range(0, count, size)]
    results = []
    for mode in modes:
        calls = [
            jax.jit(each) if mode == "jit" else each for each in batched(function, positions)[: 1 + bool(positions)]
        ]
        parts = [[y for call in calls for y in call(*map(jnp.asarray, chunk.values()))] for chunk in chunks]
        results.append([np.concatenate(ys, -1)[..., :count] for ys in zip(*parts, strict=True)])
    return results


class Trial:
    """A sample, with the exact results of `term`, which `function` computes. `written` makes a function of any term.

    Ratios are arrays by mode, quantity (the value, and then each gradient) and input.
    """

    def __init__(
        self, term: Term, function: Flat, inputs: Inputs, roles: Roles, written: Callable[[Term], Flat]
    ) -> None:
        self.term, self.inputs, self.roles, self.written = term, inputs, roles, written
        self.results = results_of(function, inputs, roles)
        value, *gradients = goals_of(term, inputs, roles)
        self.goals = [value.keeping(self.results[0][0].astype(float), inputs), *gradients]
        self.before, self.limit = self.ratios(self.results), value.limit
        self._losses: dict[tuple[Term, Sequence[str]], Array] = {}

    def ratios(self, results: Results) -> Array:
        return np.array(
            [[goal.ratios(y.astype(float)) for goal, y in zip(self.goals, ys, strict=True)] for ys in results]
        )

    def was_right(self, quantity: int) -> Array:
        return np.asarray((self.before[:, quantity] <= self.limit).all(0))

    def losses(self, term: Term, modes: Sequence[str] = MODES) -> Array:
        """For each quantity, how many inputs a term fails at, weighed as a search weighs them."""
        if (term, modes) not in self._losses:
            shares = self.ratios(results_of(self.written(term), self.inputs, self.roles, modes)) / self.limit
            weights = np.where(self.before[: len(modes)] <= self.limit, REGRESSION, 1)
            self._losses[term, modes] = np.where(shares > 1, weights, NEAR_MISS * (shares > AIM)).max(0).sum(-1)
        return self._losses[term, modes]
