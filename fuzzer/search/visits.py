"""What a campaign asks of a worker, and what it gets back."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fuzzer.execution.staging import staged
from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.model import Case, Finding, Program, Result, Severity, Target, Verdict
from fuzzer.model.cells import Cell
from strategies.formats import is_float

# The rounds for every op's likeliest value and gradient. Nothing else gets more than a little time before they end.
OPENING_ROUNDS = 2


@dataclass(frozen=True)
class Visit:
    """Plain data that fixes the inputs. `seen` holds what earlier visits to this op have shrunk already.

    No case starts after `seconds`, and shrinking stops `grace` seconds after that. Without `most_cases`, the clock
    decides how many further cases a program gets.
    """

    target: Target
    cell: Cell
    seed: int
    backends: tuple[str, ...] = ("cpu",)
    families: tuple[str, ...] | None = None
    seen: frozenset[Any] = frozenset()
    most_cases: int | None = None
    seconds: float = float("inf")
    grace: float = 0
    # Cases to judge in place of drawn ones, until one fails.
    given: tuple[Case, ...] = ()
    # How many visits the op has had, and the corpus's findings about it.
    number: int = 0
    known: tuple[Finding, ...] = ()
    # While other cells wait for their first visit, this one has only a few cases, and postpones whatever takes time.
    is_quick: bool = False
    # While the op's other likely cells wait, a long visit postpones all but its high failures.
    is_early: bool = False

    @property
    def is_opening(self) -> bool:
        """The very first looks at an op, in a campaign of many."""
        return self.is_quick and self.number < OPENING_ROUNDS

    @property
    def recurs(self) -> bool:
        """Whether other visits or campaigns will compile the same, so that it is worth keeping."""
        return self.is_opening or (self.is_quick and self.cell.mode == "eager" and self.target.op.is_elementwise)


@dataclass(frozen=True)
class Lead:
    """A case to come back to. It has failed with this `severity`, or else was slow. It may look like a known fault."""

    case: Case
    severity: Severity | None = None
    is_familiar: bool = False
    # Its failing example as a case of its own, which is far quicker to judge again, and usually fails too.
    alone: Case | None = None
    # That example's own failure, ready to store if no time is left to come back.
    unshrunk: Finding | None = None


@dataclass
class Tally:
    """`set_aside` counts cases by op, verdict and reason, for the verdicts that are neither pass nor fail.

    `coverage` counts them by op, dtype, transform and verdict.
    """

    programs: int = 0
    values: int = 0
    values_left_out: int = 0
    examples: int = 0
    examples_passed: int = 0
    set_aside: Counter[tuple[str, Verdict, str]] = field(default_factory=Counter)
    coverage: Counter[tuple[str, str, str, Verdict]] = field(default_factory=Counter)
    # These three are sums over the coverage, kept because they are asked for after every case.
    verdicts: Counter[Verdict] = field(default_factory=Counter)
    cases_by_op: Counter[str] = field(default_factory=Counter)
    judged_by_op: Counter[str] = field(default_factory=Counter)
    # By op and operand, whether the derivative in that operand has had a verdict. No operand stands for the value.
    parts: dict[tuple[str, str], bool] = field(default_factory=dict)

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    def cover(self, op: str, dtype: str, transform: str, verdict: Verdict, cases: int = 1) -> None:
        self.coverage[op, dtype, transform, verdict] += cases
        self.verdicts[verdict] += cases
        self.cases_by_op[op] += cases
        self.judged_by_op[op] += cases * (verdict is not Verdict.UNCHECKED)

    def count(self, op: str, result: Result, program: Program) -> None:
        self._count(op, program.format.name, program.transform, result)
        if result.verdict is Verdict.UNCHECKED or not program.target.promises_accuracy:
            return
        stage = staged(program)
        if any(name not in ("int", "bool") and is_float(name) for name in stage.meaning.dtypes):
            for at in stage.op.differentiated(program.operands):
                self.parts.setdefault((op, program.operands[at]), False)
        taken = [stage.names[layer.wrt] for layer in program.layers if TRANSFORMS[layer.name].order]
        self.parts.setdefault((op, ""), False)
        self.parts[op, taken[0] if taken else ""] = True

    def left_out(self, op: str, *, of_values: bool = True, of_gradients: bool = True) -> str:
        """What of an op's value and gradients has had no verdict, in words. Empty if all have, or if none."""
        own = {name: is_judged for (each, name), is_judged in self.parts.items() if each == op}
        missing = [name for name, is_judged in own.items() if name and not is_judged and of_gradients]
        gradient = f"the gradient in {', '.join(missing)}" if len(missing) < len(own) - 1 else "the gradient"
        return " and ".join(["the value"] * (of_values and not own.get("", True)) + [gradient] * bool(missing))

    def count_loss(self, visit: Visit, reason: str) -> None:
        """A visit that broke off counts as one case that was not checked."""
        self._count(visit.target.name, visit.cell.dtype, "unknown", Result(Verdict.UNCHECKED, reason))

    def _count(self, op: str, dtype: str, transform: str, result: Result) -> None:
        self.cover(op, dtype, transform, result.verdict)
        self.values += result.values
        self.values_left_out += result.left_out
        self.examples += result.examples
        self.examples_passed += result.passed
        if result.verdict not in (Verdict.PASS, Verdict.FAIL):
            self.set_aside[op, result.verdict, result.reason.partition(" (")[0]] += 1

    def add(self, other: "Tally") -> None:
        self.programs += other.programs
        self.values += other.values
        self.values_left_out += other.values_left_out
        self.examples += other.examples
        self.examples_passed += other.examples_passed
        self.set_aside.update(other.set_aside)
        self.parts |= {key: is_judged or self.parts.get(key, False) for key, is_judged in other.parts.items()}
        for key, cases in other.coverage.items():
            self.cover(*key, cases)


@dataclass
class Report:
    """What a visit saw. `misfit` says why the op has no program in that cell.

    `met` has the ids of known findings that were met again. A promising visit found something, or nearly did.
    """

    seen: set[Any]
    tally: Tally = field(default_factory=Tally)
    findings: list[Finding] = field(default_factory=list)
    misfit: str | None = None
    interrupted: bool = False
    met: set[str] = field(default_factory=set)
    is_promising: bool = False
    postponed: list[Lead] = field(default_factory=list)
    seconds: float = 0.0
