"""A night as one HTML file that needs no other. The template, its style and its script are in page/."""

import base64
import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from fuzzer.model import Kind, Severity, Verdict
from fuzzer.ops.catalogue import full_name
from fuzzer.reports import overview
from fuzzer.reports.cards import Card, beside_plot, figure
from fuzzer.reports.facets import is_web_address, names_of
from fuzzer.reports.night import News, Night
from fuzzer.reports.omissions import (
    ALL_TRANSFORMS,
    cell_parts,
    never_tried_by_axis,
    never_tried_text,
    of_gap,
    omissions,
    transforms_in,
)
from fuzzer.reports.plots import chart
from fuzzer.reports.plots.profile import Profile
from fuzzer.reports.wording import one_line
from strategies.formats import FORMATS

# Each uses what those before it define.
_SCRIPTS = ("common.js", "findings.js", "coverage.js", "view.js")


def _in_order(names: set[str], order: list[str]) -> list[str]:
    return [*(name for name in order if name in names), *sorted(names - {*order})]


def _coverage(night: Night) -> dict[str, Any]:
    """For the script. A cell is four positions in the other lists, then a count, and all cells are in one list.

    `neverTried` has for each op some positions in `grid`.
    """
    lists = {
        "ops": sorted({key[0] for key in night.coverage} | {*night.skipped, *night.not_reached, *night.never_tried}),
        "dtypes": _in_order({key[1] for key in night.coverage}, list(FORMATS)),
        "stacks": _in_order({key[2] for key in night.coverage}, list(ALL_TRANSFORMS)),
        "verdicts": list(map(str, Verdict)),
    }
    places = [{name: place for place, name in enumerate(names)} for names in lists.values()]
    cells = [n for key, cases in night.coverage.items() for n in (*map(dict.get, places, key), cases)]
    layers = {name for stack in lists["stacks"] for name in transforms_in(stack)}
    untried = sorted({cell for own in night.never_tried.values() for cell in own})
    grid = {cell: place for place, cell in enumerate(untried)}
    absent = dict.fromkeys(night.not_reached, "not reached") | {
        op: f"skipped: {why}" for op, why in night.skipped.items()
    }
    return {
        **{name: list(map(one_line, names)) for name, names in lists.items()},
        "transforms": _in_order(layers, list(ALL_TRANSFORMS)),
        "absent": [one_line(absent.get(op, "")) for op in lists["ops"]],
        "cells": cells,
        "grid": [cell_parts(one_line(cell)) for cell in grid],
        "neverTried": [sorted(grid[cell] for cell in night.never_tried.get(op, ())) for op in lists["ops"]],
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
    environment.filters |= {"number": "{:,}".format, "figure": figure}
    environment.tests["web_address"] = is_web_address
    style, script = _source("report.css"), "\n".join(map(_source, _SCRIPTS))
    environment.globals |= {
        "style": Markup(style),
        "script": Markup(script),
        "policy": f"default-src 'none'; img-src data:; style-src {_allowing(style)}; script-src {_allowing(script)}",
        "overview": overview,
        "chart": chart,
        "short_forms": {start: full_name(start) for start in ("jnp.", "jsp.", "lax.", "nn.")},
        "Verdict": Verdict,
        "Severity": Severity,
    }
    return environment.get_template("report.html")


def web_page(night: Night, cards: Mapping[str, Card], profiles: Mapping[str, Profile | str]) -> str:
    entries, coverage = night.entries, _coverage(night)
    findings = [entry.finding for entry in entries]
    names = {op: names_of(op) for op in {*coverage["ops"], *(one_line(finding.op) for finding in findings)}}
    return _template().render(
        night=night,
        verdicts=night.verdicts,
        by_news=night.by_news,
        is_urgent=any(map(night.calls_for_action, entries)),
        lesser=sum(entry.news in (News.NEW, News.REGRESSED) and not night.calls_for_action(entry) for entry in entries),
        cards={key: beside_plot(card, profiles[key]) for key, card in cards.items()},
        profiles=profiles,
        omissions=omissions(night),
        aside=list(map(of_gap, overview.gaps(night, Verdict.ILL_POSED, Verdict.DOCUMENTED))),
        never_tried=never_tried_text(night),
        never_tried_by_axis=never_tried_by_axis(night),
        coverage=coverage,
        names={op: each for op, each in sorted(names.items()) if len(each) > 1},
        ops=sorted({name for each in names.values() for name in each}),
        kinds=[kind for kind in Kind if any(finding.kind is kind for finding in findings)],
        dtypes=_in_order({name for finding in findings for name in finding.dtypes}, list(FORMATS)),
        backends=sorted({name for finding in findings for name in overview.backends_of(finding)}),
    )
