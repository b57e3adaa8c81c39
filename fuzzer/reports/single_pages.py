"""Pages that are one HTML file with no script, as those of a profile and of a repair are."""

import os
from pathlib import Path
from typing import Any

from fuzzer.errors import UsageError
from fuzzer.findings.files import write_whole, writing_to
from fuzzer.paths import user_path


def page_file(path: str | os.PathLike[str]) -> Path:
    file = user_path(os.fspath(path))
    if file.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"it is saved as a page, so its file's name must end in .html, unlike {file.name!r}")
    return file


def rendered(template: str, **values: Any) -> str:
    import jinja2

    loader = jinja2.PackageLoader("fuzzer.reports", "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.get_template(template).render(values)


def save_page(path: str | os.PathLike[str], text: str) -> Path:
    file = page_file(path)
    with writing_to(file.parent):
        write_whole(file, text.encode())
    return file
