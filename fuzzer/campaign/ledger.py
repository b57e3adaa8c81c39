"""Write what a campaign meets into the corpus, and its news into the summary."""

from collections.abc import Iterable
from dataclasses import replace

from fuzzer.campaign.rechecks import after_recheck
from fuzzer.campaign.summary import Summary, entry_for
from fuzzer.errors import UsageError
from fuzzer.findings.corpus import Corpus, Memory, Saved
from fuzzer.findings.replay import Replayed
from fuzzer.model import Environment, Finding, Sighting
from fuzzer.reports.night import Entry, News

NO_TIME = "the campaign had no time left to replay it"


class Listener:
    def on_tick(self) -> None:
        """Several times a second."""

    def on_visit(self, what: str) -> None:
        """A job about this is being handed out."""

    def on_news(self, entry: Entry) -> None:
        """This comes before the corpus is written, so that a kill cannot make news look known."""


class Ledger:
    def __init__(self, summary: Summary, corpus: Corpus | Memory, listener: Listener) -> None:
        self.summary, self.listener, self._corpus = summary, listener, corpus
        self._fixes: set[tuple[str, Environment]] = set()

    def known(self, op: str) -> tuple[Finding, ...]:
        """Those that a visit need not shrink again, where they have been seen to fail."""
        return tuple(saved.finding for saved in self._corpus.about(op) if not saved.finding.flaky)

    def _note(self, entry: Entry) -> None:
        earlier = self.summary.entries.get(entry.finding.id)
        self.summary.note(entry)
        if earlier is None or earlier.news is not self.summary.entries[entry.finding.id].news:
            self.listener.on_news(entry)

    def found(self, finding: Finding) -> None:
        def announce(saved: Saved) -> None:
            places = {(finding.id, each.environment) for each in finding.seen if each.failed}
            if saved.regressed and not saved.new and places <= self._fixes:
                note = "its stored inputs pass now, but others still fail"
                self.summary.entries[finding.id] = Entry(saved.finding, News.KNOWN, note, saved.path)
            else:
                self._note(entry_for(saved))

        try:
            self._corpus.add(finding, announce)
        except UsageError as error:
            entry = self.summary.entries.get(finding.id, Entry(finding, News.NEW))
            self.summary.entries[finding.id] = replace(entry, note="it could not be saved", path=None)
            self.summary.trouble = str(error)

    def met_again(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.id not in self.summary.findings:
                self._note(Entry(finding, News.KNOWN, path=self._corpus.path_of(finding.op, finding.id)))

    def not_replayed(self, finding: Finding, why: str = NO_TIME) -> None:
        self._note(Entry(finding, News.SKIPPED, why, self._corpus.path_of(finding.op, finding.id)))

    def replayed(self, finding: Finding, status: Replayed, reason: str, sighting: Sighting | None) -> None:
        assert isinstance(self._corpus, Corpus)
        if sighting is None:
            self.not_replayed(finding, reason)
            return
        path = self._corpus.path_of(finding.op, finding.id)

        def change(stored: Finding | None) -> Saved:
            saved, entry = after_recheck(Saved(stored or finding, path), status, reason, sighting)
            if entry:
                self._fixes |= {(finding.id, sighting.environment)} if entry.news is News.FIXED else set()
                self._note(entry)
            return saved

        self._corpus.update(finding, change)
