"""What was released keeps working: documented imports, signatures, flags and JSON keys, and what a release stored.

Each directory of tests/data/released/ was written by running the commit that it is named for, and is never edited. It
has that commit's answers in interface.json, a corpus, and three campaigns: one finished, one cut off by Ctrl-C, and one
on a user's function. A later release may add to the interface, so long as what it adds is optional.

At a release, add what its README, docs and examples newly name to the tables of tests/data/released/record.py. Then
unpack the commit, and record it beside the others. Every test here runs for each directory.

    mkdir ../release && git archive COMMIT | tar -x -C ../release
    PYTHONPATH=$(realpath ../release) python tests/data/released/record.py COMMIT

These tests use only the released interface, so a change that needs one of them rewritten would break a user too.
"""

import builtins
import json
import pkgutil
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import jax
import pytest

from fuzzer.cli import VERBS
from tests.data.released.record import COUNTS, flags_of, keys_in, objects, parameters_of, plugin_options_in

ROOT = Path(__file__).parent.parent
HOMES = {path.parent.name: path.parent for path in sorted(ROOT.glob("tests/data/released/*/interface.json"))}
RECORDS = {release: json.loads((home / "interface.json").read_text()) for release, home in HOMES.items()}


def each_of(section):
    return [(release, key) for release, record in RECORDS.items() for key in record[section]]


@pytest.fixture(params=RECORDS)
def release(request):
    return request.param


@pytest.fixture
def record(release):
    return RECORDS[release]


@pytest.fixture
def home(release, cli, tmp_path, monkeypatch):
    """The release's own files. The working directory has a copy."""
    # Loading losses.py puts its directory on the path.
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copytree(HOMES[release], tmp_path, dirs_exist_ok=True)
    return HOMES[release]


@pytest.fixture
def run_pytest(home, capsys, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (plugin,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"].values()
    isolated = ["-p", plugin, "-p", "no:cacheprovider", "--rootdir=.", "--import-mode=importlib", "--capture=sys"]
    # This plugin's garbage collection would take longer than the test.
    quick = ["-p", "no:unraisableexception"]
    yield lambda *arguments: (pytest.main([*isolated, *quick, *arguments]), capsys.readouterr().out)
    sys.modules.pop("suite", None)


def read(path):
    return json.loads(Path(path).read_text())


def missing(released, today):
    """Of two tables of words, those that only the first has."""
    return [
        f"{key}: {x}" for key, words in released.items() for x in words.split() if x not in today.get(key, "").split()
    ]


def lost(old, new, path="$"):
    """Where `new` differs from `old`, other than by having more keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [place for key in old for place in lost(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [place for k, pair in enumerate(zip(old, new, strict=True)) for place in lost(*pair, f"{path}[{k}]")]
    return [] if old == new else [f"{path} was {old!r}, and is {'absent' if new is ... else repr(new)}"]


def contents(corpus):
    """Equal values of inputs, or equal .npy files, are equal bits."""
    found = {path: read(path) for path in Path(corpus).glob("*/*.json")}
    found |= {path: path.read_bytes() for path in Path(corpus).glob("*/*.npy")}
    return {str(path.relative_to(corpus)): content for path, content in found.items()}


def breaks_in(released, today):
    """The parameters that are gone, moved or changed, and the new ones that a call must give."""

    def positional(parameters):
        return parameters[: next((k for k, each in enumerate(parameters) if each.startswith("*")), None)]

    def is_kept(old, new):
        # A parameter may gain a default.
        return new == old or ("=" not in old and new.startswith(f"{old}="))

    before, now = positional(released), positional(today)
    moved = [old for k, old in enumerate(before) if k >= len(now) or not is_kept(old, now[k])]
    gone = [old for old in released[len(before) :] if old != "*" and not any(is_kept(old, new) for new in today)]
    # A new positional parameter would take a value that was meant for *args.
    taking = now[len(before) :] if "*args" in released else []
    required = [new for new in today if new not in released and "=" not in new and not new.startswith("*")]
    return moved + gone + taking + required


@pytest.mark.parametrize(
    "today, breaks",
    [
        ("x=0 y=1 z=2 * k=3 new=4", []),
        ("x y=1 k=3", []),
        ("x z=2 y=1 * k=3", ["y=1"]),
        ("x * y=1 k=3", ["y=1"]),
        ("x y=2 * k=3", ["y=1"]),
        ("x y=1", ["k=3"]),
        ("x y=1 * k=3 new", ["new"]),
    ],
)
def test_a_signature_may_only_grow(today, breaks):
    assert breaks_in(["x", "y=1", "*", "k=3"], today.split()) == breaks


def test_names_import_and_keep_their_meaning(record):
    things = {name: pkgutil.resolve_name(name) for name in record["names"].split()}
    broken = {name: breaks_in(old, parameters_of(things[name])) for name, old in record["signatures"].items()}
    assert {name: breaks for name, breaks in broken.items() if breaks} == {}
    assert missing(record["members"], {name: " ".join(things[name]) for name in record["members"]}) == []
    for name, base in record["exceptions"].items():
        assert issubclass(things[name], getattr(builtins, base)), name


def test_what_the_functions_return(record):
    samples = objects()
    assert missing(record["attributes"], {kind: " ".join(dir(each)) for kind, each in samples.items()}) == []
    for name, old in record["methods"].items():
        kind, method = name.split(".")
        assert breaks_in(old, parameters_of(getattr(samples[kind], method))) == [], name
    result, why = samples["result"], samples["explanation"]
    assert (result.verdict, result.kind, result.severity, result.blame) == ("fail", "nonfinite", "high", "formula")
    assert (why.cause, why.operation) == ("overflow", "exp")
    # This is the document that `accuracy --json` prints.
    assert missing(record["accuracy keys"], keys_in(json.loads(samples["table"].to_json()))) == []
    assert set(record["csv columns"].split()) <= set(samples["table"].to_csv().splitlines()[0].split(","))


def test_flags(record):
    today = {verb.name: flags_of(verb) for verb in VERBS}
    assert set(record["flags"]) <= set(today)
    for verb, flags in record["flags"].items():
        assert missing(flags, today[verb]) == [], verb
        assert [flag for flag, traits in today[verb].items() if flag not in flags and "optional" not in traits] == []


@pytest.mark.parametrize("release, command", each_of("commands"))
def test_exit_status_and_json_keys(cli, home, record, command, monkeypatch):
    # With this for its uv, `bisect` can install nothing, and skips each release.
    monkeypatch.setenv("UV", sys.executable)
    ran, expected = cli(*shlex.split(command.format(**record["ids"]))), record["commands"][command]
    assert ran.status == expected["status"], ran.err
    assert missing(expected["keys"], keys_in(ran.json) if expected["keys"] else {}) == []


def test_ops_keep_their_names(cli, record):
    catalogue = cli("ops", "--json").json
    assert missing(record["ops"]["keys"], keys_in(catalogue)) == []
    released = {f"{module}.{name}" for module, names in record["ops"]["names"].items() for name in names.split()}
    assert released - {name for op in catalogue["ops"] for name in (op["name"], *op["aliases"])} == set()


def test_keys_of_tool_fuzzer(cli, home, record):
    Path("corpus").rename("kept")
    values = {"dtype": ["f16"], "transform": "jit", "backend": "cpu", "time": "10m", "timeout": "20s", "cases": 8}
    values |= {"seed": 1, "workers": 0, "scheduler": "unused", "corpus": "kept", "out": "finished", "fail-on": "high"}

    def configure(keys):
        Path("pyproject.toml").write_text("\n".join(["[tool.fuzzer]", *(f"{key} = {values[key]!r}" for key in keys)]))

    configure(record["tool.fuzzer"].split())
    assert {Path(each["path"]).parts[0] for each in cli("list", "--json").json["findings"]} == {"kept"}
    configure(["dtype", "transform", "cases", "seed", "workers", "corpus", "out"])
    assert cli("run", "--resume", "--json").json["cases"] == record["campaigns"]["finished"]["cases"]


def test_options_of_the_pytest_plugin(run_pytest, record):
    assert set(record["pytest options"].split()) <= set(plugin_options_in(run_pytest("--help")[1]))


def test_the_fixture_replays_its_stored_finding(run_pytest, home, record):
    # No search of this range would fail.
    Path("suite.py").write_text((home / "suite.py").read_text().replace("(100, 200)", "(1, 2)"))
    Path("corpus").rename("kept")
    status, output = run_pytest(
        "suite.py", "--fuzz-corpus=kept", "--fuzz-seed=random", "--fuzz-time=0.1s", "--tb=short"
    )
    assert status == pytest.ExitCode.TESTS_FAILED
    assert f"accept {record['ids']['fixture']}" in output
    assert contents("kept") == contents(home / "corpus")


def test_the_corpus_is_listed_as_it_was(cli, home, record):
    ran, columns = cli("list", "--json"), record["listed"]["columns"].split()
    assert (ran.status, ran.json["unreadable"]) == (0, [])
    released = {row[0]: dict(zip(columns, row, strict=True)) for row in record["listed"]["rows"]}
    # A finding that had no cause has its symptom as one.
    released = {key: row | {"cause": row["cause"] or "untraced"} for key, row in released.items()}
    listed = {each["id"]: each | {"cause": each["cause"].partition(": `programs")[0]} for each in ran.json["findings"]}
    assert len(ran.json["findings"]) == len(released) == len(list(home.glob("corpus/*/*.json")))
    assert lost(released, listed) == []


def test_each_finding_is_shown_and_reported(cli, home):
    def shown_as(reproducer):
        evidence = reproducer["evidence"]
        return {key: reproducer[key] for key in ("severity", "ratio", "reason")} | {"got": evidence["got"]}

    for stored in map(read, home.glob("corpus/*/*.json")):
        expected = {key: stored[key] for key in ("id", "status", "status_reason")} | {
            "region": stored["signature"]["region"],
            "needs": stored["signature"]["needs"],
            "seen": [{"fixed": False, "flaky": False} | each.pop("environment") | each for each in stored["seen"]],
            "smallest": shown_as(stored["smallest"]),
            "worst": shown_as(stored["worst"] or stored["smallest"]),
            "others": list(map(shown_as, stored["others"])),
        }
        assert lost(expected, cli("show", stored["id"], "--json").json) == []
        snippet, draft = cli("report", stored["id"], "--format", "py"), cli("report", stored["id"])
        assert (snippet.status, draft.status) == (0, 0)
        assert "jax" in compile(snippet.out, stored["id"], "exec").co_names


def test_the_corpus_replays(cli, home, record):
    ran = cli("replay", "--module", "losses.py", "--strict", "--workers", 0, "--json")
    statuses = {each["id"]: each["status"] for each in ran.json["results"]}
    assert (ran.status, ran.json["unreadable"], set(statuses)) == (1, [], set(record["replayed"]))
    # Another JAX has other faults, and the user's are still the same.
    own = [record["ids"][name] for name in ("f", "g", "fixture")]
    comparable = record["replayed"] if jax.__version__ == record["jax"] else own
    assert {each: statuses[each] for each in comparable} == {each: record["replayed"][each] for each in comparable}
    assert contents("corpus") == contents(home / "corpus")


def test_merging_a_corpus_loses_nothing(cli, home):
    # The second time, each finding meets its own copy.
    for _ in range(2):
        assert cli("merge", "corpus", "--corpus", "merged").status == 0
        assert lost(contents(home / "corpus"), contents("merged")) == []


def test_rewriting_a_finding_loses_nothing(cli, home):
    expected = contents(home / "corpus")
    for stored in expected.values():
        if isinstance(stored, dict):
            assert cli("accept", stored["id"], "--reason", "rewritten").status == 0
            stored |= {"status": "accepted", "status_reason": "rewritten"}
    assert lost(expected, contents("corpus")) == []


@pytest.mark.parametrize("release, out", each_of("campaigns"))
def test_a_campaign_merges_whole(cli, home, record, out):
    assert cli("merge", out, "--corpus", "merged", "--out", "night", "--time", "0.001s").status == 0
    report, expected = read("night/report.json"), record["campaigns"][out]
    assert lost({key: expected[key] for key in COUNTS.split()}, report) == []
    assert {each["id"]: each["news"] for each in report["findings"]} == expected["news"]
    assert missing(expected["keys"], keys_in(report)) == []
    assert lost(contents(home / out / "night-corpus"), contents("merged")) == []
    assert lost(read(home / out / "state.json")["explored"], read("night/state.json")["explored"]) == []
    assert all(Path("night", name).is_file() for name in ("report.html", "summary.md", "junit.xml"))


@pytest.mark.parametrize("out, named", [("finished", []), ("function", ["losses.py:f", "--arg", "f32[] in 100..200"])])
def test_resuming_a_finished_campaign_gives_its_counts_again(cli, home, record, out, named):
    summary, expected = cli("run", *named, "--resume", "--out", out, "--json").json, record["campaigns"][out]
    assert lost({key: expected[key] for key in COUNTS.split()}, summary) == []
    assert {each["id"] for each in summary["findings"] + summary["not_replayed"]} == set(expected["news"])


def test_a_campaign_that_was_cut_off_goes_on_to_its_last_case(cli, home, record):
    summary = cli("run", "--resume", "--out", "cut-off", "--workers", 0, "--json").json
    before, report = record["campaigns"]["cut-off"], read("cut-off/report.json")
    assert (summary["seed"], summary["cases"], summary["interrupted"]) == (before["seed"], before["cases"] + 1, False)
    assert all(summary[key] > before[key] for key in ("programs", "values"))
    assert all(summary["verdicts"][verdict] >= cases for verdict, cases in before["verdicts"].items())
    assert missing(keys_in(before["not_judged"]), keys_in(summary["not_judged"])) == []
    assert lost(before["news"], {each["id"]: each["news"] for each in report["findings"]}) == []
    assert missing(record["report.json keys"], keys_in(report)) == []

    old, new = read(home / "cut-off/state.json"), read("cut-off/state.json")
    assert lost({"request": old["request"], "started": old["started"], "finished": True}, new) == []
    assert sum(x["visits"] for x in new["explored"].values()) > sum(x["visits"] for x in old["explored"].values())
