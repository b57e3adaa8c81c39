"""From the options of `run` to a campaign, and from its summary to an exit status."""

import secrets
from collections.abc import Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from fuzzer.campaign import nightly
from fuzzer.campaign.ledger import Ledger
from fuzzer.campaign.run import Campaign, workers_for
from fuzzer.campaign.settings import Settings
from fuzzer.campaign.state import FILE, Request, State, read_state
from fuzzer.campaign.summary import Summary
from fuzzer.cli import options
from fuzzer.cli import summary as summaries
from fuzzer.cli.progress import progress_display
from fuzzer.cli.targets import is_catalogued, targets_to_fuzz
from fuzzer.errors import UsageError, WorkersLost, unknown_name
from fuzzer.execution.backends import find_backend
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.execution.transforms import parse_stack
from fuzzer.findings.corpus import Corpus
from fuzzer.findings.files import set_aside, writing_to
from fuzzer.model import Severity
from fuzzer.model.program import INTERPRETER
from fuzzer.reports.directory import PAGE
from fuzzer.reports.night import Night
from fuzzer.targets.naming import is_function_name
from fuzzer.workers.jobs import prepare_own_process
from strategies.values import FAMILIES

_FLAGS = {"targets": "TARGET", "operands": "--arg", "keywords": "--kw", "trusting": "--trust-custom-gradients"}
_FLAGS |= {"dtypes": "--dtype", "transforms": "--transform", "backends": "--backend", "families": "--values"}


@dataclass(frozen=True)
class RunOptions:
    """Where and how a campaign runs and reports. Unlike its `Request`, these may change when it is resumed."""

    out: Path | None
    resume: bool
    workers: int | None
    scheduler: str | None
    modules: tuple[str, ...]
    timeout: float | None
    corpus: Path | None
    fail_on: str
    as_json: bool


def _settings(request: Request, how: RunOptions) -> Settings:
    for family in request.families:
        if family not in FAMILIES:
            raise unknown_name("family of values", family, FAMILIES)
    assert request.seed is not None
    # An interpreter's path means something only on the machine that runs it.
    backends = [x if how.scheduler and x.startswith(INTERPRETER) else find_backend(x).name for x in request.backends]
    described = request.targets, request.operands, request.keywords
    targets, skipped = targets_to_fuzz(
        *described, trusting=request.trusting, reference=request.reference, calls=request.calls
    )
    named = (*(target.name for target in targets), request.reference or "")
    return Settings(
        targets,
        request.seed,
        request.seconds,
        request.cases,
        request.dtypes,
        tuple(map(parse_stack, request.transforms)),
        tuple(backends or ["cpu"]),
        request.families or None,
        timeout=how.timeout or DEFAULT_TIMEOUT,
        workers=options.cores() if how.workers is None else how.workers,
        scheduler=how.scheduler,
        shard=request.parsed_shard,
        modules=(*how.modules, *{name.rpartition(":")[0]: None for name in named if is_function_name(name)}),
        skipped=skipped,
    )


def _to_resume(earlier: Request, given: Mapping[str, Any], out: Path) -> Request:
    """Only its length may change. What names code to run must be named again, since a file never decides that."""
    named = {key: value for key, value in given.items() if value is not None and value is not False and value != ()}
    for key, value in named.items():
        if key not in ("seconds", "cases") and value != (stored := getattr(earlier, key)):
            had = " ".join(stored) if isinstance(stored, tuple) else stored
            raise UsageError(
                f"the campaign in {out} has another {_FLAGS.get(key, f'--{key}')} ({had or 'none'}); "
                "give the same, or leave out --resume to begin a new one"
            )
    for key in ("targets", "backends"):
        is_code = is_function_name if key == "backends" else lambda name: not is_catalogued(name)
        if key not in named and (code := next(filter(is_code, getattr(earlier, key)), None)):
            raise UsageError(f"the campaign in {out} runs {code}; to resume it, give its {_FLAGS[key]} again")
    for key in ("reference", "calls"):
        if (code := getattr(earlier, key)) and key not in named:
            raise UsageError(f"the campaign in {out} runs {code}; to resume it, give its --{key} again")
    return replace(earlier, **named)


def _earlier_state(out: Path, warnings: list[str], *, resume: bool) -> State | None:
    try:
        return read_state(out)
    except UsageError as error:
        if resume:
            raise
        with writing_to(out):
            warnings.append(f"{error}. It was moved to {set_aside(out / FILE).name}.")
        return None


def _begin(given: Mapping[str, Any], earlier: State | None, store: Corpus) -> tuple[Request, Summary]:
    request = Request(**given)
    seed = secrets.randbelow(2**31) if request.seed is None else request.seed
    request = replace(request, seed=seed, seconds=request.seconds or (None if request.cases else 60))
    # A set number of cases must give the same findings wherever it is run, so nothing steers it.
    return request, nightly.next_night(seed, earlier, store, is_steered=not request.cases)


def _carry_out(request: Request, how: RunOptions, summary: Summary, store: Corpus, start: float) -> Path | None:
    """Returns the page, if one was written."""
    settings, out = _settings(request, how), how.out
    store.require_writable()
    stored = (
        nightly.to_replay(settings, store, summary, everything=not (request.targets or request.calls)) if out else []
    )
    directory = nightly.Directory(out, request, summary) if out else None
    try:
        workers = workers_for(settings, summary, stored)
    except WorkersLost as error:
        if not directory:
            raise
        # Last night's reports must not pass for tonight's.
        summary.trouble, summary.ops = str(error), [target.name for target in settings.targets]
        return directory.finish(Severity(how.fail_on))
    with closing(workers):
        with progress_display(settings, summary, directory) as listener:
            Campaign(settings, Ledger(summary, store, listener), workers, start).run(stored)
        summary.warnings |= dict.fromkeys(store.problems, 1)
        try:
            seconds = nightly.seconds_for_plots(settings, summary)
            return directory.finish(Severity(how.fail_on), seconds, workers, settings.modules) if directory else None
        except UsageError as error:
            summary.trouble = summary.trouble or str(error)
            return None


def campaign(start: float, given: dict[str, Any]) -> int:
    """`given` has the options of `run` by name, which are the fields of a RunOptions and of a Request."""
    how = RunOptions(**{field.name: given.pop(field.name) for field in fields(RunOptions)})
    out, resume = how.out, how.resume
    if resume and not out:
        raise UsageError("--resume needs the --out of the campaign to go on with")
    prepare_own_process()
    store, warnings = Corpus(how.corpus or options.DEFAULT_CORPUS), list[str]()
    with nightly.claimed(out, store) if out else nullcontext():
        earlier = _earlier_state(out, warnings, resume=resume) if out else None
        if out and resume and earlier:
            request, summary = _to_resume(earlier.request, given, out), nightly.resumed(earlier, store)
        else:
            request, summary = _begin(given, earlier, store)
            warnings += [f"there was no campaign to resume in {out}, so a new one began"] * resume
        summary.warnings |= dict.fromkeys(warnings, 1)
        if out and resume and earlier and earlier.finished and request == earlier.request:
            options.console(errors=True).print(f"The campaign in {out} has run to its end; a longer --time extends it.")
            page: Path | None = out / PAGE
        else:
            page = _carry_out(request, how, summary, store, start)
    night = summary.night(Severity(how.fail_on))
    if how.as_json:
        options.print_json(summaries.document(summary, night, page))
    else:
        summaries.show(summary, night, how.corpus, page)
    return _status(summary, night)


def _status(summary: Summary, night: Night) -> int:
    if summary.trouble:
        raise UsageError(summary.trouble)
    if any(map(night.calls_for_action, night.entries)):
        return options.FAILURE
    if summary.signal:
        return 128 + summary.signal
    return options.NOTHING_TO_DO if summary.tally.judged_by_op.total() else options.NOTHING_CHECKED
