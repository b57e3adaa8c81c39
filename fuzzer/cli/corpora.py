"""Which corpus a verb reads, and which finding in it."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fuzzer.cli.options import DEFAULT_CORPUS
from fuzzer.errors import UsageError

if TYPE_CHECKING:
    from fuzzer.findings.corpus import Corpus, Saved


def corpus_to_read(path: Path | None, *, changing: bool = False) -> "Corpus":
    """With none named and none in the working directory, the package's own."""
    from fuzzer.findings.corpus import Corpus
    from fuzzer.findings.known import PACKAGED

    if path or DEFAULT_CORPUS.exists():
        return Corpus(path or DEFAULT_CORPUS)
    if changing:
        copying = shlex.join(["python", "-m", "fuzzer", "merge", str(PACKAGED)])
        raise UsageError(f"there is no corpus here, and the package's own is read-only; `{copying}` makes a copy")
    return Corpus(PACKAGED)


def existing_corpus(path: Path | None, *, changing: bool = False) -> "Corpus":
    """A mistyped path must not read as a corpus with nothing wrong in it."""
    corpus = corpus_to_read(path, changing=changing)
    if not corpus.root.exists():
        raise UsageError(f"there is no corpus at {corpus.root}; `run` makes one, and --corpus names another")
    return corpus


def find_finding(reference: str, corpus: Path | None, *, changing: bool = False) -> "Saved":
    """With no corpus named, the package's findings about other libraries are looked at last."""
    from fuzzer.findings.corpus import Corpus, names_a_file
    from fuzzer.findings.known import OF_LIBRARIES

    store, others = corpus_to_read(corpus, changing=changing and not names_a_file(reference)), Corpus(OF_LIBRARIES)
    has = [any(path.stem.startswith(reference) for path in each.paths()) for each in (store, others)]
    return (others if has == [False, True] and not (corpus or changing) else store).find(reference)


def is_library(reference: str) -> bool:
    """A module's name, as against an id or a file."""
    return bool(re.fullmatch(r"(?![0-9a-f]+$)[^\W\d]\w*(\.\w+)*", reference)) and not reference.endswith(".json")


def findings_about(libraries: Sequence[str], corpus: Path | None, *, changing: bool = False) -> "list[Saved]":
    """Those of the user's corpus, and with none named, the package's own that are not among them."""
    from fuzzer.findings.corpus import Corpus
    from fuzzer.findings.known import OF_LIBRARIES
    from fuzzer.targets.loading import is_within

    stores = [Corpus(OF_LIBRARIES)] * (not (corpus or changing)) + [Corpus(corpus or DEFAULT_CORPUS)]
    stored = (saved for store in stores for saved in store.load() if ":" in saved.finding.op)
    return list({x.finding.id: x for x in stored if is_within(x.finding.op.rpartition(":")[0], libraries)}.values())
