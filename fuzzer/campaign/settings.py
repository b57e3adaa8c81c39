"""What a campaign is asked to do."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fuzzer.errors import UsageError
from fuzzer.execution.runner import DEFAULT_TIMEOUT
from fuzzer.model import Finding, Target

_MANY_TARGETS = 20


@dataclass(frozen=True)
class Shard:
    """One of `count` campaigns that divide the work without talking to each other. Numbers start at 1."""

    number: int = 1
    count: int = 1

    @staticmethod
    def parse(text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text, re.ASCII)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"--shard takes I/N with I from 1 to N, such as 2/4, not {text!r}")
        return Shard(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"

    def _owners(self, targets: Sequence[Target]) -> dict[str, int]:
        """Those with a share of their own, or too few to go round, have none: every shard gives them other inputs."""
        names = sorted(target.name for target in targets if not target.share)
        return {name: place % self.count + 1 for place, name in enumerate(names) if len(names) >= self.count}

    def targets_among(self, targets: Sequence[Target]) -> list[Target]:
        owners = self._owners(targets)
        return [target for target in targets if owners.get(target.name, self.number) == self.number]

    def findings_among(self, findings: Iterable[Finding], targets: Sequence[Target]) -> list[Finding]:
        """The shard that fuzzes an op also replays it, so that two shards do not disagree about one finding."""
        owners = self._owners(targets)
        return [each for each in findings if owners.get(each.op, int(each.id, 16) % self.count + 1) == self.number]


@dataclass(frozen=True)
class Settings:
    """Empty `dtypes` or `stacks` mean all. With neither `seconds` nor `cases` a campaign never ends.

    With no `workers` and no `scheduler`, visits run in this process.
    """

    targets: Sequence[Target]
    seed: int
    seconds: float | None = 60
    cases: int | None = None
    dtypes: tuple[str, ...] = ()
    stacks: tuple[tuple[str, ...], ...] = ()
    backends: tuple[str, ...] = ("cpu",)
    families: tuple[str, ...] | None = None
    timeout: float = DEFAULT_TIMEOUT
    workers: int = 0
    scheduler: str | None = None
    shard: Shard = Shard()
    # Those whose functions stored findings may import.
    modules: tuple[str, ...] = ()
    # What was asked for and has no target, with the reason.
    skipped: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_wide(self) -> bool:
        """Whether there are so many targets that each must first get a quick look."""
        return len(self.targets) > _MANY_TARGETS and not self.cases

    @property
    def grace(self) -> float:
        """How long a failure that is met at the last moment may still be shrunk."""
        return min(max(8, (self.seconds or 0) / 20), 60)
