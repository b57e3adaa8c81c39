"""A night as one HTML file that needs no other. The template, its style and its script are in page/."""

import base64
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from fuzzer.execution.transforms import TRANSFORMS
from fuzzer.findings.grouping import by_cause
from fuzzer.model import Reproducer, Severity, Verdict
from fuzzer.reports import overview
from fuzzer.reports.night import Entry, News, Night
from fuzzer.reports.plots import chart
from fuzzer.reports.plots.profile import Profile
from fuzzer.reports.wording import call_text, one_line, ratio_text, title, why_not_rounding
from strategies.formats import FORMATS

_MOST_CHARACTERS_OF_A_CALL = 400


@dataclass(frozen=True)
class _Comparison:
    """Got against exact. `agreed` is the start of `got` that `exact` shares, and `wrong` is the rest."""

    call: str
    reason: str
    ratio: str
    agreed: str = ""
    wrong: str = ""
    exact: str = ""
    allowed: str = ""


def _short_call(reproducer: Reproducer) -> str:
    text = call_text(reproducer.case)
    return text if len(text) <= _MOST_CHARACTERS_OF_A_CALL else f"{text[:300]} ... {text[-80:]}"


def _comparison(reproducer: Reproducer) -> _Comparison:
    evidence, about = reproducer.evidence, (_short_call(reproducer), reproducer.reason, ratio_text(reproducer.ratio))
    if evidence is None or not (evidence.got and evidence.exact):
        return _Comparison(*about)
    if evidence.check == "type":
        return _Comparison(*about, wrong=", ".join(evidence.got), exact=", ".join(evidence.exact))
    got, exact = evidence.got[0], evidence.exact[0]
    same_exponent = len({re.sub(r"^[^e]*e?([+-]?)0*", r"\1", text) for text in (got, exact)}) == 1
    same_scale = same_exponent and got.find(".") == exact.find(".")
    shared = next((k for k, pair in enumerate(zip(got, exact, strict=False)) if len({*pair}) > 1), 0) * same_scale
    allowed = f"{evidence.tolerance[0]:.3g}" if evidence.tolerance else ""
    return _Comparison(*about, got[:shared], got[shared:], exact, allowed)


def _causes_first(entries: list[Entry]) -> list[tuple[Entry, Entry]]:
    """Each entry with the first of its cause. Repeats of a cause come after every first one, and bury none."""
    groups = by_cause(entries, lambda entry: entry.finding)
    return [*((group[0], group[0]) for group in groups), *((each, group[0]) for group in groups for each in group[1:])]


def _in_order(names: set[str], order: list[str]) -> list[str]:
    return [*(name for name in order if name in names), *sorted(names - {*order})]


def _coverage(night: Night) -> dict[str, Any]:
    """For the script. A cell is four positions in the other lists, then a count, and all cells are in one list."""
    lists = {
        "ops": sorted({key[0] for key in night.coverage} | {*night.skipped, *night.not_reached}),
        "dtypes": _in_order({key[1] for key in night.coverage}, list(FORMATS)),
        "stacks": _in_order({key[2] for key in night.coverage}, ["eager", *TRANSFORMS]),
        "verdicts": list(map(str, Verdict)),
    }
    places = [{name: place for place, name in enumerate(names)} for names in lists.values()]
    cells = [n for key, cases in night.coverage.items() for n in (*map(dict.get, places, key), cases)]
    layers = {name for stack in lists["stacks"] for name in re.findall(r"\w+", stack)}
    absent = dict.fromkeys(night.not_reached, "not reached") | {
        op: f"skipped: {why}" for op, why in night.skipped.items()
    }
    return {
        **{name: list(map(one_line, names)) for name, names in lists.items()},
        "transforms": _in_order(layers, ["eager", *TRANSFORMS]),
        "absent": [one_line(absent.get(op, "")) for op in lists["ops"]],
        "cells": cells,
    }


def _plain(value: Any) -> Any:
    """Escaping leaves control characters in, and they could hide or reorder text."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return "\n".join(map(one_line, value.split("\n")))
    return value


def _source(name: str) -> str:
    return (files("fuzzer.reports") / "page" / name).read_text("utf-8")


def _allowing(source: str) -> str:
    """What lets a content security policy run this text, and no other."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["number"] = "{:,}".format
    style, script = _source("report.css"), _source("report.js")
    environment.globals |= {
        "style": Markup(style),
        "script": Markup(script),
        "policy": f"default-src 'none'; img-src data:; style-src {_allowing(style)}; script-src {_allowing(script)}",
        "overview": overview,
        "chart": chart,
        "title": title,
        "comparison": _comparison,
        "causes_first": _causes_first,
        "why_not_rounding": why_not_rounding,
        "Verdict": Verdict,
        "Severity": Severity,
    }
    return environment.get_template("report.html")


def web_page(night: Night, profiles: Mapping[str, Profile | str], snippets: Mapping[str, tuple[str, str]]) -> str:
    entries, coverage = night.by_urgency, _coverage(night)
    findings = [entry.finding for entry in entries]
    return _template().render(
        night=night,
        verdicts=night.verdicts,
        by_news=night.by_news,
        is_urgent=any(map(night.calls_for_action, entries)),
        lesser=sum(entry.news in (News.NEW, News.REGRESSED) and not night.calls_for_action(entry) for entry in entries),
        profiles=profiles,
        snippets=snippets,
        coverage=coverage,
        ops=sorted({*coverage["ops"], *(finding.op for finding in findings)}),
        dtypes=_in_order({*coverage["dtypes"], *(name for each in findings for name in each.dtypes)}, list(FORMATS)),
        backends=sorted({name for finding in findings for name in overview.backends_of(finding)}),
    )
