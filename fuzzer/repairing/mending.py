"""Find the best replacement for a term on one sample: for its value, its elementwise parts, and their gradients."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from fuzzer.repairing.branches import COST_WEIGHT
from fuzzer.repairing.derivatives import guarded, shaped_like, with_rule
from fuzzer.repairing.floats import Floats
from fuzzer.repairing.goals import Roles
from fuzzer.repairing.operations import CONDITIONS
from fuzzer.repairing.samples import LANES, chosen, count_of, distinct, repeated
from fuzzer.repairing.search import AIM, Search, after_share
from fuzzer.repairing.terms import Term, funnels, variable
from fuzzer.repairing.trials import Flat, Trial
from fuzzer.repairing.writing import Heading, function_in, source_of
from strategies.formats import FloatFormat, is_float

_FINALISTS = 4
_NOT_IN_A_PART = ("array", "variable", "stop")


def _values(trial: Trial, stop_at: float) -> list[Term]:
    """The best formulas for the value alone."""
    if trial.before[:, 0].max() <= AIM * trial.limit:
        return [trial.term]
    search = Search([trial.term], trial.goals[0], trial.inputs, trial.was_right(0))
    search.run(stop_at)
    return search.finalists(_FINALISTS)


def _best(terms: Iterator[Term], trial: Trial) -> Term:
    """The first that fails nowhere, or else the one that fails least."""
    scores = {}
    for term in terms:
        scores[term] = trial.losses(term).sum() + COST_WEIGHT * term.cost
        if trial.losses(term).max() < 1:
            return term
    return min(scores, key=lambda term: scores[term], default=trial.term)


def _elementwise(trial: Trial, names: Mapping[Term, str], stop_at: float) -> Iterator[Term]:
    """The plainest first."""
    if len(trial.term.variables) > 1 and (inner := funnels(trial.term)[0]) is not trial.term:
        # Many a loss is a function of one difference, and many a distribution of one quotient.
        yield _mended_part(trial.term, [inner], trial, names, after_share(stop_at, 1 / 2))
    share = 1 / (1 + len(trial.roles.differentiated) / 2)
    values = [shaped_like(each, trial.term.variables) for each in _values(trial, after_share(stop_at, share))]
    yield from values
    value = min(values, key=lambda each: trial.losses(each)[0] // 1)
    yield (safe := guarded(value, lambda term: float(trial.losses(term, ("eager",))[1:].sum())))
    if trial.losses(safe)[1:].max(initial=0) >= 1:
        yield with_rule(value, trial, stop_at)


def _parts(term: Term) -> list[Term]:
    """The largest elementwise subterms that take part in its value, innermost first."""
    found, waiting = set(), [(term, False)]
    while waiting:
        each, is_inside = waiting.pop()
        if each.op not in ("stop", "call", *CONDITIONS):
            found |= {each} if each.args and each.op != "array" and not is_inside else set()
            waiting += [(arg, each.op != "array") for arg in each.args]
    return [each for each in term.subterms if each in found]


def _edge(part: Term) -> list[Term]:
    """What a part is a function of."""
    if part.op in _NOT_IN_A_PART:
        return [part]
    return list(dict.fromkeys(each for arg in part.args for each in _edge(arg)))


def _parameters(edge: Sequence[Term], names: Mapping[Term, str]) -> list[Term]:
    wishes = [re.sub(r"\W+", "_", x.parameter).strip("_") if x.op == "variable" else names.get(x, "t") for x in edge]
    return [variable(wish if wishes.count(wish) == 1 else f"{wish}{k + 1}") for k, wish in enumerate(wishes)]


def _written(parameters: Sequence[Term], fmt: FloatFormat, term: Term) -> Flat:
    return function_in(source_of(term, Heading("part", tuple(x.parameter for x in parameters), {}, fmt)), "part")


def _mended_part(part: Term, edge: Sequence[Term], whole: Trial, names: Mapping[Term, str], stop_at: float) -> Term:
    """As a function of the subterms at its `edge`, on the values that those have in the whole."""
    floats, roles = Floats(whole.inputs, whole.roles.format), whole.roles
    parameters = dict(zip(edge, _parameters(edge, names), strict=True))
    columns = np.broadcast_arrays(*(floats.stored(x) for x in edge))
    inputs = distinct({name: x.ravel() for name, x in zip(parameters.values(), columns, strict=True)})
    inputs = repeated(chosen(inputs, np.random.default_rng(0).permutation(count_of(inputs))), LANES)

    def reached_by(variables: Sequence[Term]) -> list[Term]:
        return [x for x in edge if is_float(inputs[parameters[x]].dtype) and {*variables} & {*x.variables}]

    moving = tuple(parameters[x] for x in reached_by(roles.differentiated) if x.op != "stop")
    own = Roles(roles.format, tuple(parameters[x] for x in reached_by(roles.rounded)), moving)
    if not own.rounded and not moving:
        return part
    term, written = part.replacing(parameters), partial(_written, list(inputs), roles.format)
    trial = Trial(term, written(term), inputs, own, written)
    if (trial.before <= trial.limit).all():
        return part
    return _best(_elementwise(trial, {}, stop_at), trial).replacing({new: old for old, new in parameters.items()})


def _by_parts(term: Term, trial: Trial, names: Mapping[Term, str], stop_at: float) -> Term:
    """With each part mended whose mending helps the whole."""
    parts, changes = _parts(term), dict[Term, Term]()

    def applied(changes: Mapping[Term, Term]) -> Term:
        done: dict[Term, Term] = {}
        for each in term.subterms:
            if each in changes:
                done[each] = changes[each].replacing({x: done[x] for x in _edge(each)})
            else:
                done[each] = each.with_args([done[arg] for arg in each.args])
        return done[term]

    for k, part in enumerate(parts):
        if (
            mended := _mended_part(part, _edge(part), trial, names, after_share(stop_at, 1 / (len(parts) - k)))
        ) is not part:
            changes[part] = mended
    for part in list(changes):
        fewer = {old: new for old, new in changes.items() if old is not part}
        if trial.losses(applied(fewer)).sum() < trial.losses(applied(changes)).sum() + 1 / 2:
            changes = fewer
    return applied(changes)


def _on_arrays(trial: Trial, names: Mapping[Term, str], stop_at: float) -> Iterator[Term]:
    values = _values(trial, after_share(stop_at, 1 / 3))
    yield from values
    best = min(values, key=lambda each: trial.losses(each).sum())
    for term in dict.fromkeys([trial.term, best]):
        yield _by_parts(term, trial, names, after_share(stop_at, 1 if term is best else 1 / 2))


def mended(trial: Trial, names: Mapping[Term, str], stop_at: float, refuted: Collection[Term]) -> Term:
    """`names` are the user's, for subterms. The searches end by `stop_at`, in processor time."""
    is_plain = all(x.ndim == 1 and name.parameter.isidentifier() for name, x in trial.inputs.items())
    terms = (
        _elementwise(trial, names, stop_at)
        if is_plain and trial.term.is_elementwise
        else _on_arrays(trial, names, stop_at)
    )
    return _best((term for term in terms if term not in refuted), trial)
