"""Record what a release offers and what it stores. tests/test_released_interface.py says how to run this.

The tables say what to look at, and come from the release's README, docs and examples. All answers come from running it.
"""

import functools
import inspect
import json
import os
import pkgutil
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import jax

import fuzzer
import strategies
from fuzzer.cli import VERBS

# Beside all that `fuzzer` and `strategies` export.
NAMED = "fuzzer.execution.backends:find_backend fuzzer.search.composed.growing:composed_cases"
# The architecture page names these, and shows no signature.
NAMED_ONLY = """
    fuzzer.model fuzzer.oracle fuzzer.ops fuzzer.composing fuzzer.tracing fuzzer.execution fuzzer.verdict
    fuzzer.diagnosis fuzzer.search fuzzer.findings fuzzer.workers fuzzer.reports fuzzer.campaign fuzzer.sweeping
    fuzzer.measurement fuzzer.api fuzzer.cli fuzzer.ops.families fuzzer.ops.record:Op fuzzer.search.programs
    fuzzer.composing.forms:Form fuzzer.search.composed fuzzer.tracing.rules
    fuzzer.execution.transforms:TRANSFORMS fuzzer.execution.backends:BACKENDS
"""
# Users are handed the other classes, and never call them.
CONSTRUCTED = (strategies.Domain, strategies.Recipe, strategies.BatchLayout)
ATTRIBUTES = {
    "result": "verdict reason kind severity blame explanation ratio threshold got exact",
    "explanation": "cause operation blame file line bits_left remedies",
    "finding": "severity kind transform inputs",
    "table": "same_function row to_json to_csv plot",
    "row": "op input_rounding total nonfinite rank breaks",
    "errors": "mean_abs max_abs mean_rel max_rel mean_ulp max_ulp",
    "format": "unit_roundoff max smallest_normal smallest_subnormal round",
    "domain": "low high open whole",
    "recipe": "family seed level scale planted expand",
    "layout": "size in_axes out_axis batched",
    "backend": "wrap",
}
# Each runs in a fresh copy of the stored files. None depends on a fault of JAX. Starting JAX takes a second, so few do.
COMMANDS = [
    "list --json",
    "show {g} --json",
    "show {sinc} --json",
    "report {f} --format py --json",
    "accept {g} --reason known --same-cause --json",
    "explain {f} --module losses.py --json",
    "bisect {value} --from 0.4.18 --to 0.4.18 --cache cache --json",
    "check losses.py:opaque 1 --json",
    "sweep losses.py:f --dtype float16 --range 20..20 --json",
    "backends tpu --json",
    "merge finished --corpus merged --json",
    "run --resume --out finished --json",
    "replay {fixture} --json",
    "show 000000000000",
    "list --corpus absent",
    "check jnp.no_such_op 1",
    "run --no-such-flag",
    "--version",
]
# The keys of these objects are data, such as the names of ops.
KEYED_BY_DATA = (".cases_by_op", ".reasons", ".size", ".coverage[].verdicts")
# The rest of a listed finding is wording, or is not stored.
LISTED = "id op kind severity order dtypes transform backend size ratio status flaky cause reason path"
COUNTS = "seed programs cases values values_left_out verdicts not_judged skipped"

FROM_THE_PACKAGE = {
    "value": "5540017e8733",
    "sinc": "c6fc8b2e4d8c",
    "vmap": "4040748bdfc6",
    "keywords and npy": "935d4cea986a",
    "composed": "458df923ac0d",
}
LOSSES = """\
import jax
import jax.numpy as jnp


def f(x):
    return jnp.log(1 + jnp.exp(x))


@jax.custom_batching.custom_vmap
def double(x):
    return 2 * x


@double.def_vmap
def with_a_wrong_factor(_size, _batched, x):
    return 3 * x, True


def g(x, shift=0.0):
    return double(x) + shift


def opaque(x):
    return jax.pure_callback(abs, x, x)
"""
SUITE = """\
import jax.numpy as jnp


def test_softplus(fuzz):
    fuzz(lambda x: jnp.log(1 + jnp.exp(x)), (100, 200), cases=1)
"""
CAMPAIGNS = {
    "finished": "jax.nn.squareplus jax.scipy.special.gammainccinv jnp.linalg.inv --dtype f16 --transform jit",
    "cut-off": "jnp.exp jnp.sinc --dtype float32 --transform eager --values ordinary --shard 1/1",
    "function": "losses.py:f --arg 'f32[] in 100..200' --transform vmap",
}


def parameters_of(function):
    """As they are written in a definition, with `*` before the keywords. Constants stand by their names."""
    constants = {id(getattr(strategies, name)): name for name in strategies.__all__}
    written = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not {"*", "*args"} & set(written):
            written.append("*")
        stars = {each.VAR_POSITIONAL: "*args", each.VAR_KEYWORD: "**kwargs"}.get(each.kind)
        default = "" if each.default is each.empty else f"={constants.get(id(each.default), repr(each.default))}"
        written.append(stars or each.name + "/" * (each.kind is each.POSITIONAL_ONLY) + default)
    return written


def flags_of(verb):
    """What each flag allows. Arguments go by their positions, since their names are never typed."""
    arguments = [each for each in verb.params if isinstance(each, click.Argument)]
    flags = {}
    for each in verb.params:
        traits = ["switch" if getattr(each, "is_flag", False) else "value"]
        traits += ["repeatable"] * (each.multiple or each.nargs == -1) + ["optional"] * (not each.required)
        traits += [f"choice={choice}" for choice in getattr(each.type, "choices", ())]
        traits += [f"default={each.default}"] * (type(each.default) in (str, int))
        names = [f"argument {arguments.index(each) + 1}"] if each in arguments else [*each.opts, *each.secondary_opts]
        flags |= dict.fromkeys(names, " ".join(traits))
    return flags


def keys_in(document):
    """The keys of each object, by its path. `[]` stands for the items of a list."""
    found = {}

    def walk(value, path):
        if isinstance(value, list):
            for item in value:
                walk(item, f"{path}[]")
        elif isinstance(value, dict) and not path.endswith(KEYED_BY_DATA):
            found.setdefault(path, {}).update(dict.fromkeys(value))
            for key, item in value.items():
                walk(item, f"{path}.{key}")

    walk(document, "$")
    return {path: " ".join(keys) for path, keys in found.items()}


def plugin_options_in(pytest_help):
    """Each flag with `=` if it takes a value, and the keys of pytest's configuration."""
    return re.findall(r"^  (--fuzz-[\w-]+=?|fuzz_\w+)", pytest_help, re.MULTILINE)


def objects():
    """One of each kind that a user is handed. A finding would take a search, so its class stands for it."""
    from fuzzer.execution.backends import find_backend

    def softplus(x):
        return jax.numpy.log(1 + jax.numpy.exp(x))

    result = fuzzer.check(softplus, 100.0)
    table = fuzzer.accuracy({"twice": lambda x: 2 * x}, args="f32[2] in 1..2", samples=1)
    return {
        "result": result,
        "explanation": result.explanation,
        "finding": fuzzer.Finding,
        "table": table,
        "row": table.row("twice", dtype="float32"),
        "errors": table.row("twice").op,
        "format": strategies.format_of("float32"),
        "domain": strategies.Domain(-1, 1, open=True),
        "recipe": strategies.Recipe("exponents", seed=3),
        "layout": strategies.BatchLayout(2, (0,)),
        "backend": find_backend("emulated-tf32"),
    }


def _python(command, directory="."):
    # With this for its uv, `bisect` can install nothing.
    words = [sys.executable, "-m", *shlex.split(command)]
    return subprocess.run(words, cwd=directory, capture_output=True, text=True, env=os.environ | {"UV": sys.executable})


def _fuzzer(command, directory="."):
    return json.loads(_python(f"fuzzer {command} --json", directory).stdout)


def _cut_off(out, cases):
    """Extend a campaign by one case, and press Ctrl-C before it gets there."""
    command = [sys.executable, "-m", "fuzzer", *f"run --resume --out {out} --cases {cases + 1} --workers 0".split()]
    as_in_a_terminal = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, preexec_fn=as_in_a_terminal, **pipes) as process:
        process.stderr.readline()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130


def _store(home):
    """Have the release write its corpus and campaigns here, and keep them in `home`. Returns the ids by nickname."""
    for each in FROM_THE_PACKAGE.values():
        for path in Path(fuzzer.__file__).parent.glob(f"known/*/{each}*"):
            Path("corpus", path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, Path("corpus", path.parent.name))
    Path("losses.py").write_text(LOSSES)
    Path("suite.py").write_text(SUITE)
    _fuzzer(f"accept {FROM_THE_PACKAGE['value']} --reason 'our data have a wide spread'")
    _fuzzer("run losses.py:g --arg 'f32[2] in 1..2' --kw shift=0.5 --transform vmap --cases 2 --seed 1")
    _python("pytest suite.py")
    for out, options in CAMPAIGNS.items():
        _fuzzer(f"run {options} --cases {2 if out == 'function' else 8} --seed 1 --workers 0 --out {out}")
    _cut_off("cut-off", 8)
    for pattern in ("*.py", "corpus/*/[!.]*", "*/state.json", "*/night-corpus/*/[!.]*"):
        for path in Path().glob(pattern):
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, home / path)
    own = {"losses.py:f": "f", "losses.py:g": "g", "suite.py::test_softplus:lambda": "fixture"}
    return FROM_THE_PACKAGE | {own[each["op"]]: each["id"] for each in _fuzzer("list")["findings"] if each["op"] in own}


def _python_interface():
    exported = [f"{package.__name__}:{name}" for package in (fuzzer, strategies) for name in package.__all__]
    names = [*exported, *NAMED.split(), *NAMED_ONLY.split()]
    things, samples = {name: pkgutil.resolve_name(name) for name in names}, objects()
    attributes = {f"{kind}.{x}": getattr(samples[kind], x) for kind in ATTRIBUTES for x in ATTRIBUTES[kind].split()}
    return {
        "names": " ".join(names),
        "signatures": {
            name: parameters_of(thing)
            for name, thing in things.items()
            if inspect.isfunction(thing) or any(thing is each for each in CONSTRUCTED)
        },
        "exceptions": {
            name: thing.__base__.__name__
            for name, thing in things.items()
            if inspect.isclass(thing) and issubclass(thing, Exception)
        },
        "members": {name: " ".join(thing) for name, thing in things.items() if isinstance(thing, tuple | dict)},
        "attributes": ATTRIBUTES,
        "methods": {name: parameters_of(each) for name, each in attributes.items() if inspect.ismethod(each)},
        "csv columns": samples["table"].to_csv().splitlines()[0].replace(",", " "),
    }


def _answers(home, ids):
    def fresh():
        return shutil.copytree(home, tempfile.mkdtemp(dir="."), dirs_exist_ok=True)

    def answer(command):
        ran = _python(f"fuzzer {command.format(**ids)}", fresh())
        return {"status": ran.returncode, "keys": keys_in(json.loads(ran.stdout)) if "--json" in command else {}}

    def merged(out):
        _fuzzer(f"merge {out} --out merged --time 0.001s", directory := fresh())
        report = json.loads(Path(directory, "merged/report.json").read_text())
        news = {each["id"]: each["news"] for each in report["findings"]}
        return {key: report[key] for key in COUNTS.split()} | {"news": news, "keys": keys_in(report)}

    catalogue, modules = _fuzzer("ops"), {}
    for name in sorted(op["name"] for op in catalogue["ops"]):
        module = re.match(r"jax\.scipy\.\w+|jax\.\w+(?=\.)|jax", name)[0]
        modules.setdefault(module, []).append(name.removeprefix(f"{module}."))
    Path(configured := fresh(), "pyproject.toml").write_text("[tool.fuzzer]\nunknown = 1\n")
    replayed = _fuzzer("replay --module losses.py --workers 0", fresh())
    _fuzzer("run --resume --out cut-off --workers 0", resumed := fresh())
    listed = _fuzzer("list", fresh())["findings"]
    return {
        "flags": {verb.name: flags_of(verb) for verb in VERBS},
        "pytest options": " ".join(plugin_options_in(_python("pytest --help").stdout)),
        "tool.fuzzer": re.search(r"All: (.*)\.", _python("fuzzer list", configured).stderr)[1].replace(",", ""),
        "commands": {command: answer(command) for command in COMMANDS},
        "accuracy keys": keys_in(_fuzzer("accuracy jnp.exp --arg f32[2] --samples 1")),
        "ops": {"keys": keys_in(catalogue), "names": {module: " ".join(names) for module, names in modules.items()}},
        "listed": {"columns": LISTED, "rows": [[each[key] for key in LISTED.split()] for each in listed]},
        "replayed": {each["id"]: each["status"] for each in replayed["results"]},
        "campaigns": {out: merged(out) for out in CAMPAIGNS},
        "report.json keys": keys_in(json.loads(Path(resumed, "cut-off/report.json").read_text())),
    }


def _laid_out(value, indent=""):
    """JSON with whatever holds no object on one line."""
    inner = indent + " "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        return "[\n" + ",\n".join(inner + json.dumps(item) for item in value) + f"\n{indent}]"
    return json.dumps(value)


def main(release):
    home = Path(__file__).resolve().parent / release
    home.mkdir()
    print(f"Recording {Path(fuzzer.__file__).parent}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        ids = _store(home)
        record = {"jax": jax.__version__, "ids": ids} | _python_interface() | _answers(home, ids)
    (home / "interface.json").write_text(_laid_out(record) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
