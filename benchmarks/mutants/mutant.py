"""A mutant as plain data, and the target that carries it to a runner. To the fuzzer it is the catalogued op."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from fuzzer.execution.text import bare_lines
from fuzzer.model import Case, Program, Result, Verdict
from fuzzer.model.semantics import Code
from fuzzer.targets.catalogued import Catalogued

KINDS = ("constant", "threshold", "guard", "formula", "narrowing", "axis")


@dataclass(frozen=True)
class Mutant:
    """`order` is 1 for the derivative. `edits` says what the amount means, and no `dtype` means all of them."""

    op: str
    order: int
    kind: str
    primitive: str
    number: int
    amount: float | None
    dtype: str | None = None

    def __str__(self) -> str:
        subject = self.op.replace("jax.numpy.", "jnp.").removeprefix("jax.scipy.") + "'" * self.order
        site = f"{self.primitive}#{self.number}"
        return f"{self.kind:<10}{subject:<34} {site:<22} {self.amount or 0:<10.2g}{self.dtype or 'all':<11}"

    @property
    def target(self) -> "Mutated":
        return Mutated(self.op, self)

    @property
    def control(self) -> "Mutated":
        """Wrapped and rewritten as the mutant is, but with no change."""
        return replace(self, amount=None).target


@cache
def runner_source() -> tuple[str, ...]:
    """It is read and not imported, so that this process need not load JAX."""
    source = "\n".join(Path(__file__).with_name(name).read_text() for name in ("edits.py", "rewriting.py"))
    return tuple(line for line in bare_lines(source) if not line.startswith("from benchmarks."))


@dataclass(frozen=True)
class Mutated(Catalogued):
    mutant: Mutant

    def code(self, program: Program) -> Code:
        sound, mutant = super().code(program), self.mutant
        if mutant.dtype not in (None, program.format.name):
            return sound
        edit = (mutant.order, mutant.kind, mutant.primitive, mutant.number, mutant.amount)
        return Code("mutant", (*sound.setup, *runner_source()), (f"mutant = mutated({sound.expression}, *{edit!r})",))


def unmutated(case: Case) -> Case:
    return case.changed(target=Catalogued(case.program.target.name))


def is_sound(result: Result) -> bool:
    """A pass, but for elements that an exemption covers. One of those would hide the passes of a whole array."""
    return result.verdict not in (Verdict.FAIL, Verdict.UNCHECKED)
