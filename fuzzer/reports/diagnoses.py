"""What a bug-report draft says of a finding's diagnosis: NumPy's and SciPy's values, the cause, its harm and repair."""

from collections.abc import Iterator, Sequence

from fuzzer.diagnosis.namesakes import Opinion
from fuzzer.model import Finding
from fuzzer.reports.markdown import code_block, code_span, escaped
from fuzzer.reports.wording import array_text, harm_text


def draft_notes(finding: Finding, opinions: Sequence[Opinion]) -> list[str]:
    """Paragraphs of Markdown for a bug report."""
    notes = [" ".join(_opinion_texts(finding, opinions))]
    if finding.has_named_cause:
        # The code spans in a cause are kept, and nothing else that a file says is read as markup.
        parts = finding.cause.split("`")
        notes += ["Likely cause: " + "".join((code_span if k % 2 else escaped)(x) for k, x in enumerate(parts)) + "."]
    if place := finding.place:
        notes += [f"At {escaped(str(place))}: {code_span(place.code)}"]
    notes += [f"Harm: {harm_text(finding)}."] * bool(finding.harm)
    if repair := finding.repair:
        notes += ["This formula does not have the fault:", code_block(repair.source, "python"), escaped(repair.note)]
    return [*filter(None, notes)]


def _opinion_texts(finding: Finding, opinions: Sequence[Opinion]) -> Iterator[str]:
    """A sentence for each, and then whose fault it is if it is not JAX's."""
    for each in opinions:
        value = array_text(each.value)
        if each.is_differenced:
            yield f"Central differences of `{each.function}` ({each.library}) in float64 give {value}."
            continue
        how = ", which is right" if each.is_right else ", the same as JAX" if each.is_as_jaxs else ""
        is_compared = finding.smallest.evidence and finding.smallest.evidence.check == "elements"
        yield f"`{each.function}` ({each.library}) gives {value}{how or ', which is wrong too' * bool(is_compared)}."
    sharing = [each.library for each in opinions if each.is_as_jaxs and each.function.startswith("scipy.")]
    if sharing and finding.cause.startswith("LAPACK's"):
        yield f"JAX runs the LAPACK that SciPy ships, so the fault is that of {sharing[0]}. Report it there."
    elif sharing := [each.library for each in opinions if each.is_as_jaxs]:
        yield f"So the fault is not JAX's alone: {sharing[0]} has it too."
