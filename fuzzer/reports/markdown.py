"""A bug-report draft in the form of JAX's template. A person reads it, edits it and sends it."""

import re
from collections.abc import Sequence

from fuzzer.findings.known import upstream_link
from fuzzer.model import Case, Finding
from fuzzer.reports.facets import is_web_address
from fuzzer.reports.snippet import snippet
from fuzzer.reports.wording import call_text, one_line, title, why_not_rounding
from fuzzer.targets.base import Stored

_MOST_OF_A_CAUSE = 20


def escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#&~$@])", r"\\\1", one_line(text))


def code_span(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text)
    return f"{fence}{padding}{one_line(text)}{padding}{fence}"


def prose(text: str) -> str:
    """Text in which `this` is code. So is any word that GitHub would make a link or a mention of, even if escaped."""

    def word(match: re.Match[str]) -> str:
        if code := re.fullmatch(r"`([^`]+)`([.,:;]?)", match[0]):
            return code_span(code[1]) + code[2]
        return code_span(match[0]) if re.search(r"[`@]|#\d|://|www\.", match[0]) else escaped(match[0])

    return re.sub(r"(?:`[^`]*`|\S)+", word, one_line(text).strip())


def link(text: str) -> str:
    """A link if it is a web address, and otherwise code."""
    return f"<{text}>" if is_web_address(text) else code_span(text)


def code_block(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _stablehlo(case: Case) -> str:
    """What XLA is given, for a fault that needs the compiler. A user's function is not imported for this."""
    program = case.program
    if not program.target.is_jaxs or (program.target.promises_accuracy and "jit" not in program.transform):
        return ""
    from fuzzer.diagnosis.lowering import stablehlo_of

    text = stablehlo_of(case)
    return f"<details><summary>StableHLO</summary>\n\n{code_block(text, 'mlir')}\n\n</details>" if text else ""


def _same_cause(findings: Sequence[Finding]) -> str:
    shown = [each.smallest for each in findings[:_MOST_OF_A_CAUSE]]
    lines = [f"- {code_span(call_text(each.case))}: {escaped(each.reason)}" for each in shown]
    lines += [f"- and {len(findings) - len(shown):,} more"] * (len(shown) < len(findings))
    return "These seem to have the same cause:\n\n" + "\n".join(lines) if lines else ""


def _library_of(finding: Finding) -> str:
    """With its version, for a finding about a call into one."""
    stored = finding.target.stored(finding.smallest.case.program)
    return stored.release if isinstance(stored, Stored) else ""


def draft(
    finding: Finding, notes: Sequence[str] = (), *, same_cause: Sequence[Finding] = (), with_stablehlo: bool = True
) -> str:
    """A bug report in Markdown. `notes` are paragraphs about the diagnosis."""
    smallest, heading = finding.smallest, title(finding)
    further = [each for each in dict.fromkeys(finding.reproducers) if each is not smallest]
    environments = [
        f"- {'Fails' if sighting.failed else 'Passes'}: "
        + escaped(f"jax {seen.jax}, jaxlib {seen.jaxlib}, {seen.backend}, {seen.processor}")
        for sighting in finding.seen
        for seen in [sighting.environment]
    ]
    emulated = smallest.case.backend.startswith("emulated")
    parts = [
        f"# {escaped(heading[0].upper() + heading[1:] if heading.startswith(('the ', 'a ')) else heading)}",
        "### Description",
        f"{code_span(call_text(smallest.case))}: {escaped(smallest.reason)}.",
        why_not_rounding(smallest, finding.kind),
        *notes,
        *["This backend is emulated on a CPU. It has not been seen on real hardware."] * emulated,
        code_block(snippet(finding), "python"),
        _stablehlo(smallest.case) if with_stablehlo else "",
        *["It also fails here:"] * bool(further),
        "\n".join(f"- {code_span(call_text(each.case))}: {escaped(each.reason)}" for each in further),
        _same_cause(same_cause),
        f"Related: {link(upstream)}" if (upstream := upstream_link(finding)) else "",
        "### System info (python version, jaxlib version, accelerator, etc.)",
        "\n".join([*(f"- {escaped(release)}" for release in [_library_of(finding)] if release), *environments]),
        "<!-- Add the output of jax.print_environment_info(), and search for an existing report before sending. -->",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
