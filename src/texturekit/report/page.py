"""Self-contained HTML. A page's template lies in templates/ and extends page.html; macros.html has its parts."""

from collections.abc import Mapping
from typing import Any

import jinja2

from texturekit import __version__
from texturekit.io.atomic import PathLike, replacing
from texturekit.report.tables import TextTable, percent

MOST_LISTED = 5000  # rows of a list of files. A browser is slow to open a longer table

# Escaping keeps users' text as text, and a misspelt name is an error rather than a gap.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("texturekit.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["percent"] = percent
_TEMPLATES.globals["most_listed"] = MOST_LISTED


def render(template: str, title: str = "", settings: Mapping[str, Any] | None = None, **context: Any) -> str:
    """Fill in a template. `settings` are listed at the foot of the page, so that the result can be made again."""
    facts = {**(settings or {}), "Version": f"texturekit {__version__}"}
    table = TextTable("Settings", ["", ""], [[name, str(value)] for name, value in facts.items()])
    html = _TEMPLATES.get_template(template).render(title=title, settings=table, **context)
    return html.encode(errors="backslashreplace").decode()  # a file's name need not be valid Unicode


def write_page(path: PathLike, html: str) -> None:
    with replacing(path) as draft:
        draft.write_text(html, encoding="utf-8")
