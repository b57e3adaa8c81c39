"""Which corpus a verb reads, and which finding in it."""

import shlex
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
    from fuzzer.findings.corpus import names_a_file

    return corpus_to_read(corpus, changing=changing and not names_a_file(reference)).find(reference)
