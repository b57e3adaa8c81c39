"""One visit to the target `programs`: draw some, judge them, and reduce those that fail."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from random import Random

from fuzzer.checking.checker import Checker
from fuzzer.checking.composed import reference_for
from fuzzer.composing.forms import FORMS
from fuzzer.composing.graph import Block
from fuzzer.composing.record import PROGRAMS, composition_of, family_of, ops_of
from fuzzer.composing.values import literal_value
from fuzzer.diagnosis.switches import Switch, first_switch
from fuzzer.errors import UsageError, own_fault
from fuzzer.execution.cases import case_for
from fuzzer.model import Case, Finding, Kind, Layer, Reproducer, Result, Sighting, Signature, Verdict
from fuzzer.model.program import portable_backend
from fuzzer.model.result import WRONG_VALUES
from fuzzer.ops.catalogue import find_op
from fuzzer.search.composed import edits
from fuzzer.search.composed.draft import JIT, Draft
from fuzzer.search.composed.growing import draw_program
from fuzzer.search.composed.reducing import Reducer
from fuzzer.search.visits import Report, Visit
from fuzzer.verdict.regions import region_of
from strategies.formats import REAL_DTYPES

_PROGRAMS_A_VISIT = 24
# These only bring data into the shape that a fault needs.
_LAYOUTS = {"reshape", "transpose", "broadcast"}
_EXACT_FAMILIES = {"integers", "halves"}


def signature_for(case: Case, result: Result, switch: Switch | None) -> Signature:
    """A cause is known by the families of the ops that it needs, and by the part of XLA that it needs.

    Next to a product or a reduction, one elementwise op usually does as well as another.
    """
    assert result.kind is not None
    ops = ops_of(composition_of(case.program).block)
    families = {family_of(step) for step in ops} - {""}
    needs = sorted(families - _LAYOUTS or {family_of(step) or step.form for step in ops})
    needs += [f"XLA's {switch.name}"] if switch else []
    # These subtract the largest logit from all. If that gives NaN, how the logits were made is beside the point.
    needs = ["softmax"] if "softmax" in families and result.kind is Kind.NONFINITE else needs
    needs += [case.backend] * (portable_backend(case.backend) != "cpu")
    return Signature(PROGRAMS.name, 0, result.kind, "any", tuple(needs))


def single_call(case: Case) -> Case | None:
    """The same as a call of a catalogued op, if the program is no more than that."""
    block: Block = composition_of(case.program).block
    if not edits.is_single(block) or not (form := FORMS[block.steps[-1].form]).op:
        return None
    step, values = block.steps[-1], reference_for(case).values
    dtype = next(values[name].dtype for name in step.operands if isinstance(name, str))
    operands = [(values[x] if isinstance(x, str) else literal_value(x, dtype)).stored() for x in step.operands]
    if dtype not in REAL_DTYPES:
        return None
    try:
        call = case_for(find_op(form.op), operands, {**step.options, **form.keywords}, backend=case.backend)
    except UsageError:
        return None
    feeds = tuple("argument" if x in block.parameters else "constant" for x in step.operands)
    return call.changed(
        layers=(Layer("jit", feeds=feeds if "constant" in feeds else ()),) if case.program.layers else ()
    )


def explore_programs(checker: Checker, visit: Visit, report: Report, found: Callable[[Finding], object]) -> None:
    if visit.cell.stack not in (None, (), ("jit",)):
        report.misfit = "composed programs run under jit or eagerly; their loops and vmaps are drawn with them"
        return
    _Visitor(checker, visit, report, found).run()


class _Visitor:
    def __init__(self, checker: Checker, visit: Visit, report: Report, found: Callable[[Finding], object]) -> None:
        self._checker, self._visit, self._report, self._found = checker, visit, report, found
        self._stop_at = time.monotonic() + visit.seconds

    def run(self) -> None:
        visit, tally = self._visit, self._report.tally
        wanted = {family in _EXACT_FAMILIES for family in visit.families or ()}
        exact, layers = wanted.pop() if len(wanted) == 1 else None, () if visit.cell.stack == () else JIT
        for number in range(_PROGRAMS_A_VISIT):
            if self._is_over():
                return
            drawn = draw_program(Random(f"{visit.seed}/{number}"), visit.cell.dtype, exact=exact)
            drafts = [drawn.draft, *drawn.with_other_data(visit.families)]
            tally.programs += 1
            for backend in visit.backends:
                for draft in drafts:
                    if self._is_over() or not self._try(draft.case(layers, backend)):
                        break

    def _is_over(self) -> bool:
        return self._report.tally.cases == self._visit.most_cases or time.monotonic() > self._stop_at

    def _try(self, case: Case) -> bool:
        """False if other inputs to this program would only say the same again."""
        try:
            result = self._checker.results(case)[0]
        except UsageError:
            raise
        except Exception as error:
            result = Result(Verdict.UNCHECKED, own_fault(error))
        self._report.tally.count(PROGRAMS.name, result, case)
        if result.failed:
            self._reduce(case, result)
        return not result.failed and result.got is not None

    def _is_unseen(self, *key: object) -> bool:
        unseen = key not in self._report.seen
        self._report.seen.add(key)
        return unseen

    def _reduce(self, case: Case, result: Result) -> None:
        reducer, switch = Reducer(self._checker, case, result, self._stop_at + self._visit.grace), None
        try:
            reducer.isolate()
            self._on_plain_cpu(reducer)
            if self._is_counted_elsewhere(reducer, reducer.finish):
                return
            switch = first_switch(self._checker, reducer.case, reducer.result)
            if not self._is_news(reducer, switch):
                return
            signature = signature_for(reducer.case, reducer.result, switch)
            reducer.finish()
            if self._is_counted_elsewhere(reducer) or reducer.is_merely_slow():
                return
            switch = first_switch(self._checker, reducer.case, reducer.result)
            if signature_for(reducer.case, reducer.result, switch) == signature or self._is_news(reducer, switch):
                self._report.is_promising = True
                finding = self._finding(reducer, switch, cut_short=reducer.is_late)
                self._found(replace(finding, others=self._in_other_dtypes(reducer)))
        except KeyboardInterrupt:
            # Until it is reduced, a large program that takes long cannot be told from one that hangs.
            if result.kind is not Kind.HANG:
                self._found(self._finding(reducer, switch, cut_short=True).unconfirmed())
            raise

    def _on_plain_cpu(self, reducer: Reducer) -> None:
        """A variant of the CPU is part of the cause only if the plain one passes."""
        if reducer.case.backend.startswith(("cpu-", "emulated-")):
            plain = replace(reducer.case, backend="cpu")
            if (result := self._checker.results(plain)[0]).kind is reducer.result.kind:
                reducer.case, reducer.result = plain, result

    def _is_news(self, reducer: Reducer, switch: Switch | None) -> bool:
        """Whether it is worth reducing: this run has not met its cause so severely, nor has the corpus."""
        signature, severity = signature_for(reducer.case, reducer.result, switch), reducer.result.severity
        assert severity is not None
        if not [self._is_unseen(signature, rank) for rank in range(severity.rank + 1)][-1]:
            return False
        for known in self._visit.known:
            sightings = self._sightings(reducer.case)
            # Where it is thought to be fixed, its stored program may pass, and a new one is needed.
            is_settled = sightings[0] in known.seen or not any(each.fixed for each in known.seen)
            if known.id == signature.id and known.severity.rank >= severity.rank and is_settled:
                self._report.met.add(known.id)
                if sightings[0] not in known.seen:
                    self._found(replace(known, seen=sightings))
                return False
        return True

    def _is_counted_elsewhere(self, reducer: Reducer, finish: Callable[[], None] = lambda: None) -> bool:
        """One catalogued op that fails alone goes to mpmath and that op's own shrinker, and so to its own finding."""
        from fuzzer.search.explorer import explore

        if (call := single_call(reducer.case)) is None:
            return False
        program, result = call.program, reducer.result
        key = (program.target, *dict(program.kwargs), result.kind, result.severity, region_of(program, call.inputs))
        if key in self._report.seen:
            return True
        finish()
        if (call := single_call(reducer.case)) is None:
            return False
        left = max(self._stop_at - time.monotonic(), 1)
        visit = replace(self._visit, op=program.target, given=(call,), known=(), most_cases=None, seconds=left)
        own = explore(self._checker, replace(visit, seen=frozenset(self._report.seen)), self._found)
        self._report.seen |= own.seen
        if own.interrupted:
            raise KeyboardInterrupt
        # On rounding, an op's own bound has the last word. A wrong exact result stands unless that op takes it over.
        is_rounding = result.kind in WRONG_VALUES and result.evidence is not None and any(result.evidence.tolerance)
        if own.tally.verdicts[Verdict.FAIL]:
            self._report.seen.add(key)
            return True
        return is_rounding and not own.tally.verdicts[Verdict.UNCHECKED]

    def _sightings(self, case: Case) -> tuple[Sighting, ...]:
        return (Sighting(self._checker.environment(case), failed=True),)

    def _in_other_dtypes(self, reducer: Reducer) -> tuple[Reproducer, ...]:
        own, others = reducer.case.program.format.name, []
        for dtype in REAL_DTYPES:
            with suppress(ValueError):
                failure = reducer.failure(edits.retyped(Draft.of(reducer.case), own, dtype))
                others += [Reproducer.of(*failure)] if failure and failure[0].program.format.name != own else []
        return tuple(others)

    def _finding(self, reducer: Reducer, switch: Switch | None, *, cut_short: bool) -> Finding:
        shown, signature = (
            Reproducer.of(reducer.case, reducer.result),
            signature_for(reducer.case, reducer.result, switch),
        )
        return Finding(signature, shown, shown, seen=self._sightings(reducer.case), cut_short=cut_short)
