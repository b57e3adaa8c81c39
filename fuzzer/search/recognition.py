"""Tell a failure that the corpus has from a new one, without compiling or shrinking anything.

A finding's signature is taken after shrinking, so a fresh failure has none to compare. But it has one of its own:
that of its failing example as a plain call. If a finding has the same, or has a reproducer in the same region, then
shrinking would only arrive at that finding again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fuzzer.execution.examples import plain_call
from fuzzer.model import Case, Environment, Finding, Result, Signature
from fuzzer.model.result import WRONG_VALUES
from fuzzer.search.shrinking import signature_of
from fuzzer.verdict.regions import region_of


def as_plain_call(case: Case, result: Result) -> Signature:
    """The failure's signature, if it needs neither its batch nor jit."""
    plain = None if result.example is None else plain_call(case, result.example)
    return signature_of(plain, replace(result, example=None)) if plain else signature_of(case, result)


def _signatures(known: Finding) -> Iterable[Signature]:
    yield known.signature
    for each in known.reproducers if known.kind in WRONG_VALUES else ():
        yield replace(
            known.signature,
            region=region_of(each.case.program, each.case.inputs),
            kind=each.kind_under(known.signature),
        )


def _has_been_seen(known: Finding, where: Environment, others: Sequence[Environment]) -> bool:
    """Failing on this backend and release, on whatever processor, and tried on the other backends too."""

    def sightings(environment: Environment) -> list[tuple[bool, bool]]:
        place = (environment.jax, environment.backend)
        own = (each for each in known.seen if (each.environment.jax, each.environment.backend) == place)
        return [(each.failed and not each.flaky, each.fixed) for each in own]

    here = sightings(where)
    return (True, False) in here and not any(fixed for _, fixed in here) and all(map(sightings, others))


def same_as(
    findings: Iterable[Finding], signature: Signature, case: Case, result: Result, places: Sequence[Environment]
) -> Finding | None:
    """The finding that has this failure already, in this dtype and as severe. The first of `places` is the case's."""
    assert result.severity is not None
    for known in findings:
        is_as_bad = case.program.dtype in known.dtypes and known.smallest.severity.rank >= result.severity.rank
        if is_as_bad and signature in _signatures(known) and _has_been_seen(known, places[0], places[1:]):
            return known
    return None


def is_familiar(findings: Iterable[Finding], signature: Signature, result: Result) -> bool:
    """Whether it may well shrink to one of these. A wrong value spoils its derivatives, and a walk crosses regions."""
    assert result.severity is not None
    return any(
        known.order <= signature.order
        and (known.kind is signature.kind or {known.kind, signature.kind} <= {*WRONG_VALUES})
        and known.smallest.severity.rank >= result.severity.rank
        for known in findings
    )
