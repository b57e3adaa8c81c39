"""A profile as one HTML file that needs no other, and has no script."""

import linecache
from collections import defaultdict
from collections.abc import Iterator

from fuzzer.profiling.profile import Flag, Part, Profile
from fuzzer.profiling.table import gain_text, place_text, summary_text
from fuzzer.reports.single_pages import rendered

# Lines of source to either side of one that has a share or a flag.
_CONTEXT = 4


def _listing(file: str, marked: set[int]) -> Iterator[tuple[int | None, str]]:
    """Numbered lines, with None where some are left out."""
    source, last = linecache.getlines(file), 0
    for number, text in enumerate(source, 1):
        if not marked.isdisjoint(range(number - _CONTEXT, number + _CONTEXT + 1)):
            yield from [(None, "")] * (0 < last < number - 1)
            yield (last := number), text.rstrip()


def profile_page(profile: Profile) -> str:
    marked: dict[str, set[int]] = defaultdict(set)
    places: list[Part | Flag] = [*profile.lines, *profile.flags]
    for each in places:
        marked[each.file].add(each.line)
    scopes: dict[str, Part] = {part.scope: part for part in profile.scopes}
    return rendered(
        "profile.html",
        profile=profile,
        summary=summary_text(profile),
        layers=[scopes[name] for name in profile.layers],
        listings={file: listing for file, lines in marked.items() if (listing := list(_listing(file, lines)))},
        by_place={(part.file, part.line): part for part in profile.lines},
        flagged={(flag.file, flag.line): flag for flag in profile.flags},
        gain_text=gain_text,
        place_text=place_text,
    )
